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
{{- include "netsteady.role" (list $ $name $c.serviceAccountName $namespace $granted) }}
{{- end }}
{{- end }}
