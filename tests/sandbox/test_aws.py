"""The endpoint: what it records, and how a test disturbs calls."""

import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from threading import Event
from urllib.parse import urlsplit

import pytest
from botocore.exceptions import ClientError, ConnectionClosedError, HTTPClientError
from botocore.exceptions import ConnectionError as NoConnection

from netsteady_sandbox.aws import ACCOUNT, OTHER_ACCOUNT, Aws, Hangup, Refusal, server_error, throttled

POD = [{"Id": "10.0.0.1", "Port": 8080}]


def error_of(operation, **params):
    with pytest.raises(ClientError) as caught:
        operation(**params)
    return caught.value.response


def refusal(operation, **params):
    return error_of(operation, **params)["Error"]["Code"]


def raising(error_for):
    def intercept(call, proceed):
        raise error_for(call)

    return intercept


def test_only_the_products_calls_are_recorded(aws):
    arn, elb = aws.elb.create_group("web").arn, aws.new_client("elbv2")
    aws.client("elbv2").register_targets(TargetGroupArn=arn, Targets=POD)
    elb.deregister_targets(TargetGroupArn=arn, Targets=POD)
    refusal(elb.describe_target_groups, Names=["absent"])

    assert [(call.operation, call.params, call.error) for call in aws.calls] == [
        ("DeregisterTargets", {"TargetGroupArn": arn, "Targets": POD}, ""),
        ("DescribeTargetGroups", {"Names": ["absent"]}, "TargetGroupNotFound"),
    ]
    assert aws.writes() == ("elasticloadbalancing DeregisterTargets",)


def test_a_call_can_fail_before_it_happens(aws):
    group = aws.elb.create_group("web")
    aws.intercept = raising(lambda call: Refusal("AccessDenied", "a <b> & c"))

    error = error_of(aws.new_client("elbv2").register_targets, TargetGroupArn=group.arn, Targets=POD)["Error"]

    assert (error["Code"], error["Message"]) == ("AccessDenied", "a <b> & c")
    assert (group.live(), aws.calls[0].applied) == (set(), False)


def test_a_reply_can_be_lost_after_the_call_happened(aws):
    def lose_reply(call, proceed):
        proceed()
        raise Hangup

    group, aws.intercept = aws.elb.create_group("web"), lose_reply
    with pytest.raises(ConnectionClosedError):
        aws.new_client("elbv2").register_targets(TargetGroupArn=group.arn, Targets=POD)

    assert (group.live(), aws.calls[0].applied, aws.calls[0].error) == ({"10.0.0.1:8080"}, True, "Hangup")


def test_a_delayed_call_holds_up_no_other(aws):
    arrived, released = Event(), Event()

    def hold(call, proceed):
        arrived.set()
        released.wait(30)
        return proceed()

    aws.intercept = hold
    with ThreadPoolExecutor() as pool:
        held = pool.submit(aws.new_client("elbv2").describe_target_groups)
        assert arrived.wait(30)
        aws.client("elbv2").create_target_group(Name="late", TargetType="lambda")
        released.set()
        assert [group["TargetGroupName"] for group in held.result()["TargetGroups"]] == ["late"]


@pytest.mark.parametrize(
    ("service", "operation", "code", "status"),
    [
        ("elbv2", "describe_target_groups", "Throttling", 400),
        ("ec2", "describe_vpcs", "RequestLimitExceeded", 503),
        ("sts", "get_caller_identity", "Throttling", 400),
        ("vpc-lattice", "list_services", "ThrottlingException", 429),
        ("resourcegroupstaggingapi", "get_resources", "ThrottledException", 400),
        ("acm", "list_certificates", "ThrottlingException", 400),
    ],
)
def test_each_service_answers_and_fails_in_its_own_words(aws, service, operation, code, status):
    call = getattr(aws.new_client(service), operation)
    assert call()["ResponseMetadata"]["HTTPStatusCode"] == 200

    aws.intercept = raising(throttled)
    error = error_of(call)
    assert (error["Error"]["Code"], error["ResponseMetadata"]["HTTPStatusCode"]) == (code, status)

    aws.intercept = raising(server_error)
    assert error_of(call)["ResponseMetadata"]["HTTPStatusCode"] == 500


def test_matching_operations_share_a_bucket(aws):
    arn, elb = aws.elb.create_group("web").arn, aws.new_client("elbv2")
    aws.throttle("elasticloadbalancing", "Describe", rate=0, burst=2)

    elb.describe_target_groups()
    elb.describe_target_health(TargetGroupArn=arn)
    assert refusal(elb.describe_target_groups) == "Throttling"
    elb.register_targets(TargetGroupArn=arn, Targets=POD)
    aws.throttle("elasticloadbalancing", "Describe", rate=None)
    elb.describe_target_groups()

    assert [call.error for call in aws.calls] == ["", "", "Throttling", "", ""]


def test_a_bucket_refills(aws):
    sts = aws.new_client("sts")
    aws.throttle("sts", rate=100, burst=1)
    sts.get_caller_identity()
    time.sleep(0.02)
    assert sts.get_caller_identity()["Account"] == ACCOUNT


def test_an_operation_that_is_not_implemented_says_so(aws):
    error = error_of(aws.client("elbv2").describe_load_balancers)["Error"]
    assert error["Message"] == "the sandbox does not implement DescribeLoadBalancers"


@pytest.mark.parametrize(
    ("form", "problem"),
    [
        ("Action=Dance", "there is no operation"),
        ("Action=DescribeTargetGroups&Colour=red", "has no member Colour"),
        ("Action=DescribeTargetGroups&Names=web", "is not of type list"),
        ("Action=DescribeTargetGroups&PageSize=1.5", "is not of type integer"),
        ("Action=DescribeTargetHealth", "lacks TargetGroupArn"),
    ],
)
def test_a_form_that_does_not_fit_the_model_is_refused(aws, form, problem):
    connection = HTTPConnection(urlsplit(aws.url).netloc)
    signed = {"Authorization": "AWS4-HMAC-SHA256 Credential=k/20260101/r/elasticloadbalancing/aws4_request"}
    connection.request("POST", "/", f"Version=2015-12-01&{form}", signed)
    response = connection.getresponse()
    body = response.read().decode()
    connection.close()

    assert response.status == 400
    assert problem in body


def test_the_users_profile_is_ignored(aws, monkeypatch):
    monkeypatch.setenv("AWS_PROFILE", "no-such-profile")
    assert aws.new_client("sts").get_caller_identity()["Account"] == ACCOUNT


def test_stopping_ends_connections_that_were_kept_alive():
    with Aws() as aws:
        sts = aws.new_client("sts")
        sts.get_caller_identity()
    with pytest.raises((NoConnection, HTTPClientError)):
        sts.get_caller_identity()


def assume(aws, service, role, **params):
    granted = aws.client("sts").assume_role(RoleArn=role, RoleSessionName="test", **params)["Credentials"]
    return aws.new_client(service, granted["AccessKeyId"], granted["SessionToken"])


def test_another_accounts_group_is_seen_only_through_its_role(aws):
    role = aws.sts.add_role("targets", external_id="secret")
    ours, theirs = aws.elb.create_group("web"), aws.elb.create_group("web", account=OTHER_ACCOUNT)
    assumed = assume(aws, "elbv2", role, ExternalId="secret")

    assert assumed.describe_target_groups(Names=["web"])["TargetGroups"][0]["TargetGroupArn"] == theirs.arn
    assert refusal(assumed.describe_target_health, TargetGroupArn=ours.arn) == "TargetGroupNotFound"
    assert (
        refusal(aws.client("elbv2").describe_target_health, TargetGroupArn=theirs.arn)
        == "TargetGroupNotFound"
    )
    assert refusal(aws.client("ec2").describe_vpcs, VpcIds=[theirs.vpc]) == "InvalidVpcID.NotFound"
    assert refusal(assume(aws, "ec2", role, ExternalId="secret").describe_vpcs) == "AccessDenied"


@pytest.mark.parametrize(
    ("change", "code"),
    [
        ({"ExternalId": "wrong"}, "AccessDenied"),
        ({"RoleArn": f"arn:aws:iam::{ACCOUNT}:role/unknown"}, "AccessDenied"),
        ({"RoleSessionName": "has space"}, "ValidationError"),
        ({"RoleSessionName": "café"}, "ValidationError"),
        ({"RoleSessionName": "x" * 65}, "ValidationError"),
        ({"DurationSeconds": 3601}, "ValidationError"),
    ],
)
def test_assume_role_refuses(aws, change, code):
    role = aws.sts.add_role("targets", external_id="secret")
    valid = {"RoleArn": role, "RoleSessionName": "test", "ExternalId": "secret"}
    assert refusal(aws.client("sts").assume_role, **valid | change) == code


def test_a_session_expires(aws):
    role = aws.sts.add_role("targets")
    assert assume(aws, "sts", role).get_caller_identity()["Account"] == OTHER_ACCOUNT
    aws.sts.lifetime = 0
    assert refusal(assume(aws, "sts", role).get_caller_identity) == "ExpiredToken"
