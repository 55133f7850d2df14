"""The extender's verdicts and numbers for every node, copied out of the state in one step."""

import math

import numpy as np
from numpy.typing import NDArray

from extender._proto import explain_pb2 as pb
from extender.evaluation.demand import IDLE_SHARE, LARGE_POD_MARGIN, Verdict
from extender.evaluation.evaluator import Evaluator, passing
from extender.inspection.explain.preview import rule_verdicts
from extender.inspection.explain.screening import Screening
from extender.placement.placer import Placer
from extender.simulation.messages import describe_replacement, describe_verdict
from extender.simulation.simulator import Simulator
from extender.state.node_load import TOLERANCE
from extender.state.pods import Pod
from extender.state.samples import CPU, MEMORY
from extender.state.table import NO_ZONE, Rows
from extender.wording import in_percent


class Loads:
    """Shares of each node, with a line for CPU and one for memory."""

    def __init__(self, evaluator: Evaluator, rows: Rows, now: float) -> None:
        table = evaluator.table
        self.size = table.allocatable[:, rows]
        self.is_known = (rows >= 0) & self.size.all(axis=0)
        self.size[:, ~self.is_known] = 1
        self.measured = table.measured[:, rows] / self.size
        self.in_flight = table.in_flight[:, rows] / self.size
        self.this_pod = np.array(evaluator.demand.estimate)[:, None] / self.size
        self.total = evaluator.projected(rows)
        self.age = now - table.sampled_at[:, rows]
        self.is_stale = table.sampled_at[:, rows] < evaluator.demand.fresh_since
        self.own_ceiling = evaluator.own_ceilings(rows)
        self.ceiling = np.minimum(table.ceiling[:, rows], self.own_ceiling)
        self.is_over = self.total > self.ceiling + TOLERANCE
        self.is_large = self.this_pod >= self.ceiling - LARGE_POD_MARGIN - TOLERANCE
        self.refuses = self.is_over & ~(self.is_large & (self.total - self.this_pod < IDLE_SHARE))

    def fill(self, detail: pb.NodeDetail, index: int) -> None:
        for resource, load in ((CPU, detail.cpu), (MEMORY, detail.memory)) if self.is_known[index] else ():
            cell = resource, index
            if self.age[cell] < math.inf:
                load.measured = in_percent(self.measured[cell])
                load.sample_age_seconds = round(self.age[cell], 1)
            load.stale = bool(self.is_stale[cell])
            load.base = in_percent(max(self.total[cell] - self.in_flight[cell] - self.this_pod[cell], 0))
            load.in_flight = in_percent(self.in_flight[cell])
            load.this_pod = in_percent(self.this_pod[cell])
            load.total = in_percent(self.total[cell])
            load.ceiling = in_percent(self.ceiling[cell])
            load.ceiling_is_a_neighbours = bool(self.ceiling[cell] < self.own_ceiling[cell])


class Survey:
    """Its arrays are in the order of `screening.nodes`."""

    def __init__(
        self, placer: Placer, simulator: Simulator, pod: Pod, screening: Screening, now: float
    ) -> None:
        cluster = placer.cluster
        rows = np.array(screening.rows, np.int32)
        self.cluster, self._nodes = cluster, cluster.nodes
        self.pod = pod
        self.policy = cluster.policy
        self.is_enforced = pod.ours and not placer.auditing
        self.waited = placer.waiting.waited(pod, now)
        self.offered = np.array(screening.groups[None], np.intp)  # what the stock filters leave
        self.block_counts = np.array([len(node.blocks) for node in screening.nodes], np.intp)
        self.scores = np.zeros(len(rows), np.uint8)
        self.parts = np.full((3, len(rows)), math.nan)
        self.has_strict_pods = simulator.snapshot.table.strict_pods[rows] > 0
        with simulator.evaluating(pod, now, waited=self.waited) as evaluator:
            self.loads = Loads(evaluator, rows, now)
            self._demand = evaluator.demand
            self.verdicts = evaluator.each_alone(rows)
            self.verdicts[self.offered] = rule_verdicts(placer, evaluator, pod, rows[self.offered])
            self.last_resort = evaluator.decide(rows[self.offered])[1]
            least = min(pod.estimate[CPU], pod.request[CPU]), min(pod.estimate[MEMORY], pod.request[MEMORY])
            by_request = evaluator.changed(lambda demand: demand._replace(estimate=least, by_request=True))
            self.passes_by_request = by_request.each_alone(rows) == Verdict.PASS
            self.as_replacement = list(describe_replacement(evaluator))
            allowed = self.offered[passing(self.verdicts[self.offered])]
            self.feasible = allowed if self.is_enforced else self.offered
            scored = self.offered if placer.auditing else allowed
            all_pass = np.zeros(len(scored), np.uint8)
            self.scores[scored] = evaluator.scores(rows[scored], all_pass)
            self.parts[:, scored] = evaluator.score_parts(rows[scored], all_pass)
            self.zone_cap, since = evaluator.demand.zone_cap, evaluator.demand.fresh_since
            over = np.flatnonzero(cluster.nodes.table.signal_over_at >= since).tolist()
            self.signals_over = {node.name: node.signals_over(since) for node in map(self._nodes.at, over)}
            siblings = evaluator.demand.siblings_per_zone.tolist()
        topology = cluster.nodes.topology
        self.siblings = dict(
            sorted((topology.zone_names[zone], siblings[zone]) for zone in topology.zones() - {NO_ZONE})
        )
        self._excess = (self.loads.total - self.loads.ceiling).max(axis=0)
        self._raw_score = np.nan_to_num(self.parts.sum(axis=0))

    def describe(self, verdict: Verdict) -> str:
        return describe_verdict(verdict, self.policy, self.zone_cap, self.last_resort)

    def classes_below(self, name: str, resource: int, share: float) -> set[str]:
        """Those of the pods on a node that hold its ceiling under a share."""
        node = self._nodes.get(name)
        if node is None:
            return set()
        guarded = (
            pod.settings.on(node.pool) for pod in node.pods if pod.is_evaluated and not pod.info.terminating
        )
        return {settings.class_name for settings in guarded if settings.ceiling[resource] < share - 1e-9}

    def largest_in_flight(self, name: str, resource: int) -> list[tuple[Pod, int]]:
        node = self._nodes.get(name)
        flying = node.in_flight[resource] if node else {}
        amounts = [
            (pod, flight[0])
            for pod, flight in flying.items()
            if flight[0] and pod.info.uid != self.pod.info.uid
        ]
        return sorted(amounts, key=lambda each: (-each[1], each[0].info.name))

    def best_first(self, indices: NDArray[np.intp]) -> list[int]:
        """By score, else by how near each is to passing."""
        keys = (self._excess, self.block_counts, -self._raw_score, ~self.scores)
        return list(indices[np.lexsort([key[indices] for key in keys])].tolist())

    def _exemption(self, index: int) -> str:
        if self._demand.exempt:
            return "a DaemonSet's pod is exempt"
        if not self.loads.refuses[:, index].any():
            return f"a pod this large may take a node that is under {IDLE_SHARE:.0%} without it"
        return "its Binding to this node is under way"

    def fill(self, detail: pb.NodeDetail, index: int) -> None:
        self.loads.fill(detail, index)
        if self.verdicts[index] == Verdict.NODE_SIGNAL:
            detail.faults.extend(f"has {each.in_words()}" for each in self.signals_over.get(detail.name, ()))
        if self.verdicts[index] == Verdict.PASS and self.loads.is_over[:, index].any():
            detail.exemption = self._exemption(index)
        elif self.verdicts[index] == Verdict.RELAXED and self.last_resort:
            detail.exemption = self.last_resort.value
        if self.scores[index]:
            score = detail.score
            score.value = int(self.scores[index])
            score.strategy, score.zone_siblings, score.node_siblings = map(in_percent, self.parts[:, index])
