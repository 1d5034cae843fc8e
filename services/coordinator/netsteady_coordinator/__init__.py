"""Keeps a SpiderCoordinator's status equal to the cluster's address ranges."""
