{{- $monitoring := .Values.monitoring -}}
{{- if $monitoring.podMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "netsteady.metadata" (list . "metrics") | nindent 2 }}
    {{- with $monitoring.podMonitor.labels }}{{ toYaml . | nindent 4 }}{{ end }}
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
  {{- include "netsteady.metadata" (list . "alerts") | nindent 2 }}
    {{- with $monitoring.prometheusRule.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if $monitoring.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "netsteady.metadata" (list . "dashboard") | nindent 2 }}
    {{- with $monitoring.dashboard.labels }}{{ toYaml . | nindent 4 }}{{ end }}
data:
  netsteady.json: |
    {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
