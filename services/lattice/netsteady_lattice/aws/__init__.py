"""Connects to AWS. The modules beside this one read it, one for each API; writes are in plans."""

from dataclasses import replace

from netsteady.aws.budget import Limit, budget
from netsteady.aws.instance import this_instance
from netsteady.aws.session import Aws
from netsteady.model.errors import AwsError, StartupError
from netsteady_lattice.settings import Settings

# AWS publishes no request rates for VPC Lattice, so these are cautious guesses.
DEFAULT_LIMITS = (
    Limit("VPC Lattice", "^(Get|List)", rate=50, burst=200),
    Limit("VPC Lattice", "^(?!Get|List)", rate=10, burst=50),
    Limit("Resource Groups Tagging API", ".", rate=5, burst=10),
    Limit("ACM", ".", rate=2, burst=5),
)


def connect(settings: Settings) -> Aws:
    return Aws(
        settings.region,
        limits=budget(DEFAULT_LIMITS, settings.aws_limits, dry_run=settings.dry_run),
        endpoints={"VPC Lattice": settings.lattice_endpoint} if settings.lattice_endpoint else {},
        max_attempts=5,
    )


async def complete(settings: Settings) -> Settings:
    """Instance metadata is asked only for what the settings leave open."""
    region, account, vpc, cluster = settings.region, settings.account, settings.vpc, settings.cluster_name
    given = {"$REGION": region, "$AWS_ACCOUNT_ID": account, "$CLUSTER_VPC_ID": vpc, "$CLUSTER_NAME": cluster}
    if not (missing := [name for name, value in given.items() if not value]):
        return settings
    instance = await this_instance(", ".join(missing))
    settings = replace(
        settings,
        region=region or instance.region,
        account=account or instance.account,
        vpc=vpc or instance.vpc,
    )
    return replace(settings, cluster_name=cluster or await _cluster_of(connect(settings), instance.id))


async def _cluster_of(aws: Aws, instance: str) -> str:
    tag = "aws:eks:cluster-name"
    filters = [{"Name": "resource-id", "Values": [instance]}, {"Name": "key", "Values": [tag]}]
    try:
        found = await aws.list_all("ec2", "DescribeTags", {"Filters": filters})
    except AwsError as error:
        raise StartupError(f"set $CLUSTER_NAME: the tags of {instance} cannot be read ({error})") from None
    if not found:
        raise StartupError(f"set $CLUSTER_NAME: {instance} has no {tag} tag")
    return str(found[0]["Value"])
