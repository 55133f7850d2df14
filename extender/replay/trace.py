"""Recorded usage of workloads, in steps of five minutes. Amounts are one pod's, in millicores and bytes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

import numpy as np
from numpy.typing import NDArray

from extender.state.samples import CPU, RESOURCES

STEP_SECONDS = 300
STEPS_PER_DAY = 288

Floats = NDArray[np.float64]
ByDay = dict[int, Floats]


class TraceError(Exception):
    """The history cannot be replayed. The message is for the operator."""


class WorkloadKind(StrEnum):
    """What controls a workload's pods. A ReplicaSet stands for any controller not named here."""

    REPLICA_SET = "ReplicaSet"
    JOB = "Job"
    DAEMON_SET = "DaemonSet"


def joined(by_day: ByDay, days: Sequence[int]) -> Floats:
    return np.concatenate([by_day.get(day, np.full(STEPS_PER_DAY, np.nan)) for day in days])


def without_gaps(values: Floats) -> Floats:
    """A gap takes the reading before it, never zero. One at the start takes the first reading."""
    is_read = ~np.isnan(values)
    return values[np.maximum.accumulate(np.where(is_read, np.arange(len(values)), is_read.argmax()))]


@dataclass
class Recording:
    """One workload as a source has it. `days` and `requests` are by resource, and NaN is a gap."""

    days: tuple[ByDay, ...] = field(default_factory=lambda: ({}, {}))
    requests: list[float | None] = field(default_factory=lambda: [None, None])
    counts: ByDay = field(default_factory=dict)  # how many pods ran at each step
    replicas: dict[int, int] = field(default_factory=dict)  # by day, for the steps with no count
    kind: WorkloadKind = WorkloadKind.REPLICA_SET

    def covers(self, days: Sequence[int], resource: int = CPU) -> bool:
        """A Job, or a day with counts, needs no readings on that day, since no pod may have run."""
        read = self.days[resource]
        is_each_known = self.kind is WorkloadKind.JOB or all(
            day in read or day in self.counts for day in days
        )
        return is_each_known and any(day in read for day in days)

    def series(self, days: Sequence[int], resource: int) -> Floats:
        """With its gaps filled. All NaN unless the days are covered."""
        return without_gaps(joined(self.days[resource] if self.covers(days, resource) else {}, days))

    def pods(self, days: Sequence[int], default: int) -> NDArray[np.int64]:
        """How many ran at each step."""
        counted = joined(self.counts, days)
        given = np.repeat([self.replicas.get(day, np.nan) for day in days], STEPS_PER_DAY)
        if np.isnan(counted).all():
            pods = np.nan_to_num(given, nan=max(self.replicas.values(), default=default))
        else:
            pods = without_gaps(np.where(np.isnan(counted), given, counted))
        if self.kind is WorkloadKind.JOB:  # without a count, it runs only while it uses CPU
            pods[np.isnan(counted) & ~(joined(self.days[CPU], days) > 0)] = 0
        return np.asarray(pods, np.int64)


@dataclass(frozen=True)
class Trace:
    names: list[str]
    kinds: list[WorkloadKind]
    replicas: NDArray[np.int64]  # by step, then workload
    requests: NDArray[np.int64]  # by resource, then workload; 0 for none
    usage: Floats  # by step, resource, then workload; NaN while no pod runs, or for a resource with no record

    @classmethod
    def of(cls, recordings: Mapping[str, Recording], days: Sequence[int], replicas: int = 1) -> "Trace":
        """The workloads that cover these days."""
        kept = {name: each for name, each in recordings.items() if each.covers(days)}
        if not kept:
            raise TraceError(f"no workload has CPU readings on each of the days {days[0]} to {days[-1]}")
        found = kept.values()
        pods = np.array([each.pods(days, replicas) for each in found]).T
        usage = np.array([[each.series(days, r) for each in found] for r in RESOURCES]).transpose(2, 0, 1)
        return cls(
            names=list(kept),
            kinds=[each.kind for each in found],
            replicas=pods,
            requests=np.array([[round(each.requests[r] or 0) for each in found] for r in RESOURCES]),
            usage=np.where(pods[:, None] > 0, usage, np.nan),
        )

    @property
    def steps(self) -> int:
        return len(self.usage)

    def are(self, kind: WorkloadKind) -> NDArray[np.bool_]:
        return np.array([each is kind for each in self.kinds])

    def demand(self, resource: int = CPU) -> Floats:
        """What all of a workload's pods are known to use, by step, then workload."""
        used: Floats = np.nan_to_num(self.usage[:, resource]) * self.replicas
        return used
