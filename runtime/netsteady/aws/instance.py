"""What the EC2 instance metadata service (IMDSv2) says of the machine that we run on."""

import contextlib
import os

import aiohttp
import msgspec

from netsteady.model.errors import StartupError

_ENDPOINTS = {"ipv4": "http://169.254.169.254", "ipv6": "http://[fd00:ec2::254]"}
_TIMEOUT = 2


class Instance(msgspec.Struct, frozen=True, rename={"id": "instanceId", "account": "accountId"}):
    id: str
    region: str
    account: str
    vpc: str = ""  # the identity document has all but this


async def this_instance(missing: str) -> Instance:
    """Only for settings that nothing else gave. `missing` names their flags, for the error."""
    if os.environ.get("AWS_EC2_METADATA_DISABLED", "").lower() == "true":
        raise StartupError(f"set {missing}: instance metadata is turned off by $AWS_EC2_METADATA_DISABLED")
    mode = os.environ.get("AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE", "").lower()
    endpoint = os.environ.get("AWS_EC2_METADATA_SERVICE_ENDPOINT") or _ENDPOINTS.get(mode, _ENDPOINTS["ipv4"])
    try:
        return await _ask(f"{endpoint.rstrip('/')}/latest")
    except (aiohttp.ClientError, TimeoutError, ValueError):
        raise StartupError(f"set {missing}: instance metadata did not answer") from None


async def _ask(url: str) -> Instance:
    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(_TIMEOUT), raise_for_status=True) as http:
        headers = {}
        # With a hop limit of 1 the token never reaches a pod, and AWS's SDKs then ask without one.
        with contextlib.suppress(aiohttp.ClientError, TimeoutError):
            lifetime = {"x-aws-ec2-metadata-token-ttl-seconds": "60"}
            async with http.put(f"{url}/api/token", headers=lifetime) as reply:
                headers["x-aws-ec2-metadata-token"] = await reply.text()

        async def read(path: str) -> str:
            async with http.get(f"{url}/{path}", headers=headers) as reply:
                return await reply.text()

        identity = msgspec.json.decode(await read("dynamic/instance-identity/document"), type=Instance)
        vpc = await read(f"meta-data/network/interfaces/macs/{await read('meta-data/mac')}/vpc-id")
    return msgspec.structs.replace(identity, vpc=vpc)
