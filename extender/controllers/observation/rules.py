"""What we would have done with a pod that the default scheduler has just placed."""

from typing import NamedTuple

import numpy as np

from extender.evaluation.demand import Verdict
from extender.evaluation.evaluator import passing
from extender.placement.placer import Ranking, Reserved
from extender.simulation.diagnosis import rows_in
from extender.simulation.messages import describe_cause
from extender.simulation.simulator import Simulator
from extender.state.cluster import Cluster
from extender.state.pods import Pod


class Observation(NamedTuple):
    reserved: Reserved  # as if the bind had been ours, in Audit
    objection: str  # empty if the node passes


def observe(cluster: Cluster, pod: Pod, node: str, now: float) -> Observation | None:
    """The pod must not yet count on the node. None if the node is not known."""
    found = cluster.nodes.get(node)
    if found is None or found.info is None:
        return None
    simulator = Simulator(cluster)
    is_open = simulator.filter(pod).feasible
    is_open[found.row] = True
    rows = rows_in(is_open)
    with simulator.evaluating(pod, now) as evaluator:
        verdicts, own = evaluator.verdicts(rows), np.array([found.row], np.int32)
        scores = evaluator.scores(rows, verdicts)
        verdict = Verdict(verdicts[rows == found.row][0])
        cpu, memory = evaluator.projected(own)[:, 0].tolist()
        cause = "" if verdict.passes else describe_cause(cluster, evaluator, verdict, own)
    best = np.argsort(scores, kind="stable")[:-5:-1]
    shown = np.union1d(best[passing(verdicts[best])], np.flatnonzero(rows == found.row))
    ranking = Ranking(
        [cluster.nodes.at(row).name for row in rows[shown].tolist()], rows[shown], scores[shown]
    )
    reserved = Reserved(
        Verdict.PASS if verdict.passes else verdict, True, "", (cpu, memory), ranking.around(found.row)
    )
    if verdict.passes:
        return Observation(reserved, "")
    instead = f"chosen {reserved.ranking[1][0]}" if len(shown) > 1 else "left the pod Pending"
    return Observation(
        reserved, f"The default scheduler chose {node}, which is {cause}. slo-extender would have {instead}."
    )
