{{- /*
`netsteady freeze` and `netsteady approve` write the data. The chart sets none, so upgrades and rollbacks
leave it alone. An uninstall keeps the object too: its deletion would unfreeze pods that are still terminating.
*/ -}}
{{- range $name, $c := omit (include "netsteady.components" . | fromJson) "gateway" }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: netsteady-{{ $name }}-control
  namespace: {{ quote $.Release.Namespace }}
  labels:
    {{- include "netsteady.labels" (list $ $name) | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
{{- end }}
