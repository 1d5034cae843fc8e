{{/* The webhooks that each service serves, by kind of configuration. */}}
{{- define "netsteady.hooks.readiness" -}}
Mutating:
  - name: mpod.elbv2.k8s.aws
    path: /mutate-v1-pod
    podsOfNamespacesWith: elbv2.k8s.aws/pod-readiness-gate-inject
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
    podsOfNamespacesWith: application-networking.k8s.aws/pod-readiness-gate-inject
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
{{- range $kind, $hooks := include (print "netsteady.hooks." $c.component) $c | fromYaml }}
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
    {{- $namespaces := dict }}
    {{- with $c.watchNamespace }}{{ $_ := set $namespaces "kubernetes.io/metadata.name" . }}{{ end }}
    {{- with .podsOfNamespacesWith }}
    {{- $_ := set $namespaces . "enabled" }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
    failurePolicy: {{ $c.webhooks.podFailurePolicy }}
    {{- /* Otherwise the pods that serve this webhook could not be created while none was running. */}}
    objectSelector:
      matchExpressions: [{key: app.kubernetes.io/name, operator: NotIn, values: [netsteady]}]
    {{- else }}
    rules:
      - {apiGroups: [elbv2.k8s.aws], apiVersions: [v1beta1], resources: [targetgroupbindings], operations: [CREATE, UPDATE]}
    failurePolicy: Fail
    {{- end }}
    {{- with $namespaces }}
    namespaceSelector: {matchLabels: {{ toJson . }}}
    {{- end }}
  {{- end }}
{{- end }}
{{- end -}}
