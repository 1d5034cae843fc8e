{{- /* What the on-call commands and the runbooks in docs/operate.md need. */ -}}
{{- $services := omit (include "netsteady.components" . | fromJson) "gateway" -}}
{{- $clusterRole := print (include "netsteady.prefix" .) "-oncall" -}}
{{- if $services }}
{{- $controls := list }}
{{- range $name, $_ := $services }}{{ $controls = append $controls (printf "netsteady-%s-control" $name) }}{{ end }}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "netsteady.metadata" (list . "oncall") | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [pods, events], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  - {apiGroups: [""], resources: [pods/portforward], verbs: [create, get]}
  - {apiGroups: [apps], resources: [deployments], verbs: [get, list, watch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list]}
  {{- if eq .Values.tls.source "certManager" }}
  - {apiGroups: [cert-manager.io], resources: [certificates], verbs: [get, list]}
  {{- end }}
  {{- /* This client certificate can call the read-only gRPC APIs, but cannot act as the gateway. */}}
  - {apiGroups: [""], resources: [secrets], resourceNames: [netsteady-oncall], verbs: [get]}
  {{- /* With resourceNames, create allows only a server-side apply of those names. */}}
  - {apiGroups: [""], resources: [configmaps], resourceNames: {{ toJson $controls }}, verbs: [get, create, patch]}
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
{{- if .Values.onCall.readCluster }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $clusterRole }}
  labels:
    {{- include "netsteady.labels" (list . "oncall") | nindent 4 }}
rules:
  {{- range $group, $resources := .Files.Get "files/oncall-reads.yaml" | fromYaml }}
  - {apiGroups: [{{ quote $group }}], resources: {{ toJson $resources }}, verbs: [get, list]}
  {{- end }}
{{- with .Values.onCall.subjects }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $clusterRole }}
  labels:
    {{- include "netsteady.labels" (list $ "oncall") | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $clusterRole }}}
subjects:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}
