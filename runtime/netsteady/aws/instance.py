"""What the EC2 instance metadata service says of the machine that we run on."""

import asyncio
import json
import os
from dataclasses import dataclass

from botocore.exceptions import BotoCoreError
from botocore.utils import IMDSFetcher

from netsteady.model.errors import StartupError


@dataclass(frozen=True, slots=True)
class Instance:
    id: str
    region: str
    account: str
    vpc: str


async def this_instance(missing: str) -> Instance:
    """Only for settings that nothing else gave. `missing` names their flags, for the error."""
    if os.environ.get("AWS_EC2_METADATA_DISABLED", "").lower() == "true":
        raise StartupError(f"set {missing}: instance metadata is turned off by $AWS_EC2_METADATA_DISABLED")
    try:
        return await asyncio.to_thread(_ask)
    except (BotoCoreError, IMDSFetcher._RETRIES_EXCEEDED_ERROR_CLS, ValueError, KeyError):
        raise StartupError(f"set {missing}: instance metadata did not answer") from None


def _ask() -> Instance:
    # botocore has no public reader for arbitrary paths, but its fetcher knows tokens and endpoints.
    config = {"ec2_metadata_service_endpoint": os.environ.get("AWS_EC2_METADATA_SERVICE_ENDPOINT")}
    fetcher = IMDSFetcher(timeout=2, num_attempts=2, config=config)
    token = fetcher._fetch_metadata_token()

    def read(path: str) -> str:
        return str(fetcher._get_request(f"latest/{path}", None, token).text)

    identity = json.loads(read("dynamic/instance-identity/document"))
    vpc = read(f"meta-data/network/interfaces/macs/{read('meta-data/mac')}/vpc-id")
    return Instance(identity["instanceId"], identity["region"], identity["accountId"], vpc)
