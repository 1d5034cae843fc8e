{{/* The webhooks that each service serves, by kind of configuration. */}}
{{- define "netsteady.hooks.readiness" -}}
Mutating:
  - name: mpod.elbv2.k8s.aws
    path: /mutate-v1-pod
    namespaceLabel: elbv2.k8s.aws/pod-readiness-gate-inject
{{- /* Beside aws-load-balancer-controller, its hooks admit bindings, so Ingresses do not depend on readiness. */}}
{{- if not .besideUpstream }}
  - name: mtargetgroupbinding.elbv2.k8s.aws
    path: /mutate-elbv2-k8s-aws-v1beta1-targetgroupbinding
Validating:
  - name: vtargetgroupbinding.elbv2.k8s.aws
    path: /validate-elbv2-k8s-aws-v1beta1-targetgroupbinding
{{- end }}
{{- end -}}

{{- define "netsteady.hooks.lattice" -}}
Mutating:
  - name: mpod.gwc.k8s.aws
    path: /mutate-pod
    namespaceLabel: application-networking.k8s.aws/pod-readiness-gate-inject
{{- end -}}

{{/*
A service's webhooks as JSON, by kind of configuration. Takes (list $ COMPONENT'S-VALUES). A webhook has one
failurePolicy and a selector has no "or", so a pod webhook becomes three, of which a pod meets at most one.
*/}}
{{- define "netsteady.hooks" -}}
{{- $c := last . }}{{ $byKind := dict }}{{ $name := "kubernetes.io/metadata.name" -}}
{{- $system := list "kube-system" (first .).Release.Namespace | uniq -}}
{{- $inSystem := dict "key" $name "operator" "In" "values" $system -}}
{{- $outsideSystem := dict "key" $name "operator" "NotIn" "values" $system -}}
{{- range $kind, $declared := include (print "netsteady.hooks." $c.component) $c | fromYaml -}}
  {{- $hooks := list -}}
  {{- range $hook := $declared -}}
    {{- $variants := list dict -}}
    {{- with $hook.namespaceLabel -}}
      {{- $enabled := dict "key" . "operator" "In" "values" (list "enabled") -}}
      {{- $unlabelled := dict "key" . "operator" "NotIn" "values" (list "enabled" "disabled") -}}
      {{- $asked := dict "failurePolicy" $c.webhooks.podFailurePolicy "timeoutSeconds" 10 "namespaces" (list $enabled $outsideSystem) -}}
      {{- $unasked := dict "name" (print "unlabelled." $hook.name) "namespaces" (list $unlabelled $outsideSystem) -}}
      {{- /* netsteady may need these namespaces' pods in order to start, so it never refuses one. */ -}}
      {{- $askedInSystem := dict "name" (print "system." $hook.name) "namespaces" (list $enabled $inSystem) -}}
      {{- $variants = list $asked $unasked $askedInSystem -}}
    {{- end -}}
    {{- range $variants }}{{ $hooks = append $hooks (merge . $hook) }}{{ end -}}
  {{- end -}}
  {{- $_ := set $byKind $kind $hooks -}}
{{- end -}}
{{- toJson $byKind -}}
{{- end -}}

{{/* One service's webhook Service and configurations. Takes (list $ COMPONENT'S-VALUES CA-BUNDLE). */}}
{{- define "netsteady.webhooks" -}}
{{- $root := first . }}{{ $c := index . 1 }}{{ $caBundle := last . }}{{ $it := list $root $c.component -}}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "netsteady.metadata" $it | nindent 2 }}
spec:
  selector:
    {{- include "netsteady.selector" $it | nindent 4 }}
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
{{- range $kind, $hooks := include "netsteady.hooks" (list $root $c) | fromJson }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: {{ $kind }}WebhookConfiguration
metadata:
  name: {{ include "netsteady.prefix" $root }}-{{ $c.component }}
  labels:
    {{- include "netsteady.labels" $it | nindent 4 }}
  {{- if eq $root.Values.tls.source "certManager" }}
  annotations:
    cert-manager.io/inject-ca-from: {{ $root.Release.Namespace }}/netsteady-{{ $c.component }}
  {{- end }}
webhooks:
  {{- range $hooks }}
  - name: {{ .name }}
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig:
      service: {name: netsteady-{{ $c.component }}, namespace: {{ quote $root.Release.Namespace }}, path: {{ .path }}}
      {{- with $caBundle }}
      caBundle: {{ . }}
      {{- end }}
    {{- if .namespaceLabel }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
    failurePolicy: {{ .failurePolicy | default "Ignore" }}
    timeoutSeconds: {{ .timeoutSeconds | default 3 }}
    {{- /* A sidecar that a later webhook adds needs the drain delay too. */}}
    reinvocationPolicy: IfNeeded
    {{- /* Otherwise the pods that serve this webhook could not be created while none was running. */}}
    objectSelector:
      matchExpressions: [{key: app.kubernetes.io/name, operator: NotIn, values: [netsteady]}]
    {{- else }}
    rules:
      - {apiGroups: [elbv2.k8s.aws], apiVersions: [v1beta1], resources: [targetgroupbindings], operations: [CREATE, UPDATE]}
    failurePolicy: Fail
    {{- end }}
    {{- $selector := dict }}
    {{- with .namespaces }}{{ $_ := set $selector "matchExpressions" . }}{{ end }}
    {{- with $c.watchNamespace }}{{ $_ := set $selector "matchLabels" (dict "kubernetes.io/metadata.name" .) }}{{ end }}
    {{- with $selector }}
    namespaceSelector: {{ toJson . }}
    {{- end }}
  {{- end }}
{{- end }}
{{- end -}}
