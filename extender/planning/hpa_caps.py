"""Finds the zone caps that admit fewer pods than an HPA may ask for."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from extender.policy.amounts import ZoneCap
from extender.simulation.simulator import Simulator
from extender.state.hpas import Hpa
from extender.state.pods import GroupKey
from extender.state.scheduling_rules import SchedulingRules
from extender.state.table import NO_ZONE

_MOST_SHOWN = 2**32 - 1  # several HPAs' maxReplicas can add up to more than a reply holds


class HpaOverCap(NamedTuple):
    namespace: str
    name: str
    pods: int  # of the capped group, with every HPA of it at its maxReplicas
    max_pods_per_zone: int
    zones: int


def hpas_over_caps(simulator: Simulator) -> Iterator[HpaOverCap | None]:
    """None marks a place to pause."""
    cluster, snapshot = simulator.cluster, simulator.snapshot
    groups: dict[GroupKey, tuple[Hpa, SchedulingRules, ZoneCap, int]] = {}
    for hpa in list(cluster.hpas.values()):
        pods = [pod for pod in cluster.pods_of(hpa.target) if pod.ours and not pod.info.terminating]
        newest = max(pods, key=lambda pod: pod.stage_since, default=None)
        if newest and newest.group and newest.settings.zone_cap:
            own = hpa, newest.info.template.rules, newest.settings.zone_cap
            size = (
                groups[newest.group][-1] if newest.group in groups else cluster.groups.get(newest.group).size
            )
            present = sum(pod.group == newest.group and not pod.info.gated for pod in pods)
            groups[newest.group] = *own, size - present + hpa.max_replicas
        yield None
    for hpa, rules, zone_cap, size in groups.values():
        usable = snapshot.table.zone[simulator.admits(rules)]
        zones = int(np.count_nonzero(np.bincount(usable[usable != NO_ZONE])))
        cap = cluster.zone_cap(zone_cap, size, snapshot.outages)
        yield (
            HpaOverCap(hpa.target.namespace, hpa.name, min(size, _MOST_SHOWN), cap, zones)
            if 0 < cap * zones < size
            else None
        )
