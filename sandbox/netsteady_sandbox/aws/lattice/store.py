"""The resources, their passing states, and the knobs that a test turns."""

import itertools
import math
import pickle
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from ..account import ACCOUNT, REGION, new_id
from ..backend import Backend
from ..calls import Json, Refusal

SERVICE_LINK, VPC_LINK = "servicenetworkserviceassociation", "servicenetworkvpcassociation"
PREFIXES = {
    "servicenetwork": "sn",
    "service": "svc",
    "listener": "listener",
    "rule": "rule",
    "targetgroup": "tg",
    SERVICE_LINK: "snsa",
    VPC_LINK: "snva",
    "accesslogsubscription": "als",
}


def require(condition: object, message: str, code: str = "Validation") -> None:
    if not condition:
        raise Refusal(code, message)


def about(prefix: str, resource: Json) -> Json:
    """The members with which one resource refers to another, such as serviceId and serviceArn."""
    return {f"{prefix}{member}": resource[member.lower()] for member in ("Id", "Name", "Arn")}


class Store(Backend):
    """A resource is a dict with AWS's member names, plus `kind`, `tags` and `parent` (an id)."""

    def __init__(self) -> None:
        super().__init__()
        self.delay = 0.0  # seconds spent in each ..._IN_PROGRESS state, and in DRAINING
        self.lag = 0.0  # seconds until a new service or group shows in lists and tag searches
        self.conflicts = False  # whether what is CREATE_IN_PROGRESS refuses to be used
        self.first_check = 0.0  # seconds for which a target is INITIAL, once a rule uses its group
        self.dialled = False  # whether the data plane decides targets' health, in place of the knobs
        self.create_fails: Callable[[Json], object] = lambda resource: False  # it ends in CREATE_FAILED
        self.delete_fails: Callable[[Json], object] = lambda resource: False  # it ends in DELETE_FAILED
        self.page, self.target_page = 2, 40  # short, to catch a caller that reads only the first page
        self.quotas = {
            "listener": 2,  # in a service
            "rule": 10,  # in a listener
            "targetgroup per service": 10,
            "target": 1000,  # in a group
        }
        self.health: dict[str, str] = {}  # by address; the rest are HEALTHY
        self.certificates: list[Json] = []  # ACM's CertificateSummary
        self.reword: Callable[[str], str] = lambda policy: policy  # what else becomes of an auth policy
        self.rejects: Callable[[Json], object] = lambda entry: False  # a target or batched rule

        self._resources: dict[str, Json] = {}
        self._by_kind: dict[str, dict[str, Json]] = {kind: {} for kind in PREFIXES}
        # Holds every resource that has an `until`, or a target with one.
        self._passing: dict[str, Json] = {}
        self._serials = itertools.count(1)
        self._then = 0.0  # while a read that lags is served: the time of the state that it sees

    def all(self, kind: str | None = None, **members: object) -> list[Json]:
        """The live resources of a kind (a key of PREFIXES) with these members, oldest first."""
        wanted = members.items()
        with self.lock:
            self._advance()
            resources = self._by_kind[kind] if kind else self._resources
            return [found for found in resources.values() if wanted <= found.items()]

    def one(self, kind: str, **members: object) -> Json:
        found = self.all(kind, **members)
        if len(found) != 1:
            raise LookupError(f"there are {len(found)} of {kind} with {members}")
        return found[0]

    def describe(self, identifier: str) -> tuple[str, Mapping[str, str]]:
        with self.lock:
            found = self._resources.get(identifier.rpartition("/")[2])
            return (found["arn"], dict(found["tags"])) if found else (identifier, {})

    def _save(self) -> bytes:
        """A deep copy of everything, at a tenth of the cost of `copy.deepcopy`."""
        return pickle.dumps((time.time(), self._resources, self._by_kind, self._passing))

    @contextmanager
    def _restored(self, saved: bytes) -> Iterator[None]:
        present = self._resources, self._by_kind, self._passing
        self._then, self._resources, self._by_kind, self._passing = pickle.loads(saved)
        try:
            yield
        finally:
            self._resources, self._by_kind, self._passing = present
            self._then = 0

    def _now(self) -> float:
        """Time stands still for a read that lags, or it could show a state that never was."""
        return self._then or time.time()

    def _advance(self) -> None:
        now = self._now()
        for resource in list(self._passing.values()):
            if resource.get("until", math.inf) <= now:
                del resource["until"]
                if resource.pop("doomed", False):
                    resource["status"] = resource["status"].replace("IN_PROGRESS", "FAILED")
                    resource |= {"failureCode": "InternalError", "failureMessage": "failed in the sandbox"}
                elif resource["status"] == "DELETE_IN_PROGRESS":
                    self._remove(resource)
                elif resource["status"].endswith("_IN_PROGRESS"):
                    resource["status"] = "ACTIVE"
            targets = resource.get("targets", {})
            for key in [key for key, target in targets.items() if target.get("until", math.inf) <= now]:
                del targets[key]
            if not any("until" in part for part in (resource, *targets.values())):
                del self._passing[resource["id"]]

    def _add(self, kind: str, members: Json, parent: Json | None = None) -> Json:
        siblings = self.all(kind, parent=parent and parent["id"])
        own = (sibling for sibling in siblings if f":{ACCOUNT}:" in sibling["arn"])
        taken = "name" in members and any(s["name"] == members["name"] for s in own)
        require(not taken, f"the {kind} name {members.get('name')} is in use", "Conflict")
        counted = sum(not sibling.get("isDefault") for sibling in siblings)
        require(counted < self.quotas.get(kind, math.inf), f"{kind} quota", "ServiceQuotaExceeded")
        own_id = new_id(PREFIXES[kind])
        stem = f"arn:aws:vpc-lattice:{REGION}:{ACCOUNT}:"
        if parent and kind in ("listener", "rule"):
            stem = f"{parent['arn']}/"
        self._resources[own_id] = self._by_kind[kind][own_id] = members | {
            "kind": kind,
            "id": own_id,
            "arn": f"{stem}{kind}/{own_id}",
            "parent": parent and parent["id"],
            "tags": members.get("tags", {}),
            "serial": next(self._serials),
            "createdBy": ACCOUNT,
            "createdAt": time.time(),
            "lastUpdatedAt": time.time(),
            "listed": time.time() + (self.lag if kind in ("service", "targetgroup") else 0),
        }
        return self._resources[own_id]

    def _begin(self, resource: Json, verb: str) -> Json:
        fails = {"CREATE": self.create_fails, "DELETE": self.delete_fails}.get(verb)
        if fails and fails(resource):
            resource["doomed"] = True
        resource |= {"status": f"{verb}_IN_PROGRESS", "until": time.time() + self.delay}
        self._passing[resource["id"]] = resource
        self._advance()
        return resource

    def _retire(self, resource: Json) -> Json:
        require("IN_PROGRESS" not in resource["status"], f"it is {resource['status']}", "Conflict")
        return self._begin(resource, "DELETE")

    def _remove(self, resource: Json) -> None:
        self._resources.pop(resource["id"], None)
        self._by_kind[resource["kind"]].pop(resource["id"], None)
        for child in [r for r in self._resources.values() if r["parent"] == resource["id"]]:
            self._remove(child)

    def _find(self, identifier: str, parent: Json | None = None) -> Json:
        found = self._resources.get(identifier.rpartition("/")[2])
        if (
            not found
            or identifier not in (found["id"], found["arn"])
            or (parent and found["parent"] != parent["id"])
        ):
            raise Refusal("ResourceNotFound", f"{identifier} does not exist")
        return found

    def _usable(self, identifier: str) -> Json:
        found = self._find(identifier)
        status = found.get("status", "ACTIVE")
        early = status == "CREATE_IN_PROGRESS" and not self.conflicts
        require(status == "ACTIVE" or early, f"{identifier} is {status}", "Conflict")
        return found

    def _users(self, group: Json) -> list[str]:
        """The ARNs of the services that forward to a target group."""
        return sorted(self._users_by_group()[group["id"]])

    def _users_by_group(self) -> defaultdict[str, set[str]]:
        # Worked out each time, because a test may edit a rule in place to make it drift.
        users = defaultdict(set)
        for rule in self.all("rule"):
            if forward := rule["action"].get("forward"):
                for entry in forward["targetGroups"]:
                    users[entry["targetGroupIdentifier"]].add(rule["arn"].partition("/listener/")[0])
        return users

    def _page(self, items: list[Json], params: Json, size: int = 0) -> Json:
        """A token names the last item sent, so a deletion between pages skips nothing."""
        after = params.get("nextToken", "after-0").removeprefix("after-")
        require(after.isdecimal(), "bad pagination token")
        last, now = int(after), time.time()
        rest = [item for item in items if item["serial"] > last and item.get("listed", 0) <= now]
        page = rest[: min(size or self.page, params.get("maxResults", 100))]
        token = f"after-{page[-1]['serial']}" if len(rest) > len(page) else None
        return {"items": page, "nextToken": token}
