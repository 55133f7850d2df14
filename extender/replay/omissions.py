"""What a replay leaves out or has to assume, so that nobody sizes a cluster by it unawares."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from extender.replay.scenario import MEASURED
from extender.replay.trace import STEP_SECONDS, STEPS_PER_DAY, Floats, Recording, Trace, WorkloadKind, joined
from extender.state.samples import CPU, MEMORY
from extender.wording import counted, listed


class Amount(NamedTuple):
    peak_cores: float
    core_hours: float

    @classmethod
    def of(cls, millicores: Floats) -> "Amount":
        """From a total at each step."""
        return cls(float(millicores.max()) / 1000, float(millicores.sum()) / 1000 * STEP_SECONDS / 3600)

    def __str__(self) -> str:
        return f"{self.peak_cores:,.1f} cores at the peak, {self.core_hours:,.1f} core-hours"


class Omission(NamedTuple):
    reason: str  # for scripts
    what: str
    amount: Amount | None = None  # None where it is not known
    workloads: Sequence[str] = ()

    def __str__(self) -> str:
        names = f"{counted(len(self.workloads), 'workload')}: {listed(self.workloads, 3)}"
        details = [str(self.amount)] * bool(self.amount) + [names] * bool(self.workloads)
        return f"{self.what} ({'; '.join(details)})." if details else f"{self.what}."


class RecordedPods(NamedTuple):
    """All that a source gives."""

    recordings: dict[str, Recording]
    zones: int | None = None
    omissions: Sequence[Omission] = ()


GAPS = "gaps", "Readings that are missing, so nearby ones were replayed in their place"
SYSTEM_LOAD = "systemLoad", "The nodes' own load, from the kubelet, the runtime and the system"
_NOT_MODELLED = Omission(
    "notModelled",
    "Affinities, topology spread constraints, taints, volumes, the limit on pods per node, preemption, "
    "failures of nodes and zones, bursts within 5 minutes, differences between replicas, "
    "and demand that was throttled or Pending at the time",
)


def omitted(reason: str, what: str, millicores: Mapping[str, Floats]) -> list[Omission]:
    """An omission of these workloads' demand at each step, unless none falls on the measured days."""
    measured = {name: each[MEASURED] for name, each in millicores.items() if each[MEASURED].any()}
    if not measured:
        return []
    largest_first = sorted(measured, key=lambda name: -measured[name].sum())
    return [Omission(reason, what, Amount.of(np.sum(list(measured.values()), axis=0)), largest_first)]


def omissions_of(history: RecordedPods, trace: Trace, days: range, replicas: int) -> list[Omission]:
    """`replicas` is for a workload whose history gives none."""
    found = [*_of_data(history.recordings, trace, days, replicas), *history.omissions, *_of_model(trace)]
    if not any(each.reason == SYSTEM_LOAD[0] for each in found):
        found.append(Omission(SYSTEM_LOAD[0], f"{SYSTEM_LOAD[1]}, which this history does not give"))
    return [*found, _NOT_MODELLED]


def _of_data(
    recordings: Mapping[str, Recording], trace: Trace, days: range, replicas: int
) -> Iterator[Omission]:
    if unread := {name: each for name, each in recordings.items() if not each.covers(days)}:
        total = np.sum([_read_demand(each, days, replicas) for each in unread.values()], axis=0)[MEASURED]
        what = "Workloads with too few CPU readings" + (", which used at least this" if total.any() else "")
        yield Omission("tooFewReadings", what, Amount.of(total) if total.any() else None, list(unread))
    filled = {
        name: demand * _gaps(recordings[name], days)
        for name, demand in zip(trace.names, trace.demand().T, strict=True)
    }
    yield from omitted(*GAPS, filled)
    if others := sorted({day for each in recordings.values() for day in each.days[CPU]} - {*days}):
        total = sum(_read_demand(each, others, replicas) for each in recordings.values())
        what = f"{counted(len(others), 'day')} of the history outside the days {days[0]} to {days[-1]}"
        yield Omission("otherDays", what, Amount.of(np.asarray(total)))
    if names := [name for name in trace.names if _is_constant(recordings[name])]:
        what = "Autoscaling, since the history does not count these workloads' pods within a day"
        yield Omission("constantReplicas", what, workloads=names)
    if names := [name for name in trace.names if recordings[name].requests[CPU] is None]:
        yield Omission("noRequests", "CPU requests that are not known, so none was made", workloads=names)
    if names := [name for name in trace.names if not recordings[name].covers(days, MEMORY)]:
        yield Omission("noMemoryReadings", "Memory usage that is not known", workloads=names)


def _read_demand(recording: Recording, days: Sequence[int], replicas: int) -> Floats:
    return np.nan_to_num(joined(recording.days[CPU], days)) * recording.pods(days, replicas)


def _gaps(recording: Recording, days: range) -> NDArray[np.bool_]:
    """The steps at which the usage or the count of pods is that of another step."""
    needs_count = [bool(recording.counts) and day not in recording.replicas for day in days]
    lacks_count = np.repeat(needs_count, STEPS_PER_DAY) & np.isnan(joined(recording.counts, days))
    is_gap: NDArray[np.bool_] = np.isnan(joined(recording.days[CPU], days)) | lacks_count
    return is_gap


def _is_constant(recording: Recording) -> bool:
    return not recording.counts and recording.kind is WorkloadKind.REPLICA_SET


def _of_model(trace: Trace) -> Iterator[Omission]:
    demand = trace.demand()
    yield Omission(
        "firstDay", "The first day, which is only learned from", Amount.of(demand[:STEPS_PER_DAY].sum(axis=1))
    )
    memory = trace.demand(MEMORY)[MEASURED].sum(axis=1).max()
    peak = f"; usage peaks at {memory / 2**30:,.1f} GiB" if memory else ""
    yield Omission("memory", f"Running out of memory, since only CPU counts as exposed{peak}")
    what = "DaemonSets' growth with the node count, since they are replayed as ordinary pods"
    daemons = {trace.names[at]: demand[:, at] for at in np.flatnonzero(trace.are(WorkloadKind.DAEMON_SET))}
    yield from omitted("daemonSets", what, daemons) or [
        Omission("daemonSets", f"{what} if the history has them")
    ]
