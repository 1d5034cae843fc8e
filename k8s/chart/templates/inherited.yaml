{{- /* What release 0.2 rendered, and only a release that was upgraded from it still has. */ -}}

{{- /* Helm deletes a Secret that leaves the release, so those that it owns stay in it, as they are. */ -}}
{{- if and (include "netsteady.enabled" .) (eq .Values.tls.source "chart") }}
{{- range $holder := include "netsteady.holders" . | fromJson | keys | concat (list "ca") | sortAlpha }}
{{- $stored := lookup "v1" "Secret" $.Release.Namespace (print "netsteady-" $holder) }}
{{- if eq (dig "metadata" "annotations" "meta.helm.sh/release-name" "" $stored) $.Release.Name }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "netsteady.metadata" (list $ $holder (dict "netsteady.io/certificate" $holder)) | nindent 2 }}
type: kubernetes.io/tls
data:
  {{- toYaml $stored.data | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}

{{- /*
`netsteady freeze` creates the control ConfigMaps. In the release, --force-replace would empty them and lift a
freeze. But Helm 3 cannot roll back to a revision that has an object which exists and which the present revision
lacks, so there they stay in the release while they hold no freeze.
*/ -}}
{{- if hasPrefix "v3." .Capabilities.HelmVersion.Version }}
{{- range $name, $c := omit (include "netsteady.components" . | fromJson) "gateway" }}
{{- $stored := lookup "v1" "ConfigMap" $.Release.Namespace (printf "netsteady-%s-control" $name) }}
{{- $annotations := dig "metadata" "annotations" dict $stored }}
{{- if and (hasKey $annotations "helm.sh/resource-policy") (eq (get $annotations "meta.helm.sh/release-name") $.Release.Name) (not (dig "data" "frozen" "" $stored)) }}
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
{{- end }}
{{- end }}
