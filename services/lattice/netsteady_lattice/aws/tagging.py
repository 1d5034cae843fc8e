"""Reads from the Resource Groups Tagging API, which gives many resources' tags in one call."""

import asyncio
import time
from collections.abc import Sequence

from netsteady.aws.session import Aws
from netsteady.base.logs import log
from netsteady.model.errors import AwsError
from netsteady_lattice.plan.observed import Tags

_TIMEOUT, _REST = 4.0, 60.0  # seconds to wait for an answer, and to skip the API after a failure


class TagSearch:
    """An optimisation only. This API lags and may fail, so missing tags are read from VPC Lattice."""

    def __init__(self, aws: Aws) -> None:
        self._aws, self._resting_until = aws, 0.0

    async def tags(self, arns: Sequence[str]) -> dict[str, Tags]:
        if time.monotonic() < self._resting_until:
            return {}
        params = {"ResourceARNList": list(arns)}
        try:
            async with asyncio.timeout(_TIMEOUT):
                found = await self._aws.list_all(
                    "resourcegroupstaggingapi", "GetResources", params, may_be_denied=True
                )
        except (AwsError, TimeoutError) as error:
            self._resting_until = time.monotonic() + _REST
            log.warning(
                "the tagging API failed, so tags are read one at a time", cause=str(error) or "no answer"
            )
            return {}
        tagged = (resource for resource in found if resource.get("Tags"))
        return {
            resource["ResourceARN"]: {tag["Key"]: tag["Value"] for tag in resource["Tags"]}
            for resource in tagged
        }
