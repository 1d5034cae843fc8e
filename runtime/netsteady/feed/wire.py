"""The feed's values to and from protobuf, and the timing that both ends rely on."""

from collections.abc import Iterable

from google.protobuf.unknown_fields import UnknownFieldSet

from netsteady.feed.interest import Scope, State
from netsteady.feed.projection import Path
from netsteady.model.resources import Resource
from netsteady.model.selectors import is_label_value, is_qualified_name
from netsteady.v1 import feed_pb2

HEARTBEAT = 1.0
SILENCE = 3.5  # a gateway that says nothing for this long is taken for gone
GATEWAY_IDENTITY = "netsteady-gateway"


def state_to_wire(state: State) -> "feed_pb2.State.ValueType":
    return feed_pb2.State.Value(f"STATE_{state.name}")


def state_from_wire(number: "feed_pb2.State.ValueType") -> State:
    """A state from a later release cannot be trusted, which is what stale means."""
    return next((state for state in State if state_to_wire(state) == number), State.STALE)


def interest_to_wire(scope: Scope, paths: Iterable[Path]) -> feed_pb2.Interest:
    return feed_pb2.Interest(
        group=scope.resource.group,
        versions=scope.resource.versions,
        plural=scope.resource.plural,
        namespace=scope.namespace,
        name=scope.name,
        labels=[feed_pb2.LabelRequirement(key=key, value=value) for key, value in scope.labels],
        fields=[feed_pb2.FieldPath(keys=path) for path in sorted(paths)],
    )


def interest_from_wire(interest: feed_pb2.Interest) -> tuple[Scope, frozenset[Path]]:
    """Raises ValueError for an interest that cannot be served exactly as it was meant."""
    if any(len(UnknownFieldSet(part)) for part in (interest, *interest.labels, *interest.fields)):
        raise ValueError("it has fields that this gateway does not know; upgrade the gateway")
    segments = (interest.plural, *interest.versions, *filter(None, (interest.group, interest.namespace)))
    if not interest.versions or not all(segment.strip(".") for segment in segments):
        raise ValueError("it needs a plural and at least one version")
    labels = tuple((label.key, label.value if label.HasField("value") else None) for label in interest.labels)
    if not all(is_qualified_name(key) and is_label_value(value or "") for key, value in labels):
        raise ValueError("it selects by a label that is not legal")
    resource = Resource("", interest.group, tuple(interest.versions), interest.plural)
    paths = frozenset(tuple(path.keys) for path in interest.fields)
    return Scope(resource, interest.namespace, interest.name, labels), paths
