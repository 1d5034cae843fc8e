{{- /* Enough to find a replica and call its debug APIs. The certificate that this can read opens no feed. */ -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "netsteady.metadata" (list . "oncall") | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get, list]}
  - {apiGroups: [""], resources: [pods/portforward], verbs: [create, get]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [netsteady-oncall], verbs: [get]}
{{- with .Values.onCall.subjects }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "netsteady.metadata" (list $ "oncall") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: netsteady-oncall}
subjects:
  {{- toYaml . | nindent 2 }}
{{- end }}
