"""Every decision that coordinator makes, with no I/O. `coordinator.plan` is the way in."""
