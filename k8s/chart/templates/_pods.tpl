{{/* What every pod of the chart has, besides containers and volumes. These take (list $ COMPONENT'S-VALUES). */}}

{{- define "netsteady.podSecurityContext" -}}
{{- (last .).podSecurityContext | default ((first .).Files.Get "files/security-contexts.yaml" | fromYaml).pod | toYaml -}}
{{- end -}}

{{- define "netsteady.podSpec" -}}
{{- $root := first . }}{{ $c := last . }}{{ $pullSecrets := list -}}
{{- range concat (($root.Values.global).imagePullSecrets | default list) $root.Values.image.pullSecrets -}}
  {{- $pullSecrets = append $pullSecrets (kindIs "string" . | ternary (dict "name" .) .) | uniq -}}
{{- end -}}
serviceAccountName: {{ quote $c.serviceAccountName }}
{{- /* An existing ServiceAccount may have this off, and every component calls the API server. */}}
automountServiceAccountToken: true
enableServiceLinks: false
{{- if $c.hostNetwork }}
hostNetwork: true
dnsPolicy: Default
{{- end }}
{{- range $field := list "priorityClassName" "nodeSelector" "affinity" }}
{{- with get $c $field }}{{ dict $field . | toYaml | nindent 0 }}{{ end }}
{{- end }}
{{- $tolerations := $c.tolerations | default list }}
{{- if $c.beforePodNetwork }}
{{- $tolerations = concat ($root.Files.Get "files/tolerations.yaml" | fromYamlArray) $tolerations }}
{{- end }}
{{- with $tolerations }}
tolerations:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- with $pullSecrets }}
imagePullSecrets:
  {{- toYaml . | nindent 2 }}
{{- end }}
securityContext:
  {{- include "netsteady.podSecurityContext" . | nindent 2 }}
{{- end -}}

{{- define "netsteady.container" -}}
{{- $root := first . }}{{ $c := last . -}}
image: {{ include "netsteady.image" $root | quote }}
imagePullPolicy: {{ $root.Values.image.pullPolicy }}
{{- with $c.resources }}
resources:
  {{- toYaml . | nindent 2 }}
{{- end }}
securityContext:
  {{- $c.securityContext | default ($root.Files.Get "files/security-contexts.yaml" | fromYaml).container | toYaml | nindent 2 }}
terminationMessagePolicy: FallbackToLogsOnError
{{- end -}}
