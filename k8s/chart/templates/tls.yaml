{{- /* The webhooks are rendered from here because they must trust the very CA that is made here. */ -}}
{{- $caBundle := nospace .Values.tls.caBundle -}}
{{- if and (include "netsteady.enabled" .) (eq .Values.tls.source "chart") }}
{{- $secrets := include "netsteady.secrets" . | fromJson }}
{{- $caBundle = get $secrets.ca "ca.crt" }}
{{- range $holder, $data := $secrets }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "netsteady.metadata" (list $ $holder (dict "netsteady.io/certificate" $holder)) | nindent 2 }}
type: kubernetes.io/tls
data:
  {{- toYaml $data | nindent 2 }}
{{- end }}
{{- end }}
{{- range $c := include "netsteady.components" . | fromJson }}
{{- if $c.servesWebhooks }}
{{ include "netsteady.webhooks" (list $ $c $caBundle) }}
{{- end }}
{{- end }}
