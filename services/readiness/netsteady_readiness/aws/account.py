"""The region, the VPC and the budget of calls that every AWS read and write shares."""

import re
from dataclasses import replace

from netsteady.aws.budget import Limit, budget
from netsteady.aws.filters import filters
from netsteady.aws.instance import this_instance
from netsteady.aws.session import Aws
from netsteady.model.errors import AwsError, StartupError
from netsteady_readiness.aws.ec2 import Ec2
from netsteady_readiness.aws.elbv2 import Elbv2
from netsteady_readiness.settings import Settings

_ELB = "Elastic Load Balancing v2"
_DEFAULT_LIMITS = (
    Limit(_ELB, "^(Register|Deregister)Targets", 4, 20),
    # AWS allows reads this much, and all calls together no more. With a bucket for reads alone, the sweep
    # after a restart would spend the account's allowance and get deregistrations throttled.
    Limit(_ELB, ".", 10, 40),
    # The CNI plugin shares EC2's rate limit.
    Limit("EC2", "^Describe", 5, 50),
    Limit("EC2", "^(Authorize|Revoke)", 2.5, 25),
)
_UNLIMITED_READS = 50  # per second; paces polling when --aws-api-throttle does not limit reads


def limits(settings: Settings) -> list[Limit]:
    return budget(_DEFAULT_LIMITS, settings.throttle, dry_run=settings.dry_run)


def health_reads_per_second(settings: Settings) -> float:
    of_elb = (limit for limit in limits(settings) if limit.service_id == _ELB)
    rates = (limit.rate for limit in of_elb if re.search(limit.operations, "DescribeTargetHealth"))
    return min(rates, default=_UNLIMITED_READS)


def connect(settings: Settings) -> Aws:
    return Aws(
        settings.region,
        limits=limits(settings),
        endpoints=dict(settings.endpoints),
        max_attempts=settings.max_attempts,
        session_name=f"AWS-LBC-{re.sub(r'[^A-Za-z0-9=,.@_-]', '', settings.cluster_name)}"[:64],
    )


async def complete(settings: Settings) -> Settings:
    """The settings with region and VPC filled in. Uses instance metadata only if flags omit them."""
    region, vpc = settings.region, settings.vpc_id
    given = {"--aws-region": region, "--aws-vpc-id": vpc or settings.vpc_tags}
    if missing := [name for name, value in given.items() if not value]:
        instance = await this_instance(" and ".join(missing))
        region, vpc = region or instance.region, vpc or ("" if settings.vpc_tags else instance.vpc)
    settings = replace(settings, region=region)
    return replace(settings, vpc_id=vpc or await _tagged_vpc(settings))


async def _tagged_vpc(settings: Settings) -> str:
    tags = filters({f"tag:{name}": [value] for name, value in settings.vpc_tags})
    try:
        found = await connect(settings).list_all("ec2", "DescribeVpcs", tags)
    except AwsError as error:
        raise StartupError(f"--aws-vpc-tags cannot be looked up ({error}); set --aws-vpc-id") from None
    if len(found) != 1:
        raise StartupError(f"--aws-vpc-tags match {len(found)} VPCs, not one; set --aws-vpc-id")
    return str(found[0]["VpcId"])


class Account:
    def __init__(self, settings: Settings) -> None:
        self.settings, self.aws = settings, connect(settings)
        self.elbv2, self.ec2 = Elbv2(self.aws), Ec2(self.aws, settings.vpc_id)
