"""AWS at its most awkward: reads that lag, states that take time or fail, quotas, and APIs that misbehave."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from botocore.exceptions import ConnectionClosedError

from netsteady_sandbox.aws import VPC, Aws, HealthCheck
from netsteady_sandbox.polling import eventually, settles

from .test_aws import POD, refusal
from .test_aws_lattice import CONFLICT, NOT_FOUND, group, listener, rule

HOUR = 3600
SSH = [{"IpProtocol": "tcp", "FromPort": 22, "ToPort": 22, "IpRanges": [{"CidrIp": "10.0.0.0/8"}]}]


@pytest.fixture
def api(aws):
    return aws.new_client("vpc-lattice")


@pytest.fixture
def clock(monkeypatch):
    """Adding to `clock[0]` makes that many seconds pass for the stand-ins."""
    skipped = [0]
    for real in (time.time, time.monotonic):
        monkeypatch.setattr(time, real.__name__, lambda real=real: real() + skipped[0])
    return skipped


def states(elb, arn):
    described = elb.describe_target_health(TargetGroupArn=arn)["TargetHealthDescriptions"]
    return [description["TargetHealth"]["State"] for description in described]


def test_writes_to_a_group_come_to_show_in_order_and_only_the_product_is_misled(aws, clock):
    web, elb = aws.elb.create_group("web"), aws.new_client("elbv2")
    aws.elb.read_lag = HOUR
    elb.register_targets(TargetGroupArn=web.arn, Targets=POD)
    web.set_health("healthy")
    assert (states(elb, web.arn), states(aws.client("elbv2"), web.arn)) == ([], ["healthy"])
    clock[0] += HOUR / 2
    elb.deregister_targets(TargetGroupArn=web.arn, Targets=POD)
    clock[0] += HOUR / 2
    assert (states(elb, web.arn), web.live()) == (["healthy"], set())
    clock[0] += HOUR / 2
    assert states(elb, web.arn) == ["draining"]


def test_a_rule_that_does_not_show_yet_is_a_duplicate(aws, clock):
    ec2, id = aws.new_client("ec2"), aws.ec2.add_security_group()
    aws.ec2.read_lag = HOUR

    def shown():
        return len(ec2.describe_security_groups(GroupIds=[id])["SecurityGroups"][0]["IpPermissions"])

    ec2.authorize_security_group_ingress(GroupId=id, IpPermissions=SSH)
    again = refusal(ec2.authorize_security_group_ingress, GroupId=id, IpPermissions=SSH)
    assert (shown(), again) == (0, "InvalidPermission.Duplicate")
    clock[0] += HOUR
    assert shown() == 1


def test_lattice_shows_what_has_gone_and_hides_what_is_new(aws, api, clock):
    old = api.create_service(name="old")["id"]
    aws.lattice.read_lag = HOUR
    api.delete_service(serviceIdentifier=old)
    new = api.create_service(name="new")["id"]
    assert [service["name"] for service in api.list_services()["items"]] == ["old"]
    assert refusal(api.get_service, serviceIdentifier=new) == "ResourceNotFoundException"
    assert [service["name"] for service in aws.lattice.all("service")] == ["new"]
    clock[0] += HOUR
    assert [service["name"] for service in api.list_services()["items"]] == ["new"]


def test_what_is_being_created_conflicts_and_may_fail(aws, api, clock):
    aws.lattice.delay, aws.lattice.conflicts = HOUR, True
    aws.lattice.create_fails = lambda resource: resource["name"] == "doomed"
    sound, doomed = ({"serviceIdentifier": api.create_service(name=n)["id"]} for n in ("sound", "doomed"))
    http = {"name": "http", "protocol": "HTTP", "defaultAction": NOT_FOUND}
    assert refusal(api.create_listener, **sound, **http) == refusal(api.delete_service, **sound) == CONFLICT
    clock[0] += HOUR
    api.create_listener(**sound, **http)
    assert api.get_service(**doomed)["status"] == "CREATE_FAILED"
    assert refusal(api.create_listener, **doomed, **http) == CONFLICT
    api.delete_service(**doomed)
    assert refusal(api.create_service, name="doomed") == CONFLICT


def test_a_lattice_target_is_unused_then_initial_then_healthy(aws, api, clock):
    aws.lattice.first_check = HOUR
    http, pods = listener(api), group(api)

    def status():
        return api.list_targets(**pods)["items"][0]["status"]

    api.register_targets(**pods, targets=[{"id": "10.0.0.1"}])
    clock[0] += HOUR
    assert status() == "UNUSED"
    api.create_rule(**http, **rule(1, forward=pods | {"weight": 0}))
    assert status() == "INITIAL"
    clock[0] += HOUR
    api.register_targets(**pods, targets=[{"id": "10.0.0.1"}])
    assert status() == "HEALTHY"


def test_a_service_takes_ten_groups_and_a_rule_may_trade_its_own(aws, api):
    http, config = listener(api), {"vpcIdentifier": VPC, "protocol": "HTTP"}
    *ten, spare = (
        {"targetGroupIdentifier": api.create_target_group(name=f"pods-{n}", type="IP", config=config)["id"]}
        for n in range(11)
    )
    aws.lattice.quotas["rule"] = 11
    first, *_ = (api.create_rule(**http, **rule(n, forward=pods)) for n, pods in enumerate(ten, 1))
    assert refusal(api.create_rule, **http, **rule(11, forward=spare)) == "ServiceQuotaExceededException"
    api.update_rule(**http, ruleIdentifier=first["arn"], action=rule(1, forward=spare)["action"])
    aws.lattice.quotas["target"] = 1
    two = [{"id": "10.0.0.1"}, {"id": "10.0.0.2"}]
    assert refusal(api.register_targets, **spare, targets=two) == "ServiceQuotaExceededException"


def test_a_standby_group_checks_nothing_until_it_is_used(aws):
    standby = aws.elb.create_group("standby", health_check=HealthCheck(interval=10))
    standby.in_use = False
    standby.register(POD)
    assert standby.states() == {"10.0.0.1:8080": "unused"}
    standby.in_use = True
    assert standby.states() == {"10.0.0.1:8080": "initial"}
    assert aws.client("elbv2").describe_target_groups()["TargetGroups"][0]["HealthCheckIntervalSeconds"] == 10


def test_managed_instances_and_interfaces_show_only_on_request(aws):
    ec2, id = aws.new_client("ec2"), aws.ec2.add_instance("10.0.0.9", managed=True)
    assert refusal(ec2.describe_instances, InstanceIds=[id]) == "InvalidInstanceID.NotFound"
    assert ec2.describe_network_interfaces()["NetworkInterfaces"] == []
    assert len(ec2.describe_instances(InstanceIds=[id], IncludeManagedResources=True)["Reservations"]) == 1
    assert len(ec2.describe_network_interfaces(IncludeManagedResources=True)["NetworkInterfaces"]) == 1


def test_a_fault_strikes_only_what_it_names(aws):
    web, elb, other = aws.elb.create_group("web"), aws.new_client("elbv2"), aws.new_client("elbv2", "other")
    call = {"TargetGroupArn": web.arn, "Targets": POD}
    with ThreadPoolExecutor(1) as thread:
        with aws.faults.hang("elasticloadbalancing", "Register") as hang:
            hung = thread.submit(elb.register_targets, **call)
            eventually(lambda: hang.struck)
            assert states(elb, web.arn) == []
        assert isinstance(hung.exception(), ConnectionClosedError)
        assert web.live() == set()
        with aws.faults.slow("elasticloadbalancing", "Register", seconds=HOUR) as slow:
            thread.submit(elb.register_targets, **call)
            eventually(lambda: slow.struck)
            assert web.live() == set()
        settles(web.live, {"10.0.0.1:8080"})
    with aws.faults.deny("elasticloadbalancing", key="other"), aws.faults.fail("ec2"):
        assert refusal(other.describe_target_groups) == "AccessDenied"
        assert refusal(aws.new_client("ec2").describe_vpcs) == "InternalError"
        assert states(elb, web.arn) == ["initial"]
    assert states(other, web.arn) == ["initial"]


def test_a_realistic_account_has_it_all():
    with Aws(realistic=True) as aws:
        assert aws.client("vpc-lattice").create_service(name="shop")["status"] == "CREATE_IN_PROGRESS"
        lattice, web = aws.lattice, aws.elb.create_group("web")
        assert all((lattice.conflicts, lattice.first_check, web.drained_after))
        assert all((aws.elb.read_lag, aws.ec2.read_lag, lattice.read_lag))
