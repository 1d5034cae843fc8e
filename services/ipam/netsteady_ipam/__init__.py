"""Gives nodes pod CIDRs from ClusterCIDRs."""
