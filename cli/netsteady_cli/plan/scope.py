"""The keys that an edit is expected to touch. Planning the others would spend the account's AWS budget.

It need not be complete: the service's own handlers enqueue whatever else the edit concerns.
"""

from netsteady.model.keys import Key
from netsteady.model.resources import ENDPOINT_SLICES, PODS, SERVICES
from netsteady_cli.backends import USERS, Lister, backends, parents, users
from netsteady_cli.manifests.overlay import Overlay
from netsteady_cli.manifests.pods import PodChanges
from netsteady_cli.objects import SERVICE_LABEL
from netsteady_lattice.reconcilers.targets import work_key


async def touched(service: str, overlay: Overlay, pods: PodChanges, objects: Lister) -> set[Key] | None:
    """None for every key: a change to a Gateway, a policy or a pool may concern any of them."""
    narrow = {resource.kind for resource in (SERVICES, ENDPOINT_SLICES, PODS, *USERS.get(service, ()))}
    edits = {key: edit for (_, key), edit in overlay.edits.items()}
    if service not in USERS or any(key.kind not in narrow and not edits[key].unchanged for key in edits):
        return None
    edited = set(edits) | {
        SERVICES.key(obj["metadata"].get("labels", {}).get(SERVICE_LABEL, ""), key.namespace)
        for key, edit in edits.items()
        for obj in (edit.live, edit.result)
        if obj and key.kind == ENDPOINT_SLICES.kind
    }
    uses, found = backends(service, objects), set(edited)
    for use in uses:
        if use.service in edited or await pods.touches(use.service):
            found.add(use.user)
    for use in [use for use in uses if use.user in found]:
        found |= {work_key(use.user, use.service), use.service}
        found |= {pod.key for pod in await pods.selected(use.service)}
    return found.union(*(parents(key, user) for key, user in users(service, objects) if key in found))
