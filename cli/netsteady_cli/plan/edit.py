"""Lays an edit over a service that has planned the live objects, and collects the harm that it would do."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import msgspec

from netsteady.controller.manager import Manager
from netsteady.controller.runtime import Runtime
from netsteady.model.resources import Resource
from netsteady_cli.backends import Backend, backends
from netsteady_cli.manifests.overlay import Overlay
from netsteady_cli.manifests.pods import PodChanges
from netsteady_cli.objects import Item
from netsteady_cli.plan.harm import planned_harm, pod_harm
from netsteady_cli.plan.report import Finding
from netsteady_cli.terminal import Progress


@dataclass(slots=True)
class Damage:
    harm: list[Finding] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)


async def try_edit(manager: Manager, overlay: Overlay, progress: Progress) -> Damage:
    """Plans twice if need be: with the old pods still there, and once the workloads have rolled out."""
    runtime, preview = manager.runtime, manager.preview
    live, used, pods = dict(preview.plans), set(_backends(runtime)), PodChanges(runtime, overlay)
    overlay.lay()
    users = {use.user for use in used}
    # Each with whether a binding or route that already exists is turned to it.
    followed = {backend: backend not in used and backend.user in users for backend in _backends(runtime)}
    followed = {use: is_new for use, is_new in followed.items() if is_new or pods.touches(use.service)}
    moments = {key: await pods.moments(key) for key in dict.fromkeys(use.service for use in followed)}

    for key, moment in moments.items():
        await pods.follow(key, moment.before, moment.applied)
    await manager.plan_all(progress)
    harm = list(planned_harm(live, preview.plans))
    if any([await pods.follow(key, moment.applied, moment.rolled_out) for key, moment in moments.items()]):
        await manager.plan_all(progress)
        harm += planned_harm(live, preview.plans)

    damage, harmed = Damage(list(dict.fromkeys(harm))), {harmed.key for harmed in harm}
    for backend, is_new in followed.items():
        what, doubt = pod_harm(backend, moments[backend.service], is_new=is_new)
        if what and str(backend.user) not in harmed:
            damage.harm.append(Finding(str(backend.user), what))
        damage.doubts += [f"{backend.user}: {doubt}"] if doubt else []
    return damage


def _backends(runtime: Runtime) -> list[Backend]:
    def objects(resource: Resource) -> Iterator[Item]:
        for store in runtime.stores:
            if store.resource == resource:
                yield from (msgspec.convert(msgspec.to_builtins(obj), Item) for obj in store.values())

    return backends(runtime.name, objects)
