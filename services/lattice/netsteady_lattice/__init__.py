"""Turns Gateway API routes into VPC Lattice services, listeners, rules and targets."""
