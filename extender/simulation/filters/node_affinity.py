"""Refuses a node that does not meet the pod's nodeSelector or its required node affinity."""

from collections.abc import Iterator

from extender.simulation.diagnosis import Filter, Reason, Refusal
from extender.state.node_columns import NodeColumns
from extender.state.node_info import NodeInfo
from extender.state.scheduling_rules import SchedulingRules
from extender.state.selectors import ANY_NODE, Expressions


def check(rules: SchedulingRules, nodes: NodeColumns) -> Iterator[Refusal]:
    if rules.node_selector:
        yield refuse_unmatched(Filter.NODE_SELECTOR, (rules.node_selector,), nodes)
    if rules.node_affinity != ANY_NODE:
        yield refuse_unmatched(Filter.NODE_AFFINITY, rules.node_affinity, nodes)


def refuse_unmatched(by: Filter, terms: tuple[Expressions, ...], nodes: NodeColumns) -> Refusal:
    def reason(row: int) -> Reason:
        unmet = (_unmet(term, nodes.at(row)) for term in terms)
        nearest = min(unmet, key=lambda term: (any(each.error for each in term), len(term)))
        return Reason(by, expressions=nearest)

    return Refusal(by, ~nodes.matching(*terms), reason)


def _unmet(term: Expressions, node: NodeInfo) -> Expressions:
    return tuple(
        each for each in term if not each.accepts(node.name if each.on_field else node.labels.get(each.key))
    )
