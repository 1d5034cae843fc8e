"""Reads from VPC Lattice, turned into the observed model. Nothing here is cached."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from netsteady.aws.session import Aws
from netsteady.base.backoff import doubling
from netsteady.model.endpoints import canonical
from netsteady.model.errors import AwsError
from netsteady_lattice.aws.recent import RecentWrites
from netsteady_lattice.aws.tagging import TagSearch
from netsteady_lattice.plan.builder import LATTICE
from netsteady_lattice.plan.matches import Action, Match
from netsteady_lattice.plan.names import identifying_member
from netsteady_lattice.plan.observed import (
    Network,
    ObservedAssociation,
    ObservedGroup,
    ObservedListener,
    ObservedRule,
    ObservedService,
    Tags,
    Target,
    TargetStates,
    target_status,
)

Json = Mapping[str, Any]
T = TypeVar("T")

PAGE = 100


class Reader:
    def __init__(self, aws: Aws, *, tagging_api: bool, account: str) -> None:
        """`account` is our own. Denied reads of other accounts' resources are expected."""
        self.aws, self._account = aws, account
        self.recent = RecentWrites()
        self._search = TagSearch(aws) if tagging_api else None

    async def get(self, operation: str, identifier: str, **within: str) -> Json | None:
        """None if it does not exist. `within` names the resources that it is a part of."""
        params = {**within, identifying_member(operation): identifier}
        named = (value for value in params.values() if value.startswith("arn:"))
        foreign = any(f":{self._account}:" not in arn for arn in named)

        async def read() -> Json | None:
            try:
                return await self.aws.call(LATTICE, operation, params, may_be_denied=foreign)
            except AwsError as error:
                if error.code == "ResourceNotFoundException":
                    return None
                raise

        return await self._caught_up(operation, params, read)

    async def items(self, operation: str, **params: Any) -> Sequence[Json]:
        paged = {"maxResults": PAGE, **params}
        return await self._caught_up(operation, params, lambda: self.aws.list_all(LATTICE, operation, paged))

    async def _caught_up(self, operation: str, params: Json, read: Callable[[], Awaitable[T]]) -> T:
        attempts = 0
        while True:
            began, reply = time.monotonic(), await read()
            if self.recent.shown(operation, params, reply, began):
                return reply
            await asyncio.sleep(doubling(0.2, 2, attempts))
            attempts += 1

    async def tags(self, arn: str) -> Tags | None:
        """None if we may not read them, as on another account's resource."""
        try:
            reply = await self.get("ListTagsForResource", arn)
        except AwsError as error:
            if error.code == "AccessDeniedException" or error.status == 404:
                return None
            raise
        return None if reply is None else dict(reply.get("tags", {}))

    async def many_tags(self, arns: Sequence[str]) -> dict[str, Tags | None]:
        """The tags of between one and `PAGE` resources."""
        found: dict[str, Tags | None] = dict(await self._search.tags(arns)) if self._search else {}
        rest = [arn for arn in arns if arn not in found]
        return found | dict(zip(rest, await asyncio.gather(*map(self.tags, rest)), strict=True))

    async def listeners(self, service: str) -> tuple[ObservedListener, ...]:
        summaries = await self.items("ListListeners", serviceIdentifier=service)
        found = [await self._listener(service, summary["id"]) for summary in summaries]
        return tuple(sorted(filter(None, found), key=lambda listener: listener.port))

    async def _listener(self, service: str, listener_id: str) -> ObservedListener | None:
        where = {"serviceIdentifier": service, "listenerIdentifier": listener_id}
        if (listener := await self.get("GetListener", listener_id, serviceIdentifier=service)) is None:
            return None
        has_rules = listener["protocol"] != "TLS_PASSTHROUGH"
        summaries = await self.items("ListRules", **where) if has_rules else ()
        ids = [summary["id"] for summary in summaries if not summary.get("isDefault")]
        replies = await asyncio.gather(*(self.get("GetRule", id_, **where) for id_ in ids))
        return with_rules(listener_of(listener), *map(rule_of, filter(None, replies)))

    async def associations(self, service: str) -> tuple[ObservedAssociation, ...]:
        found = await self.items("ListServiceNetworkServiceAssociations", serviceIdentifier=service)
        return tuple(
            ObservedAssociation(id=a["id"], arn=a["arn"], status=a["status"], network=network_of(a))
            for a in found
        )

    async def vpc_associations(self, vpc: str) -> Sequence[Json]:
        return await self.items("ListServiceNetworkVpcAssociations", vpcIdentifier=vpc)

    async def targets(self, group: str) -> TargetStates:
        return {
            Target(canonical(t["id"]), t.get("port", 0)): target_status(t["status"], t.get("reasonCode", ""))
            for t in await self.items("ListTargets", targetGroupIdentifier=group)
        }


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
        failure=reply.get("failureMessage", ""),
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
        failure=reply.get("failureMessage", ""),
    )


def listener_of(reply: Json) -> ObservedListener:
    return ObservedListener(
        id=reply["id"],
        arn=reply["arn"],
        port=reply["port"],
        protocol=reply["protocol"],
        default=Action.from_api(reply["defaultAction"]),
    )


def with_rules(listener: ObservedListener, *rules: ObservedRule) -> ObservedListener:
    return replace(listener, rules=tuple(sorted((*listener.rules, *rules), key=lambda rule: rule.priority)))


def rule_of(reply: Json) -> ObservedRule:
    return ObservedRule(
        id=reply["id"],
        arn=reply["arn"],
        name=reply["name"],
        priority=reply["priority"],
        match=Match.from_api(reply.get("match", {})),
        action=Action.from_api(reply["action"]),
        created=reply["createdAt"].timestamp() if "createdAt" in reply else 0,
    )
