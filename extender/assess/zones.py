"""Workloads that would lose most of their replicas with one zone."""

import math
from collections import Counter
from dataclasses import dataclass

import numpy as np

from extender.assess.inventory import Inventory, by_workload
from extender.state.pods import Pod, WorkloadKey
from extender.state.table import NO_ZONE

_CONCENTRATED = 0.75


@dataclass(frozen=True)
class Concentration:
    namespace: str
    kind: str
    name: str
    replicas: int
    zone: str
    in_zone: int
    usable_zones: int
    has_volumes: bool

    @property
    def workload(self) -> WorkloadKey:
        return WorkloadKey(self.namespace, self.kind, self.name)


def replicas_by_workload(inventory: Inventory) -> dict[WorkloadKey, list[Pod]]:
    """A Job's pods are no replicas."""
    pods = inventory.evaluated_pods()
    return by_workload(pod for pod in pods if pod.info.node and not pod.info.template.runs_to_completion)


def find_concentrations(inventory: Inventory) -> list[Concentration]:
    """The largest come first. A workload that is allowed only one zone has nowhere to spread to."""
    nodes, found = inventory.cluster.nodes, []
    for key, pods in replicas_by_workload(inventory).items():
        ((zone, in_zone),) = Counter(pod.counted_zone for pod in pods).most_common(1)
        if zone is None or zone == NO_ZONE or in_zone < max(_CONCENTRATED * len(pods), 2):
            continue
        usable = {zone, *np.unique(nodes.table.zone[inventory.allowed(pods[0])]).tolist()} - {NO_ZONE}
        if in_zone > math.ceil(len(pods) / len(usable)):
            name, has_volumes = nodes.topology.zone_names[zone], any(pod.info.claims for pod in pods)
            found.append(Concentration(*key, len(pods), name, in_zone, len(usable), has_volumes))
    return sorted(found, key=lambda each: -each.in_zone)
