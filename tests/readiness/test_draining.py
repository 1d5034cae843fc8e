"""How long a rule outlives its binding's need for it, on a simulated clock."""

from asyncio import sleep
from types import SimpleNamespace

import msgspec
import pytest

from netsteady.model.errors import KubeError
from netsteady.model.resources import CONFIG_MAPS
from netsteady.plan import Result
from netsteady_readiness.aws.elbv2 import READ_LAG, Elbv2
from netsteady_readiness.cache.backends import Backends
from netsteady_readiness.cache.draining import Draining
from netsteady_readiness.model import Binding
from netsteady_readiness.plan.group import REGISTERING, listed_as
from netsteady_readiness.plan.security_groups.needs import Rule

from .simulated import NAMESPACE, World, simulated

RULES = {("sg-1", Rule("tcp", 8080, 8080, "10.8.0.0/16"))}
OURS, THEIRS = {"Id": "10.0.0.1", "Port": 8080}, {"Id": "10.9.0.1", "Port": 8080}
LEDGER = CONFIG_MAPS.key("aws-lbc-targets-web", NAMESPACE)


class Gone:
    """A binding of a shared group that has left the cache, while both clusters' targets are registered."""

    def __init__(self):
        world = World()
        app = world.app(spec={"multiClusterTargetGroup": True}, drained_after=5)
        app.group.register([OURS, THEIRS])
        nothing = SimpleNamespace(objects=lambda _: [], on_change=lambda _: None)
        cache = SimpleNamespace(by_group=nothing, pods=nothing)
        self.api, self.group = world.api, app.group
        self.binding = msgspec.convert(world.api.objects[app.key], Binding)
        kube, aws = world.clients()
        self.elbv2 = Elbv2(aws)
        self.draining = Draining(cache, Backends(cache, kube, "", self.elbv2), self.elbv2)

    async def rule_stays_after(self, seconds):
        await sleep(seconds)
        await self.draining.check([self.binding.key], 0)
        return bool(self.draining.rules())


@simulated
async def test_a_rule_stays_for_the_targets_in_the_ledger_and_not_for_another_clusters():
    gone = Gone()
    gone.api.put(LEDGER, data={"targets": "10.0.0.1:8080"})
    gone.draining.inherit(gone.binding, RULES)
    assert await gone.rule_stays_after(10 * READ_LAG)
    gone.group.deregister([OURS])
    gone.api.delete(LEDGER)
    assert await gone.rule_stays_after(4)
    assert not await gone.rule_stays_after(2)


@simulated
async def test_a_new_leader_believes_no_read_that_may_predate_the_last_leaders_deregistration():
    gone = Gone()
    gone.draining.inherit(gone.binding, RULES)
    assert await gone.rule_stays_after(READ_LAG - 1)
    assert not await gone.rule_stays_after(2)


@simulated
async def test_a_registration_that_no_read_lists_keeps_the_rule_for_as_long_as_reads_may_lag():
    gone = Gone()
    gone.elbv2.groups.written(gone.group.arn, listed_as([OURS | {"Port": 81}], REGISTERING), Result.UNKNOWN)
    gone.draining.add(gone.binding, RULES)
    assert await gone.rule_stays_after(READ_LAG - 1)
    assert not await gone.rule_stays_after(2)


@simulated
async def test_a_registration_that_a_read_has_listed_keeps_the_rule_only_until_it_has_drained():
    gone = Gone()
    gone.elbv2.groups.written(gone.group.arn, listed_as([OURS], REGISTERING), Result.UNKNOWN)
    await gone.elbv2.targets(gone.binding.spec)
    gone.group.deregister([OURS])
    gone.draining.add(gone.binding, RULES)
    assert await gone.rule_stays_after(4)
    assert not await gone.rule_stays_after(2)


@simulated
async def test_a_registration_is_expected_while_its_call_is_still_under_way():
    world = World()
    app = world.app()
    async with world.running():
        await sleep(1)
        world.elb.on_register = lambda group, _: expected.append(groups.peek(group.arn).may_appear)
        groups, expected = world.manager.service._account.elbv2.groups, []
        app.add(1)
        await sleep(5)
        assert expected == [app.targets(1)]
        assert groups.peek(app.group.arn).may_appear == set()


@pytest.mark.parametrize(("status", "stays"), [(503, True), (403, False)])
@simulated
async def test_an_unreadable_ledger_keeps_the_rule_unless_it_is_denied(status, stays):
    gone = Gone()
    gone.api.errors["ConfigMap"] = KubeError(status, "Refused", "no")
    gone.draining.add(gone.binding, RULES)
    assert await gone.rule_stays_after(1) == stays
