"""Refuses a node that has a NoSchedule or NoExecute taint which the pod does not tolerate."""

from collections.abc import Iterator

from extender.simulation.diagnosis import Filter, Reason, Refusal
from extender.state.node_columns import NodeColumns
from extender.state.node_info import CORDON
from extender.state.scheduling_rules import SchedulingRules


def check(rules: SchedulingRules, nodes: NodeColumns) -> Iterator[Refusal]:
    def reason(row: int) -> Reason:
        node = nodes.at(row)
        taints = rules.refusing(node.taints)
        # The node controller turns a cordon into a taint, which is no second cause.
        others = tuple(each for each in taints if not (node.cordoned and each == CORDON))
        return Reason(Filter.TAINT, taints=others) if others else Reason(Filter.CORDON)

    yield Refusal(Filter.TAINT, nodes.field("taints").where(rules.refusing), reason)
