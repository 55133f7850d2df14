"""Chooses the move that parts a noisy neighbour from the service that it hurts."""

import numpy as np

from extender.controllers.rebalancing.rules.cooling import cooling_option
from extender.controllers.rebalancing.rules.ledger import Cause
from extender.controllers.rebalancing.rules.plan import Option, Plan
from extender.state.node_columns import Mask
from extender.state.node_load import Overload
from extender.state.pods import Pod, owner_of, slo_names, usage_of


def end_incident(plan: Plan, overload: Overload) -> bool:
    """Plans to move the suspect or, if that cannot move, the victim. False if it plans nothing."""
    blame, row = plan.cluster.node_load.blames.get(overload.node), plan.fresh_row(overload.node)
    if blame is None or row is None:
        return False
    pods = sorted(plan.cluster.nodes.pods_at(row), key=lambda pod: -usage_of(pod)[overload.resource])
    suspects = [pod for pod in pods if owner_of(pod) == blame.suspects[0]]
    victims = [pod for pod in pods if blame.slo in slo_names(pod)]
    if not suspects or any(map(plan.must_wait, suspects)):
        plan.unhelped[overload.node] = "The suspect has left, or waits for another move to end."
        return False
    refusals = []
    # Neither Event names the other side, which may be another team.
    for movers, others, why in (
        (suspects, victims, "its usage rose as a neighbor missed its SLO"),
        (victims, suspects, f"SLO {blame.slo} is being missed beside a neighbor that cannot move"),
    ):
        for pod in movers:
            found = cooling_option(plan, overload, pod, row, _nodes_of(plan, others))
            if isinstance(found, Option):
                plan.add_move(
                    found, Cause.HOT_NODE, f"{why}, and the node has {overload.in_words()}", overload.resource
                )
                return True
            refusals.append(found)
    plan.unhelped[overload.node] = (
        f"Neither the suspect nor the victim can move: {'; '.join(dict.fromkeys(refusals))}."
    )
    return False


def _nodes_of(plan: Plan, pods: list[Pod]) -> Mask:
    """Returns the nodes that have a pod of their workloads."""
    siblings = (each for key in {pod.workload for pod in pods} if key for each in plan.cluster.pods_of(key))
    return np.isin(
        np.arange(len(plan.table)), [each.counted_row for each in siblings if each.counted_row is not None]
    )
