"""Settings, what start-up makes of them, and the IAM policy that the docs give."""

import pytest

from netsteady.aws.instance import Instance
from netsteady.base.flags import parse_settings
from netsteady.model.errors import StartupError
from netsteady_lattice.aws import complete, connect
from netsteady_lattice.settings import Settings
from netsteady_sandbox.aws import ACCOUNT, REGION, Aws


@pytest.fixture
def account(aws, monkeypatch):
    for name, value in aws.environment().items():
        monkeypatch.setenv(name, value)
    return aws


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
        await complete(Settings(region="r", account="1"))


async def test_the_instance_and_its_tag_give_what_the_settings_leave_open(account, monkeypatch):
    ids = [account.ec2.add_instance(), account.ec2.add_instance(tags={"aws:eks:cluster-name": "east"})]

    async def this_instance(missing):
        return Instance(ids.pop(), REGION, ACCOUNT, "vpc-of-the-instance")

    monkeypatch.setattr("netsteady_lattice.aws.this_instance", this_instance)
    found = await complete(Settings(vpc="vpc-given"))
    assert (found.account, found.cluster_name, found.vpc) == (ACCOUNT, "east", "vpc-given")
    with pytest.raises(StartupError, match="has no aws:eks:cluster-name tag"):
        await complete(Settings())


async def test_the_lattice_endpoint_gets_lattices_calls_and_no_others(account):
    with Aws() as private:
        given = {"region": REGION, "account": ACCOUNT, "vpc": "vpc-1", "cluster_name": "east"}
        session = connect(Settings(**given, lattice_endpoint=private.url))
        await session.call("vpc-lattice", "ListServices")
        await session.call("acm", "ListCertificates")
    assert [[call.service for call in needs.calls] for needs in (private, account)] == [
        ["vpc-lattice"],
        ["acm"],
    ]
