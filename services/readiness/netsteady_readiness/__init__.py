"""Keeps ELBv2 targets and pod readiness gates."""

import netsteady_compat  # noqa: F401
