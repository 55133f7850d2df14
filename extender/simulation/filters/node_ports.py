"""Refuses a node where another pod has one of the pod's host ports."""

from collections.abc import Iterator

from extender.simulation.diagnosis import Filter, Refusal
from extender.simulation.snapshot import Snapshot
from extender.state.pod_index import PodSet
from extender.state.pod_info import PodInfo
from extender.state.pod_template import ANY_ADDRESS


def check(pod: PodInfo, snapshot: Snapshot) -> Iterator[Refusal]:
    if not pod.template.host_ports:
        return
    wanted: dict[tuple[int, str], set[str]] = {}
    for port, protocol, address in pod.template.host_ports:
        wanted.setdefault((port, protocol), set()).add(address)
    holders: dict[str, list[PodSet]] = {}
    for index in snapshot.indexes:
        for template, pod_sets in index.with_host_ports.items():
            for port, protocol, address in template.host_ports:
                addresses = wanted.get((port, protocol), ())
                if addresses and (address in (ANY_ADDRESS, *addresses) or ANY_ADDRESS in addresses):
                    holders.setdefault(f"{port}/{protocol}", []).extend(pod_sets)
                    break
    for name, sets in sorted(holders.items()):
        yield Refusal.of(Filter.HOST_PORT, snapshot.count(sets) > 0, name)
