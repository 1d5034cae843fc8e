"""The fields that it reads. The gateway sends only these."""

from netsteady.model.objects import Meta, Object


class NodeMeta(Meta, frozen=True):
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}


class Node(Object, frozen=True):
    metadata: NodeMeta = NodeMeta()
