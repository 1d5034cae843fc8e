{{- /* The issuer makes the certificates in the cluster, so that the chart renders no key. */ -}}
{{- if and (include "netsteady.enabled" .) (eq .Values.tls.source "chart") }}
{{- $it := list . "issuer" }}
{{- $components := include "netsteady.components" . | fromJson }}
{{- $args := list "issuer" (print "--namespace=" .Release.Namespace) }}
{{- with .Values.apiserver }}{{ $args = append $args (print "--apiserver=" .) }}{{ end }}
{{- $secrets := list "netsteady-ca" }}
{{- range $holder, $_ := include "netsteady.holders" . | fromJson }}
  {{- $args = append $args (print "--holder=" $holder) }}
  {{- $secrets = append $secrets (print "netsteady-" $holder) }}
{{- end }}
{{- $webhookRules := list }}
{{- range $c := $components }}
  {{- if $c.servesWebhooks }}
    {{- $name := print (include "netsteady.prefix" $) "-" $c.component }}
    {{- range $kind, $_ := include "netsteady.hooks" (list $ $c) | fromJson }}
      {{- $args = append $args (print "--" (lower $kind) "=" $name) }}
      {{- $rule := dict "apiGroups" (list "admissionregistration.k8s.io") "verbs" (list "get" "watch" "patch") }}
      {{- $_ := set $rule "resources" (list (print (lower $kind) "webhookconfigurations")) }}
      {{- $webhookRules = append $webhookRules (set $rule "resourceNames" (list $name)) }}
    {{- end }}
  {{- end }}
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "netsteady.metadata" $it | nindent 2 }}
{{- $secretRule := dict "apiGroups" (list "") "resources" (list "secrets") "resourceNames" $secrets "verbs" (list "get" "watch" "create" "patch") }}
{{- include "netsteady.role" (list . "issuer" "netsteady-issuer" .Release.Namespace (list $secretRule)) }}
{{- with $webhookRules }}{{ include "netsteady.role" (list $ "issuer" "netsteady-issuer" "" .) }}{{ end }}
---
{{- /*
The gateway cannot start without its certificate, so the issuer runs wherever the gateway can, before the pod
network too. The gateway's rules about other pods are left out: they could keep the issuer off every node.
*/}}
{{- $c := deepCopy $components.gateway }}
{{- $_ := set $c "affinity" (pick ($c.affinity | default dict) "nodeAffinity") }}
{{- $_ := set $c "serviceAccountName" "netsteady-issuer" }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "netsteady.metadata" $it | nindent 2 }}
spec:
  replicas: 1
  selector:
    matchLabels:
      {{- include "netsteady.selector" $it | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "netsteady.labels" (append $it $c.podLabels) | nindent 8 }}
      {{- with $c.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- include "netsteady.podSpec" (list . $c) | nindent 6 }}
      containers:
        - name: issuer
          {{- include "netsteady.container" (list . (set $c "resources" .Values.defaults.resources)) | nindent 10 }}
          args:
            {{- toYaml $args | nindent 12 }}
          {{- with $c.extraEnv }}
          env:
            {{- toYaml . | nindent 12 }}
          {{- end }}
{{- end }}
