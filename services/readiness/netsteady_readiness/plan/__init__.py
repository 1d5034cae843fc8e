"""Every decision that readiness makes. Nothing here does I/O or reads a clock."""
