"""What a service in the old form answers differently from one that is made now."""

from collections.abc import Iterator
from typing import NamedTuple

from netsteady_lattice.model import GATEWAY_API_MATCHING, MATCHING
from netsteady_lattice.plan.route.desired import Desired

REMEDY = f"Annotate the route {MATCHING}: {GATEWAY_API_MATCHING}. `plan -f` shows what that changes."


class Kept(NamedTuple):
    sentence: str
    too_open: bool = False  # it admits requests that the route or its Gateway would refuse


def kept(old: Desired, new: Desired | None) -> Iterator[Kept]:
    """`new` is what the route would get if it left the old form, or None if it has."""
    if new is None or not old.accepted:
        return
    yield from (Kept(sentence, too_open=True) for sentence in old.rules.skipped)
    for before, after in zip(old.parents, new.parents, strict=True):
        if before.listeners and after.problem:
            yield Kept(f"It stays in the network of {before.gateway.key}, though {after.problem}.", True)
        elif ports := {one.port for one in before.listeners} - {one.port for one in after.listeners}:
            yield Kept(f"Port {min(ports)} asks for no client certificate, unlike its listener.", True)
    matches = [rule.match for rule in old.rules.ordered]
    if old.route.kind == "HTTPRoute" and (paths := {one.path.value: 0 for one in matches if one.halves()}):
        yield Kept(f"Its prefixes stay plain text, and need not end at a path segment: {', '.join(paths)}.")
    if any(match.headers for match in matches):
        yield Kept("Its header values are still compared without regard to case.")
    served_before, served_after = ({rule.index for rule in form.rules.ordered} for form in (old, new))
    if old.rules.dropped and served_after - served_before:
        yield Kept("A rule stays dropped, though VPC Lattice has some of its matches.")
    elif backends := set(new.groups) - set(old.groups):
        yield Kept(f"The Service {min(map(str, backends))} still gets no requests.")
    if ports := new.listeners.keys() - old.listeners.keys():
        yield Kept(f"It has only the ports of its first Gateway, and so not {min(ports)}.")
    if new.accepted and old.certificate and old.certificate != new.certificate:
        yield Kept("Its certificate is that of the first listener, not of the one that fits best.")
