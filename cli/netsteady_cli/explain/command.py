"""Works out which objects and services a question is about, and puts it to each."""

import argparse
import contextlib
from collections.abc import Sequence

import msgspec

from netsteady.base.flags import Parser, add_flags
from netsteady.kube.client import Kube
from netsteady.model.errors import KubeError, StartupError
from netsteady.model.keys import Key
from netsteady.model.resources import PODS
from netsteady.model.selectors import LabelSelector
from netsteady_cli import objects, options, terminal, usage
from netsteady_cli.components import service_type
from netsteady_cli.deployed.history import concerns, read_history
from netsteady_cli.deployed.pods import NoPods, component_of, find_pods, replica_name
from netsteady_cli.deployed.replicas import REPLY_TIMEOUT, Finder, NoAccess, best
from netsteady_cli.explain import fronts, pods
from netsteady_cli.explain.report import Answer, Explanation, render
from netsteady_cli.explain.sources import ask_deployed, ask_locally
from netsteady_cli.explain.timeline import PodTimeline, timelines
from netsteady_cli.kinds import FRONTS, GATES, KINDS, WORKLOADS, Kind, parse_target
from netsteady_cli.objects import Item, Pod
from netsteady_cli.service_flags import unchecked_settings

Questions = dict[str, list[Key]]  # by service


async def main(argv: list[str]) -> int:
    parser = usage.explain()
    args, rest = parser.parse_known_args(argv)
    if args.address and args.source == "local":
        parser.error("--address excludes --from=local")
    words = [args.target]
    if "/" not in args.target and rest and not rest[0].startswith("-"):
        words.append(rest.pop(0))
    kind, key = parse_target(words, args.namespace or options.context_namespace(args), (*KINDS, *FRONTS))
    with terminal.progress() as progress:
        answers, questions, found = await _questions(args, kind, key)
        # Before anything slow, so that a misspelt flag is caught whichever way the answer comes.
        parsed = _parse_service_flags(list(questions), rest)
        if questions and args.source != "local":
            answers += await _from_deployed(args, questions, all_needed=bool(kind.service or answers))
        for name, keys in questions.items():
            service = service_type(name)
            settings = unchecked_settings(service, parsed[name])
            async with options.cluster("explain", args) as kube:
                answers += await ask_locally(service, settings, kube, keys, progress)
        progress("Reading the services' logs")
        timeline, gaps = await _timeline(args, key, found) if kind.resource in WORKLOADS else ([], [])
    answers = [answer for answer in answers if answer.service or answer.explanation]
    errors = [answer.error for answer in answers if answer.error]
    if errors and not any(answer.explanation or answer.writes for answer in answers):
        raise StartupError(errors[0])
    terminal.show_as(args.output, Explanation(str(key), answers, timeline, gaps), render)
    return options.FAILED if errors else options.CLEAN


async def _timeline(
    args: argparse.Namespace, key: Key, found: list[Pod]
) -> tuple[list[PodTimeline], list[str]]:
    """And what is missing from it."""
    gating = {name for pod in found for name in pods.services_of(pod)}
    try:
        async with options.cluster("explain", args) as kube:
            ours = await find_pods(kube, args, gating or GATES, args.system_namespace)
            history = await read_history(kube, ours, args.since, args.request_timeout or REPLY_TIMEOUT)
    except NoPods as error:
        return timelines(key, found, []), [f"Only the pods' own times are shown: {error}"] * bool(gating)
    # What a log lacks matters only if its service has had to do with this workload.
    about = (record for record in history.records if any(concerns(key, name) for name in record.pods))
    involved = gating | {record.service for record in about}
    names = tuple(f"{replica_name(pod)}:" for pod in ours if component_of(pod) in involved)
    notes = [note for note in history.gaps + history.errors if note.startswith(names)]
    return timelines(key, found, history.records), notes


def _parse_service_flags(names: Sequence[str], flags: list[str]) -> dict[str, argparse.Namespace]:
    """A pod can concern two services, so a flag is unknown only if it is unknown to all."""
    found, unknown = {}, set(flags) if names else set()
    for name in names:
        parser = Parser(prog=f"netsteady {name}")
        add_flags(parser, service_type(name).settings_type)
        found[name], rest = parser.parse_known_args(flags)
        unknown &= set(rest)
    if words := " ".join(sorted(unknown)):
        raise StartupError(f"unrecognized arguments: {words}; see `netsteady explain --help`")
    return found


async def _questions(
    args: argparse.Namespace, kind: Kind, key: Key
) -> tuple[list[Answer], Questions, list[Pod]]:
    """What the objects themselves show, the keys to put to each service, and the pods that were read."""
    if kind.service:
        return [], {kind.service: [key]}, []
    if kind in FRONTS:
        async with options.cluster("explain", args) as kube:
            return *await fronts.questions(kube, key), []
    blind = {name: [key] for name in ([args.service] if args.service else GATES)}
    if kind.resource == PODS and args.address:
        return [], blind, []
    try:
        async with options.cluster("explain", args) as kube:
            found = await _pods_of(kube, kind, key)
    except KubeError as error:
        # The on-call Role reads no application's pods, but the services can.
        if error.status == 403 and kind.resource == PODS and args.source != "local":
            return [], blind, []
        raise
    answers = [] if kind.resource == PODS else [Answer(str(key), "", "", *pods.about_workload(key, found))]
    questions: Questions = {}
    for pod in pods.choose(found):
        answers.append(Answer(str(pod.key), "", "", *pods.about_pod(pod)))
        for name in [args.service] if args.service else pods.services_of(pod):
            questions.setdefault(name, []).append(pod.key)
    return answers, questions, found


async def _pods_of(kube: Kube, kind: Kind, key: Key) -> list[Pod]:
    if kind.resource == PODS:
        return [await objects.read_existing(kube, PODS, key, Pod)]
    workload = await objects.read_existing(kube, kind.resource, key, Item)
    selector = msgspec.convert(workload.spec["selector"], LabelSelector)
    listed = await objects.read_list(kube, PODS, Pod, key.namespace, objects.by_labels(selector))
    return [pod for pod in listed or () if selector.matches(pod.metadata.labels) and not pod.finished]


async def _from_deployed(args: argparse.Namespace, questions: Questions, *, all_needed: bool) -> list[Answer]:
    """Takes from `questions` all that is not left to be planned here.

    Without `all_needed`, the pod's gates are unknown, and whichever services are deployed will do.
    """
    answers, cause, expected = [], "", False
    async with Finder(args, args.system_namespace) as finder, contextlib.AsyncExitStack() as stack:
        try:
            replicas = await stack.enter_async_context(finder.replicas(list(questions)))
        except (NoPods, NoAccess) as error:
            replicas, cause, expected = [], str(error), isinstance(error, NoPods)
        for name in list(questions):
            if replica := best(replicas, name):
                answers += await ask_deployed(replica, questions.pop(name))
    if answers and not all_needed:
        questions.clear()
    if questions:
        silent = next((f"{replica.name}: {replica.error}" for replica in replicas if replica.error), "")
        cause = cause or silent or f"found no replica of {' or '.join(questions)}"
        if args.source == "deployed" or args.address or not all_needed:
            raise StartupError(cause)
        if not expected:
            terminal.warn(f"planning here, since the deployed service cannot be asked: {cause}")
    return answers
