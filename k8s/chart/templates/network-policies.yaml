{{- $policy := .Values.networkPolicy -}}
{{- $components := include "netsteady.components" . | fromJson -}}
{{- range $name, $c := $components }}
{{- if and $policy.enabled (not $c.hostNetwork) }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "netsteady.metadata" (list $ $name) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "netsteady.selector" (list $ $name) | nindent 6 }}
  {{- /* Neither the API server nor AWS has addresses that a chart could know, so egress stays open. */}}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: {{ $c.ports.metrics }}}]
      {{- with $policy.metricsFrom }}
      from: {{ toJson . }}
      {{- end }}
    {{- $peers := $policy.grpcFrom }}
    {{- if and (ne $name "gateway") (not $components.gateway.hostNetwork) }}
    {{- $gateway := include "netsteady.selector" (list $ "gateway") | fromYaml }}
    {{- $peers = prepend $peers (dict "podSelector" (dict "matchLabels" $gateway)) }}
    {{- end }}
    {{- if or $peers (ne $name "gateway") }}
    - ports: [{port: {{ $c.ports.grpc }}}]
      {{- with $peers }}
      from: {{ toJson . }}
      {{- end }}
    {{- end }}
    {{- with $c.ports.webhook }}
    - ports: [{port: {{ . }}}]
    {{- end }}
{{- end }}
{{- end }}
