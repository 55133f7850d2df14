"""The cluster as a new process would see it under another policy."""

from collections.abc import Iterator

from extender.state.cluster import Cluster
from extender.state.pods import Pod
from extender.state.samples import RESOURCES, NodeSample


def copy_cluster(live: Cluster, other: Cluster, now: float) -> Iterator[None]:
    """Fills `other`, which is empty. A pod that its policy would adopt counts as ours."""
    other.system_namespaces, other.listed, other.estimates = (
        live.system_namespaces,
        live.listed,
        live.estimates,
    )
    other.device_classes, other.attach_limits = live.device_classes, live.attach_limits
    other.hpas = live.hpas
    other.volumes.classes, other.volumes.tracks_capacity = live.volumes.classes, live.volumes.tracks_capacity
    if other.policy.discovery.tools:
        yield from other.reclassification.change(discovered=live.discovery.slos)
    for name, namespace in list(live.namespaces.items()):
        other.put_namespace(name, namespace)
        yield
    for info in list(live.nodes.known()):
        other.put_node(info.name, info, now)
        yield
    other.outages.down = dict(live.outages.down)
    other.outages.update(other.policy, now)
    for name, volume in list(live.volumes.volumes.items()):
        other.put_volume(name, volume)
        yield
    for key, claim in list(live.volumes.claims.items()):
        other.put_claim(key, claim)
        yield
    for pod in list(live.pods.values()):
        if pod.watched:
            is_adopted = not pod.ours and other.would_adopt(pod.info)
            other.put_pod(pod.info._replace(scheduler=live.scheduler_name) if is_adopted else pod.info, now)
            twin = other.pods[pod.info.uid]
            twin.usage, twin.usage_at = pod.usage, pod.usage_at
        yield
    for info in list(other.nodes.known()):
        if node := live.nodes.get(info.name):
            for resource in RESOURCES:
                table, cell = live.nodes.table, (resource, node.row)
                sample = NodeSample(
                    info.name, resource, table.measured.item(cell), table.sampled_at.item(cell)
                )
                other.nodes.record(sample, now)
            other.nodes.set_signals(other.nodes.ensure(info.name), node.signals)
        yield
    yield from other.reclassify_outdated()


def runs_under_the_same_rules(pod: Pod, other: Cluster, live: Cluster) -> bool:
    """Whether a pod of `other` has a node, and meets no ceiling or cap that it does not meet today."""
    twin = live.pods.get(pod.info.uid)
    if not (twin and twin.ours and pod.info.node and live.policy.enforces):
        return False

    def rules(cluster: Cluster, each: Pod) -> object:
        settings = cluster.settings_on(each, pod.info.node)
        cap = settings.zone_cap and (settings.zone_cap, each.group, cluster.policy.zone_label)
        return settings.configured_ceiling, settings.relax_after, cap

    return rules(other, pod) == rules(live, twin)
