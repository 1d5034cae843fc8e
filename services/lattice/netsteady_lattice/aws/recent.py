"""What reads should show of our latest writes.

A plan made from a read that lags would repeat a write or undo one, so `Reader` reads again until the
latest write to that resource shows. Account-wide lists and targets cannot wait: see `store` and `targets`.
"""

import operator
import re
import time
from collections.abc import Callable, Mapping
from typing import Any

from netsteady.aws.expectations import Expectations
from netsteady_lattice.plan.matches import Action, Match
from netsteady_lattice.plan.names import identifying_member
from netsteady_lattice.plan.policy.auth import same_document

Json = Mapping[str, Any]

_BOUND = 15.0  # seconds after which we trust a read that does not show our write
_UNSEEN = object()
# The parameter that narrows a list, which the create has too.
_SCOPES = {
    "Listener": "serviceIdentifier",
    "Rule": "listenerIdentifier",
    "ServiceNetworkServiceAssociation": "serviceIdentifier",
    "ServiceNetworkVpcAssociation": "vpcIdentifier",
    "AccessLogSubscription": "resourceIdentifier",
}
# These are planned from their summaries, with no read of their own.
_LISTED_WHOLE = ("ServiceNetworkServiceAssociation", "AccessLogSubscription")
_EQUAL: Callable[[Any, Any], bool] = operator.eq
_SAME: dict[str, Callable[[Any, Any], bool]] = {
    "action": lambda sent, read: Action.from_api(sent) == Action.from_api(read),
    "defaultAction": lambda sent, read: Action.from_api(sent) == Action.from_api(read),
    "match": lambda sent, read: Match.from_api(sent) == Match.from_api(read),
    "securityGroupIds": lambda sent, read: set(sent) == set(read),
    "destinationArn": lambda sent, read: sent.removesuffix(":*") == read.removesuffix(":*"),
    "healthCheck": lambda sent, read: all(read.get(k) == v for k, v in sent.items() if v or k == "enabled"),
    "policy": same_document,
}


class RecentWrites:
    def __init__(self) -> None:
        self._expected: dict[tuple[str, str], Expectations[None, Any]] = {}  # by what is read, and whose
        self._listed_in: dict[str, tuple[str, str]] = {}  # the list that should show each new resource
        self._documents: dict[str, tuple[str, str]] = {}  # auth policies as sent and as stored, by resource
        self._pruned = 0.0

    def learn(self, operation: str, params: Json, reply: Json) -> None:
        if operation in ("TagResource", "UntagResource"):
            self._expect(("Tags", params["resourceArn"]), lambda found: _tagged(params, found))
        if operation == "PutAuthPolicy":
            sent, echoed = params["policy"], reply.get("policy", "")
            self._documents[params["resourceIdentifier"]] = (
                sent,
                "" if same_document(sent, echoed) else echoed,
            )
        if not (parts := re.fullmatch("(Create|Update|Put|Delete)(.+)", operation)):
            return
        verb, noun = parts.groups()
        id_ = reply["id"] if verb == "Create" else _id(params[identifying_member(noun)])
        scope = _id(params.get(_SCOPES.get(noun, ""), ""))
        listing = f"{noun}s", scope
        if verb == "Create":
            self._expect((noun, id_), lambda found: found is not None)
            self._expect(("Tags", reply["arn"]), lambda found: _tagged(params, found))
            if scope:
                self._expect(listing, lambda ids: id_ in ids)
                self._listed_in[id_] = listing
        elif verb == "Delete":
            self._expect((noun, id_), lambda found: _is_deleted(noun, found))
            if id_ in self._listed_in:
                self._expected.pop(self._listed_in.pop(id_), None)
            if scope:
                self._expect(listing, lambda ids: id_ not in ids)
        else:
            stored = {**params, "policy": reply["policy"]} if reply.get("policy") else params
            self._expect((noun, id_), lambda found: _updated(params, found) or _updated(stored, found))

    def shown(self, operation: str, params: Json, reply: Any, began: float) -> bool:
        """Whether a read that began at this time includes our writes. None is the reply for "not found"."""
        if operation == "ListTagsForResource":
            return self._agrees(("Tags", params["resourceArn"]), reply, began)
        if operation.startswith("Get"):
            noun = operation.removeprefix("Get")
            return self._agrees((noun, _id(params.get(identifying_member(noun), ""))), reply, began)
        if (noun := operation.removeprefix("List").removesuffix("s")) not in _SCOPES:
            return True
        listing = f"{noun}s", _id(params.get(_SCOPES[noun], ""))
        whole = reply if noun in _LISTED_WHOLE else ()
        return self._agrees(listing, {item["id"] for item in reply}, began) and all(
            self._agrees((noun, item["id"]), item, began) for item in whole
        )

    def _agrees(self, key: tuple[str, str], found: Any, began: float) -> bool:
        return key not in self._expected or self._expected[key].overlay_one(None, found, began) is not _UNSEEN

    def _expect(self, key: tuple[str, str], shown: Callable[[Any], bool]) -> None:
        """A read that shows the latest write shows the earlier ones too, so only the latest is kept."""
        if (now := time.monotonic()) > self._pruned + _BOUND:
            self._expected = {kind: expected for kind, expected in self._expected.items() if expected}
            self._listed_in = {
                id_: listing for id_, listing in self._listed_in.items() if listing in self._expected
            }
            self._pruned = now
        self._expected[key] = Expectations(_BOUND)
        self._expected[key].expect(None, _UNSEEN, shown)

    def document_as_sent(self, id_: str, read: str) -> str:
        """The auth policy as we sent it, if `read` is AWS's rewording of it. AWS may reformat each put.

        The rewording is taken from the reply to the put, or else from the first read after it.
        """
        if id_ not in self._documents or not read:
            return read
        sent, stored = self._documents[id_]
        self._documents[id_] = sent, stored or read
        return sent if same_document(stored or read, read) else read


def _id(identifier: str) -> str:
    return identifier.rpartition("/")[2]


def _is_deleted(noun: str, found: Json | None) -> bool:
    if found is None or noun == "AuthPolicy":
        return not (found and found.get("policy"))
    return bool(found.get("status", "").startswith("DELETE"))


def _updated(params: Json, found: Json | None) -> bool:
    if found is None:
        return False
    found = {**found, **found.get("config", {})}
    changed = (name for name in params if not name.endswith("Identifier"))
    return all(name in found and _SAME.get(name, _EQUAL)(params[name], found[name]) for name in changed)


def _tagged(params: Json, found: Json | None) -> bool:
    tags = found.get("tags", {}) if found else {}
    added, removed = params.get("tags", {}), params.get("tagKeys", ())
    return added.items() <= tags.items() and tags.keys().isdisjoint(removed)
