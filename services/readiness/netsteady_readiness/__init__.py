"""Keeps ELBv2 targets and pod readiness gates."""
