"""One reconciler serves both Nodes and ClusterCIDRs, since they share one allocator."""
