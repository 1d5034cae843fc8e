"""What readiness and lattice share: pods, on their way into and out of target groups."""

from netsteady.targets.cache import TargetCache

__all__ = ["TargetCache"]
