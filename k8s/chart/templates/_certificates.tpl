{{/* Who gets a certificate, as a JSON map from the holder to its DNS names. The first is its identity. */}}
{{- define "netsteady.holders" -}}
{{- $holders := dict "oncall" (list "netsteady-oncall") -}}
{{- range $name, $c := include "netsteady.components" . | fromJson -}}
  {{- $names := list (print "netsteady-" $name) -}}
  {{- /* Even in a dry run, since the certificate is kept when that ends. */ -}}
  {{- if $c.webhooks }}{{ $names = append $names (printf "netsteady-%s.%s.svc" $name $.Release.Namespace) }}{{ end -}}
  {{- $_ := set $holders $name $names -}}
{{- end -}}
{{- toJson $holders -}}
{{- end -}}
