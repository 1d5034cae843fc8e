{{/* A role and its binding. Takes (list $ COMPONENT SERVICE-ACCOUNT NAMESPACE RULES); namespace "" is the whole cluster. */}}
{{- define "netsteady.role" -}}
{{- $root := first . }}{{ $component := index . 1 }}{{ $account := index . 2 }}{{ $namespace := index . 3 }}
{{- $kind := empty $namespace | ternary "ClusterRole" "Role" }}
{{- $metadata := dict "name" (print (include "netsteady.prefix" $root) "-" $component) }}
{{- $_ := set $metadata "labels" (include "netsteady.labels" (list $root $component) | fromYaml) }}
{{- with $namespace }}{{ $_ := set $metadata "namespace" . }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- toYaml $metadata | nindent 2 }}
rules:
  {{- last . | toYaml | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $metadata.name }}}
subjects:
  - {kind: ServiceAccount, name: {{ quote $account }}, namespace: {{ quote $root.Release.Namespace }}}
{{- end -}}
