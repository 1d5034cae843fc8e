"""The cluster's security groups as last read, with our writes that EC2 has yet to show."""

import contextlib
import math
import time
from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace

from netsteady.aws.expectations import Expectations
from netsteady.model.errors import AwsError
from netsteady_readiness.aws.ec2 import Ec2
from netsteady_readiness.plan.security_groups.needs import Rule
from netsteady_readiness.plan.security_groups.planner import OURS, SecurityGroup
from netsteady_readiness.settings import Settings


class SecurityGroups:
    def __init__(self, settings: Settings, ec2: Ec2) -> None:
        self._settings, self._ec2 = settings, ec2
        self.groups: dict[str, SecurityGroup] = {}
        self.read_at = -math.inf
        self.followed: set[str] = set()  # groups that hold rules of ours, or are about to
        self.ever_used: set[str] = set()  # by our nodes or pods
        self.expected: dict[str, Expectations[Rule, str]] = defaultdict(Expectations)  # by group

    @property
    def lagging(self) -> set[tuple[str, Rule]]:
        live = ((group, expected) for group, expected in self.expected.items() if expected)
        return {(group, rule) for group, expected in live for rule in expected.pending}

    def invalidate(self) -> None:
        self.read_at = -math.inf

    async def read(self, in_use: set[str], *, may_be_denied: bool) -> None:
        began, settings, groups = time.monotonic(), self._settings, {}
        self.followed |= in_use
        if not settings.namespace:
            groups = await self._ec2.cluster_security_groups(settings.cluster_name, may_be_denied)
        groups |= await self._ec2.security_groups(self.followed - groups.keys())
        for name in groups.keys() & self.expected.keys():
            groups[name] = replace(groups[name], rules=self.expected[name].overlay(groups[name].rules, began))
        self.followed = in_use | {name for name, group in groups.items() if OURS in group.rules.values()}
        self.groups, self.read_at = groups, began

    async def read_users(self, instances: Collection[str]) -> None:
        """Learn which groups our nodes have. After a failure they stay foreign, and are reported."""
        with contextlib.suppress(AwsError):
            self.ever_used |= await self._ec2.groups_on(instances)
