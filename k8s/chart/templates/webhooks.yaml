{{- $caBundle := nospace .Values.tls.caBundle -}}
{{- if eq .Values.tls.source "chart" -}}
  {{- /*
  The issuer sets caBundle, so without a cluster none is rendered and an apply leaves it alone. Helm can see
  the cluster, and repeats the CA: an upgrade from 0.2 or --force-replace would otherwise remove it for a moment.
  */ -}}
  {{- $caBundle = dig "data" "ca.crt" "" (lookup "v1" "Secret" .Release.Namespace "netsteady-ca") -}}
{{- end -}}
{{- range $c := include "netsteady.components" . | fromJson }}
{{- if $c.servesWebhooks }}
{{ include "netsteady.webhooks" (list $ $c $caBundle) }}
{{- end }}
{{- end }}
