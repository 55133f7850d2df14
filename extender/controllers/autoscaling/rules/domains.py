"""The zones and other topology domains in which a new node could be."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from extender.controllers.autoscaling.rules.constraints import HOSTNAME
from extender.state.cluster import Cluster
from extender.state.fields import Json
from extender.state.node_columns import Mask
from extender.state.node_info import NodeInfo
from extender.state.pods import Pod
from extender.state.selectors import Expression
from extender.state.volumes import is_zonal_key

ANY_OTHER = "(any other)"  # no valid label value, so it stands for every domain that nothing names
_MAX_DOMAINS = 32


class Domain(NamedTuple):
    labels: dict[str, str]
    nodes: int  # that are Ready and admit the pod. With none, it may be scaled to zero, or broken


def topology_keys(cluster: Cluster, pod: Pod) -> tuple[str, ...]:
    """Returns the labels, besides its node selectors', on which a new node's use to the pod depends."""
    rules = pod.info.template.rules
    repelling = (term for _, other in cluster.index.may_repel(pod.info) for term in other.anti_affinity)
    keys = {each.topology_key for each in (*rules.affinity, *rules.anti_affinity, *repelling)}
    keys |= {each.topology_key for each in rules.spread}
    keys |= {cluster.policy.zone_label} if pod.settings.zone_cap or pod.info.claims else set()
    return tuple(sorted(filter(cluster.nodes.table.nodes.has_label, keys - {HOSTNAME})))


class SpreadDomains:
    def __init__(
        self, cluster: Cluster, pod: Pod, keys: Sequence[str], admitted: Mask, like: NodeInfo
    ) -> None:
        nodes, zone_label = cluster.nodes.table.nodes, cluster.policy.zone_label
        self._keys, self._values = keys, {key: set[str]() for key in keys}
        present = list(self._present(cluster, admitted & nodes.field("ready").where(bool))) if keys else []
        own, named = {key: like.labels.get(key, ANY_OTHER) for key in keys}, list(_named_by(cluster, pod))
        absent = []
        for key in keys:
            self._values[key] = seen = {each.labels[key] for each in present}
            is_zone = key == zone_label
            wanted = (each for each in named if each.key == key or (is_zone and is_zonal_key(each.key, key)))
            values = sorted({value for each in wanted for value in each.values} - seen)
            absent += [Domain(own | {key: value}, 0) for value in (ANY_OTHER, *values)]
            seen.update(values)
        present.sort(key=lambda each: (not each.nodes, each.nodes))
        self.candidates = [*present[:_MAX_DOMAINS], *absent[:_MAX_DOMAINS]] or [Domain({}, 1)]

    def expressions(self, allowed: Sequence[Domain]) -> list[Json]:
        """Returns rules that admit the first of these, and as many of the others as one term can."""
        if len(allowed) == len(self.candidates):
            return []
        found = []
        for key in self._keys:
            values = {each.labels[key] for each in (allowed if len(self._keys) == 1 else allowed[:1])}
            if ANY_OTHER not in values:
                found.append({"key": key, "operator": "In", "values": sorted(values)})
            elif others := self._values[key] - values:
                found.append({"key": key, "operator": "NotIn", "values": sorted(others)})
        return found

    def _present(self, cluster: Cluster, is_usable: Mask) -> Iterator[Domain]:
        nodes = cluster.nodes.table.nodes
        numbers = np.array([nodes.label(key).of_row for key in self._keys])
        rows = np.flatnonzero(numbers.all(axis=0))
        _, firsts, which = np.unique(numbers[:, rows], axis=1, return_index=True, return_inverse=True)
        for row, count in zip(
            rows[firsts].tolist(), np.bincount(which.ravel(), is_usable[rows]), strict=True
        ):
            yield Domain({key: nodes.at(row).labels[key] for key in self._keys}, int(count))


def relabelled(node: NodeInfo, domain: Domain, zone_label: str) -> dict[str, str]:
    """Storage drivers repeat the zone under labels of their own."""
    old, new = node.labels.get(zone_label), domain.labels.get(zone_label)
    repeats = (key for key, value in node.labels.items() if value == old and is_zonal_key(key, zone_label))
    return {**node.labels, **(dict.fromkeys(repeats, new) if new else {}), **domain.labels}


def _named_by(cluster: Cluster, pod: Pod) -> Iterator[Expression]:
    rules, volumes = pod.info.template.rules, cluster.volumes
    terms = [rules.node_selector, *rules.node_affinity]
    for claim in filter(None, volumes.claims_of(pod.info).values()):
        if volume := volumes.volumes.get(claim.volume):
            terms += volume.terms
        elif storage_class := volumes.classes.get(claim.storage_class):
            terms += storage_class.allowed_topologies
    return (each for term in terms for each in term if each.needs_a_value)
