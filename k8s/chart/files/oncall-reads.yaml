# What onCall.readCluster lets on-call get and list in every namespace, by API group.
"": [endpoints, events, namespaces, nodes, pods, serviceaccounts, services]
apps: [daemonsets, deployments, replicasets, statefulsets]
discovery.k8s.io: [endpointslices]
coordination.k8s.io: [leases]
networking.k8s.io: [ingresses, servicecidrs]
admissionregistration.k8s.io: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
rbac.authorization.k8s.io: [clusterrolebindings, clusterroles, rolebindings, roles]
elbv2.k8s.aws: [targetgroupbindings]
gateway.networking.k8s.io: [gatewayclasses, gateways, grpcroutes, httproutes, referencegrants, tlsroutes]
application-networking.k8s.aws:
  - accesslogpolicies
  - iamauthpolicies
  - serviceexports
  - serviceimports
  - servicenetworks
  - targetgrouppolicies
  - vpcassociationpolicies
spiderpool.spidernet.io: [spidercoordinators]
networking.x-k8s.io: [clustercidrs]
