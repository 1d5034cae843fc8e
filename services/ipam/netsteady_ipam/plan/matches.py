"""How each ClusterCIDR matches one node. Only for explanations, so it may scan them all."""

from dataclasses import dataclass
from enum import StrEnum

from netsteady_ipam.plan.ledger import Ledger
from netsteady_ipam.plan.node_info import NodeInfo
from netsteady_ipam.plan.pools import Pool, spell_requirement, unmet

_MOST_SHOWN = 10
# For each field of a Rank: the name of the tie-break, and what its winner has.
_TIE_BREAKS = (
    ("selector", "a nodeSelector"),
    ("score", "more matching requirements"),
    ("capacity", "fewer blocks in all"),
    ("host_bits", "a smaller perNodeHostBits"),
    ("selector_text", "the selector that sorts first"),
    ("range_text", "the range that sorts first as text"),
    ("name", "the name that sorts first"),
)


class Standing(StrEnum):
    CHOSEN = "chosen"
    OUTRANKED = "outranked"
    FULL = "full"
    AVAILABLE = "available"  # it could supply the node today, but the node's blocks are fixed
    DELETING = "deleting"
    NO_MATCH = "no_match"
    INVALID = "invalid"


@dataclass(frozen=True, slots=True)
class Match:
    pool: Pool
    standing: Standing
    sentence: str
    score: int | None = None
    tie_break: str = ""  # the rule by which the chosen one beats this one


def chosen_pool(ledger: Ledger, node: NodeInfo) -> Pool | None:
    return ledger.offer(node).pool if node.waiting else ledger.ownership.owner(node.name)


def matches(ledger: Ledger, node: NodeInfo) -> list[Match]:
    """The ClusterCIDRs that select the node, best first, and then the others by name."""
    chosen = chosen_pool(ledger, node)
    found = [_match(ledger, node, pool, chosen) for pool in ledger.pools.values()]
    matching = sorted((m for m in found if m.score is not None), key=lambda m: m.pool.rank(m.score or 0))
    return matching + sorted((m for m in found if m.score is None), key=lambda m: m.pool.name)


def comparison(ledger: Ledger, node: NodeInfo) -> tuple[str, ...]:
    """The matches as a few sentences. Once one selects the node, those that do not are left out."""
    found = matches(ledger, node)
    shown = [m.sentence for m in found if m.score is not None or m.standing is Standing.CHOSEN]
    shown = shown or [m.sentence for m in found] or ["The cluster has no ClusterCIDR."]
    rest = len(shown) - _MOST_SHOWN
    return (*shown[:_MOST_SHOWN], *([f"{rest} more ClusterCIDRs are not shown."] if rest > 0 else []))


def _match(ledger: Ledger, node: NodeInfo, pool: Pool, chosen: Pool | None) -> Match:
    it = f"ClusterCIDR {pool.name}"
    if pool.problem:
        return Match(pool, Standing.INVALID, f"{it} is invalid: {pool.problem}.")
    score = pool.score(node)
    selects = f"{it} selects it" + (f" ({pool.selector_text})" if pool.terms else ", as it does every node")
    if chosen and pool.uid == chosen.uid:
        opening = f"{it} does not select it now, but" if score is None else f"{selects}, and"
        return Match(pool, Standing.CHOSEN, f"{opening} is the source of its addresses.", score)
    if score is None:
        needs = [
            spell_requirement(requirement) for term in pool.terms or () if (requirement := unmet(term, node))
        ]
        why = f"it needs {' or '.join(needs)}" if needs else "an empty term matches no node"
        return Match(pool, Standing.NO_MATCH, f"{it} does not select it: {why}.")
    if pool.deleting:
        return Match(pool, Standing.DELETING, f"{selects}, but is being deleted.", score)
    best = chosen.score(node) if chosen else None
    if chosen and best is not None and chosen.rank(best) < pool.rank(score):
        fields = zip(_TIE_BREAKS, chosen.rank(best), pool.rank(score), strict=True)
        tie_break, merit = next(tie_break for tie_break, winner, loser in fields if winner != loser)
        sentence = f"{selects}, but {chosen.name} comes first: it has {merit}."
        return Match(pool, Standing.OUTRANKED, sentence, score, tie_break)
    if not all(ledger.free_blocks(pool, within) for within in pool.ranges):
        return Match(pool, Standing.FULL, f"{selects}, but is full.", score)
    if node.waiting and node.deleting:
        return Match(
            pool, Standing.AVAILABLE, f"{selects} and has room, but the node is being deleted.", score
        )
    if node.waiting and not ledger.reservation_of(node):
        return Match(pool, Standing.FULL, f"{selects}, but earlier nodes get its last blocks.", score)
    sentence = f"{selects} and has room, but the node's blocks were chosen before."
    return Match(pool, Standing.AVAILABLE, sentence, score)
