"""Each reconciler gathers a snapshot, hands it to its planner and keeps what its writes revealed."""
