"""Sorts the nodes by what the stock filters say. One node at a time, so that the caller can pause."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from extender.simulation.diagnosis import Feasibility, Filter, Reason, Shortage
from extender.simulation.tolerations import NearMiss, near_misses
from extender.state.node_info import PREFER_NO_SCHEDULE, NodeInfo, Taint
from extender.state.scheduling_rules import SchedulingRules

_MAX_GROUPS_PER_CAUSE = 6
_MAX_TAINTS_NOTED = 200
# These do not change as pods come and go.
_LASTING = (Filter.TAINT, Filter.NODE_SELECTOR, Filter.NODE_AFFINITY, Filter.VOLUME_NODE, Filter.VOLUME_ZONE)


class Screened(NamedTuple):
    info: NodeInfo
    blocks: tuple[Reason, ...]  # in the scheduler's order

    @property
    def is_eligible(self) -> bool:
        """Whether the pod's own rules allow the node, whatever state it is in."""
        return not any(block.filter in _LASTING for block in self.blocks)

    @property
    def shortages(self) -> tuple[Shortage, ...]:
        return tuple(each for block in self.blocks for each in block.shortages)


@dataclass(slots=True)
class TaintNote:
    is_tolerated: bool
    near_misses: list[NearMiss]
    nodes: list[Screened] = field(default_factory=list)


class Screening:
    def __init__(self, rules: SchedulingRules, stock: Feasibility) -> None:
        self.rules, self.stock = rules, stock
        self.nodes: list[Screened] = []
        self.names: list[str] = []
        self.rows: list[int] = []
        self.groups: dict[Reason | None, list[int]] = {None: []}  # positions in `nodes`; None passes
        self.taints: dict[Taint, TaintNote] = {}
        self.label_keys: set[str] = set()
        asked = (each for term in (rules.node_selector, *rules.node_affinity) for each in term)
        self.label_values: dict[str, set[str]] = {each.key: set() for each in asked if not each.on_field}
        self._groups_per_cause: Counter[Filter] = Counter()

    def near_miss(self, taint: Taint) -> NearMiss | None:
        """A toleration that serves for another pool's taint is no mistake."""
        for miss in self.taints[taint].near_misses if taint in self.taints else ():
            is_in_use = any(map(miss.toleration.tolerates, self.taints))
            if not is_in_use or (miss.toleration.key and list(miss.differences) == ["effect"]):
                return miss
        return None

    def add(self, row: int, info: NodeInfo) -> None:
        node = Screened(info, self.stock.reasons(row))
        key = node.blocks[0]._replace(shortages=()) if node.blocks else None
        if key and key not in self.groups:
            self._groups_per_cause[key.filter] += 1
            is_near = any(near_misses(self.rules.tolerations, taint) for taint in key.taints)
            if self._groups_per_cause[key.filter] > _MAX_GROUPS_PER_CAUSE * (2 if is_near else 1):
                key = Reason(key.filter)
        self.groups.setdefault(key, []).append(len(self.nodes))
        self.nodes.append(node)
        self.names.append(node.info.name)
        self.rows.append(row)
        for taint in node.info.taints:
            if note := self.taints.get(taint) or self._note(taint):
                note.nodes.append(node)
        if self.label_values:
            self.label_keys.update(node.info.labels)
            for label in self.label_values.keys() & node.info.labels.keys():
                self.label_values[label].add(node.info.labels[label])

    def _note(self, taint: Taint) -> TaintNote | None:
        """Only of taints that have to do with one of the pod's tolerations, or that merely deter it."""
        is_tolerated = self.rules.tolerates(taint)
        misses = [] if is_tolerated else near_misses(self.rules.tolerations, taint)
        if (
            not (is_tolerated or misses or taint.effect == PREFER_NO_SCHEDULE)
            or len(self.taints) >= _MAX_TAINTS_NOTED
        ):
            return None
        return self.taints.setdefault(taint, TaintNote(is_tolerated, misses))
