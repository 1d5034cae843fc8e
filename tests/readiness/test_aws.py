"""What readiness reads from AWS, against the stand-ins."""

import asyncio

import msgspec
import pytest

from netsteady.base.flags import parse_settings
from netsteady.controller.runtime import Runtime
from netsteady.model.errors import AwsError, StartupError
from netsteady.model.resources import SERVICES
from netsteady_readiness.aws.account import Account, complete
from netsteady_readiness.aws.batches import Batches
from netsteady_readiness.controller import Readiness
from netsteady_readiness.plan.binding import timing
from netsteady_readiness.plan.desired import Member
from netsteady_readiness.plan.group import Target
from netsteady_readiness.plan.security_groups.needs import place_of
from netsteady_readiness.settings import Settings
from netsteady_sandbox.aws import server_error

from .builders import binding, node, pod, service


@pytest.fixture
def parse(aws, monkeypatch):
    for name, value in aws.environment().items():
        monkeypatch.setenv(name, value)
    return lambda *flags: parse_settings(Settings, ["--cluster-name=shop", *flags], aws.environment())


@pytest.fixture
def connect(aws, parse):
    async def connected(vpc_flag=f"--aws-vpc-id={aws.elb.vpc}"):
        return Account(await complete(parse(vpc_flag)))

    return connected


def operations(aws):
    return [call.operation for call in aws.calls]


async def test_the_vpc_is_found_by_tags_that_match_exactly_one(aws, connect):
    vpc = aws.ec2.add_vpc("10.1.0.0/16", tags={"team": "shop", "stage": "live"})
    aws.ec2.add_vpc("10.2.0.0/16", tags={"team": "shop"})
    assert (await connect("--aws-vpc-tags=team=shop,stage=live")).settings.vpc_id == vpc
    with pytest.raises(StartupError, match="match 2 VPCs"):
        await connect("--aws-vpc-tags=team=shop")


async def test_concurrent_reads_share_calls_of_twenty_groups_and_each_gets_its_own_answer(aws, connect):
    groups = [aws.elb.create_group(f"web-{number}") for number in range(41)]
    for group in groups:
        group.tags["name"] = group.name
    elbv2, specs = (await connect()).elbv2, [binding(targetGroupARN=group.arn).spec for group in groups]
    facts = await asyncio.gather(*(elbv2.group(spec, fresh=True) for spec in specs))
    assert [found.arn for found in facts] == [group.arn for group in groups]
    assert await asyncio.gather(*map(elbv2.tags, specs)) == [{"name": group.name} for group in groups]
    assert operations(aws) == ["DescribeTargetGroups"] * 3 + ["DescribeTags"] * 3


async def test_an_unknown_group_fails_only_its_own_read(aws, connect):
    first, second, third = (aws.elb.create_group(name).arn for name in "abc")
    elbv2, arns = (await connect()).elbv2, (first, second, f"{third[:-4]}0000", third)
    reads = (elbv2.group(binding(targetGroupARN=arn).spec, fresh=True) for arn in arns)
    answers = await asyncio.gather(*reads, return_exceptions=True)
    assert answers.pop(2).code == "TargetGroupNotFound"
    assert [found.arn for found in answers] == [first, second, third]


async def test_a_read_that_hangs_or_is_cancelled_holds_up_no_other():
    async def call(names):
        if names == ["hangs"]:
            await asyncio.Future()
        return {"names": names}

    batches = Batches()
    hangs, cancelled, joined = (
        asyncio.create_task(batches.read("kind", name, call)) for name in ("hangs", "cancelled", "joined")
    )
    await asyncio.sleep(0)
    cancelled.cancel()
    assert await joined == {"names": ["joined"]}
    hangs.cancel()
    hangs = asyncio.create_task(batches.read("kind", "hangs", call))
    await asyncio.sleep(0)
    assert await batches.read("kind", "late", call) == {"names": ["late"]}
    assert hangs.cancel()


async def test_subnets_of_both_families_are_read_from_every_page_and_kept(aws, connect):
    aws.ec2.page = 1
    vpc = aws.ec2.add_vpc("10.1.0.0/16", "2001:db8:1::/56")
    aws.ec2.add_subnet("10.1.1.0/24", vpc=vpc)
    aws.ec2.add_subnet("2001:db8:1::/64", vpc=vpc)
    account = await connect()
    for _ in range(2):
        found = await account.ec2.subnets(binding(vpcID=vpc).spec)
        assert set(map(str, found)) == {"10.1.1.0/24", "2001:db8:1::/64"}
    assert operations(aws) == ["DescribeSubnets"] * 2


async def test_a_vpc_out_of_sight_has_no_subnets_under_a_role_and_is_an_error_without_one(aws, connect):
    account, foreign = await connect(), binding(vpcID="vpc-0123abcd", iamRoleArnToAssume="role").spec
    assert await account.ec2.subnets(foreign) == await account.ec2.subnets(foreign) == ()
    assert operations(aws) == ["DescribeSubnets", "DescribeVpcs"]
    refused = await account.ec2.subnets(binding(vpcID="vpc-0123abcd").spec)
    assert (type(refused), refused.code) == (AwsError, "InvalidVpcID.NotFound")


async def test_interfaces_are_asked_for_199_addresses_at_a_time_and_kept_once_found(aws, connect):
    addresses = [f"10.0.1.{number}" for number in range(1, 251)]
    interface = aws.ec2.add_interface(*addresses)
    fargate = node(labels={"eks.amazonaws.com/compute-type": "fargate"})
    places = [place_of(Member(Target(address, 80), pod()), fargate) for address in addresses]
    ec2 = (await connect()).ec2
    for _ in range(2):
        assert [interface.id for interface in (await ec2.interfaces(places)).values()] == [interface] * 250
    assert [len(call.params["Filters"][1]["Values"]) for call in aws.calls] == [199, 51]


async def test_failing_reads_reach_the_status_only_once_they_have_lasted(aws, parse, monkeypatch):
    def fail(call, proceed):
        raise server_error(call)

    aws.intercept = fail
    settings = parse(f"--aws-vpc-id={aws.elb.vpc}", "--aws-max-retries=1", "--leader-elect=false")
    runtime, web = Runtime("readiness", settings, kube=None), binding()
    readiness = Readiness(runtime, settings)
    stores = {store.resource.kind: store for store in runtime.stores}
    for key, value in ((web.key, web), (SERVICES.key("web", "shop"), service())):
        stores[key.kind].feed(key, msgspec.json.encode(value))

    for _ in range(2):
        with pytest.raises(AwsError):
            await readiness.reconcilers[0].plan(web.key)
    monkeypatch.setattr(timing, "_OUTAGE", 0)
    plan = await readiness.reconcilers[0].plan(web.key)
    assert [write.action for write in plan.writes] == ["UpdateStatus"]
    assert [event.reason for event in plan.events] == ["FailedReconcile"]
