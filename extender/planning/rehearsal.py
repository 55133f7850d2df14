"""Places pods on a fork of the cluster, as their schedulers would."""

import sys
from collections.abc import Collection, Iterator
from functools import partial

import numpy as np
from numpy.typing import NDArray

from extender.evaluation.evaluator import passing
from extender.policy.pools import default_ceiling
from extender.simulation.diagnosis import Diagnosis
from extender.simulation.simulator import Placement, Simulator
from extender.state.pods import Pod

_LONG_ENOUGH = sys.float_info.max  # for any pod that ever relaxes
_NODES_SCORED = 200  # kube-scheduler too looks at only a part of a large cluster


class Rehearsal:
    """Its steps yield None where the caller may pause."""

    def __init__(self, simulator: Simulator, now: float, *, enforces: bool) -> None:
        self.simulator, self.now, self._enforces = simulator.fork(), now, enforces
        self.cluster, self.snapshot = simulator.cluster, self.simulator.snapshot
        self.is_usable = self.snapshot.table.is_ready()
        self._turn, self._drained = 0, set[int]()

    def rows_in_zones(self, zones: Collection[str]) -> list[int]:
        numbers = [number for number, name in enumerate(self.snapshot.zone_names) if name and name in zones]
        table = self.snapshot.table
        return np.flatnonzero(np.isin(table.zone, numbers) & table.nodes.exists).tolist()

    def drain(self, rows: Collection[int], lost_zones: Collection[str] = ()) -> Iterator[Placement | None]:
        """Cordons and empties the nodes. A pod is left only if no wait would give it a node."""
        self.snapshot.outages = self.snapshot.outages.with_down(lost_zones, self.now)
        self.is_usable[list(rows)] = False
        self._drained.update(rows)
        for placement in self.simulator.drain(
            rows, self.now, among=self.is_usable, choose=self.choose, remove=False, waited=_LONG_ENOUGH
        ):
            self.snapshot.commit()
            yield placement

    def place_again(self, pods: list[Pod]) -> Iterator[Placement | None]:
        """Each stays where it is if it may, as if it were new. One that no node takes leaves the cluster."""
        for pod in pods if self._enforces else ():
            row = pod.counted_row
            if self.cluster.pods.get(pod.info.uid) is pod and not (
                row is not None and self._may_stay(pod, row)
            ):
                diagnosis = self.simulator.fit(pod, self.now, among=self.is_usable, waited=_LONG_ENOUGH)
                destination = self.choose(pod, diagnosis)
                if destination is None:
                    self.snapshot.remove_pod(pod)
                else:
                    self.snapshot.add_pod(pod, destination)
                self.snapshot.commit()
                yield Placement(pod, destination, diagnosis)
            yield None

    def choose(self, pod: Pod, diagnosis: Diagnosis) -> int | None:
        is_ours = self._enforces and pod.ours
        among = np.flatnonzero(passing(diagnosis.verdicts)) if is_ours else np.arange(len(diagnosis.rows))
        if not len(among) or self.is_gone_for_good(pod):
            return None
        self._turn += _NODES_SCORED
        among = np.roll(among, -self._turn)[:_NODES_SCORED] if len(among) > _NODES_SCORED else among
        rows, table = diagnosis.rows[among], self.snapshot.table
        if is_ours:
            return int(rows[diagnosis.evaluator.scores(rows, diagnosis.verdicts[among]).argmax()])
        return int(
            rows[(table.non_zero_requested[:, rows] / table.allocatable[:, rows]).sum(axis=0).argmin()]
        )

    def is_gone_for_good(self, pod: Pod) -> bool:
        """Whether it is drained, and has no controller to make it again."""
        return not pod.info.controller and bool(pod.info.node) and pod.counted_row in self._drained

    def shares(self) -> tuple[NDArray[np.float64], NDArray[np.float64], NDArray[np.float64]]:
        """Returns the load, its forecast peak and the ceiling, by resource and row. NaN is no sample."""
        table, policy = self.snapshot.table, self.cluster.policy
        size = np.where(self.snapshot.is_fresh(self.now), table.allocatable, np.nan)
        load = table.measured + table.in_flight
        peak = table.forecast.max(axis=2).T + np.maximum(load - table.forecast_now, 0)
        default = table.ceilings_by_pool(partial(default_ceiling, policy))
        ceiling = np.where(np.isinf(table.ceiling), default, table.ceiling)
        return load / size, np.maximum(peak, load) / size, ceiling

    def _may_stay(self, pod: Pod, row: int) -> bool:
        if row >= len(self.is_usable) or not self.is_usable[row]:
            return True  # it came since the fork, or is dealt with as part of a drain
        with self.simulator.evaluating(pod, self.now, last_resorts=False) as evaluator:
            return bool(passing(evaluator.each_alone(np.array([row], np.int32)))[0])
