"""Reads from VPC Lattice, turned into the observed model. Nothing here is cached."""

import asyncio
import ipaddress
from collections.abc import Mapping, Sequence
from typing import Any

from netsteady.aws.session import Aws
from netsteady.model.errors import AwsError
from netsteady_lattice.aws.acm import list_certificates
from netsteady_lattice.aws.tagging import search_tags
from netsteady_lattice.plan.builder import LATTICE
from netsteady_lattice.plan.matches import Action, Match
from netsteady_lattice.plan.observed import (
    Certificate,
    Network,
    ObservedAssociation,
    ObservedGroup,
    ObservedListener,
    ObservedRule,
    ObservedService,
    Tags,
    Target,
    TargetStates,
)

Json = Mapping[str, Any]

PAGE = 100


class Reader:
    def __init__(self, aws: Aws, *, tagging_api: bool) -> None:
        self.aws, self._tagging_api = aws, tagging_api

    async def get(self, operation: str, **params: Any) -> Json | None:
        """None if it does not exist."""
        try:
            return await self.aws.call(LATTICE, operation, params)
        except AwsError as error:
            if error.code == "ResourceNotFoundException":
                return None
            raise

    async def items(self, operation: str, **params: Any) -> Sequence[Json]:
        return await self.aws.list_all(LATTICE, operation, {"maxResults": PAGE, **params})

    async def tags(self, arn: str) -> Tags | None:
        """None if we may not read them, as on another account's resource."""
        try:
            reply = await self.aws.call(LATTICE, "ListTagsForResource", {"resourceArn": arn})
        except AwsError as error:
            if error.code == "AccessDeniedException" or error.status == 404:
                return None
            raise
        return dict(reply.get("tags", {}))

    async def many_tags(self, arns: Sequence[str]) -> dict[str, Tags | None]:
        """Of one to `PAGE` resources."""
        found: dict[str, Tags | None] = dict(await search_tags(self.aws, arns)) if self._tagging_api else {}
        rest = [arn for arn in arns if arn not in found]
        return found | dict(zip(rest, await asyncio.gather(*map(self.tags, rest)), strict=True))

    async def listeners(self, service: str) -> tuple[ObservedListener, ...]:
        summaries = await self.items("ListListeners", serviceIdentifier=service)
        found = [await self._listener(service, each["id"]) for each in summaries]
        return tuple(sorted(filter(None, found), key=lambda listener: listener.port))

    async def _listener(self, service: str, listener_id: str) -> ObservedListener | None:
        where = {"serviceIdentifier": service, "listenerIdentifier": listener_id}
        if (listener := await self.get("GetListener", **where)) is None:
            return None
        summaries = (
            () if listener["protocol"] == "TLS_PASSTHROUGH" else await self.items("ListRules", **where)
        )
        ids = [each["id"] for each in summaries if not each.get("isDefault")]
        replies = await asyncio.gather(*(self.get("GetRule", ruleIdentifier=each, **where) for each in ids))
        return ObservedListener(
            id=listener["id"],
            arn=listener["arn"],
            port=listener["port"],
            protocol=listener["protocol"],
            default=Action.from_api(listener["defaultAction"]),
            rules=tuple(sorted(map(_rule, filter(None, replies)), key=lambda rule: rule.priority)),
        )

    async def associations(self, service: str) -> tuple[ObservedAssociation, ...]:
        found = await self.items("ListServiceNetworkServiceAssociations", serviceIdentifier=service)
        return tuple(
            ObservedAssociation(
                id=each["id"], arn=each["arn"], status=each["status"], network=network_of(each)
            )
            for each in found
        )

    async def targets(self, group: str) -> TargetStates:
        found = await self.items("ListTargets", targetGroupIdentifier=group)
        return {Target(_address(each["id"]), each.get("port", 0)): each["status"] for each in found}

    async def certificates(self) -> tuple[Certificate, ...]:
        return await list_certificates(self.aws)


def network_of(association: Json) -> Network:
    return Network(*(association.get(f"serviceNetwork{member}", "") for member in ("Id", "Arn", "Name")))


def service_of(reply: Json, tags: Tags | None) -> ObservedService:
    """From a summary, or the reply to a get or a create."""
    return ObservedService(
        id=reply["id"],
        arn=reply["arn"],
        name=reply["name"],
        status=reply["status"],
        domain=reply.get("dnsEntry", {}).get("domainName", ""),
        custom_domain=reply.get("customDomainName", ""),
        certificate=reply.get("certificateArn", ""),
        tags=tags,
    )


def group_of(reply: Json, tags: Tags | None) -> ObservedGroup:
    """From a summary, or the reply to a get or a create."""
    config = reply.get("config", reply)
    return ObservedGroup(
        id=reply["id"],
        arn=reply["arn"],
        name=reply["name"],
        status=reply["status"],
        type=reply["type"],
        vpc=config.get("vpcIdentifier", ""),
        port=config.get("port", 0),
        protocol=config.get("protocol", ""),
        address_type=config.get("ipAddressType", "IPV4"),
        users=frozenset(reply.get("serviceArns", ())),
        tags=tags or {},
        created=reply["createdAt"].timestamp() if "createdAt" in reply else float("inf"),
        health=config.get("healthCheck", {}),
    )


def _rule(reply: Json) -> ObservedRule:
    return ObservedRule(
        id=reply["id"],
        arn=reply["arn"],
        name=reply["name"],
        priority=reply["priority"],
        match=Match.from_api(reply.get("match", {})),
        action=Action.from_api(reply["action"]),
    )


def _address(text: str) -> str:
    """An IPv6 address has many spellings, and Kubernetes uses the shortest."""
    try:
        return str(ipaddress.ip_address(text))
    except ValueError:
        return text
