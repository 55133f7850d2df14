"""Plays a scenario against a scheduler, and measures how much work ran on overloaded nodes."""

from collections.abc import Callable, Iterable
from statistics import fmean
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from extender.replay.scenario import FIRST_STEP, Scenario
from extender.replay.trace import STEPS_PER_DAY, Floats, WorkloadKind
from extender.state.samples import CPU, MEMORY

OVERLOADED = 0.8
NOWHERE = -1

Indices = NDArray[np.intp]


class ReplayStage:
    """All that a scheduler may know. It holds no usage, so none can see the future."""

    def __init__(self, scenario: Scenario, nodes: int) -> None:
        self.nodes = nodes
        self.names = scenario.trace.names
        self.kinds = scenario.trace.kinds
        self.classes = scenario.classes or ("",) * len(self.names)
        self.is_critical = (np.array(self.classes) == "critical")[scenario.workload_of]  # by pod
        self.node_size = scenario.node_size
        self.zone_of = np.arange(nodes) % scenario.zones
        self.workload_of = scenario.workload_of
        self.requests = scenario.trace.requests
        self.node_of = np.full(len(self.workload_of), NOWHERE, np.intp)
        self.requested = np.zeros((2, nodes), np.int64)
        self.siblings = np.zeros((len(scenario.trace.names), nodes), np.int32)
        self._size = np.array(self.node_size)[:, None]

    def fitting(self, pod: int) -> Indices:
        """The nodes that pass the stock scheduler's filter on requests."""
        fits = self.requested + self.requests[:, self.workload_of[pod], None] <= self._size
        return np.flatnonzero(fits[CPU] & fits[MEMORY])

    def host_spreading(self, pod: int, nodes: Indices) -> Floats:
        """What the stock scheduler adds to scores that run from 0 to 1, to keep replicas apart."""
        if self.kinds[self.workload_of[pod]] is WorkloadKind.JOB:  # its default spreading leaves Jobs alone
            return np.zeros(len(nodes))
        siblings = self.siblings[self.workload_of[pod]]
        spreading: Floats = 2 * (1 - siblings[nodes] / max(int(siblings.max()), 1))
        return spreading

    def move(self, pod: int, node: int) -> None:
        workload = self.workload_of[pod]
        for place, sign in ((self.node_of[pod], -1), (node, 1)):
            if place != NOWHERE:
                self.requested[:, place] += sign * self.requests[:, workload]
                self.siblings[workload, place] += sign
        self.node_of[pod] = node


class Scheduler(Protocol):
    def observe(self, step: int, usage: Floats, loads: Floats) -> None:
        """A step has ended. `usage` is by resource and workload, `loads` by resource and node."""

    def score(self, pod: int, nodes: Indices) -> tuple[Indices, Floats]:
        """Those of the nodes that pass its filter, and their scores, where 1 is a stock scorer's best."""

    def bind(self, pod: int, node: int) -> None: ...

    def remove(self, pod: int) -> None:
        """The pod is gone, placed or not. A later pod may have the same number."""

    def evictions(self) -> list[int]:
        """The pods that its rebalancer moves now. It is asked again until it has none."""


class Outcome(NamedTuple):
    exposed: float  # a percentage of all CPU demand, as is the next
    unplaced: float
    moves: float = 0.0  # evictions for each pod and day
    critical: float = 0.0  # exposed and unplaced, as a percentage of the critical workloads' demand

    @property
    def total(self) -> float:
        return self.exposed + self.unplaced


def replay(
    scenario: Scenario,
    nodes: int,
    start: Callable[[ReplayStage], Scheduler],
    on_step: Callable[[], None] = lambda: None,
) -> Outcome:
    stage = ReplayStage(scenario, nodes)
    scheduler, ties = start(stage), np.random.default_rng([scenario.seed, 2])
    exposed = unplaced = demand = pod_days = moves = critical = critical_demand = 0.0
    for step, usage in enumerate(scenario.trace.usage):
        exists = scenario.existing(step)
        while step > FIRST_STEP and (evicted := scheduler.evictions()):
            moves += len(evicted)
            for pod in evicted:
                stage.move(pod, NOWHERE)
                scheduler.remove(pod)
            for pod in evicted:
                _schedule(stage, scheduler, pod, ties)
        for pod in np.flatnonzero(scenario.ending(step)).tolist():
            stage.move(pod, NOWHERE)
            scheduler.remove(pod)
        for pod in np.flatnonzero(exists & (stage.node_of == NOWHERE)).tolist():
            _schedule(stage, scheduler, pod, ties)
        # The first bin takes the pods that have no node.
        used = np.nan_to_num(usage)[:, stage.workload_of] * exists
        bins = np.array([np.bincount(stage.node_of + 1, line, nodes + 1) for line in used], np.float64)
        loads = bins[:, 1:]
        if step > FIRST_STEP:
            exposed += loads[CPU, loads[CPU] > OVERLOADED * stage.node_size[CPU]].sum()
            unplaced += bins[CPU, 0]
            demand += bins[CPU].sum()
            is_hurt = np.append(True, loads[CPU] > OVERLOADED * stage.node_size[CPU])[stage.node_of + 1]
            critical += used[CPU, stage.is_critical & is_hurt].sum()
            critical_demand += used[CPU, stage.is_critical].sum()
            pod_days += int(exists.sum()) / STEPS_PER_DAY
        scheduler.observe(step, usage, loads)
        if step >= FIRST_STEP:
            on_step()
    shares = (float(100 * part / demand) if demand else 0.0 for part in (exposed, unplaced))
    return Outcome(
        next(shares),
        next(shares),
        moves and moves / pod_days,
        float(critical and 100 * critical / critical_demand),
    )


def _schedule(stage: ReplayStage, scheduler: Scheduler, pod: int, ties: np.random.Generator) -> None:
    nodes = stage.fitting(pod)
    if len(nodes):
        nodes, scores = scheduler.score(pod, nodes)
    if len(nodes):
        scores = scores + stage.host_spreading(pod, nodes)
        best = nodes[scores == scores.max()]
        node = int(best[ties.integers(len(best))] if len(best) > 1 else best[0])
        stage.move(pod, node)
        scheduler.bind(pod, node)


class SizedOutcome(NamedTuple):
    nodes: float
    outcome: Outcome

    @classmethod
    def mean_of(cls, runs: Iterable["SizedOutcome"]) -> "SizedOutcome":
        nodes, outcomes = zip(*runs, strict=True)
        return cls(fmean(nodes), Outcome(*map(fmean, zip(*outcomes, strict=True))))
