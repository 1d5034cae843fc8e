{{- $monitoring := .Values.monitoring -}}
{{- if include "netsteady.enabled" . }}
{{- if $monitoring.podMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "netsteady.metadata" (list . "metrics" $monitoring.podMonitor.labels) | nindent 2 }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: netsteady
      app.kubernetes.io/instance: {{ quote .Release.Name }}
  podMetricsEndpoints:
    - {port: metrics, interval: {{ $monitoring.podMonitor.interval }}}
{{- end }}
{{- if $monitoring.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "netsteady.metadata" (list . "alerts" $monitoring.prometheusRule.labels) | nindent 2 }}
{{- $alerts := .Files.Get "files/alerts.yaml" | fromYaml }}
{{- range (first $alerts.groups).rules }}
  {{- $_ := mergeOverwrite .labels ($monitoring.prometheusRule.alertLabels | default dict) }}
  {{- $page := $monitoring.prometheusRule.runbookURL | default "docs/operate.md" }}
  {{- $_ := set .annotations "runbook_url" (printf "%s#%s" $page (lower .alert)) }}
{{- end }}
spec:
  {{- toYaml $alerts | nindent 2 }}
{{- end }}
{{- if $monitoring.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "netsteady.metadata" (list . "dashboard" $monitoring.dashboard.labels) | nindent 2 }}
data:
  netsteady.json: |
    {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
{{- end }}
