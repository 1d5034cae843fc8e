{{/*
`helm upgrade --reuse-values` renders these templates with the defaults of the chart that was installed
before. So a value that was added after 0.1.0 may be missing, and must then mean what its default means.
*/}}

{{/* Not empty unless `enabled` is false. */}}
{{- define "netsteady.enabled" -}}
{{- if ne (toString .Values.enabled) "false" }}true{{ end -}}
{{- end -}}

{{/*
The enabled components by name, as JSON. Each has its own values merged over `defaults`, the effective
`hostNetwork` and `leaseNamespace`, and also `component`, `serviceAccountName` and `servesWebhooks`.
*/}}
{{- define "netsteady.components" -}}
{{- $found := dict -}}
{{- range $name := list "gateway" "readiness" "lattice" "coordinator" "ipam" -}}
  {{- $own := get $.Values $name -}}
  {{- if and (include "netsteady.enabled" $) (or (eq $name "gateway") $own.enabled) -}}
    {{- $c := deepCopy $.Values.defaults -}}
    {{- range $key, $value := deepCopy $own }}{{ $_ := set $c $key $value }}{{ end -}}
    {{- $_ := set $c "component" $name -}}
    {{- $_ := set $c "leaseNamespace" ($c.leaseNamespace | default $.Release.Namespace) -}}
    {{- $_ := set $c "serviceAccountName" (dig "serviceAccount" "name" "" $c | default (print "netsteady-" $name)) -}}
    {{- $_ := set $c "servesWebhooks" (and (dig "webhooks" "enabled" false $c) (not $c.dryRun)) -}}
    {{- if not $c.servesWebhooks }}{{ $_ := unset $c.ports "webhook" }}{{ end -}}
    {{- $_ := set $found $name $c -}}
  {{- end -}}
{{- end -}}
{{- /* ipam gets its nodes from the gateway, so the gateway must start wherever ipam can. */ -}}
{{- if dig "ipam" "hostNetwork" false $found -}}
  {{- $_ := set $found.ipam "beforePodNetwork" true -}}
  {{- $_ := set $found.gateway "beforePodNetwork" true -}}
  {{- $_ := set $found.gateway "hostNetwork" true -}}
{{- end -}}
{{- toJson $found -}}
{{- end -}}

{{/* The name prefix of objects outside the release's namespace, so that two releases can share a cluster. */}}
{{- define "netsteady.prefix" -}}
{{- contains "netsteady" .Release.Name | ternary .Release.Name (print "netsteady-" .Release.Name) -}}
{{- end -}}

{{/* Takes (list $ COMPONENT). A Deployment's selector is immutable, so any change here breaks upgrades. */}}
{{- define "netsteady.selector" -}}
app.kubernetes.io/name: netsteady
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ index . 1 }}
{{- end -}}

{{/* This and the next take (list $ COMPONENT), and optionally a map of labels that override commonLabels. */}}
{{- define "netsteady.labels" -}}
{{- $root := first . }}{{ $labels := include "netsteady.selector" . | fromYaml -}}
{{- $_ := set $labels "app.kubernetes.io/version" $root.Chart.AppVersion -}}
{{- $_ := set $labels "app.kubernetes.io/managed-by" $root.Release.Service -}}
{{- merge $labels (slice . 2 | last | default dict) ($root.Values.commonLabels | default dict) | toYaml -}}
{{- end -}}

{{- define "netsteady.metadata" -}}
name: netsteady-{{ index . 1 }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "netsteady.labels" . | nindent 2 }}
{{- end -}}

{{/* Takes (list $ VERSION), and is not empty if the cluster is that new. */}}
{{- define "netsteady.kubernetesAtLeast" -}}
{{- if semverCompare (print ">=" (last .) ".0-0") (first .).Capabilities.KubeVersion.Version }}true{{ end -}}
{{- end -}}

{{- define "netsteady.image" -}}
{{- $image := .Values.image }}{{ $repository := $image.repository -}}
{{- with (.Values.global).imageRegistry -}}
  {{- /* As in a container runtime, the first segment is a registry if it has a dot or a port, or is localhost. */ -}}
  {{- $repository = print (trimSuffix "/" .) "/" (regexReplaceAll "^([^/]*[.:][^/]*|localhost)/" $repository "") -}}
{{- end -}}
{{- $repository }}{{ with $image.digest }}@{{ . }}{{ else }}:{{ $image.tag | default .Chart.AppVersion }}{{ end -}}
{{- end -}}

{{/* A duration as text. The number 0, which YAML and --set make of a bare 0, is a value too. */}}
{{- define "netsteady.duration" -}}
{{- if not (kindIs "invalid" .) }}{{ . }}{{ end -}}
{{- end -}}

{{/* A component's arguments, as a YAML list. Takes (list $ COMPONENT'S-VALUES). Empty flags are left out. */}}
{{- define "netsteady.args" -}}
{{- $values := (first .).Values }}{{ $c := last . }}{{ $tls := "/etc/netsteady/tls" -}}
{{- $flags := dict "listen" (print ":" $c.ports.grpc) "metrics-listen" (print ":" $c.ports.metrics) -}}
{{- $flags = merge $flags (dict "tls-dir" $tls "log-level" $c.logLevel "apiserver" $values.apiserver) -}}
{{- if ne $c.component "gateway" -}}
  {{- $flags = merge $flags (dict "dry-run" (toString $c.dryRun) "leader-election-namespace" $c.leaseNamespace) -}}
  {{- $_ := set $flags "leader-election-id" (include "netsteady.lease" $c.component) -}}
  {{- $flags = merge $flags (dict "control-namespace" "" "brake-hold" (include "netsteady.duration" $c.brakeHold)) -}}
{{- end -}}
{{- if $c.webhooks -}}
  {{- $_ := set $flags "webhook-cert-dir" ($c.servesWebhooks | ternary $tls "") -}}
  {{- $_ := set $flags "webhook-bind-port" $c.ports.webhook -}}
  {{- $_ := set $flags "drain-delay" (include "netsteady.duration" $c.drainDelay) -}}
  {{- $_ := set $flags "handover-timeout" (include "netsteady.duration" $c.handoverTimeout) -}}
{{- end -}}
{{- $aws := dict "cluster-name" $values.clusterName "aws-region" $values.aws.region "aws-vpc-id" $values.aws.vpcId -}}
{{- $upstream := dict "upstream-lease" $c.upstreamLease "ignore-upstream-lease" (empty $c.upstreamLease) "beside-upstream" $c.besideUpstream -}}
{{- $particular := dict
  "gateway" dict
  "readiness" (merge (dict "watch-namespace" $c.watchNamespace "enable-endpoint-slices" (toString $c.endpointSlices)) $upstream $aws)
  "lattice" (merge (dict "aws-account-id" $values.aws.accountId "default-service-network" $c.defaultServiceNetwork "gateway-api-conformance" $c.gatewayAPIConformance) $aws)
  "coordinator" (dict "name" $c.name "cilium-configmap" $c.ciliumConfigMap)
  "ipam" (dict "service-cluster-ip-range" (join "," $c.serviceCIDRs))
-}}
{{- range $flag, $value := get $particular $c.component }}{{ $_ := set $flags $flag $value }}{{ end -}}
{{- $args := list $c.component -}}
{{- range $flag, $value := $flags -}}
  {{- if $value }}{{ $args = append $args (print "--" $flag "=" $value) }}{{ end -}}
{{- end -}}
{{- range $c.extraArgs -}}
  {{- /* Roles, ports and webhooks follow the values, and would not follow such a flag. */ -}}
  {{- $flag := splitList "=" . | first -}}
  {{- if hasKey $flags (trimPrefix "--" $flag) -}}
    {{- fail (printf "%s.extraArgs cannot hold %s, which the chart sets from its own values; see values.yaml" $c.component $flag) -}}
  {{- end -}}
  {{- $args = append $args . -}}
{{- end -}}
{{- toYaml $args -}}
{{- end -}}

{{/* ipam and lattice keep the names that the controllers they replace use. */}}
{{- define "netsteady.lease" -}}
{{- get (dict "ipam" "node-ipam-controller" "lattice" "amazon-vpc-lattice.io") . | default (print "netsteady-" .) -}}
{{- end -}}
