"""Refuses a cordoned node, unless the pod tolerates that."""

from collections.abc import Iterator

from extender.simulation.diagnosis import Filter, Refusal
from extender.state.node_columns import NodeColumns
from extender.state.node_info import CORDON
from extender.state.scheduling_rules import SchedulingRules


def check(rules: SchedulingRules, nodes: NodeColumns) -> Iterator[Refusal]:
    if not rules.tolerates(CORDON):
        yield Refusal.of(Filter.CORDON, nodes.field("cordoned").where(bool))
