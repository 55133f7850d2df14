"""Other schedulers, re-implemented from their published rules. None of this is their own code."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial

import numpy as np

from extender.replay.engine import Indices, ReplayStage, Scheduler
from extender.replay.trace import Floats
from extender.state.samples import CPU

_HIGH, _PER_NODE, _PROD_THRESHOLD = 0.75, 2, 0.55


class _Baseline(ABC):
    def __init__(self, stage: ReplayStage, low: float | None = None) -> None:
        """With `low` it rebalances, onto the nodes that are under that share."""
        self._stage, self._low = stage, low
        self._usage: Floats | None = None  # by pod, until the rebalancer has seen it
        self._size = stage.node_size[CPU]
        self._requests = stage.requests[CPU, stage.workload_of]
        self._measured = np.zeros(stage.nodes)
        self._just_placed = np.zeros(stage.nodes)

    @abstractmethod
    def score(self, pod: int, nodes: Indices) -> tuple[Indices, Floats]: ...

    def observe(self, step: int, usage: Floats, loads: Floats) -> None:
        self._measured = loads[CPU]
        self._just_placed[:] = 0
        self._usage = usage[CPU, self._stage.workload_of]

    def evictions(self) -> list[int]:
        """Koordinator's LowNodeLoad, which stands for the descheduler's LowNodeUtilization too."""
        usage, self._usage = self._usage, None
        if self._low is None or usage is None:
            return []
        loads, high, evicted = self._measured, _HIGH * self._size, list[int]()
        room = (high - loads[loads < self._low * self._size]).sum()
        for node in np.argsort(-loads)[: np.count_nonzero(loads > high)]:
            pods, left, limit = (
                np.flatnonzero(self._stage.node_of == node),
                loads[node],
                len(evicted) + _PER_NODE,
            )
            for pod in pods[np.argsort(-usage[pods])].tolist():
                if left <= high or len(evicted) == limit or usage[pod] > room:
                    break
                evicted.append(pod)
                left, room = left - usage[pod], room - usage[pod]
        return evicted

    def bind(self, pod: int, node: int) -> None:
        self._just_placed[node] += self._requests[pod]

    def remove(self, pod: int) -> None:
        """The stage keeps the requests, and the measured load includes the pod until the next step."""
        return

    def _requested_share(self, pod: int, nodes: Indices) -> Floats:
        share: Floats = (self._stage.requested[CPU, nodes] + self._requests[pod]) / self._size
        return share

    def _load(self, pod: int, nodes: Indices, factor: float) -> Floats:
        load: Floats = self._measured[nodes] + factor * (self._just_placed[nodes] + self._requests[pod])
        return load / self._size


class LeastAllocated(_Baseline):
    def score(self, pod: int, nodes: Indices) -> tuple[Indices, Floats]:
        return nodes, 1 - self._requested_share(pod, nodes)


class MostAllocated(_Baseline):
    def score(self, pod: int, nodes: Indices) -> tuple[Indices, Floats]:
        return nodes, self._requested_share(pod, nodes)


class Koordinator(_Baseline):
    """LoadAware, beside the stock least-allocated score."""

    def __init__(self, stage: ReplayStage, ceiling: float, low: float | None = None) -> None:
        super().__init__(stage, low)
        self._ceiling = ceiling

    def score(self, pod: int, nodes: Indices) -> tuple[Indices, Floats]:
        load = self._load(pod, nodes, 0.85)
        passes = load <= self._ceiling
        return nodes[passes], ((1 - load) + (1 - self._requested_share(pod, nodes)))[passes]


class KoordinatorWithProd(Koordinator):
    """A critical pod is of Prod priority, and is filtered and scored by the usage of Prod pods alone."""

    def __init__(self, stage: ReplayStage, ceiling: float, low: float | None = None) -> None:
        super().__init__(stage, ceiling, low)
        self._prod = np.zeros(stage.nodes)

    def observe(self, step: int, usage: Floats, loads: Floats) -> None:
        super().observe(step, usage, loads)
        stage = self._stage
        used = np.nan_to_num(usage[CPU, stage.workload_of]) * stage.is_critical
        self._prod = np.bincount(stage.node_of + 1, used, stage.nodes + 1)[1:].astype(np.float64)

    def bind(self, pod: int, node: int) -> None:
        super().bind(pod, node)
        self._prod[node] += 0.85 * self._requests[pod] * self._stage.is_critical[pod]

    def score(self, pod: int, nodes: Indices) -> tuple[Indices, Floats]:
        if not self._stage.is_critical[pod]:
            return super().score(pod, nodes)
        load = (self._prod[nodes] + 0.85 * self._requests[pod]) / self._size
        passes = load <= _PROD_THRESHOLD
        return nodes[passes], ((1 - load) + (1 - self._requested_share(pod, nodes)))[passes]


class Trimaran(_Baseline):
    """TargetLoadPacking."""

    def __init__(self, stage: ReplayStage, target: float, low: float | None = None) -> None:
        super().__init__(stage, low)
        self._target = target

    def score(self, pod: int, nodes: Indices) -> tuple[Indices, Floats]:
        load, target = self._load(pod, nodes, 1.5), self._target
        rising, falling = target + (1 - target) * load / target, target * (1 - load) / (1 - target)
        return nodes, np.where(load <= target, rising, np.maximum(falling, 0))


def baselines(
    *, rebalance: bool = False, classes: bool = False
) -> dict[str, dict[str, Callable[..., Scheduler]]]:
    """Each runs with all its settings, and the best is reported."""
    variants = {"": Koordinator} | ({", Prod thresholds": KoordinatorWithProd} if classes else {})
    found: dict[str, dict[str, Callable[..., Scheduler]]] = {
        "least-allocated": {"": LeastAllocated},
        "most-allocated": {"": MostAllocated},
        "koordinator": {
            f"ceiling {each:.0%}{suffix}": partial(variant, ceiling=each)
            for each in (0.8, 0.65)
            for suffix, variant in variants.items()
        },
        "trimaran": {f"target {each:.0%}": partial(Trimaran, target=each) for each in (0.4, 0.7)},
    }
    # Packing by requests has no rebalancer of its own.
    for name in ("least-allocated", "koordinator", "trimaran") if rebalance else ():
        found[name] = {
            f"{setting}, low {low:.0%}".lstrip(", "): partial(start, low=low)
            for setting, start in found[name].items()
            for low in (0.45, 0.65)
        }
    return found
