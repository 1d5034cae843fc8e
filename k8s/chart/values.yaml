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

# For readiness and lattice. What is left empty is asked of EC2 instance metadata.
aws:
  region: ""
  vpcId: ""
  # Quote it, or use --set-string.
  accountId: ""

# Each of the five components may set any of these for itself, which replaces the value here whole.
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
  podLabels: {}
  podAnnotations: {}
  # Such as eks.amazonaws.com/role-arn. Set that on readiness and lattice, not here.
  serviceAccountAnnotations: {}
  # Each is one word: --name=value.
  extraArgs: []
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []

gateway:
  # It is also on the host network whenever ipam is.
  hostNetwork: false
  ports: {grpc: 9400, metrics: 9401}

# Enable at least one of the four services. With dryRun, a service plans and writes nothing: it is
# given no permission to write, and no webhook.
# leaseNamespace is where a service keeps its Lease; the release's namespace if empty.

readiness:
  enabled: false
  dryRun: false
  hostNetwork: false
  ports: {grpc: 9410, metrics: 9411, webhook: 9443}
  leaseNamespace: ""
  # Keep the bindings of this namespace alone.
  watchNamespace: ""
  # While aws-load-balancer-controller renews this Lease, readiness writes nothing. The namespace
  # must exist. Empty: write regardless.
  upstreamLease: kube-system/aws-load-balancer-controller-leader
  # The namespaces that have bindings with multiClusterTargetGroup. Those keep a record in a ConfigMap,
  # and RBAC cannot grant by a name's prefix, so readiness may write every ConfigMap in these.
  multiClusterNamespaces: []
  # false reads Endpoints instead.
  endpointSlices: true
  webhooks:
    enabled: true
    # While no replica answers, Ignore admits pods without a gate and Fail refuses them.
    podFailurePolicy: Ignore

lattice:
  enabled: false
  dryRun: false
  hostNetwork: false
  ports: {grpc: 9420, metrics: 9421, webhook: 9443}
  # In aws-application-networking-k8s's namespace, the two share a Lease and only one of them writes.
  leaseNamespace: ""
  # Create this service network, and associate the VPC with it, if need be.
  defaultServiceNetwork: ""
  webhooks:
    enabled: true
    podFailurePolicy: Fail

coordinator:
  enabled: false
  dryRun: false
  hostNetwork: false
  ports: {grpc: 9430, metrics: 9431}
  leaseNamespace: ""
  # The SpiderCoordinator to keep.
  name: default
  # NAMESPACE/NAME. The namespace must exist.
  ciliumConfigMap: kube-system/cilium-config

ipam:
  enabled: false
  dryRun: false
  # Lets ipam and the gateway start on nodes that have no pod network yet.
  hostNetwork: true
  ports: {grpc: 9440, metrics: 9441}
  # In node-ipam-controller's namespace, the two share a Lease and only one of them writes.
  leaseNamespace: ""
  # The cluster's Service ranges. No node is given a block that touches one.
  serviceCIDRs: []

tls:
  # chart: made at install and kept across upgrades. Not for Argo CD or `helm template`, which
  #   cannot see the cluster and would make new ones each time.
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

networkPolicy:
  enabled: true
  # NetworkPolicy peers that may reach gRPC besides the gateway. A gateway on the host network
  # cannot be selected as a pod: list the nodes' ipBlocks here, or the port is left to mutual TLS.
  grpcFrom: []
  # Peers that may reach metrics and probes; anyone if empty.
  metricsFrom: []

monitoring:
  # prometheus.io/scrape and prometheus.io/port on each pod.
  annotations: true
  # These two need the Prometheus operator's CRDs.
  podMonitor: {enabled: false, labels: {}, interval: 30s}
  prometheusRule: {enabled: false, labels: {}}
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard: {enabled: false, labels: {grafana_dashboard: "1"}}
