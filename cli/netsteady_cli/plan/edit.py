"""Lays an edit over a service that has planned the live objects, and collects the harm that it would do."""

import functools
from collections.abc import Iterator, Set
from dataclasses import dataclass, field

import msgspec

from netsteady.controller.manager import Manager
from netsteady.controller.preview import Work
from netsteady.controller.runtime import Runtime
from netsteady.model.keys import Key
from netsteady.model.resources import Resource
from netsteady.plan import Plan
from netsteady_cli.backends import backends
from netsteady_cli.manifests.overlay import Overlay
from netsteady_cli.manifests.pods import PodChanges
from netsteady_cli.objects import Item
from netsteady_cli.plan.harm import planned_harm, pod_harm
from netsteady_cli.plan.report import Finding
from netsteady_cli.plan.scope import touched
from netsteady_cli.terminal import Progress


@dataclass(slots=True)
class Damage:
    harm: list[Finding] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    live: dict[Work, Plan] = field(default_factory=dict)  # the plans before the edit
    planned: Set[Key] | None = None  # the keys that were, unless all were
    # If there is harm, the keys that turned out to be touched too. Only a plan without the edit can say
    # whether their trouble is new.
    unexpected: set[Key] = field(default_factory=set)


async def try_edit(manager: Manager, overlay: Overlay, also: Set[Key], progress: Progress) -> Damage:
    """Plans what the edit touches, and `also`: without the edit, with it and the old pods still there, and
    if need be once the workloads have rolled out."""
    runtime, preview = manager.runtime, manager.preview
    if runtime.aws:  # so that the plans with and without the edit differ by nothing else
        runtime.aws.replies = {}
    cached = functools.partial(_cached, runtime)
    used, pods = set(backends(runtime.name, cached)), PodChanges(runtime, overlay)
    if (scope := await touched(runtime.name, overlay, pods, cached)) is None:
        await manager.plan_all(progress)
    else:
        scope |= also
        kinds = {store.resource.kind for store in runtime.stores}
        # What belongs to no object, such as the security groups' rules, is shared by all of them.
        await manager.plan_all(progress, lambda key: key in scope or not (key.namespace or key.kind in kinds))
    live = dict(preview.plans)
    overlay.lay()
    users = {use.user for use in used}
    # Each with whether a binding or route that already exists is turned to it.
    followed = {use: use not in used and use.user in users for use in backends(runtime.name, cached)}
    followed = {use: is_new for use, is_new in followed.items() if is_new or await pods.touches(use.service)}
    moments = {key: await pods.moments(key) for key in dict.fromkeys(use.service for use in followed)}

    for key, moment in moments.items():
        await pods.follow(key, moment.before, moment.applied)
    await manager.plan_all(progress)
    harm = list(planned_harm(live, preview.plans))
    if any([await pods.follow(key, moment.applied, moment.rolled_out) for key, moment in moments.items()]):
        await manager.plan_all(progress)
        harm += planned_harm(live, preview.plans)

    damage, harmed = Damage(list(dict.fromkeys(harm)), [], live, scope), {harmed.key for harmed in harm}
    for work, plan in list(preview.plans.items()) if scope is not None else ():
        if work not in live and work[1] not in (scope or ()):
            if plan.writes or plan.problems:
                damage.unexpected |= {work[1]} if harm else set()
            else:
                del preview.plans[work]
    for backend, is_new in followed.items():
        what, doubt = pod_harm(backend, moments[backend.service], is_new=is_new)
        if what and str(backend.user) not in harmed:
            damage.harm.append(Finding(str(backend.user), what))
        damage.doubts += [f"{backend.user}: {doubt}"] if doubt else []
    return damage


def _cached(runtime: Runtime, resource: Resource) -> Iterator[Item]:
    for store in runtime.stores:
        if store.resource == resource:
            yield from (msgspec.convert(msgspec.to_builtins(obj), Item) for obj in store.values())
