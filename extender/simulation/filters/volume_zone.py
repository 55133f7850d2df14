"""Refuses a node outside the zone or region that a bound volume is labelled with."""

from collections.abc import Iterator

from extender.simulation.diagnosis import Filter, Refusal
from extender.simulation.snapshot import Snapshot
from extender.state.pod_info import PodInfo
from extender.state.selectors import Expression
from extender.state.volumes import REGION_LABELS, ZONE_LABELS

_NEWER_LABEL = {old: new for new, old in (ZONE_LABELS, REGION_LABELS)}


def check(pod: PodInfo, snapshot: Snapshot) -> Iterator[Refusal]:
    volumes, nodes = snapshot.cluster.volumes, snapshot.table.nodes
    for claim in volumes.claims_of(pod).values():
        volume = volumes.volumes.get(claim.volume) if claim else None
        for label in volume.zone_labels if volume else ():
            # A node with none of these labels passes: its cluster may have only one zone.
            unlabelled = tuple(Expression(key, "DoesNotExist") for key in ZONE_LABELS + REGION_LABELS)
            by_newer_label = (
                Expression(label.key, "DoesNotExist"),
                label._replace(key=_NEWER_LABEL.get(label.key, label.key)),
            )
            yield Refusal.of(Filter.VOLUME_ZONE, ~nodes.matching((label,), by_newer_label, unlabelled))
