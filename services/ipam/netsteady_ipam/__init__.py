"""Gives nodes pod CIDRs from ClusterCIDRs."""

import netsteady_compat  # noqa: F401
