{{/*
What each service needs, as a list of grants. `watches` goes to the gateway as list and watch; `reads`
and `writes` are the service's own verbs, and a dry run gets no `writes`. Without a `namespace`, a grant
is cluster-wide. A service bypasses its cache to read an object after a conflict, and to confirm that an
object is gone before it acts on that.

A run of the whole test suite compares these with the requests that it saw, in both directions.
*/}}

{{- define "netsteady.grants.readiness" -}}
{{- $in := .watchNamespace | quote -}}
- {group: elbv2.k8s.aws, resources: [targetgroupbindings], namespace: {{ $in }}, watches: true, reads: [get, list], writes: [patch]}
- {group: elbv2.k8s.aws, resources: [targetgroupbindings/status], namespace: {{ $in }}, writes: [patch]}
{{- if .endpointSlices }}
- {group: discovery.k8s.io, resources: [endpointslices], namespace: {{ $in }}, watches: true, reads: [list]}
{{- else }}
- {resources: [endpoints], namespace: {{ $in }}, watches: true, reads: [get]}
{{- end }}
{{- with and (not .besideUpstream) .upstreamLease }}{{ $lease := splitList "/" . }}
- {group: coordination.k8s.io, resources: [leases], namespace: {{ first $lease | quote }}, names: [{{ last $lease | quote }}], reads: [get]}
{{- end }}
{{- range .multiClusterNamespaces }}
- {resources: [configmaps], namespace: {{ quote . }}, reads: [get], writes: [create, patch, delete]}
{{- end }}
{{- if .servesWebhooks }}
- {resources: [namespaces], watches: true}
{{- end }}
- {resources: [services], namespace: {{ $in }}, watches: true, reads: [get]}
- {resources: [pods], namespace: {{ $in }}, watches: true, reads: [get, list]}
- {group: apiextensions.k8s.io, resources: [customresourcedefinitions], reads: [get]}
- {group: apps, resources: [deployments, replicasets, statefulsets], namespace: {{ $in }}, reads: [list]}
- {resources: [pods/status], namespace: {{ $in }}, writes: [patch]}
- {resources: [nodes], watches: true, reads: [get, list]}
- {resources: [events], namespace: {{ $in }}, writes: [create, patch]}
{{- end -}}

{{- define "netsteady.grants.lattice" -}}
{{- $gateway := "gateway.networking.k8s.io" }}{{ $lattice := "application-networking.k8s.aws" -}}
- {group: {{ $gateway }}, resources: [gatewayclasses], watches: true, reads: [get]}
- {group: {{ $gateway }}, resources: [referencegrants], watches: true, reads: [list]}
- {group: {{ $gateway }}, resources: [gateways], watches: true, reads: [get, list], writes: [patch]}
- {group: {{ $gateway }}, resources: [httproutes, grpcroutes, tlsroutes], watches: true, reads: [get], writes: [patch]}
- group: {{ $gateway }}
  resources: [gatewayclasses/status, gateways/status, httproutes/status, grpcroutes/status, tlsroutes/status]
  writes: [patch]
- group: {{ $lattice }}
  resources: [serviceexports, serviceimports, servicenetworks, accesslogpolicies, iamauthpolicies, vpcassociationpolicies]
  watches: true
  reads: [get]
  writes: [patch]
- {group: {{ $lattice }}, resources: [targetgrouppolicies], watches: true, reads: [get, list]}
- group: {{ $lattice }}
  resources:
    - servicenetworks/status
    - accesslogpolicies/status
    - iamauthpolicies/status
    - targetgrouppolicies/status
    - vpcassociationpolicies/status
  writes: [patch]
- {group: externaldns.k8s.io, resources: [dnsendpoints], watches: true, reads: [get], writes: [create, patch, delete]}
- {group: discovery.k8s.io, resources: [endpointslices], watches: true, reads: [list]}
- {resources: [namespaces], watches: true}
- {resources: [services], watches: true, reads: [get], writes: [patch]}
- {resources: [pods], watches: true, reads: [get, list]}
- {group: apiextensions.k8s.io, resources: [customresourcedefinitions], reads: [get]}
- {group: apps, resources: [deployments, replicasets, statefulsets], reads: [list]}
- {resources: [pods/status], writes: [patch]}
- {resources: [events], writes: [create, patch]}
{{- end -}}

{{- define "netsteady.grants.coordinator" -}}
{{- $cilium := splitList "/" .ciliumConfigMap -}}
- {group: spiderpool.spidernet.io, resources: [spidercoordinators], watches: true, reads: [get]}
- {group: spiderpool.spidernet.io, resources: [spidercoordinators/status], names: [{{ quote .name }}], writes: [patch]}
- {group: networking.k8s.io, resources: [servicecidrs], watches: true, reads: [list]}
- {group: crd.projectcalico.org, resources: [ippools], watches: true, reads: [list]}
- {group: projectcalico.org, resources: [ippools], watches: true, reads: [list]}
- {group: cilium.io, resources: [ciliumpodippools], watches: true, reads: [list]}
- {group: apps, resources: [daemonsets], watches: true, reads: [list]}
- {resources: [nodes], watches: true, reads: [list]}
- {resources: [pods], namespace: kube-system, watches: true, reads: [list]}
- resources: [configmaps]
  namespace: kube-system
  names: [calico-config, canal-config, kube-proxy, kubeadm-config]
  watches: true
  reads: [get]
{{- /* With the default name, the coordinator reads the ConfigMap in whichever namespace Cilium's agent runs. */}}
{{- $in := eq .ciliumConfigMap "kube-system/cilium-config" | ternary "" (first $cilium) }}
- {resources: [configmaps], namespace: {{ quote $in }}, names: [{{ last $cilium | quote }}], watches: true, reads: [get]}
{{- /* By name alone, since a Role cannot be made in kube-flannel where that namespace does not exist. */}}
- {resources: [configmaps], names: [kube-flannel-cfg], watches: true, reads: [get]}
- {resources: [events], namespace: default, writes: [create, patch]}
{{- end -}}

{{- define "netsteady.grants.ipam" -}}
- {resources: [nodes], watches: true, reads: [get], writes: [patch]}
- {group: networking.x-k8s.io, resources: [clustercidrs], watches: true, reads: [get], writes: [patch]}
- {group: networking.k8s.io, resources: [servicecidrs], watches: true}
- {resources: [events], namespace: default, writes: [create, patch]}
{{- end -}}

{{/*
Those of readiness.multiClusterNamespaces that have been deleted, as JSON. A Role cannot be created there,
which would fail the upgrade. Without a cluster, as in `helm template`, lookup finds nothing at all.
*/}}
{{- define "netsteady.goneNamespaces" -}}
{{- $gone := list }}{{ $readiness := .Values.readiness -}}
{{- if and .Release.IsUpgrade $readiness.enabled $readiness.multiClusterNamespaces (lookup "v1" "Namespace" "" .Release.Namespace) -}}
  {{- range $readiness.multiClusterNamespaces -}}
    {{- $namespace := lookup "v1" "Namespace" "" . -}}
    {{- /* A terminating namespace keeps its Role for as long as it can: readiness may still be cleaning up. */ -}}
    {{- $role := lookup "rbac.authorization.k8s.io/v1" "Role" . (print (include "netsteady.prefix" $) "-readiness") -}}
    {{- $binding := lookup "rbac.authorization.k8s.io/v1" "RoleBinding" . (print (include "netsteady.prefix" $) "-readiness") -}}
    {{- if or (not $namespace) (and $namespace.metadata.deletionTimestamp (not (and $role $binding))) -}}
      {{- $gone = append $gone . -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- toJson $gone -}}
{{- end -}}

{{/* The rules of every role, as JSON: by component, then by namespace, where "" is the whole cluster. */}}
{{- define "netsteady.rules" -}}
{{- $discovery := dict "resources" (list "pods") "namespace" .Release.Namespace "verbs" (list "list" "watch") -}}
{{- $needs := dict "gateway" (list $discovery) -}}
{{- $gone := include "netsteady.goneNamespaces" . | fromJsonArray -}}
{{- range $name, $c := omit (include "netsteady.components" . | fromJson) "gateway" -}}
  {{- range $gone }}{{ $_ := set $c "multiClusterNamespaces" (without ($c.multiClusterNamespaces | default list) .) }}{{ end -}}
  {{- $control := dict "resources" (list "configmaps") "namespace" $.Release.Namespace "watches" true -}}
  {{- $_ := set $control "names" (list (printf "netsteady-%s-control" $name)) -}}
  {{- $own := list -}}
  {{- range append (include (print "netsteady.grants." $name) $c | fromYamlArray) $control -}}
    {{- if .watches -}}
      {{- $_ := set $needs "gateway" (append $needs.gateway (merge (dict "verbs" (list "list" "watch")) .)) -}}
    {{- end -}}
    {{- $verbs := concat (.reads | default list) ($c.dryRun | ternary list (.writes | default list)) -}}
    {{- if $verbs }}{{ $own = append $own (merge (dict "verbs" $verbs) .) }}{{ end -}}
  {{- end -}}
  {{- if not $c.dryRun -}}
    {{- /* RBAC cannot limit create to a name. */ -}}
    {{- $leases := dict "group" "coordination.k8s.io" "resources" (list "leases") "namespace" $c.leaseNamespace -}}
    {{- $held := dict "verbs" (list "get" "update") "names" (list (include "netsteady.lease" $name)) -}}
    {{- $own = concat $own (list (merge (dict "verbs" (list "create")) $leases) (merge $held $leases)) -}}
    {{- /* A standby takes the Lease early if the leader's pod shows that its container has died. */ -}}
    {{- $own = append $own (dict "resources" (list "pods") "namespace" $.Release.Namespace "verbs" (list "get")) -}}
  {{- end -}}
  {{- $_ := set $needs $name $own -}}
{{- end -}}

{{- $rules := dict -}}
{{- range $name, $grants := $needs -}}
  {{- $byNamespace := dict -}}
  {{- range $grants -}}
    {{- $rule := dict "apiGroups" (list (.group | default "")) "resources" .resources "verbs" .verbs -}}
    {{- with .names }}{{ $_ := set $rule "resourceNames" . }}{{ end -}}
    {{- $namespace := .namespace | default "" -}}
    {{- $_ := set $byNamespace $namespace (append (get $byNamespace $namespace | default list) $rule | uniq) -}}
  {{- end -}}
  {{- $_ := set $rules $name $byNamespace -}}
{{- end -}}
{{- toJson $rules -}}
{{- end -}}
