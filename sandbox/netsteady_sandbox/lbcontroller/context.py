"""What the parts of the stand-in share: one look at the cluster, and the ways to write."""

import secrets
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from botocore.exceptions import BotoCoreError, ClientError

from ..api import Api, Object, manifest
from ..aws import Aws

BINDING = "TargetGroupBinding"
GATE_PREFIX = "target-health.elbv2.k8s.aws/"
AWS_ERRORS = (ClientError, BotoCoreError)

Name = tuple[str, str]  # a namespace and a name


def name_of(obj: Object) -> Name:
    return obj["metadata"].get("namespace", ""), obj["metadata"]["name"]


def condition(obj: Object, type: str) -> Object:
    return next(
        (condition for condition in obj.get("status", {}).get("conditions", ()) if condition["type"] == type),
        {},
    )


def now(format: str = "%Y-%m-%dT%H:%M:%SZ") -> str:
    return datetime.now(UTC).strftime(format)


@dataclass(frozen=True)
class View:
    bindings: dict[Name, Object]
    ingresses: dict[Name, Object]
    services: dict[Name, Object]
    slices: dict[Name, Object]
    pods: dict[Name, Object]
    nodes: dict[Name, Object]

    @classmethod
    def read(cls, api: Api, namespace: str) -> "View":
        kinds = BINDING, "Ingress", "Service", "EndpointSlice", "Pod", "Node"
        return cls(*({name_of(obj): obj for obj in api.list(kind, namespace)} for kind in kinds))


class Context:
    def __init__(self, api: Api, aws: Aws, key: str, writes: list[str]) -> None:
        self.api, self.writes = api, writes
        self._aws = aws
        self.ec2, self._elb, self._sts = (aws.new_client(name, key) for name in ("ec2", "elbv2", "sts"))
        self._assumed: dict[str, Any] = {}  # by role
        self._events: dict[tuple[str, str, str], tuple[str, int]] = {}  # each one's name and count

    def elb(self, spec: Object) -> Any:
        """The client for a binding's group. A role's credentials are kept, so they outlast a new Deny."""
        role = spec.get("iamRoleArnToAssume")
        if role and role not in self._assumed:
            external = {"ExternalId": id} if (id := spec.get("assumeRoleExternalId")) else {}
            given = self._sts.assume_role(RoleArn=role, RoleSessionName="AWS-LBC", **external)["Credentials"]
            self._assumed[role] = self._aws.new_client("elbv2", given["AccessKeyId"], given["SessionToken"])
        return self._assumed[role] if role else self._elb

    def patch(
        self, kind: str, obj: Object, body: Object, subresource: str = "", style: str = "merge"
    ) -> None:
        """Brings `obj` up to date too."""
        namespace, name = name_of(obj)
        obj |= self.api.patch(kind, name, body, namespace, subresource, style=style)
        self.writes.append(f"patch {kind}/{namespace}/{name} {subresource}".strip())

    def hold(self, kind: str, obj: Object, finalizer: str, held: bool) -> None:
        present = obj["metadata"].get("finalizers", [])
        if (finalizer in present) != held:
            wanted = [*present, finalizer] if held else [other for other in present if other != finalizer]
            version = obj["metadata"]["resourceVersion"]
            self.patch(kind, obj, {"metadata": {"finalizers": wanted, "resourceVersion": version}})

    def event(self, kind: str, obj: Object, reason: str, message: str) -> None:
        """A repeat is counted in the first Event, as client-go does."""
        namespace, name = name_of(obj)
        same = obj["metadata"]["uid"], reason, message
        event_name, count = self._events.get(same, (f"{name}.{secrets.token_hex(8)}", 0))
        self._events[same] = event_name, count + 1
        self.api.apply(
            manifest(
                "v1",
                "Event",
                event_name,
                namespace,
                involvedObject={"kind": kind, "namespace": namespace, "name": name, "uid": same[0]},
                type="Normal" if reason == "SuccessfullyReconciled" else "Warning",
                reason=reason,
                message=message,
                source={"component": "targetGroupBinding" if kind == BINDING else "ingress"},
                count=count + 1,
                lastTimestamp=now(),
            )
        )
