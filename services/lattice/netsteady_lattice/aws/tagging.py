"""Reads from the Resource Groups Tagging API, which gives many resources' tags in one call."""

from collections.abc import Sequence

from netsteady.aws.session import Aws
from netsteady_lattice.plan.observed import Tags


async def search_tags(aws: Aws, arns: Sequence[str]) -> dict[str, Tags]:
    """It lags, so a resource that it leaves out may still have tags."""
    found = await aws.list_all("resourcegroupstaggingapi", "GetResources", {"ResourceARNList": list(arns)})
    tagged = (each for each in found if each.get("Tags"))
    return {each["ResourceARN"]: {tag["Key"]: tag["Value"] for tag in each["Tags"]} for each in tagged}
