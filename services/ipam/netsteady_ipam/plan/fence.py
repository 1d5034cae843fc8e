"""Makes an earlier leader's in-flight patches fail.

Losing a Lease does not cancel a request. But each patch names the resourceVersion that it was planned from,
so bumping the version of every waiting node makes such a patch conflict.
"""

from collections.abc import Mapping

from netsteady_ipam.plan.node_info import NodeInfo


class Fence:
    def __init__(self, nodes: Mapping[str, NodeInfo], *, needed: bool) -> None:
        self._nodes = nodes
        self.surveyed = not needed
        self.exposed: dict[str, str] = {}  # the UIDs of nodes that such a patch could land on, by name
        self._sent: set[str] = set()

    @property
    def complete(self) -> bool:
        return self.surveyed and not self.exposed

    def survey(self) -> None:
        """Call once the nodes are at least as new as the takeover."""
        self.surveyed = True
        self.exposed = {name: node.uid for name, node in self._nodes.items() if _patchable(node)}

    def needs_read(self, name: str) -> bool:
        """Whether the node seems safe already. A cache can go backwards, so a direct read must confirm."""
        node = self._nodes.get(name)
        return name in self.exposed and not (node and node.uid == self.exposed[name] and _patchable(node))

    def confirm(self, name: str) -> None:
        """Record that this node was just read from the API server."""
        if self.needs_read(name):
            del self.exposed[name]

    def sending(self, name: str) -> None:
        if name in self.exposed:
            self._sent.add(name)

    def settle(self, name: str, *, applied: bool) -> None:
        # An annotation sent in an earlier term may have landed before this takeover.
        if applied and name in self._sent:
            self.exposed.pop(name, None)
        self._sent.discard(name)


def _patchable(node: NodeInfo) -> bool:
    # No leader plans a patch for a paused node, and pausing it changed its resourceVersion.
    return node.waiting and not node.paused
