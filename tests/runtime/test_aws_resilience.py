"""AWS calls while an API hangs, throttles or refuses our credentials."""

import asyncio
import gc
import threading
import time
import types
import weakref

import pytest
from botocore.awsrequest import AWSResponse

from netsteady.aws import budget, bulkhead
from netsteady.aws import session as session_module
from netsteady.aws.budget import Bucket, Limit, Slowdown
from netsteady.aws.sdk import Sdk, attempt
from netsteady.aws.session import Aws
from netsteady.base.priority import CurrentPriority
from netsteady.model.errors import AwsError, Halted
from netsteady.model.priority import Priority
from netsteady.plan import Role
from netsteady_sandbox.aws import REGION, Refusal, throttled
from tests.coroutines import running, until

NETWORKS, GROUPS = ("vpc-lattice", "ListServiceNetworks"), ("elbv2", "DescribeTargetGroups")


@pytest.fixture
def session(aws, monkeypatch):
    for name, value in aws.environment().items():
        monkeypatch.setenv(name, value)
    return Aws(REGION, max_attempts=3)


async def failure(call):
    with pytest.raises(AwsError) as caught:
        await call
    return caught.value


def failing(session):
    return [(failure.operation, failure.role, failure.error.denied) for failure in session.access_failures()]


async def test_a_hung_api_delays_no_other_and_soon_holds_no_caller(aws, session, monkeypatch):
    monkeypatch.setattr(bulkhead, "PROBE_TIME", 0.2)
    with aws.faults.hang("vpc-lattice") as hang:
        stuck = [asyncio.create_task(session.call(*NETWORKS)) for _ in range(bulkhead.THREADS - 2)]
        await until(lambda: len(hang.struck) == len(stuck))
        monkeypatch.setattr(bulkhead, "STALL", 0)
        errors = await asyncio.gather(*(failure(session.call(*NETWORKS)) for _ in range(20)))
        assert sorted(error.code for error in errors) == ["CircuitOpen"] * 18 + ["Timeout"] * 2
        assert all(error.transient and error.outcome_unknown == (error.code == "Timeout") for error in errors)
        await session.call(*GROUPS)
        assert session.busy and not any(task.done() for task in stuck)
    await asyncio.gather(*stuck, return_exceptions=True)
    monkeypatch.setattr(bulkhead, "PROBE_TIME", 30)
    await session.call(*NETWORKS)
    await asyncio.gather(*(session.call(*NETWORKS) for _ in range(5)))
    assert not session.busy


async def test_a_request_whose_caller_has_given_up_is_never_sent(monkeypatch):
    monkeypatch.setattr(bulkhead, "TIME_LIMIT", 0.05)
    signed, outcome = threading.Event(), []

    def send(still_desired):
        signed.wait()
        try:
            still_desired()
            outcome.append("sent")
        except Halted:
            outcome.append("halted")

    assert (await failure(bulkhead.Bulkhead("api").request(send))).code == "Timeout"
    signed.set()
    assert await until(lambda: outcome) == ["halted"]


async def test_an_api_that_keeps_failing_gets_one_attempt_a_call(aws, session, monkeypatch):
    with aws.faults.fail("vpc-lattice") as fault:
        await failure(session.call(*NETWORKS))
        monkeypatch.setattr(bulkhead, "STALL", 0.01)
        await failure(session.call(*NETWORKS))
    assert len(fault.struck) == 3 + 1


@pytest.mark.parametrize("status", [400, 404, 503])
async def test_an_error_from_sts_never_passes_for_one_from_the_api(aws, session, status):
    def refuse(call, proceed):
        raise Refusal("ResourceNotFoundException", "no", status)

    aws.intercept = refuse
    error = await failure(session.call(*GROUPS, role=Role(aws.sts.add_role("other"))))
    assert (error.code, error.status, error.outcome_unknown) == (
        "AssumeRoleFailed",
        0 if status == 503 else 403,
        False,
    )


async def test_denials_and_bad_credentials_are_listed_until_the_next_success(aws, session):
    role = Role("arn:aws:iam::210987654321:role/other")
    with aws.faults.deny("vpc-lattice"):
        await failure(session.call(*NETWORKS, may_be_denied=True))
        assert failing(session) == []
        await failure(session.call(*NETWORKS))
    await failure(session.call(*GROUPS, role=role))
    await session.call(*GROUPS)
    assert failing(session) == [("ListServiceNetworks", None, True), ("AssumeRole", role, True)]
    aws.sts.add_role("other", account="210987654321")
    await asyncio.gather(session.call(*NETWORKS), session.call(*GROUPS, role=role))
    assert failing(session) == []

    aws.sts.revoked.add(aws.environment()["AWS_ACCESS_KEY_ID"])
    await failure(session.call(*GROUPS))
    await session.check_credentials()
    assert failing(session) == [("GetCallerIdentity", None, False)]
    aws.sts.revoked.clear()
    await session.check_credentials()
    assert failing(session) == []


async def test_missing_credentials_are_listed_and_found_once_they_appear(session, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    await session.check_credentials()
    assert [failure.error.code for failure in session.access_failures()] == ["NoCredentialsError"]
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "late")
    await session.check_credentials()
    assert session.access_failures() == []


async def test_credentials_that_stay_missing_leave_no_chain_of_errors_in_memory(session, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    raised = [weakref.ref(await failure(session.call(*GROUPS))) for _ in range(10)]
    gc.collect()
    assert sum(reference() is not None for reference in raised) <= 2


def test_a_web_identity_is_exchanged_in_our_region_and_before_the_lease_check(session, monkeypatch, tmp_path):
    """Nothing is sent: each request is answered by a hook."""
    (token := tmp_path / "token").write_text("a token")
    for name in ("AWS_ACCESS_KEY_ID", "AWS_DEFAULT_REGION", "AWS_ENDPOINT_URL"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_WEB_IDENTITY_TOKEN_FILE", str(token))
    monkeypatch.setenv("AWS_ROLE_ARN", "arn:aws:iam::123456789012:role/pod")
    keys = "".join(f"<{name}>x</{name}>" for name in ("AccessKeyId", "SecretAccessKey", "SessionToken"))
    granted = f"<Credentials>{keys}<Expiration>2999-01-01T00:00:00Z</Expiration></Credentials>"
    replies = [
        (404, "<ErrorResponse><Error><Code>ValidationError</Code></Error></ErrorResponse>"),
        (200, f"<R><AssumeRoleWithWebIdentityResult>{granted}</AssumeRoleWithWebIdentityResult></R>"),
    ]
    steps, sdk = [], Sdk("eu-west-1", {"VPC Lattice": "http://127.0.0.1:1"})

    def answer(request, **_):
        steps.append(request.url)
        status, body = replies.pop(0)
        return AWSResponse(request.url, status, {}, types.SimpleNamespace(stream=lambda: [body.encode()]))

    def check():
        steps.append("check")
        raise Halted

    sdk.session.events.register("before-send.sts", answer)
    client = sdk.client("vpc-lattice", {})
    with pytest.raises(AwsError) as refused:
        attempt(client, "ListServices", {}, [check])
    assert (refused.value.status, refused.value.unauthenticated) == (403, True)
    with pytest.raises(Halted):
        attempt(client, "ListServices", {}, [check])
    assert steps == ["https://sts.eu-west-1.amazonaws.com/"] * 2 + ["check"]


def test_a_profile_that_does_not_exist_is_a_lack_of_credentials(aws, monkeypatch):
    for name, value in (aws.environment() | {"AWS_PROFILE": "mistyped"}).items():
        monkeypatch.setenv(name, value)
    with pytest.raises(AwsError, match="mistyped") as refused:
        Sdk("eu-west-1", {}).client("sts", {})
    assert refused.value.unauthenticated


async def test_a_role_is_assumed_again_when_revoked_and_released_when_idle(aws, session, monkeypatch):
    role = Role(aws.sts.add_role("other"))
    await session.call(*GROUPS, role=role)
    aws.sts.revoked.add(aws.calls[-1].key)
    await session.call(*GROUPS, role=role)
    client = weakref.ref(session._apis["elbv2", role].client)
    monkeypatch.setattr(session_module, "ROLE_IDLE", 0)
    await session.check_credentials()
    await until(lambda: gc.collect() is not None and client() is None)


async def test_a_throttled_role_slows_itself_and_nobody_else(aws, session):
    def throttle(call, proceed):
        if call.service == "elasticloadbalancing" and call.key.startswith("ASIA"):
            raise throttled(call)
        return proceed()

    aws.intercept, role = throttle, Role(aws.sts.add_role("other"))
    await session.call(*GROUPS)
    assert (await failure(session.call(*GROUPS, role=role))).throttled
    own, assumed = (session._apis["elbv2", identity].slowdowns for identity in (None, role))
    assert (own, list(assumed)) == ({}, [GROUPS[1]]) and assumed[GROUPS[1]].rate < 50


async def test_the_rate_falls_while_aws_throttles_and_rises_after(monkeypatch):
    clock = types.SimpleNamespace(monotonic=lambda: now)
    monkeypatch.setattr(budget, "time", clock)
    now, rates = 0, []
    slowdown = Slowdown([Bucket(Limit("s", ".", rate=10, burst=40))])
    for now in (0, 0.1, 1.2, 2.3, 3.4, 4.5, 5.6, 6.7):  # noqa: B007
        slowdown.throttled()
        rates.append(round(slowdown.rate, 1))
    assert rates == [5, 5.1, 3.1, 1.9, 1.2, 1, 1, 1]
    now += 5
    assert round(slowdown.rate, 1) == 2.5
    now += 10
    assert slowdown.rate == 10
    for _ in range(5):  # the clock stands still, so a wait for a token would never end
        await asyncio.wait_for(slowdown.take(CurrentPriority(Priority.URGENT)), 5)


@pytest.mark.parametrize("priority", [Priority.POLL, Priority.BACKGROUND])
async def test_those_who_have_waited_get_a_third_of_the_tokens_under_urgent_churn(priority, monkeypatch):
    monkeypatch.setattr(budget, "_AGED", 0)
    bucket, granted = Bucket(Limit("s", "", rate=500, burst=40)), []
    bucket.throttled()

    async def churn():
        while True:
            await bucket.take(CurrentPriority(Priority.URGENT))
            granted.append("urgent")

    async def wait():
        await bucket.take(CurrentPriority(priority))
        granted.append("patient")

    began = time.monotonic()
    monkeypatch.setattr(budget, "time", types.SimpleNamespace(monotonic=lambda: began + next(ticks) / 5000))
    ticks = iter(range(10**9))
    async with running(*(churn() for _ in range(8)), *(wait() for _ in range(10))):
        await until(lambda: granted.count("patient") == 10)
    first = granted.index("patient")
    assert granted[first : first + 28].count("patient") == 10
    assert granted[first : first + 28].count("urgent") == 18
