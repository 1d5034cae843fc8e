"""Where requests go at one moment: a copy of what the control planes hold, so that it can be kept to lag."""

import json
import pickle
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from ..calls import Json
from ..ec2 import Ec2
from ..elb import Group, Target
from ..iam import Access, decide
from ..iam.policy import listed
from ..lattice import SERVICE_LINK, Lattice


class Address(NamedTuple):
    host: str
    port: int


@dataclass(frozen=True)
class Listener:
    """One of Lattice's."""

    rules: list[Json]  # in the order in which they are tried
    open: bool  # to a request that is not signed


@dataclass(frozen=True)
class Table:
    groups: Mapping[str, tuple[Address, ...]]  # who gets requests, by ELB's ARN or Lattice's id
    listeners: Mapping[tuple[str, int], Listener]  # by domain name and port

    def of(self, name: str) -> tuple[dict[int, Listener], dict[str, tuple[Address, ...] | None]]:
        """All that decides where a Lattice service's requests go: its listeners, and their groups."""
        listeners = {port: listener for (domain, port), listener in self.listeners.items() if domain == name}
        forwards = (rule["action"].get("forward", {}) for one in listeners.values() for rule in one.rules)
        ids = (entry["targetGroupIdentifier"] for to in forwards for entry in to.get("targetGroups", ()))
        return listeners, {group: self.groups.get(group) for group in ids}


def snapshot(groups: Iterable[Group], ec2: Ec2, lattice: Lattice) -> Table:
    serving = {
        group.arn: _serving({address_of(target, ec2): target.state for target in group.targets.values()})
        for group in groups
    }
    with lattice.lock:
        for group in lattice.all("targetgroup"):
            used = group.get("used", False)
            states = {Address(*key): lattice.status(group, t, used) for key, t in group["targets"].items()}
            serving[group["id"]] = _serving(states)
        return Table(serving, _listeners(lattice))


def address_of(target: Target, ec2: Ec2) -> Address:
    instance = ec2.instances.get(target.id)
    return Address(instance["PrivateIpAddress"] if instance else target.id, target.port)


def _serving(states: Mapping[Address, str]) -> tuple[Address, ...]:
    def having(*wanted: str) -> tuple[Address, ...]:
        return tuple(address for address, state in states.items() if state.lower() in wanted)

    return having("healthy", "unavailable") or having("unhealthy")


def _listeners(lattice: Lattice) -> dict[tuple[str, int], Listener]:
    found: dict[tuple[str, int], Listener] = {}
    for service in lattice.all("service", status="ACTIVE"):
        links = lattice.all(SERVICE_LINK, serviceId=service["id"], status="ACTIVE")
        networks = [lattice.one("servicenetwork", id=link["serviceNetworkId"]) for link in links]
        names = (service["dnsEntry"]["domainName"], service.get("customDomainName", ""))
        is_open = _lets_anyone_in(service, service) and any(_lets_anyone_in(n, service) for n in networks)
        for listener in lattice.all("listener", parent=service["id"]) if networks else ():
            rules = sorted(lattice.all("rule", parent=listener["id"]), key=lambda rule: rule["priority"])
            parts = [{"match": rule.get("match", {}), "action": rule["action"]} for rule in rules]
            copied = pickle.loads(pickle.dumps(parts))  # at a tenth of the cost of `copy.deepcopy`
            found |= {(name.lower(), listener["port"]): Listener(copied, is_open) for name in names if name}
    return found


def _lets_anyone_in(guard: Json, service: Json) -> bool:
    if guard["authType"] == "NONE":
        return True
    statements = listed(json.loads(guard.get("policy", "{}")).get("Statement", []))
    # A condition is taken to go against the stranger: it holds for a Deny, and not for an Allow.
    for_anyone = [
        {"Resource": "*"} | statement | {"Condition": {}}
        for statement in statements
        if statement.get("Principal") in ("*", {"AWS": "*"})
        and (statement.get("Effect") == "Deny" or not statement.get("Condition"))
    ]
    access = Access("vpc-lattice-svcs:Invoke", f"{service['arn']}/")
    return decide([{"Statement": for_anyone}], access) == "allowed"
