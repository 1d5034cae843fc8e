{{- range $name, $c := include "netsteady.components" . | fromJson }}
{{- $it := list $ $name }}
{{- $podSecurityContext := include "netsteady.podSecurityContext" (list $ $c) | fromYaml }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "netsteady.metadata" $it | nindent 2 }}
spec:
  replicas: {{ $c.replicas }}
  selector:
    matchLabels:
      {{- include "netsteady.selector" $it | nindent 6 }}
  strategy:
    rollingUpdate:
      {{- /* On the host network, a new pod may have no node to go to until an old one frees its ports. */}}
      maxSurge: {{ $c.hostNetwork | ternary 0 1 }}
      maxUnavailable: {{ $c.hostNetwork | ternary 1 0 }}
  template:
    metadata:
      labels:
        {{- include "netsteady.labels" (append $it $c.podLabels) | nindent 8 }}
        {{- if ne $name "gateway" }}
        netsteady.io/service: {{ $name }}
        {{- end }}
      {{- $scrape := dict "prometheus.io/scrape" "true" "prometheus.io/port" (toString $c.ports.metrics) }}
      {{- with merge dict ($c.podAnnotations | default dict) ($.Values.monitoring.annotations | ternary $scrape dict) }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- include "netsteady.podSpec" (list $ $c) | nindent 6 }}
      {{- $acrossNodes := dict "topologyKey" "kubernetes.io/hostname" "maxSkew" 1 "whenUnsatisfiable" "ScheduleAnyway" }}
      {{- $ownPods := dict "labelSelector" (dict "matchLabels" (include "netsteady.selector" $it | fromYaml)) }}
      {{- if include "netsteady.kubernetesAtLeast" (list $ "1.27") }}
      {{- $_ := set $ownPods "matchLabelKeys" (list "pod-template-hash") }}
      {{- end }}
      topologySpreadConstraints:
        {{- range $c.topologySpreadConstraints | default (list $acrossNodes) }}
        - {{ hasKey . "labelSelector" | ternary . (merge (deepCopy .) $ownPods) | toJson }}
        {{- end }}
      containers:
        - name: {{ $name }}
          {{- include "netsteady.container" (list $ $c) | nindent 10 }}
          args:
            {{- include "netsteady.args" (list $ $c) | nindent 12 }}
          env:
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            {{- with $c.extraEnv }}{{ toYaml . | nindent 12 }}{{ end }}
          ports:
            {{- range $use, $port := $c.ports }}
            - {name: {{ $use }}, containerPort: {{ $port }}}
            {{- end }}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            {{- /* Stays ready after the first cache sync, so that webhooks are served while the gateway is down. */}}
            httpGet: {path: "/readyz?latched", port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          {{- if $c.servesWebhooks }}
          lifecycle:
            {{- /* The API server goes on calling a pod for a moment after it is deleted. */}}
            preStop: {exec: {command: [sleep, "5"]}}
          {{- end }}
          volumeMounts:
            - {name: tls, mountPath: /etc/netsteady/tls, readOnly: true}
            {{- with $c.extraVolumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        {{- /* 0440, or else 0444: without an fsGroup the files belong to root. */}}
        - {name: tls, secret: {secretName: netsteady-{{ $name }}, defaultMode: {{ hasKey $podSecurityContext "fsGroup" | ternary 288 292 }}}}
        {{- with $c.extraVolumes }}{{ toYaml . | nindent 8 }}{{ end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "netsteady.metadata" $it | nindent 2 }}
spec:
  maxUnavailable: 1
  {{- if include "netsteady.kubernetesAtLeast" (list $ "1.27") }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  {{- end }}
  selector:
    matchLabels:
      {{- include "netsteady.selector" $it | nindent 6 }}
{{- end }}
