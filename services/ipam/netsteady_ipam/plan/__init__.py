"""Every decision that ipam makes, with no I/O. `allocator.Allocator` is the way in."""
