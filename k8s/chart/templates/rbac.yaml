{{- $rules := include "netsteady.rules" . | fromJson -}}
{{- range $name, $c := include "netsteady.components" . | fromJson }}
{{- if dig "serviceAccount" "create" true $c }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ quote $c.serviceAccountName }}
  namespace: {{ quote $.Release.Namespace }}
  labels:
    {{- include "netsteady.labels" (list $ $name) | nindent 4 }}
  {{- with $c.serviceAccountAnnotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
{{- range $namespace, $granted := get $rules $name }}
{{- $kind := empty $namespace | ternary "ClusterRole" "Role" }}
{{- $metadata := dict "name" (print (include "netsteady.prefix" $) "-" $name) }}
{{- $_ := set $metadata "labels" (include "netsteady.labels" (list $ $name) | fromYaml) }}
{{- with $namespace }}{{ $_ := set $metadata "namespace" . }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- toYaml $metadata | nindent 2 }}
rules:
  {{- toYaml $granted | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $metadata.name }}}
subjects:
  - {kind: ServiceAccount, name: {{ quote $c.serviceAccountName }}, namespace: {{ quote $.Release.Namespace }}}
{{- end }}
{{- end }}
