"""Whether an edit takes anything out of service. Pure."""

from collections.abc import Iterator, Mapping

from netsteady.controller.preview import Work
from netsteady.model.keys import Key
from netsteady.plan import Plan, Write, payload, references
from netsteady_cli.backends import Backend
from netsteady_cli.manifests.pods import Moments
from netsteady_cli.objects import Pod
from netsteady_cli.plan.diff import changes
from netsteady_cli.plan.report import Finding, compared


def caused(before: Plan, after: Plan) -> list[bool]:
    """For each of the later plan's writes, whether the earlier plan lacks it."""
    if after is before:
        return [False] * len(after.writes)
    anyway = list(map(_essence, before.writes))
    return [_essence(write) not in anyway for write in after.writes]


def planned_harm(before: Mapping[Work, Plan], after: Mapping[Work, Plan]) -> Iterator[Finding]:
    """The harmful writes, held or not, and the problems, that only the later plans have."""
    known = {(p.about or key, p.reason) for (_, key), plan in before.items() for p in plan.problems}
    for key, earlier, plan in compared(before, after):
        for write, is_new in zip(plan.writes, caused(earlier, plan), strict=True):
            if write.harm and (is_new or write.harm not in [write.harm for write in earlier.writes]):
                yield Finding(str(key), write.harm.what)
        for problem in plan.problems:
            about = problem.about or key
            if (about, problem.reason) not in known and not (problem.grace and _in_progress(key, plan)):
                yield Finding(str(about), str(problem), problem.remedy)


def pod_harm(backend: Backend, moments: Moments, *, is_new: bool) -> tuple[str, str]:
    """What requests to a backend would meet that no write shows: harm, or else a doubt, or neither.

    `is_new` is for a backend that a serving binding or route is turned to.
    """
    before, applied, later = (view.targets(backend.port) for view in moments)
    name = f"{backend.service}{f' port {backend.port}' if backend.port else ''}"
    if not (before or is_new) or moments.rolled_out.unmanaged:
        return "", ""
    if not later:
        return f"{name} would have no ready pod, so requests to it would fail.", ""
    if not applied and not is_new:
        return f"{name} would have no ready pod until the new ones have started.", ""
    ports = {number for _, number in later}
    if _declared(later):
        return "", ""
    leads = f"{name} would lead to port {', '.join(map(str, sorted(ports)))} of its pods"
    if _declared(before) and all(pod.ports for pod, _ in later):
        return f"{leads}, which declare only other ports.", ""
    if before and ports != {number for _, number in before}:
        return "", f"{leads}, which do not declare it as a containerPort."
    return "", ""


def _in_progress(key: Key, plan: Plan) -> bool:
    """Whether the plan is about to mend its object. A gate waits for health, which no plan foresees."""
    return key.kind == "Pod" or any(write.traffic and not write.waits_for for write in plan.writes)


def _declared(targets: list[tuple[Pod, int]]) -> bool:
    return any(port.container_port == number for pod, number in targets for port in pod.ports)


def _essence(write: Write) -> object:
    """The same for two writes that differ only in their guards, clocks and ids."""
    return write.target, write.action, changes(write, None, dict.fromkeys(references(payload(write)), ""))
