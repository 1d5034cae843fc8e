"""`netsteady freeze`, `unfreeze` and `approve`: the only commands that write, each to one ConfigMap."""

import argparse
import asyncio
import contextlib
import json
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

import grpc

from netsteady.kube.client import Kube
from netsteady.model.control import ControlData, control_name
from netsteady.model.errors import KubeError, StartupError, attributed
from netsteady.model.objects import Json, timestamp
from netsteady.model.resources import CONFIG_MAPS
from netsteady_cli import objects, options, terminal, usage
from netsteady_cli.components import descriptor
from netsteady_cli.deployed.pods import NoPods, control_namespace, find_pods, read_control
from netsteady_cli.deployed.replicas import Finder, NoAccess, Replica, best, greet
from netsteady_cli.deployed.status import problems_of
from netsteady_cli.deployed.status_report import ObjectProblem
from netsteady_cli.objects import Pod
from netsteady_cli.terminal import count, line, section

_TIMEOUT, _POLL = 10, 0.2  # seconds, while the replicas are asked whether they have obeyed
_STAY = "Pods that go meanwhile stay registered, and get requests until their health checks fail."
_LEAVE = "Pods that go meanwhile are still deregistered. To stop that too, add --all."
_APPROVABLE = ("BrakeEngaged", "HandoverWaiting")
_UNASKED = (KubeError, NoAccess, NoPods)  # the ConfigMap works whether or not the replicas can be reached
_WHO_AM_I = "/apis/authentication.k8s.io/v1/selfsubjectreviews"


class Outcome(options.Report, frozen=True):
    service: str
    namespace: str
    frozen: str  # who froze it and why; empty if it is not frozen
    confirmed: list[str]  # the replicas that were seen to obey
    released: list[ObjectProblem] = []


@dataclass(frozen=True, slots=True)
class _Target:
    """One service's control ConfigMap, and the replicas that follow it."""

    kube: Kube
    service: str
    namespace: str
    pods: Sequence[Pod]
    finder: Finder

    async def read(self) -> ControlData:
        return await read_control(self.kube, self.service, self.namespace)

    async def write(self, **data: str | None) -> None:
        key = CONFIG_MAPS.key(control_name(self.service), self.namespace)
        if not await self.kube.read(CONFIG_MAPS, key):
            empty = {
                "apiVersion": "v1",
                "kind": key.kind,
                "metadata": {"name": key.name, **self._adoptable()},
            }
            await objects.create(self.kube, CONFIG_MAPS, key, empty, "netsteady")
        await objects.patch(self.kube, CONFIG_MAPS, key, {"data": data})

    def _adoptable(self) -> Json:
        """Without these, the chart of release 0.2, which has this ConfigMap, could not be installed."""
        labels = self.pods[0].metadata.labels if self.pods else {}
        release = {"name": labels.get("app.kubernetes.io/instance", "netsteady"), "namespace": self.namespace}
        return {
            "labels": {"app.kubernetes.io/managed-by": "Helm"},
            "annotations": {f"meta.helm.sh/release-{name}": value for name, value in release.items()},
        }


Act = Callable[[_Target, argparse.Namespace], Awaitable[int]]


async def freeze(argv: list[str]) -> int:
    parser = usage.freeze()
    args = parser.parse_intermixed_args(argv)
    if len(args.reason) > usage.LONGEST_REASON:
        parser.error(f"--reason has more than {usage.LONGEST_REASON} characters")
    return await _run_each(args, _freeze)


async def unfreeze(argv: list[str]) -> int:
    return await _run_each(usage.unfreeze().parse_intermixed_args(argv), _unfreeze)


async def approve(argv: list[str]) -> int:
    args = usage.approve().parse_args(argv)
    return await _run(args, args.service, _approve)


async def _run_each(args: argparse.Namespace, act: Act) -> int:
    """All at once, and whatever becomes of the others: in an incident, no service should wait for another."""

    async def one(service: str) -> int:
        try:
            return await _run(args, service, act)
        except (StartupError, KubeError) as error:
            terminal.warn(f"{service}: {attributed(error)}")
            return options.FAILED

    return max(await asyncio.gather(*map(one, dict.fromkeys(args.services))))


async def _run(args: argparse.Namespace, service: str, act: Act) -> int:
    async with options.cluster("control", args) as kube:
        pods = await _pods(kube, args, service)
        namespace = _namespace(args, service, pods)
        pods = [pod for pod in pods if control_namespace(pod) == namespace]
        async with Finder(args, pods[0].metadata.namespace if pods else args.system_namespace) as finder:
            return await act(_Target(kube, service, namespace, pods, finder), args)


async def _pods(kube: Kube, args: argparse.Namespace, service: str) -> list[Pod]:
    for namespace in dict.fromkeys((args.system_namespace or args.namespace, args.system_namespace)):
        with contextlib.suppress(NoPods):
            return await find_pods(kube, args, [service], namespace)
    return []


def _namespace(args: argparse.Namespace, service: str, pods: Sequence[Pod]) -> str:
    """A ConfigMap in the wrong namespace would be written without complaint, and stop nothing."""
    followed = sorted(set(map(control_namespace, pods)))
    if not args.namespace and len(followed) != 1:
        found = f"runs in {' and '.join(followed)}" if followed else "has no pod that this kubeconfig can see"
        raise StartupError(f"{service} {found}; name its namespace with -n")
    if args.namespace and followed and args.namespace not in followed and not args.address:
        raise StartupError(f"{service} does not follow {args.namespace}; use -n {' or '.join(followed)}")
    return str(args.namespace or followed[0])


async def _freeze(target: _Target, args: argparse.Namespace) -> int:
    stored = await target.read()
    note, everything = stored.frozen.strip(), args.all or not descriptor(target.service).uses_aws
    heading = f"{target.service} {'was already' if note else 'is'} frozen"
    if not note:
        note = f"by {await _user(target.kube)} at {timestamp(datetime.now(UTC))}"
        note += f" ({args.reason})" if args.reason else ""
        await target.write(frozen=note, deregistersWhile=None if everything else note)
    elif everything := everything or stored.deregisters_while != stored.frozen:
        await target.write(deregistersWhile=None)
    costs = [descriptor(target.service).while_frozen]
    if descriptor(target.service).uses_aws:
        costs.insert(0, _STAY if everything else _LEAVE)
    undo = f"To end it: netsteady unfreeze {target.service} -n {target.namespace}"
    return await _confirm(target, args, note, [f"{heading}: {note}", *costs, undo])


async def _unfreeze(target: _Target, args: argparse.Namespace) -> int:
    if note := (await target.read()).frozen:
        await target.write(frozen=None, deregistersWhile=None)
    said = f"is no longer frozen. It was frozen: {note}" if note else f"was not frozen in {target.namespace}."
    return await _confirm(target, args, "", [f"{target.service} {said}"])


async def _confirm(target: _Target, args: argparse.Namespace, note: str, sentences: list[str]) -> int:
    """Success is announced only if no replica says otherwise."""
    try:
        async with target.finder.replicas([target.service]) as replicas:
            for replica in replicas:
                await _await_obedience(replica, target, bool(note))
        doubts = [
            f"not confirmed by {replica.name}: {replica.error}" for replica in replicas if replica.error
        ]
    except _UNASKED as error:
        replicas, doubts = [], [str(error)]
    confirmed = [replica.name for replica in replicas if not replica.error]
    sentences += [f"Confirmed by {', '.join(confirmed)}."] if confirmed else []
    outcome = Outcome(target.service, target.namespace, note, confirmed)
    terminal.show_as(args.output, outcome, lambda _: map(line, sentences))
    for doubt in doubts:
        terminal.warn(doubt)
    if not confirmed:
        terminal.warn("no replica has confirmed it")
    return options.CLEAN


async def _await_obedience(replica: Replica, target: _Target, frozen: bool) -> None:
    """Returns once it has obeyed, or has an `error`."""
    deadline = time.monotonic() + _TIMEOUT
    while not replica.error and replica.status and bool(replica.status.frozen) != frozen:
        if time.monotonic() > deadline:
            raise StartupError(
                f"the ConfigMap in {target.namespace} is set, but {replica.name} did not obey it within "
                f"{_TIMEOUT} s; see `netsteady status`"
            )
        await asyncio.sleep(_POLL)
        await greet(replica)


async def _approve(target: _Target, args: argparse.Namespace) -> int:
    frozen, held = (await target.read()).frozen, await _held(target, args.object)
    # A handover is listed only once it has lasted, so the approval is written even if nothing is.
    token = datetime.now(UTC).isoformat()
    await target.write(approved=token, approvedObject=args.object and f"{token} {args.object}")
    of = f" of {args.object}" if args.object else ""
    if held:
        said = f"{target.service} may now go ahead with {count(len({p.key for p in held}), 'object')}."
    elif held is None:
        said = f"Whatever {target.service} holds{of} now is approved."
    else:
        said = f"{target.service} lists no hold{of}. Only one that had just begun is released."
    outcome = Outcome(target.service, target.namespace, frozen, [], held or [])
    released = (line((problem.key, "bold"), f": {problem.message}") for problem in outcome.released)
    terminal.show_as(args.output, outcome, lambda _: [line(said), *section("Released", released)])
    if held is None:
        terminal.warn("no leader could be asked, so what this releases cannot be shown")
    if frozen:
        terminal.warn(f"{target.service} is frozen, so it writes nothing until `netsteady unfreeze`")
    return options.CLEAN


async def _held(target: _Target, only: str | None) -> list[ObjectProblem] | None:
    """None if only the leader could tell, and it cannot be asked."""
    reasons = ("SecondWriter",) if target.service == "ipam" else _APPROVABLE
    with contextlib.suppress(grpc.aio.AioRpcError, *_UNASKED):
        async with target.finder.replicas([target.service]) as replicas:
            leader = best(replicas, target.service)
            if leader and leader.status and leader.status.leading:
                return [p for p in await problems_of(leader) if p.reason in reasons and only in (None, p.key)]
    return None


async def _user(kube: Kube) -> str:
    try:
        reply = await kube.request("POST", _WHO_AM_I, body={})
    except KubeError:  # before Kubernetes 1.28
        return "an unknown user"
    return str(json.loads(reply)["status"]["userInfo"]["username"])[:80]
