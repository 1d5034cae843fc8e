{{/*
The enabled components by name, as JSON: each one's own values laid over `defaults`, with `component`
and `servesWebhooks` added, and `hostNetwork` and `leaseNamespace` settled.
*/}}
{{- define "netsteady.components" -}}
{{- $found := dict -}}
{{- range $name := list "gateway" "readiness" "lattice" "coordinator" "ipam" -}}
  {{- $own := get $.Values $name -}}
  {{- if or (eq $name "gateway") $own.enabled -}}
    {{- $c := deepCopy $.Values.defaults -}}
    {{- range $key, $value := deepCopy $own }}{{ $_ := set $c $key $value }}{{ end -}}
    {{- $_ := set $c "component" $name -}}
    {{- $_ := set $c "leaseNamespace" ($c.leaseNamespace | default $.Release.Namespace) -}}
    {{- $_ := set $c "servesWebhooks" (and (dig "webhooks" "enabled" false $c) (not $c.dryRun)) -}}
    {{- if not $c.servesWebhooks }}{{ $_ := unset $c.ports "webhook" }}{{ end -}}
    {{- $_ := set $found $name $c -}}
  {{- end -}}
{{- end -}}
{{- /* ipam can do nothing until it is fed, so the gateway must start wherever ipam can. */ -}}
{{- if dig "ipam" "hostNetwork" false $found -}}
  {{- $_ := set $found.ipam "beforePodNetwork" true -}}
  {{- $_ := set $found.gateway "beforePodNetwork" true -}}
  {{- $_ := set $found.gateway "hostNetwork" true -}}
{{- end -}}
{{- toJson $found -}}
{{- end -}}

{{/* Starts the name of whatever lies outside the release's namespace, so that two releases can share a cluster. */}}
{{- define "netsteady.prefix" -}}
{{- contains "netsteady" .Release.Name | ternary .Release.Name (print "netsteady-" .Release.Name) -}}
{{- end -}}

{{/* This and the next two take (list $ COMPONENT). */}}
{{- define "netsteady.selector" -}}
app.kubernetes.io/name: netsteady
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end -}}

{{- define "netsteady.labels" -}}
{{ include "netsteady.selector" . }}
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end -}}

{{/* Ends with the labels, so that a caller may add to them. */}}
{{- define "netsteady.metadata" -}}
name: netsteady-{{ last . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "netsteady.labels" . | nindent 2 }}
{{- end -}}

{{/* A component's command line, as a YAML list. Takes (list $ COMPONENT'S-VALUES). */}}
{{- define "netsteady.args" -}}
{{- $values := (first .).Values }}{{ $c := last . }}{{ $tls := "/etc/netsteady/tls" -}}
{{- $flags := dict "listen" (print ":" $c.ports.grpc) "metrics-listen" (print ":" $c.ports.metrics) -}}
{{- $flags = merge $flags (dict "tls-dir" $tls "log-level" $c.logLevel "apiserver" $values.apiserver) -}}
{{- if ne $c.component "gateway" -}}
  {{- $flags = merge $flags (dict "dry-run" (toString $c.dryRun) "leader-election-namespace" $c.leaseNamespace) -}}
  {{- $_ := set $flags "leader-election-id" (include "netsteady.lease" $c.component) -}}
{{- end -}}
{{- if $c.webhooks -}}
  {{- $_ := set $flags "webhook-cert-dir" ($c.servesWebhooks | ternary $tls "") -}}
  {{- $_ := set $flags "webhook-bind-port" $c.ports.webhook -}}
{{- end -}}
{{- $aws := dict "cluster-name" $values.clusterName "aws-region" $values.aws.region "aws-vpc-id" $values.aws.vpcId -}}
{{- $upstream := dict "upstream-lease" $c.upstreamLease "ignore-upstream-lease" (empty $c.upstreamLease) -}}
{{- $particular := dict
  "gateway" dict
  "readiness" (merge (dict "watch-namespace" $c.watchNamespace "enable-endpoint-slices" (toString $c.endpointSlices)) $upstream $aws)
  "lattice" (merge (dict "aws-account-id" $values.aws.accountId "default-service-network" $c.defaultServiceNetwork) $aws)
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
