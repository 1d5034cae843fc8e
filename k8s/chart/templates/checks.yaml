{{- /* What values.schema.json cannot say, or cannot say clearly. */ -}}
{{- $components := include "netsteady.components" . | fromJson -}}
{{- $tls := .Values.tls -}}
{{- $ownLabel := `^(netsteady\.io/.*|app\.kubernetes\.io/(name|instance|component|version|managed-by))$` -}}
{{- if include "netsteady.enabled" . -}}

{{- if not .Values.image.repository -}}
  {{- fail "image.repository is required: build k8s/Dockerfile, push it, and give its name without a tag" -}}
{{- end -}}
{{- if eq (len $components) 1 -}}
  {{- fail "set at least one of readiness.enabled, lattice.enabled, coordinator.enabled and ipam.enabled to true" -}}
{{- end -}}
{{- if and (or $components.readiness $components.lattice) (not .Values.clusterName) -}}
  {{- fail "clusterName is required by readiness and lattice" -}}
{{- end -}}

{{- if and ($components.readiness).besideUpstream ($components.readiness).watchNamespace -}}
  {{- fail "readiness.besideUpstream cannot go with readiness.watchNamespace: no controller would manage the other namespaces' targets" -}}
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

{{- range $label, $_ := .Values.commonLabels -}}
  {{- if regexMatch $ownLabel $label }}{{ fail (printf "commonLabels cannot hold %s, which the chart sets" $label) }}{{ end -}}
{{- end -}}

{{- $taken := dict }}{{ $accounts := dict "netsteady-issuer" "issuer" -}}
{{- range $name, $c := $components -}}
  {{- with get $accounts $c.serviceAccountName -}}
    {{- fail (printf "%s.serviceAccount and %s.serviceAccount are both %s, which would give each the other's permissions" . $name $c.serviceAccountName) -}}
  {{- end -}}
  {{- $_ := set $accounts $c.serviceAccountName $name -}}
  {{- if and (not (dig "serviceAccount" "create" true $c)) (get $.Values $name).serviceAccountAnnotations -}}
    {{- fail (printf "%s.serviceAccountAnnotations has no effect with serviceAccount.create=false: annotate the existing ServiceAccount" $name) -}}
  {{- end -}}
  {{- range $value := list "brakeHold" "handoverTimeout" "drainDelay" -}}
    {{- $text := include "netsteady.duration" (get $c $value) -}}
    {{- if not (regexMatch `^(0|([0-9]+(\.[0-9]+)?(ms|s|m|h))*)$` $text) -}}
      {{- fail (printf "%s.%s is %s, but must be a duration with a unit, such as 15s or 1m30s, or 0 for off" $name $value $text) -}}
    {{- end -}}
  {{- end -}}
  {{- if and (regexMatch "[1-9]" (include "netsteady.duration" $c.drainDelay)) (not (include "netsteady.kubernetesAtLeast" (list $ "1.30"))) -}}
    {{- fail (printf "%s.drainDelay needs the preStop sleep action of Kubernetes 1.30, and this is %s" $name $.Capabilities.KubeVersion.Version) -}}
  {{- end -}}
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
    {{- if regexMatch $ownLabel $label -}}
      {{- fail (printf "%s.podLabels cannot hold %s, which the chart sets" $name $label) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- end -}}
