"""IAM policies as data. A service's `iam.py` has `STATEMENTS` and `unneeded(settings)`."""

from collections.abc import Iterable
from dataclasses import dataclass

from netsteady.model.objects import Json


@dataclass(frozen=True, slots=True)
class Statement:
    sid: str
    purpose: str  # for the docs
    actions: tuple[str, ...]
    resources: tuple[str, ...] = ("*",)  # with {partition}, {region} and {account} to fill in
    writes: bool = False  # a dry run does without it
    optional: bool = False  # so can the service, at some cost that `purpose` states
    option: str = ""  # the flag of `netsteady iam-policy` that asks for it; empty if it is always there
    linked_service: str = ""  # the only service for which a service-linked role may be made
    effect: str = "Allow"


def actions(prefix: str, operations: str) -> tuple[str, ...]:
    return tuple(f"{prefix}:{operation}" for operation in operations.split())


def policy(
    statements: Iterable[Statement], region: str = "", account: str = "", partition: str = "aws"
) -> Json:
    """The document that IAM takes. Without a region or an account, it holds for any."""
    place = {"partition": partition, "region": region or "*", "account": account or "*"}
    return {"Version": "2012-10-17", "Statement": [_document(statement, place) for statement in statements]}


def _document(statement: Statement, place: dict[str, str]) -> Json:
    linked = {"StringEquals": {"iam:AWSServiceName": statement.linked_service}}
    return {
        "Sid": statement.sid,
        "Effect": statement.effect,
        "Action": list(statement.actions),
        "Resource": [resource.format_map(place) for resource in statement.resources],
    } | ({"Condition": linked} if statement.linked_service else {})
