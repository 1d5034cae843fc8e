"""Every decision about security-group rules. Start at `planner`."""
