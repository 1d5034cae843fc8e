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

{{/*
The data of the chart's Secrets by holder, as JSON: what the cluster has, or else new certificates. Each
call may generate different keys, so call it once.
*/}}
{{- define "netsteady.secrets" -}}
{{- $days := 3650 -}}
{{- $kept := (lookup "v1" "Secret" .Release.Namespace "netsteady-ca").data -}}
{{- $ca := $kept -}}
{{- if not $kept -}}
  {{- $new := genCAWithKey (print "netsteady-ca-" (randNumeric 8)) $days (genPrivateKey "ecdsa") -}}
  {{- $ca = dict "ca.crt" (b64enc $new.Cert) "tls.crt" (b64enc $new.Cert) "tls.key" (b64enc $new.Key) -}}
{{- end -}}
{{- $secrets := dict "ca" $ca -}}
{{- $signer := buildCustomCert (get $ca "tls.crt") (get $ca "tls.key") -}}
{{- range $holder, $names := include "netsteady.holders" . | fromJson -}}
  {{- /* Without the old CA, an old certificate would be trusted by nobody. */ -}}
  {{- $data := and $kept (lookup "v1" "Secret" $.Release.Namespace (first $names)).data -}}
  {{- if not $data -}}
    {{- $new := genSignedCertWithKey (first $names) (list "127.0.0.1") $names $days $signer (genPrivateKey "ecdsa") -}}
    {{- $data = dict "ca.crt" (get $ca "ca.crt") "tls.crt" (b64enc $new.Cert) "tls.key" (b64enc $new.Key) -}}
  {{- end -}}
  {{- $_ := set $secrets $holder $data -}}
{{- end -}}
{{- toJson $secrets -}}
{{- end -}}
