"""Tags: the only record of what belongs to whom, and the ones that users ask for."""

import re
from dataclasses import dataclass

from netsteady.model.keys import Key
from netsteady_lattice.model import GATEWAY_API_MATCHING, PREFIX, ROUTES, AnnotatedMeta
from netsteady_lattice.plan.observed import ObservedGroup, ObservedService, Tags

MANAGED_BY = f"{PREFIX}ManagedBy"
ROUTE_NAME, ROUTE_NAMESPACE, ROUTE_TYPE = (f"{PREFIX}Route{part}" for part in ("Name", "Namespace", "Type"))
SERVICE_NAME, SERVICE_NAMESPACE = f"{PREFIX}ServiceName", f"{PREFIX}ServiceNamespace"
SERVICE_PORT = f"{PREFIX}ServicePort"
CLUSTER_NAME = f"{PREFIX}ClusterName"
SOURCE_TYPE = f"{PREFIX}SourceTypeKey"
PROTOCOL_VERSION = f"{PREFIX}ProtocolVersion"
NEW_FORM = {f"{PREFIX}Matching": GATEWAY_API_MATCHING}  # on a service that answers as the Gateway API says
INHERITED_BACKEND = f"{PREFIX}InheritedBackend"  # on a group that replaces, and counts as, an inherited one

ROUTE_TYPES = {"HTTPRoute": "http", "GRPCRoute": "grpc", "TLSRoute": "tls"}
_ROUTE_KINDS = {route_type: kind for kind, route_type in ROUTE_TYPES.items()}
_RESERVED = (PREFIX, "aws:")
_MAX_KEY, _MAX_VALUE, _MAX_PAIRS = 128, 256, 50


@dataclass(frozen=True, slots=True)
class Identity:
    """Who we are, as far as tags are concerned."""

    account: str
    cluster: str
    vpc: str

    @property
    def managed_by(self) -> str:
        return f"{self.account}/{self.cluster}/{self.vpc}"

    @property
    def tags(self) -> dict[str, str]:
        """For everything that we create."""
        return {MANAGED_BY: self.managed_by}

    def in_account(self, arn: str) -> bool:
        return f":{self.account}:" in arn

    def manages(self, tags: Tags | None) -> bool:
        return tags is not None and tags.get(MANAGED_BY) == self.managed_by

    def route_of(self, service: ObservedService) -> Key | None:
        """The route that a service of ours belongs to."""
        if service.tags is None or not self.manages(service.tags):
            return None
        kind = _ROUTE_KINDS.get(service.tags.get(ROUTE_TYPE, ""), "")
        key = Key(kind, service.tags.get(ROUTE_NAMESPACE, ""), service.tags.get(ROUTE_NAME, ""))
        return key if all(key) else None

    def owner_of(self, group: ObservedGroup) -> Key | None:
        """The route or export that a group of ours belongs to. Old groups may lack ManagedBy."""
        tags = group.tags
        here = group.vpc == self.vpc and tags.get(CLUSTER_NAME) == self.cluster
        if not here or tags.get(MANAGED_BY, "") not in ("", self.managed_by) or not all(backend_of(group)):
            return None
        if (kind := tags.get(SOURCE_TYPE, "")) not in ROUTES:
            return export_of(group)
        key = Key(kind, tags.get(ROUTE_NAMESPACE, ""), tags.get(ROUTE_NAME, ""))
        return key if all(key) else None


def route_tags(route: Key) -> dict[str, str]:
    """What ties a service to its route."""
    return {ROUTE_NAME: route.name, ROUTE_NAMESPACE: route.namespace, ROUTE_TYPE: ROUTE_TYPES[route.kind]}


def has_old_form(service: ObservedService | None) -> bool:
    """Whether an earlier controller or a person made the service. Clients may rely on its routing."""
    return service is not None and not NEW_FORM.items() <= (service.tags or {}).items()


def backend_of(group: ObservedGroup) -> Key:
    return Key("Service", group.tags.get(SERVICE_NAMESPACE, ""), group.tags.get(SERVICE_NAME, ""))


def export_of(group: ObservedGroup) -> Key | None:
    """The export, in whichever cluster, that a group was made for."""
    exported = group.tags.get(SOURCE_TYPE) == "ServiceExport"
    return backend_of(group)._replace(kind="ServiceExport") if exported else None


def may_hold(group: ObservedGroup, service: Key) -> bool:
    """An export's groups are tagged with its own name, which need not be its Service's."""
    return export_of(group) is not None or backend_of(group) == service


@dataclass(frozen=True, slots=True)
class UserTags:
    """The `tags` annotation. Without one, tags that other tools added are left alone."""

    given: bool = False
    pairs: tuple[tuple[str, str], ...] = ()
    skipped: tuple[str, ...] = ()  # a sentence for each entry that cannot be a tag

    @classmethod
    def of(cls, meta: AnnotatedMeta) -> "UserTags":
        if (text := meta.note("tags")) is None:
            return cls()
        pairs: dict[str, str] = {}
        skipped = []
        for entry in filter(None, map(str.strip, text.split(","))):
            key, _, value = map(str.strip, entry.partition("="))
            if problem := _problem(key, value, pairs):
                skipped.append(f"The tag {entry[:60]!r} is skipped: {problem}.")
            else:
                pairs[key] = value
        return cls(True, tuple(pairs.items()), tuple(skipped))

    def plus(self, ours: Tags) -> dict[str, str]:
        """All the tags for a create call."""
        return {**dict(self.pairs), **ours}

    def difference(self, observed: Tags) -> tuple[dict[str, str], list[str]]:
        """The tags to set, and the keys to remove."""
        desired = dict(self.pairs)
        others = observed.keys() - desired.keys() if self.given else ()
        stray = [key for key in others if not key.startswith(_RESERVED)]
        return {key: value for key, value in self.pairs if observed.get(key) != value}, sorted(stray)


def _problem(key: str, value: str, earlier: Tags) -> str:
    if not key or not value:
        return "it needs a key and a value"
    if len(key) > _MAX_KEY or len(value) > _MAX_VALUE:
        return f"a key has at most {_MAX_KEY} characters and a value {_MAX_VALUE}"
    if not re.fullmatch(r"[\w .:/=+@-]+", key + value):
        return "only letters, digits, spaces and _.:/=+-@ are allowed"
    if key.lower().startswith(_RESERVED):
        return "its prefix is reserved"
    if key in earlier:
        return "its key is repeated"
    return f"only the first {_MAX_PAIRS} count" if len(earlier) == _MAX_PAIRS else ""
