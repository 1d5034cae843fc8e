"""The shared view of the account, and the memory of refusals, against the stand-in."""

import time

import pytest

from netsteady.aws.session import Aws
from netsteady.errors import AwsError, StartupError
from netsteady.flags import parse_settings
from netsteady.keys import Key
from netsteady.plan import Outcome, Plan, Result
from netsteady_lattice import passes
from netsteady_lattice.aws import Reader, connect
from netsteady_lattice.inventory import Inventory
from netsteady_lattice.plan.script import Script
from netsteady_lattice.settings import Settings
from netsteady_sandbox.aws import REGION, Refusal

from .cases import US, live_service

SHOP = Key("HTTPRoute", "default", "shop")


@pytest.fixture
def inventory(aws, monkeypatch):
    for name, value in aws.environment().items():
        monkeypatch.setenv(name, value)
    found = Inventory()
    found.reader, found.identity = Reader(Aws(REGION, max_attempts=1), tagging_api=True), US
    return found


def write(operation, **params):
    script = Script(SHOP, {})
    script.aws(operation, params, "subject", "reason")
    return script.writes[0]


def refuse(operation, aws, later_pages_only=False):
    def intercept(call, proceed):
        if call.operation == operation and ("nextToken" in call.params or not later_pages_only):
            raise Refusal("AccessDenied")
        return proceed()

    aws.intercept = intercept


async def test_a_new_service_is_remembered_while_lists_lag_and_forgotten_when_a_read_misses_it(
    aws, inventory
):
    aws.lattice.lag, params = 100, {"name": "shop-default", "tags": live_service().tags}
    reply = aws.client("vpc-lattice").create_service(**params)
    inventory.learn(write("CreateService", **params), Outcome(Result.APPLIED, reply))
    await inventory.refresh(0)
    assert inventory.service_for(SHOP).id == reply["id"]
    aws.client("vpc-lattice").delete_service(serviceIdentifier=reply["id"])
    assert await inventory.read_service(inventory.service_for(SHOP)) is None
    assert inventory.service_for(SHOP) is None


async def test_lists_are_shared_between_passes_and_tags_between_lists(aws, inventory):
    for number in range(3):
        aws.client("vpc-lattice").create_service(
            name=f"other-{number}", tags={"team": "red"} if number else {}
        )
    for age in (60, 60, 0):
        await inventory.refresh(age)
    lists = ["ListServices", "ListServices", "ListTargetGroups"]
    assert [call.operation for call in aws.calls] == [*lists, "GetResources", "ListTagsForResource", *lists]


async def test_a_failed_page_is_an_error_and_never_a_shorter_list(aws, inventory):
    for number in range(3):
        aws.client("vpc-lattice").create_service(name=f"other-{number}")
    await inventory.refresh()
    refuse("ListServices", aws, later_pages_only=True)
    with pytest.raises(AwsError):
        await inventory.refresh(0)
    assert len(inventory.services.all()) == 3


async def test_tags_and_certificates_that_may_not_be_read_count_as_not_ours_and_none(aws, inventory):
    aws.client("vpc-lattice").create_service(name="shop-default")
    refuse("ListTagsForResource", aws)
    await inventory.refresh()
    assert inventory.services.find("shop-default")[0].tags is None
    refuse("ListCertificates", aws)
    assert await inventory.certificates() == ()


async def test_only_certificates_that_lattice_takes_are_listed_by_the_names_that_it_matches(aws, inventory):
    def certificate(name, **more):
        arn = f"arn:aws:acm:{REGION}:{US.account}:certificate/{name}"
        return {"CertificateArn": arn, "DomainName": name, "Status": "ISSUED"} | more

    aws.lattice.certificates += [
        certificate("plain"),
        certificate("common", SubjectAlternativeNameSummaries=["alternative"]),
        certificate("expired", Status="EXPIRED"),
        certificate("weak", KeyAlgorithm="RSA_1024"),
        certificate("curved", KeyAlgorithm="EC_prime256v1"),
    ]
    assert [each.names for each in await inventory.certificates()] == [("plain",), ("alternative",)]
    calls = len(aws.calls)
    await inventory.certificates()
    assert len(aws.calls) == calls


async def test_a_network_is_found_by_name_by_id_or_through_our_vpcs_association(aws, inventory):
    client, vpc = aws.client("vpc-lattice"), aws.elb.vpc
    town, shared = (client.create_service_network(name=name)["id"] for name in ("town", "shared"))
    client.create_service_network_vpc_association(serviceNetworkIdentifier=shared, vpcIdentifier=vpc)
    aws.lattice.one("servicenetwork", id=shared)["listed"] = float("inf")
    inventory.identity = type(US)(US.account, US.cluster, vpc)
    found = [
        [each.id for each in await inventory.find_networks(name)] for name in ("town", town, "shared", "none")
    ]
    assert found == [[town], [town], [shared], []]


class Waiting(passes.AwsReconciler):
    def keys(self):
        return ()

    async def plan(self, key):
        return Plan(recheck_after=self.poll(key))


@pytest.fixture
def clock(monkeypatch):
    class Clock:
        now = time.monotonic() + 1

        def monotonic(self):
            return self.now

    monkeypatch.setattr(passes, "time", clock := Clock())
    return clock


async def test_a_wait_is_looked_at_soon_then_every_ten_seconds_then_every_minute_without_end(clock):
    reconciler, pauses = Waiting("waiting", Inventory(), needs=()), []
    for _ in range(80):
        reconciler.finished(SHOP, plan := await reconciler.plan(SHOP))
        pauses.append(plan.recheck_after)
        clock.now += plan.recheck_after
    assert (pauses[0], pauses[8], pauses[-1], pauses) == (1, 10, 60, sorted(pauses))


def test_a_refusal_waits_for_time_or_a_change_and_a_conflict_stands_only_if_it_lasts(clock):
    reconciler, create = Waiting("refused", Inventory(), needs=()), write("CreateRule")

    def fail(status, code):
        reconciler.written(SHOP, Plan(), create, Outcome(Result.REFUSED, error=AwsError(status, code, "no")))
        return reconciler.refusals(SHOP).get(("CreateRule", "subject"))

    assert fail(429, "ThrottlingException") is fail(500, "InternalServerException") is None
    assert [fail(409, "ConflictException").standing for _ in range(3)] == [False, False, True]
    assert not fail(400, "ValidationException").due
    reconciler.wake(SHOP)
    assert reconciler.refusals(SHOP)["CreateRule", "subject"].due
    reconciler.finished(SHOP, Plan())
    assert reconciler.refusals(SHOP) == {}


def test_the_old_controllers_variables_and_flags_are_understood_and_empty_ones_are_unset():
    environment = {
        "REGION": "a",
        "AWS_REGION": "b",
        "WEBHOOK_ENABLED": "TRUE",
        "INVALID_BACKEND_STATUS": "",
        "DEV_MODE": "1",
    }
    found = parse_settings(Settings, ["--metrics-bind-address=:8080", "--leader-elect"], environment)
    assert (found.region, found.webhook_cert_dir, found.metrics_listen.port) == (
        "a",
        "/etc/webhook-cert",
        8080,
    )
    assert (found.invalid_backend_status, found.resync, found.route_workers) == (404, 600, 4)
    assert found.lease_name == "amazon-vpc-lattice.io"


@pytest.mark.parametrize("name", ["RECONCILE_DEFAULT_RESYNC_SECONDS", "INVALID_BACKEND_STATUS"])
def test_a_bad_setting_stops_start_up_with_its_name(name):
    with pytest.raises(StartupError, match=name):
        parse_settings(Settings, [], {name: "59"})


async def test_what_neither_settings_nor_metadata_give_stops_start_up(monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    with pytest.raises(StartupError, match=r"set \$CLUSTER_VPC_ID, \$CLUSTER_NAME"):
        await connect(Settings(region="r", account="1"))
