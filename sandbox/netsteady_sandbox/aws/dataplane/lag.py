"""Load balancers follow a change of targets, health or rules some time after their APIs show it."""

import math
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from ..elb import Group
from .table import Table


class Lags(NamedTuple):
    """Seconds, by kind of load balancer."""

    alb: float
    lattice: float
    nlb: float

    def of(self, group: Group) -> float:
        return self.alb if group.protocol in ("HTTP", "HTTPS") else self.nlb


# How long requests have kept reaching a deregistered target. Users of aws-load-balancer-controller report up
# to 25 s for an ALB (its issue 1064) and about two minutes for an NLB (its issue 2366). For Lattice there is
# only the 60 s sleep that the FAQ of aws-application-networking-k8s advises, so this is a little less.
REPORTED_LAGS = Lags(alb=25, lattice=50, nlb=120)


class Tables:
    """Each routing table that a load balancer may still be following."""

    def __init__(self, first: Table) -> None:
        self._since = deque([(-math.inf, first)])

    def add(self, now: float, table: Table, longest_lag: float) -> None:
        if table != self._since[-1][1]:
            self._since.append((now, table))
        while len(self._since) > 1 and self._since[1][0] <= now - longest_lag:
            self._since.popleft()

    def at(self, moment: float) -> Table:
        earlier = (table for since, table in reversed(self._since) if since <= moment)
        return next(earlier, self._since[0][1])

    def unchanged_since(self, moment: float, part: Callable[[Table], object]) -> bool:
        then = part(self.at(moment))
        return all(part(table) == then for since, table in self._since if since > moment)
