{{- $policy := .Values.networkPolicy -}}
{{- $components := include "netsteady.components" . | fromJson -}}
{{- $cilium := dig "cilium" "auto" $policy -}}
{{- if eq (toString $cilium) "auto" }}{{ $cilium = .Capabilities.APIVersions.Has "cilium.io/v2/CiliumNetworkPolicy" }}{{ end -}}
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
{{- if $cilium }}
---
{{- /* Cilium knows nodes, host-network pods and the API server by identity, and no ipBlock matches them. */}}
apiVersion: cilium.io/v2
kind: CiliumNetworkPolicy
metadata:
  {{- include "netsteady.metadata" (list $ $name) | nindent 2 }}
spec:
  endpointSelector:
    matchLabels:
      {{- include "netsteady.selector" (list $ $name) | nindent 6 }}
  ingress:
    - fromEntities: [host, remote-node]
      toPorts:
        - ports:
            - {port: {{ quote $c.ports.metrics }}, protocol: TCP}
            {{- if or (and (ne $name "gateway") $components.gateway.hostNetwork) (contains "ipBlock" (toJson $policy.grpcFrom)) }}
            - {port: {{ quote $c.ports.grpc }}, protocol: TCP}
            {{- end }}
    {{- with $c.ports.webhook }}
    - fromEntities: [kube-apiserver, host, remote-node]
      toPorts:
        - ports:
            - {port: {{ quote . }}, protocol: TCP}
    {{- end }}
{{- end }}
{{- end }}
{{- end }}
