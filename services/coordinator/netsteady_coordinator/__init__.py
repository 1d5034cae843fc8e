"""Keeps a SpiderCoordinator's status equal to the cluster's address ranges."""

import netsteady_compat  # noqa: F401
