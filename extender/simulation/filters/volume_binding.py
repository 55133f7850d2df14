"""Refuses a node that a bound volume cannot reach, or where an unbound claim can get no volume."""

from collections.abc import Iterator

from extender.simulation.diagnosis import Filter, Refusal, Unknown
from extender.simulation.snapshot import Snapshot
from extender.state.node_columns import NodeColumns
from extender.state.pod_info import PodInfo
from extender.state.selectors import ANY_NODE
from extender.state.volumes import Claim, Volumes, is_zonal_key


def check(pod: PodInfo, snapshot: Snapshot) -> Iterator[Refusal | Unknown]:
    cluster, nodes = snapshot.cluster, snapshot.table.nodes
    for (_, name), claim in cluster.volumes.claims_of(pod).items():
        if claim and not claim.terminating and (volume := cluster.volumes.volumes.get(claim.volume)):
            if volume.node_affinity != ANY_NODE:
                # The scheduler matches a volume against a node's labels alone.
                terms = [tuple(each for each in term if not each.on_field) for term in volume.node_affinity]
                keys = (each.key for term in terms for each in term)
                is_zonal = all(is_zonal_key(key, cluster.policy.zone_label) for key in keys)
                yield Refusal.of(
                    Filter.VOLUME_ZONE if is_zonal else Filter.VOLUME_NODE, ~nodes.matching(*terms)
                )
        elif not {"persistentvolumeclaims", "persistentvolumes", "storageclasses"} <= cluster.listed:
            yield Unknown.NEW_VOLUME
        else:
            yield from _check_unbound(name, claim, cluster.volumes, nodes)


def _check_unbound(
    name: str, claim: Claim | None, volumes: Volumes, nodes: NodeColumns
) -> Iterator[Refusal | Unknown]:
    storage_class = claim and volumes.classes.get(claim.storage_class)
    if not (claim and storage_class) or claim.terminating or claim.volume:
        yield Refusal.of(Filter.VOLUME_UNBOUND, nodes.exists, name)
        return
    if not storage_class.waits_for_a_pod:
        # The replacement of a pod with an ephemeral volume gets a new one, which may be made anywhere.
        yield (
            Unknown.NEW_VOLUME
            if claim.is_ephemeral
            else Refusal.of(Filter.VOLUME_UNBOUND, nodes.exists, name)
        )
        return
    if claim.selected_node:
        yield Refusal.of(Filter.VOLUME_NODE, ~nodes.field("name").among([claim.selected_node]))
    elif claim.storage_class in volumes.unclaimed:
        yield Unknown.NEW_VOLUME  # one of those may do, wherever it is
        return
    if volumes.tracks_capacity.get(storage_class.driver):
        yield Unknown.NEW_VOLUME
    can_be_made = nodes.matching(*storage_class.allowed_topologies) & bool(storage_class.driver)
    yield Refusal.of(Filter.VOLUME_UNBOUND, ~can_be_made, name)
