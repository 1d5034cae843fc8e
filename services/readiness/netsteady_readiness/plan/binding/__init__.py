"""Every decision about a TargetGroupBinding. Start at `planner`."""
