"""Refuses a node whose allocatable resources cannot hold the pod's requests beside the others'."""

from collections.abc import Container, Iterator

import numpy as np

from extender.simulation.diagnosis import Filter, Reason, Refusal, Shortage, Unknown
from extender.simulation.snapshot import Snapshot
from extender.state.pod_info import PodInfo
from extender.state.samples import RESOURCE_NAMES
from extender.state.table import NodeTable


def check(pod: PodInfo, snapshot: Snapshot) -> Iterator[Refusal | Unknown]:
    needs = pod.template.other_requests
    from_devices = {name for name, _ in needs if snapshot.cluster.is_served_by_dra(name)}
    if from_devices or pod.template.has_device_claims:
        yield Unknown.DEVICES
    yield refuse_full(pod, snapshot.table, from_devices)


def refuse_full(pod: PodInfo, table: NodeTable, from_devices: Container[str] = ()) -> Refusal:
    """The table must not count the pod."""
    lines = [
        (name, wanted, table.allocatable[resource] - table.requested[resource])
        for resource, (name, wanted) in enumerate(zip(RESOURCE_NAMES, pod.request, strict=True))
        if wanted
    ]
    lines.append(("pods", 1, table.others["pods"][0] - table.pods))
    for name, wanted in pod.template.other_requests:
        size, requested = table.others[name] if name in table.others else np.zeros((2, len(table)))
        # On a node that does not list it, the scheduler looks for devices instead.
        lines.append((name, wanted, np.where((size == 0) & (name in from_devices), wanted, size - requested)))

    def reason(row: int) -> Reason:
        short = tuple(
            Shortage(name, wanted, max(free[row], 0)) for name, wanted, free in lines if wanted > free[row]
        )
        return Reason(Filter.REQUESTS, tuple(each.resource for each in short), shortages=short)

    return Refusal(
        Filter.REQUESTS, np.logical_or.reduce([wanted > free for _, wanted, free in lines]), reason
    )
