{{- $image := .Values.image -}}
{{- range $name, $c := include "netsteady.components" . | fromJson }}
{{- $it := list $ $name }}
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
        {{- include "netsteady.labels" $it | nindent 8 }}
        {{- if ne $name "gateway" }}
        netsteady.io/service: {{ $name }}
        {{- end }}
        {{- with $c.podLabels }}{{ toYaml . | nindent 8 }}{{ end }}
      {{- $scrape := dict "prometheus.io/scrape" "true" "prometheus.io/port" (toString $c.ports.metrics) }}
      {{- with merge dict ($c.podAnnotations | default dict) ($.Values.monitoring.annotations | ternary $scrape dict) }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: netsteady-{{ $name }}
      enableServiceLinks: false
      {{- if $c.hostNetwork }}
      hostNetwork: true
      dnsPolicy: Default
      {{- end }}
      {{- range $field := list "priorityClassName" "nodeSelector" "affinity" }}
      {{- with get $c $field }}{{ dict $field . | toYaml | nindent 6 }}{{ end }}
      {{- end }}
      {{- $tolerations := $c.tolerations | default list }}
      {{- if $c.beforePodNetwork }}
      {{- $tolerations = concat ($.Files.Get "files/tolerations.yaml" | fromYamlArray) $tolerations }}
      {{- end }}
      {{- with $tolerations }}
      tolerations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              {{- include "netsteady.selector" $it | nindent 14 }}
      {{- with $image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: {{ $name }}
          {{- $version := empty $image.digest | ternary (print ":" ($image.tag | default $.Chart.AppVersion)) (print "@" $image.digest) }}
          image: {{ print $image.repository $version | quote }}
          imagePullPolicy: {{ $image.pullPolicy }}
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
            {{- /* Latched, so that webhooks are still answered while every gateway is away. */}}
            httpGet: {path: "/readyz?latched", port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          {{- if $c.servesWebhooks }}
          lifecycle:
            {{- /* The API server goes on calling a pod for a moment after it is deleted. */}}
            preStop: {exec: {command: [sleep, "5"]}}
          {{- end }}
          {{- with $c.resources }}
          resources:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: tls, mountPath: /etc/netsteady/tls, readOnly: true}
            {{- with $c.extraVolumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - {name: tls, secret: {secretName: netsteady-{{ $name }}, defaultMode: 288}} # 0440
        {{- with $c.extraVolumes }}{{ toYaml . | nindent 8 }}{{ end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "netsteady.metadata" $it | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "netsteady.selector" $it | nindent 6 }}
{{- end }}
