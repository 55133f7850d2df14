"""Puts each pod to the core as if it were placed today, with every other pod where it is."""

from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np

from extender.assess.inventory import Inventory, by_workload
from extender.evaluation.demand import Verdict
from extender.evaluation.evaluator import passing
from extender.simulation.diagnosis import rows_in
from extender.state.node_columns import Mask
from extender.state.pods import Pod

_RULES = {
    Verdict.CEILING: "Ceiling",
    Verdict.ZONE_CAP: "ZoneCap",
    Verdict.NO_ZONE: "NoZoneLabel",
    Verdict.STALE: "NoFreshSample",
}


@dataclass(frozen=True)
class RefusedWorkload:
    namespace: str
    kind: str
    name: str
    rule: str
    pods: int
    pending: int  # of them, those that no other node would take
    nodes: list[str]


def find_refusals(inventory: Inventory) -> list[RefusedWorkload]:
    """Those that would leave pods Pending come first."""
    measured, found = inventory.measured(), []
    pods = (pod for pod in inventory.evaluated_pods() if inventory.knows_volumes or not pod.info.claims)
    for key, its_pods in by_workload(pods).items():
        refused: dict[Verdict, list[tuple[str, bool]]] = defaultdict(list)
        for pod in its_pods:
            verdict, is_stranded = (_on_its_node if pod.info.node else _on_any_node)(inventory, pod, measured)
            if verdict in _RULES:
                refused[verdict].append((pod.info.node, is_stranded))
        for verdict, outcomes in refused.items():
            nodes, stranded = zip(*outcomes, strict=True)
            found.append(
                RefusedWorkload(*key, _RULES[verdict], len(nodes), sum(stranded), sorted(set(nodes) - {""}))
            )
    return sorted(found, key=lambda each: (-each.pending, -each.pods))


def _on_its_node(inventory: Inventory, pod: Pod, measured: Mask) -> tuple[Verdict, bool]:
    row = inventory.cluster.nodes.row_of[pod.info.node]
    with inventory.simulator.evaluating(pod, inventory.now) as evaluator:
        verdict = Verdict(evaluator.each_alone(np.array([row], np.int32))[0])
        if verdict.passes or _is_a_guess(verdict, measured[row], measured):
            return Verdict.PASS, False
        offered = inventory.feasible(pod)
        offered[row] = True
        passes = passing(evaluator.verdicts(rows := rows_in(offered)))
    # A last resort may give the pod its own node after all.
    return Verdict.PASS if passes[rows == row].any() else verdict, not passes.any()


def _on_any_node(inventory: Inventory, pod: Pod, measured: Mask) -> tuple[Verdict, bool]:
    """A pod that fits no node by the stock filters is not ours to refuse."""
    _, rows, verdicts, _, _ = inventory.simulator.fit(pod, inventory.now, among=inventory.is_ready)
    if not len(rows) or passing(verdicts).any():
        return Verdict.PASS, False
    verdict = Verdict(Counter(verdicts.tolist()).most_common(1)[0][0])
    return Verdict.PASS if _is_a_guess(verdict, bool(measured[rows].any()), measured) else verdict, True


def _is_a_guess(verdict: Verdict, has_sample: bool, measured: Mask) -> bool:
    """An installed extender may well have the samples that this user lacks."""
    return (verdict is Verdict.CEILING and not has_sample) or (
        verdict is Verdict.STALE and not measured.any()
    )
