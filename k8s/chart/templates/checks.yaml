{{- /* What values.schema.json cannot say, or cannot say clearly. */ -}}
{{- $components := include "netsteady.components" . | fromJson -}}
{{- $tls := .Values.tls -}}

{{- if not .Values.image.repository -}}
  {{- fail "image.repository is required: build k8s/Dockerfile, push it, and give its name without a tag" -}}
{{- end -}}
{{- if eq (len $components) 1 -}}
  {{- fail "set at least one of readiness.enabled, lattice.enabled, coordinator.enabled and ipam.enabled to true" -}}
{{- end -}}
{{- if and (or $components.readiness $components.lattice) (not .Values.clusterName) -}}
  {{- fail "clusterName is required by readiness and lattice" -}}
{{- end -}}

{{- if and $tls.caBundle (ne $tls.source "existing") -}}
  {{- fail "tls.caBundle is only for tls.source=existing" -}}
{{- end -}}
{{- if and $tls.issuerRef (or (ne $tls.source "certManager") (not $tls.issuerRef.name)) -}}
  {{- fail "tls.issuerRef needs a name, and is only for tls.source=certManager" -}}
{{- end -}}
{{- $pem := nospace $tls.caBundle | b64dec -}}
{{- if and $tls.caBundle (or (not (contains "-----BEGIN CERTIFICATE-----" $pem)) (contains "PRIVATE KEY" $pem)) -}}
  {{- fail "tls.caBundle must be PEM certificates in base64, as ca.crt is stored in a Secret, and no key" -}}
{{- end -}}

{{- $taken := dict -}}
{{- range $name, $c := $components -}}
  {{- if and $c.servesWebhooks (eq $tls.source "existing") (not $tls.caBundle) -}}
    {{- fail (printf "tls.caBundle is required with tls.source=existing, for the webhooks of %s" $name) -}}
  {{- end -}}
  {{- range $use, $port := $c.ports -}}
    {{- $place := print ($c.hostNetwork | ternary "host" $name) ":" $port -}}
    {{- $value := printf "%s.ports.%s" $name $use -}}
    {{- with get $taken $place }}{{ fail (printf "%s and %s are both %v on one network" . $value $port) }}{{ end -}}
    {{- $_ := set $taken $place $value -}}
  {{- end -}}
  {{- range $label, $_ := $c.podLabels -}}
    {{- if hasKey (include "netsteady.labels" (list $ $name) | fromYaml) $label | or (hasPrefix "netsteady.io/" $label) -}}
      {{- fail (printf "%s.podLabels cannot hold %s, which is the chart's own" $name $label) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
