"""Keeps a pod that belongs to one node on that node."""

from collections.abc import Iterator

from extender.simulation.diagnosis import Filter, Refusal
from extender.simulation.snapshot import Snapshot
from extender.state.pod_info import PodInfo


def check(pod: PodInfo, snapshot: Snapshot) -> Iterator[Refusal]:
    """For any other bound pod the question is where its replacement could go, which has no node name."""
    is_pinned = pod.uid not in snapshot.cluster.pods  # a manifest that names its node
    if pod.node and (is_pinned or pod.is_controlled_by("DaemonSet") or pod.is_controlled_by("Node")):
        yield Refusal.of(Filter.NODE_NAME, ~snapshot.table.nodes.field("name").among([pod.node]), pod.node)
