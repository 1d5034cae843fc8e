"""The one list of what is wrong, which `status`, the API, the metric and the alerts all read."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from netsteady.feed.interest import State
from netsteady.feed.store import Store
from netsteady.model.errors import AwsError
from netsteady.model.keys import Key
from netsteady.plan import Problem

_RETRY_GRACE = 30  # seconds before a failing reconcile is listed as a problem


@dataclass(frozen=True, slots=True)
class Listed:
    key: Key
    problem: Problem
    since: float  # when this replica first saw it, on the wall clock


class Problems:
    def __init__(self) -> None:
        self._by_source: dict[tuple[str, Key], list[Listed]] = {}

    def report(self, source: str, key: Key, problems: Iterable[Problem]) -> None:
        """Replace what one source says about a key. A problem keeps its age while its reason stays."""
        before = {
            (listed.key, listed.problem.reason): listed.since
            for listed in self._by_source.pop((source, key), ())
        }
        listed = []
        for problem in problems:
            about = problem.about or key
            listed.append(Listed(about, problem, before.get((about, problem.reason)) or time.time()))
        if listed:
            self._by_source[source, key] = listed

    def clear(self) -> None:
        self._by_source.clear()

    def listed(self) -> list[Listed]:
        """The problems older than their grace period, without duplicates, oldest first."""
        now = time.time()
        found: dict[tuple[Key, str, str], Listed] = {}
        everything = (entry for listed in self._by_source.values() for entry in listed)
        for entry in sorted(everything, key=lambda entry: (entry.since, entry.key)):
            if now - entry.since >= entry.problem.grace:
                found.setdefault((entry.key, entry.problem.reason, str(entry.problem)), entry)
        return list(found.values())


def failure_problem(cause: str, error: Exception | None) -> Problem:
    """The problem for a failed reconcile. An AWS denial is permanent, so it has no grace period."""
    if isinstance(error, AwsError) and (error.denied or error.unauthenticated):
        return access_problem(error, "a call")
    return Problem("ReconcileFailed", cause, "It is retried. The service's log has more.", grace=_RETRY_GRACE)


def access_problem(error: AwsError, call: str) -> Problem:
    if error.unauthenticated:
        remedy = "Give the service's pods a role, by IRSA or EKS Pod Identity, and check its trust policy."
        return Problem("AwsCredentials", f"AWS credentials are missing or not accepted: {error}", remedy)
    remedy = "Compare the role's policy with what `netsteady iam-policy` prints."
    return Problem("AwsAccessDenied", f"AWS denied {call}: {error}", remedy)


def store_problems(store: Store[Any]) -> Iterator[Problem]:
    if store.state is State.NOT_SERVED and (store.required or store.lost):
        kept = ", so its objects are left as they were last seen" if store.lost else ""
        yield Problem(
            "CrdNotServed",
            f"The API server does not serve {store.resource.kind}{kept}",
            f"Install its CRD, with version {' or '.join(store.resource.versions)} served.",
            about=Key("CustomResourceDefinition", "", str(store.resource)),
        )
    for key, cause in store.unknown.items():
        message = f"It cannot be decoded, so it is left as it is: {cause}"
        yield Problem("Undecodable", message, "Correct that field, and install the published CRD.", about=key)
