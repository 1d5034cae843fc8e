import pytest

from netsteady.aws.budget import Bucket
from netsteady.base.flags import parse_settings
from netsteady.model.errors import StartupError
from netsteady_readiness.aws.account import health_reads_per_second, limits
from netsteady_readiness.settings import Settings


def parse(*flags, **environment):
    return parse_settings(Settings, ["--cluster-name=shop", *flags], environment)


def test_the_old_controllers_flags_are_understood():
    settings = parse(
        "--metrics-bind-addr=:8080",
        "--health-probe-bind-addr=:61779",
        "--enable-leader-election=false",
        "--feature-gates=ListenerRulesTagging=true,EndpointsFailOpen=false",
        "--targetgroupbinding-max-exponential-backoff-delay=1m30s",
        "--aws-region=eu-west-1",
        AWS_REGION="us-west-2",
    )
    assert (settings.metrics_listen.port, settings.probe_listen.port, settings.region) == (
        8080,
        61779,
        "eu-west-1",
    )
    assert (settings.leader_elect, settings.fail_open, settings.max_backoff) == (False, False, 90)
    assert parse("--feature-gates=ListenerRulesTagging=true").fail_open


def test_the_read_budget_is_what_aws_documents_a_tenth_of_it_in_shadow_or_what_the_flag_says():
    throttle = "--aws-api-throttle=Elastic Load Balancing v2:^Describe.*=25:50"
    assert [health_reads_per_second(parse(*flags)) for flags in ([], ["--dry-run"], [throttle])] == [
        10,
        1,
        25,
    ]


def test_writes_to_a_group_have_a_limit_of_their_own_and_count_against_that_of_all_calls():
    def covering(operation):
        found = (
            limit for limit in limits(parse()) if Bucket(limit).covers("Elastic Load Balancing v2", operation)
        )
        return [(limit.rate, limit.burst) for limit in found]

    assert covering("DescribeTargetHealth") == [(10, 40)]
    assert covering("RegisterTargets") == covering("DeregisterTargets") == [(4, 20), (10, 40)]


@pytest.mark.parametrize(
    "flag",
    [
        "--cluster-name=",
        "--upstream-lease=leader",
        "--feature-gates=EndpointsFailOpen=maybe",
        "--drift-check-period=0",
    ],
)
def test_a_bad_flag_is_named(flag):
    with pytest.raises(StartupError, match=flag.partition("=")[0]):
        parse(flag)
