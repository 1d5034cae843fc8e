"""Turns Gateway API routes into VPC Lattice services, listeners, rules and targets."""

import netsteady_compat  # noqa: F401
