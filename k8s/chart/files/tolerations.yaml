# What ipam and the gateway tolerate so as to start in a cluster that has no pod network yet.
# The taints unreachable and unschedulable are left out: a Deployment that tolerated them would
# have its replacement pods sent to the very node that is dead or being drained.
- {key: node.kubernetes.io/not-ready, operator: Exists}
- {key: node.kubernetes.io/network-unavailable, operator: Exists}
- {key: node.kubernetes.io/disk-pressure, operator: Exists}
- {key: node.kubernetes.io/memory-pressure, operator: Exists}
- {key: node.kubernetes.io/pid-pressure, operator: Exists}
- {key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists}
- {key: node.cilium.io/agent-not-ready, operator: Exists}
- {key: node-role.kubernetes.io/control-plane, operator: Exists}
- {key: CriticalAddonsOnly, operator: Exists}
