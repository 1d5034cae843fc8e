# The default values of chart 0.1.0, which `helm upgrade --reuse-values` brings to every later chart.
image:
  repository: ""
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
  pullSecrets: []
apiserver: ""
clusterName: ""
aws:
  region: ""
  vpcId: ""
  accountId: ""
defaults:
  replicas: 2
  logLevel: info
  resources:
    requests: {cpu: 50m, memory: 192Mi}
    limits: {memory: 1Gi}
  priorityClassName: system-cluster-critical
  nodeSelector: {kubernetes.io/os: linux}
  tolerations: []
  affinity: {}
  podLabels: {}
  podAnnotations: {}
  serviceAccountAnnotations: {}
  extraArgs: []
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []
gateway:
  hostNetwork: false
  ports: {grpc: 9400, metrics: 9401}
readiness:
  enabled: false
  dryRun: false
  hostNetwork: false
  ports: {grpc: 9410, metrics: 9411, webhook: 9443}
  leaseNamespace: ""
  watchNamespace: ""
  upstreamLease: kube-system/aws-load-balancer-controller-leader
  multiClusterNamespaces: []
  endpointSlices: true
  webhooks:
    enabled: true
    podFailurePolicy: Ignore
lattice:
  enabled: false
  dryRun: false
  hostNetwork: false
  ports: {grpc: 9420, metrics: 9421, webhook: 9443}
  leaseNamespace: ""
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
  name: default
  ciliumConfigMap: kube-system/cilium-config
ipam:
  enabled: false
  dryRun: false
  hostNetwork: true
  ports: {grpc: 9440, metrics: 9441}
  leaseNamespace: ""
  serviceCIDRs: []
tls:
  source: chart
  caBundle: ""
  issuerRef: {}
onCall:
  subjects: []
networkPolicy:
  enabled: true
  grpcFrom: []
  metricsFrom: []
monitoring:
  annotations: true
  podMonitor: {enabled: false, labels: {}, interval: 30s}
  prometheusRule: {enabled: false, labels: {}}
  dashboard: {enabled: false, labels: {grafana_dashboard: "1"}}
