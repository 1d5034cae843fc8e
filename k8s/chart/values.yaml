# false renders nothing. In a parent chart, use it as the dependency's `condition: netsteady.enabled`.
enabled: true

global:
  # Replaces the registry in image.repository, or goes before a repository that has none.
  imageRegistry: ""
  # Added to image.pullSecrets. Names, or {name: NAME}.
  imagePullSecrets: []

# For every object and pod. Selectors do not use them, so they can be changed.
commonLabels: {}

image:
  # Required. Build k8s/Dockerfile and push it where your nodes can pull from.
  repository: ""
  # The chart's appVersion if empty. A digest wins over a tag.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
  # Names of Secrets.
  pullSecrets: []

# https://HOST:PORT of the API server, for a cluster in which Service addresses do not work until
# the pod network does.
apiserver: ""

# Required by readiness and lattice, which put it in AWS tags and names. When you replace a
# controller, give exactly the name that it had.
clusterName: ""

# For readiness and lattice. Empty values are read from EC2 instance metadata.
aws:
  region: ""
  vpcId: ""
  # Quote it, or use --set-string.
  accountId: ""

# Each of the five components can set any of these for itself. Its value replaces this one, with no merge.
defaults:
  replicas: 2
  logLevel: info
  # The request covers 15,000 pods and the limit 150,000: see Sizing in docs/performance.md.
  resources:
    requests: {cpu: 50m, memory: 192Mi}
    limits: {memory: 1Gi}
  priorityClassName: system-cluster-critical
  nodeSelector: {kubernetes.io/os: linux}
  tolerations: []
  affinity: {}
  # If empty, replicas prefer different nodes. A constraint without a labelSelector gets the component's.
  topologySpreadConstraints: []
  # If empty, those in files/security-contexts.yaml, which meet the restricted Pod Security Standard.
  # Anything else replaces them. On OpenShift, which assigns the user and groups itself:
  #   podSecurityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
  podSecurityContext: {}
  securityContext: {}
  podLabels: {}
  podAnnotations: {}
  # Such as eks.amazonaws.com/role-arn. Set that on readiness and lattice, not here.
  serviceAccountAnnotations: {}
  # Each has the form --name=value.
  extraArgs: []
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []

gateway:
  # The name is netsteady-COMPONENT if empty. With create: false, the chart binds its roles to an existing
  # ServiceAccount in the release's namespace. Each component needs its own.
  serviceAccount: {create: true, name: ""}
  # It is also on the host network whenever ipam is.
  hostNetwork: false
  ports: {grpc: 9400, metrics: 9401}

# Enable at least one of the four services. They have these values in common:
#   dryRun           It plans but does not write, and gets no write permissions and no webhooks. To stop a
#                    running service, use `netsteady freeze`, which keeps the webhooks.
#   leaseNamespace   Where its leader election Lease is. The release's namespace if empty.
#   brakeHold        The longest that the brake holds removals which look like a mistake, such as 10m. If empty,
#                    until the mistake is mended or `netsteady approve` is run; 0 turns the brake off.
# readiness and lattice also have:
#   handoverTimeout  The longest that serving targets are kept while their replacements are not healthy, such
#                    as 5m. If empty, until those are healthy or `netsteady approve` is run; 0 keeps none.
#   drainDelay       The preStop sleep that keeps a deleted pod serving until the load balancer stops sending to
#                    it, such as 45s. If empty, 30s behind an ALB, 60s behind Lattice and 150s behind an NLB;
#                    0 turns it off. Needs Kubernetes 1.30.

readiness:
  enabled: false
  dryRun: false
  serviceAccount: {create: true, name: ""}
  brakeHold: ""
  hostNetwork: false
  ports: {grpc: 9410, metrics: 9411, webhook: 9443}
  leaseNamespace: ""
  # Reconcile only the bindings in this namespace.
  watchNamespace: ""
  # While aws-load-balancer-controller renews this Lease, readiness writes nothing. The namespace
  # must exist. Empty: write regardless.
  upstreamLease: kube-system/aws-load-balancer-controller-leader
  # Run beside aws-load-balancer-controller, which goes on making load balancers and bindings while readiness
  # manages their targets. upstreamLease is then ignored, and only the pod webhook is installed. First deny
  # that controller's IAM role the target calls: see docs/migrate.md.
  besideUpstream: false
  # The namespaces that have bindings with multiClusterTargetGroup. Each such binding tracks its targets in
  # a ConfigMap. RBAC cannot match a name prefix, so readiness may write every ConfigMap in these.
  multiClusterNamespaces: []
  # false reads Endpoints instead.
  endpointSlices: true
  handoverTimeout: ""
  drainDelay: ""
  webhooks:
    enabled: true
    # For namespaces labelled `enabled`: while no replica answers, Fail refuses their pods and Ignore admits
    # them without a gate. Pods of other namespaces are always admitted.
    podFailurePolicy: Fail

lattice:
  enabled: false
  dryRun: false
  serviceAccount: {create: true, name: ""}
  brakeHold: ""
  hostNetwork: false
  ports: {grpc: 9420, metrics: 9421, webhook: 9443}
  # In aws-application-networking-k8s's namespace, the two share a Lease and only one of them writes.
  leaseNamespace: ""
  # Create this service network, and associate the VPC with it, if need be.
  defaultServiceNetwork: ""
  # Follow the Gateway API where aws-application-networking-k8s does not, as with 500 for an invalid backend
  # and prefixes that match whole path segments. This changes how existing routes answer: see
  # docs/lattice.md.
  gatewayAPIConformance: false
  handoverTimeout: ""
  drainDelay: ""
  webhooks:
    enabled: true
    podFailurePolicy: Fail

coordinator:
  enabled: false
  dryRun: false
  serviceAccount: {create: true, name: ""}
  brakeHold: ""
  hostNetwork: false
  ports: {grpc: 9430, metrics: 9431}
  leaseNamespace: ""
  # The SpiderCoordinator to reconcile.
  name: default
  # NAMESPACE/NAME. The namespace must exist.
  ciliumConfigMap: kube-system/cilium-config

ipam:
  enabled: false
  dryRun: false
  serviceAccount: {create: true, name: ""}
  brakeHold: ""
  # Lets ipam and the gateway start on nodes that have no pod network yet.
  hostNetwork: true
  ports: {grpc: 9440, metrics: 9441}
  # In node-ipam-controller's namespace, the two share a Lease and only one of them writes.
  leaseNamespace: ""
  # The cluster's Service ranges. No node gets a pod CIDR that overlaps one.
  serviceCIDRs: []

tls:
  # chart: made once, in the cluster, by the Deployment netsteady-issuer, which runs wherever the gateway can.
  # certManager: issued and renewed by cert-manager.
  # existing: the Secrets that `netsteady certs` prints.
  source: chart
  # With existing, for the webhooks: the ca.crt of those Secrets, in base64 as it is stored.
  caBundle: ""
  # With certManager: an issuer in place of the chart's own CA. It must fill in ca.crt, and whoever
  # can get a certificate named netsteady-gateway from it can decide what the services write.
  issuerRef: {}

onCall:
  # Who gets the Role netsteady-oncall, such as {kind: Group, name: sre}.
  subjects: []
  # Also give them the ClusterRole, which `netsteady explain deploy/NAME` and `netsteady doctor` need. It can
  # read workloads, networking objects and RBAC in every namespace, but no Secret or ConfigMap.
  readCluster: false

networkPolicy:
  enabled: true
  # NetworkPolicy peers that may reach gRPC besides the gateway. A gateway on the host network
  # cannot be selected as a pod: list the nodes' ipBlocks here, or the port is left to mutual TLS.
  grpcFrom: []
  # Peers that may reach metrics and probes; anyone if empty.
  metricsFrom: []
  # Cilium does not match nodes by ipBlock. This adds CiliumNetworkPolicies that let in the API server and
  # the host network. auto: if the cluster serves that kind when you install or upgrade.
  cilium: auto

monitoring:
  # prometheus.io/scrape and prometheus.io/port on each pod.
  annotations: true
  # These two need the Prometheus operator's CRDs.
  podMonitor: {enabled: false, labels: {}, interval: 30s}
  prometheusRule:
    enabled: false
    # On the PrometheusRule, for Prometheus's ruleSelector.
    labels: {}
    # On every alert, for Alertmanager's routes, such as {team: network}.
    alertLabels: {}
    # Where your team can read docs/operate.md. Each alert's runbook_url is this plus the alert's anchor.
    runbookURL: ""
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard: {enabled: false, labels: {grafana_dashboard: "1"}}
