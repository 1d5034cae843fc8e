"""A ClusterCIDR, checked and ready to be matched and ranked."""

from dataclasses import dataclass
from typing import NamedTuple

from netsteady.model.selectors import Requirement
from netsteady_ipam.model import FINALIZER, ClusterCidr, ClusterCidrSpec, SelectorTerm
from netsteady_ipam.plan.addresses import Cidr, parse_cidr
from netsteady_ipam.plan.node_info import NodeInfo

STATES = ("serving", "pending", "deleting", "invalid")
_NAME_FIELD = "metadata.name"
BAD_MATCH_FIELDS = f"matchFields allows only {_NAME_FIELD}, with In or NotIn and exactly one value"
_DOCUMENTED_LEAST_HOST_BITS = 4


class Rank(NamedTuple):
    """Lowest first, and the first field that differs decides."""

    last_resort: bool  # it has no nodeSelector
    negated_score: int
    capacity: int
    host_bits: int
    selector_text: str
    range_text: str  # compared as text, as node-ipam-controller does: 10.10 comes before 10.9
    name: str


@dataclass(frozen=True, slots=True)
class Pool:
    name: str
    uid: str
    deleting: bool
    finalized: bool
    paused: bool
    problem: str = ""  # why it is invalid, in which case the fields below are empty
    ranges: tuple[Cidr, ...] = ()  # IPv4 first
    host_bits: int = 0
    terms: tuple[SelectorTerm, ...] | None = None  # None without a nodeSelector
    selector_text: str = ""
    range_text: str = ""
    edited: bool = False  # its generation has changed, which a deletion does too

    @property
    def offering(self) -> bool:
        """Whether nodes may count on it. They are patched only once it is `finalized` too."""
        return not self.problem and not self.deleting

    @property
    def state(self) -> str:
        if self.problem:
            return "invalid"
        return "deleting" if self.deleting else "serving" if self.finalized else "pending"

    @property
    def capacity(self) -> int:
        return min(map(self.blocks_in, self.ranges), default=0)

    def blocks_in(self, within: Cidr) -> int:
        return 1 << (within.host_bits - self.host_bits)

    def score(self, node: NodeInfo) -> int | None:
        """The number of requirements in the terms that match, or None if the selector does not match."""
        if not self.terms:
            return 0
        matching = [term for term in self.terms if unmet(term, node) is None]
        # A term without requirements adds nothing, and so matches nothing.
        return sum(len(term.match_expressions) + len(term.match_fields) for term in matching) or None

    def rank(self, score: int) -> Rank:
        texts = self.selector_text, self.range_text, self.name
        return Rank(self.terms is None, -score, self.capacity, self.host_bits, *texts)

    def warnings(self) -> list[str]:
        found = []
        if self.ranges and self.host_bits < _DOCUMENTED_LEAST_HOST_BITS:
            found.append(f"perNodeHostBits is {self.host_bits}, which leaves a node very few pod addresses")
        if len(self.terms or ()) > 1:
            found.append("any one selector term is enough, whereas node-ipam-controller demands them all")
        if self.terms and not self.selector_text:
            found.append("its selector has only empty terms, so it selects no node")
        return found


def read_pool(source: ClusterCidr, paused: bool) -> Pool:
    meta, spec = source.metadata, source.spec
    identity = meta.name, meta.uid, meta.deletion_timestamp is not None, FINALIZER in meta.finalizers, paused
    if spec is None:
        return Pool(*identity, problem="it has no spec")
    terms = None if spec.node_selector is None else spec.node_selector.node_selector_terms
    try:
        ranges = _ranges(spec)
        host_bits = _host_bits(spec, ranges)
        for term in terms or ():
            _check(term)
    except ValueError as error:
        return Pool(*identity, problem=str(error))
    text = ",".join(map(spell_requirement, sorted(requirements(terms), key=lambda pool: pool.key)))
    return Pool(*identity, "", ranges, host_bits, terms, text, str(ranges[0]), edited=meta.generation > 1)


def requirements(terms: tuple[SelectorTerm, ...] | None) -> list[Requirement]:
    return [
        requirement for term in terms or () for requirement in (*term.match_expressions, *term.match_fields)
    ]


def spell_requirement(requirement: Requirement) -> str:
    key, values = requirement.key, ",".join(sorted(requirement.values or ()))
    return {
        "In": f"{key} in ({values})",
        "NotIn": f"{key} notin ({values})",
        "Exists": key,
        "DoesNotExist": f"!{key}",
        "Gt": f"{key}>{values}",
        "Lt": f"{key}<{values}",
    }[requirement.operator]


def unmet(term: SelectorTerm, node: NodeInfo) -> Requirement | None:
    """The first requirement of the term that does not hold."""
    for expression in term.match_expressions:
        if not expression.matches(node.labels):
            return expression
    return next((field for field in term.match_fields if not field.matches({_NAME_FIELD: node.name})), None)


def _ranges(spec: ClusterCidrSpec) -> tuple[Cidr, ...]:
    ranges = []
    for family, text in ("ipv4", spec.ipv4), ("ipv6", spec.ipv6):
        if text:
            ranges.append(parse_cidr(text))
            if ranges[-1].is_ipv6 != (family == "ipv6"):
                raise ValueError(f"{family} is {text}, which is of the other family")
    if not ranges:
        raise ValueError("it has neither ipv4 nor ipv6")
    return tuple(ranges)


def _host_bits(spec: ClusterCidrSpec, ranges: tuple[Cidr, ...]) -> int:
    bits, smallest = spec.per_node_host_bits, min(ranges, key=lambda block: block.host_bits)
    if bits is None:
        raise ValueError("it has no perNodeHostBits")
    if not 0 <= bits <= smallest.host_bits:
        raise ValueError(f"perNodeHostBits is {bits}, but {smallest} allows only 0 to {smallest.host_bits}")
    return bits


def _check(term: SelectorTerm) -> None:
    for expression in term.match_expressions:
        if problem := expression.problem(ordering=True):
            raise ValueError(f"in its nodeSelector, {problem[:400]}")
    for field in term.match_fields:
        if field.key != _NAME_FIELD or field.operator not in ("In", "NotIn") or len(field.values or ()) != 1:
            raise ValueError(BAD_MATCH_FIELDS)
