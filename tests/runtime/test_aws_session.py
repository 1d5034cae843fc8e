"""AWS calls and writes, against the stand-ins."""

import types

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from netsteady.aws.instance import Instance, this_instance
from netsteady.aws.session import Aws
from netsteady.controller.sender import send
from netsteady.model.errors import AwsError, Halted, StartupError
from netsteady.model.keys import Key
from netsteady.plan import AwsCall, Result, Role, Write
from netsteady.writes.journal import Journal
from netsteady_sandbox.aws import REGION, Hangup, Refusal, throttled


@pytest.fixture
def session(aws, monkeypatch):
    for name, value in aws.environment().items():
        monkeypatch.setenv(name, value)
    return Aws(REGION, max_attempts=3)


def script(aws, *steps):
    """Each step handles one call; later calls go through."""
    remaining = list(steps)
    aws.intercept = lambda call, proceed: remaining.pop(0)(call, proceed) if remaining else proceed()


def lose_the_reply(call, proceed):
    proceed()
    raise Hangup


def throttle(call, proceed):
    raise throttled(call)


def deny(call, proceed):
    raise Refusal("AccessDeniedException", "no (Request ID: 1234-abcd)")


async def create_network(session, check=lambda: None):
    call = AwsCall("vpc-lattice", "CreateServiceNetwork", {"name": "net"})
    runtime = types.SimpleNamespace(aws=session, journal=Journal())
    return await send(runtime, Key("A", "", "a"), Write(call=call, action="Create", reason=""), check)


async def test_a_create_whose_reply_was_lost_is_repeated_with_the_same_token(aws, session):
    script(aws, lose_the_reply, throttle)
    assert (await create_network(session)).result is Result.APPLIED
    assert (len(aws.calls), len({call.params["clientToken"] for call in aws.calls})) == (3, 1)


@pytest.mark.parametrize(
    ("steps", "result"),
    [([deny], Result.REFUSED), ([throttle] * 3, Result.REFUSED), ([lose_the_reply, deny], Result.UNKNOWN)],
)
async def test_a_write_is_refused_only_if_every_attempt_was(aws, session, steps, result):
    script(aws, *steps)
    outcome = await create_network(session)
    assert (outcome.result, len(aws.calls)) == (result, len(steps))
    assert "1234" not in str(outcome.error)


async def test_a_write_is_not_tried_again_once_we_may_no_longer_write(aws, session):
    def check():
        if aws.calls:
            raise Halted

    script(aws, lose_the_reply)
    assert ((await create_network(session, check)).result, len(aws.calls)) == (Result.UNKNOWN, 1)
    assert (await create_network(session, check)).result is Result.SKIPPED


async def test_a_list_has_every_page_or_fails_whole(aws, session):
    client = aws.client("vpc-lattice")
    for number in range(5):
        client.create_service_network(name=f"net{number}")
    assert len(await session.list_all("vpc-lattice", "ListServiceNetworks")) == 5
    script(aws, lambda call, proceed: proceed(), deny)
    with pytest.raises(AwsError, match="AccessDenied"):
        await session.list_all("vpc-lattice", "ListServiceNetworks")


async def test_a_roles_credentials_are_kept_and_its_external_id_stays_out_of_errors(aws, session):
    arn = aws.sts.add_role("other", external_id="secret")
    for _ in range(2):
        await session.call("elbv2", "DescribeTargetGroups", role=Role(arn, "secret"))
    assert [call.operation for call in aws.calls].count("AssumeRole") == 1
    with pytest.raises(AwsError, match="AssumeRoleFailed") as refused:
        await session.call("elbv2", "DescribeTargetGroups", role=Role(arn, "not legal"))
    assert "not legal" not in str(refused.value) + repr(Role(arn, "not legal"))


async def test_instance_metadata_is_read_with_a_token_and_never_when_it_is_turned_off(monkeypatch):
    identity = '{"instanceId": "i-1", "region": "r", "accountId": "1"}'
    paths = {
        "/latest/api/token": "t",
        "/latest/dynamic/instance-identity/document": identity,
        "/latest/meta-data/mac": "0a:0b",
        "/latest/meta-data/network/interfaces/macs/0a:0b/vpc-id": "vpc-1",
    }
    tokens = []

    async def answer(request):
        tokens.append(request.headers.get("x-aws-ec2-metadata-token"))
        return web.Response(text=paths[request.path])

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", answer)
    async with TestServer(app, host="127.0.0.1") as server:
        monkeypatch.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", str(server.make_url("/")))
        monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        with pytest.raises(StartupError, match="set --region"):
            await this_instance("--region")
        assert tokens == []
        monkeypatch.delenv("AWS_EC2_METADATA_DISABLED")
        assert await this_instance("--region") == Instance("i-1", "r", "1", "vpc-1")
    assert tokens == [None, "t", "t", "t"]
