"""Takes new rules to the pods in small steps, between which anything may happen.

prepare: the old rules stand,     one step: the new rules       catch up: each pod gets its new
and the regrouping is worked out  and the regrouping apply      settings, at once if it is evaluated
------------------------------->  ------------------------->    ----------------------------------->
"""

from collections import ChainMap
from collections.abc import Collection, Iterable, Iterator
from functools import partial
from itertools import chain, islice
from operator import attrgetter

from extender.policy.adjustments import NO_ADJUSTMENTS
from extender.policy.changes import rediscovered_namespaces, regrouped_namespaces
from extender.policy.discovered import DiscoveredSlo
from extender.policy.document import Policy
from extender.policy.pod_keys import NamespaceInfo, labels_of
from extender.policy.pools import pool_selectors
from extender.policy.resolve import Resolver
from extender.policy.slo_index import SloIndex
from extender.state.groups import Place, Regrouping
from extender.state.namespaces import settings_of
from extender.state.pod_cache import PodCache
from extender.state.pods import Pod, group_of

MAX_AT_ONCE = 200  # pods
_classification = attrgetter("settings", "group", "profile_key", "observed")


class Reclassification:
    def __init__(self, cluster: PodCache) -> None:
        self.written = cluster.policy  # without the discovered SLOs
        self.relabelled: set[str] = set()  # large namespaces whose new labels wait for `change`
        self._cluster = cluster
        self._namespaces: dict[str, NamespaceInfo | None] = {}  # as the rules in force see them
        self._next_namespaces: dict[str, NamespaceInfo | None] = {}
        cluster.resolver = self._next_resolver = Resolver(cluster.policy, NO_ADJUSTMENTS, self._namespaces)
        self._outdated_unbound: set[Pod] = set()
        self._outdated_nodes: list[str] = []
        self._outdated_namespaces: set[str] = set()
        self._outdated_pods: list[Pod] = []  # what is left of one namespace

    @property
    def is_done(self) -> bool:
        outdated = self._outdated_unbound, self._outdated_nodes, self._outdated_namespaces
        return not (
            any(outdated) or self._outdated_pods or self.relabelled or self._cluster.groups.regrouping
        )

    def change(
        self,
        written: Policy | None = None,
        version: str = "",
        discovered: tuple[DiscoveredSlo, ...] | None = None,
    ) -> Iterator[None]:
        """The last step puts the rules in force. Run one change at a time."""
        yield from self._regroup()
        cluster, old = self._cluster, self._cluster.policy
        written = written or self.written
        discovered = cluster.discovery.slos if discovered is None else discovered
        policy = written.model_copy(update={"slos": written.slos + discovered}) if discovered else written
        regrouped = regrouped_namespaces(old, policy)
        yield
        reached = rediscovered_namespaces(cluster.discovery.slos, discovered)
        index = SloIndex()
        yield from index.fill(policy.slos)
        relabelled = self._next_namespaces = {name: cluster.namespaces.get(name) for name in self.relabelled}
        self.relabelled = set()
        resolver = self._next_resolver = Resolver(
            policy, NO_ADJUSTMENTS, ChainMap(relabelled, self._namespaces), index
        )
        regrouping = cluster.groups.regrouping = Regrouping(partial(self._place_under, policy, resolver))
        yield
        for pod in self._pods_in(None if regrouped is None else regrouped | relabelled.keys()):
            if self._is_tracked(pod):
                regrouping.examine(pod)
            yield

        is_edit, self.written = written is not self.written, written
        cluster.policy, cluster.discovery.slos = policy, discovered
        cluster.policy_version = version or cluster.policy_version
        self._cluster.resolver = self._next_resolver = resolver.adjusted(
            cluster.adjustments, self._namespaces
        )
        self._namespaces |= relabelled
        reached |= relabelled.keys()
        relabelled.clear()
        regrouping.is_in_force = True
        if (old.zone_label, pool_selectors(old)) != (policy.zone_label, pool_selectors(policy)):
            self._outdate_nodes()
        self._outdate(None if is_edit else reached)
        if len(cluster.pods) + len(self._outdated_nodes) <= MAX_AT_ONCE:
            list(self.catch_up())

    def adjustments_changed(self) -> None:
        self._cluster.resolver = self._cluster.resolver.adjusted(self._cluster.adjustments, self._namespaces)
        self._outdate(None)

    def namespace_changed(self, name: str) -> None:
        cluster = self._cluster
        before, info = self._namespaces.get(name), cluster.namespaces.get(name)
        is_relabelled = labels_of(name, before) != labels_of(name, info)
        may_regroup = name in self._next_namespaces or (
            is_relabelled
            and (self._cluster.resolver.selects_namespaces or self._next_resolver.selects_namespaces)
        )
        is_small = len(cluster.pods_by_name.get(name, ())) <= MAX_AT_ONCE
        if may_regroup and not is_small:
            self.relabelled.add(name)
            return
        self.relabelled.discard(name)
        self._next_namespaces.pop(name, None)
        self._namespaces.pop(name, None)
        if info:
            self._namespaces[name] = info
        if may_regroup:
            for pod in list(self._pods_in([name])):
                self._reclassify(pod)
                if cluster.groups.regrouping:
                    cluster.groups.regrouping.examine(pod)
        elif settings_of(before) != settings_of(info) or (
            is_relabelled and self._cluster.resolver.restricts_classes
        ):
            self._outdate([name])

    def refresh(self, pod: Pod) -> None:
        """Call it before a pod is evaluated."""
        if pod in self._outdated_unbound:
            self._outdated_unbound.remove(pod)
            self._reclassify(pod)
        # A named group's cap leaves out the pod's other revisions, which are looked at one by one.
        if (regrouping := self._cluster.groups.regrouping) and pod.settings.group and pod.workload:
            for other in self._cluster.pods_of(pod.workload) if regrouping.is_in_force else ():
                if other in regrouping.moves:
                    self._reclassify(other)

    def catch_up(self) -> Iterator[None]:
        """One pod or node a step: all of a large cluster's take seconds."""
        while True:
            if self._outdated_unbound:
                self._reclassify(self._outdated_unbound.pop())
            elif (regrouping := self._cluster.groups.regrouping) and regrouping.is_in_force:
                yield from self._regroup()
                continue
            elif self._outdated_pods:
                self._reclassify(self._outdated_pods.pop())
            elif self._outdated_namespaces:
                self._outdated_pods += self._cluster.pods_by_name.get(
                    self._outdated_namespaces.pop(), {}
                ).values()
            else:
                return
            yield

    def _regroup(self) -> Iterator[None]:
        """Moves the pods that the regrouping in force accounts for, and ends it."""
        cluster, regrouping = self._cluster, self._cluster.groups.regrouping
        had_nodes = bool(self._outdated_nodes)
        while self._outdated_nodes:
            if node := cluster.nodes.get(self._outdated_nodes.pop()):
                with cluster.without(*node.pods):
                    cluster.nodes.describe(node, node.info, cluster.policy)
            yield
        for pod in list(cluster.pending) if had_nodes else ():
            if self._is_tracked(pod):
                cluster.redescribe(pod, cluster.describe(pod.info))  # its volume's zone has another name
            yield
        for pod in list(regrouping.moves) if regrouping else ():
            self._reclassify(pod)
            yield
        if cluster.groups.regrouping is regrouping:
            cluster.groups.regrouping = None

    def _place_under(self, policy: Policy, resolver: Resolver, pod: Pod) -> Place:
        info, nodes = pod.info, self._cluster.nodes
        settings = resolver.resolve(info.namespace, info.labels, info.annotations)
        node = None if pod.counted_row is None else nodes.at(pod.counted_row).info
        zone = (
            nodes.topology.number_zone(node.labels.get(policy.zone_label, "")) if node else pod.counted_zone
        )
        return group_of(info, settings, policy.revision_labels), zone

    def _outdate_nodes(self) -> None:
        """The kernels must know the new zones at once, since the regrouping counts by them."""
        nodes, label = self._cluster.nodes, self._cluster.policy.zone_label
        for info in nodes.known():
            nodes.table.zone[nodes.row_of[info.name]] = nodes.topology.number_zone(info.labels.get(label, ""))
            self._outdated_nodes.append(info.name)

    def _outdate(self, namespaces: Collection[str] | None) -> None:
        cluster = self._cluster
        self._outdated_namespaces.update(cluster.pods_by_name if namespaces is None else namespaces)
        unbound = _among(chain(cluster.reserved, cluster.pending), namespaces)
        self._outdated_unbound.update(unbound)
        for pod in islice(unbound, MAX_AT_ONCE):
            self.refresh(pod)

    def _pods_in(self, namespaces: Collection[str] | None) -> Iterator[Pod]:
        cluster = self._cluster
        yield from _among(cluster.reserved, namespaces)  # the watch may not have shown these yet
        for name in list(cluster.pods_by_name if namespaces is None else namespaces):
            yield from list(cluster.pods_by_name.get(name, {}).values())

    def _is_tracked(self, pod: Pod) -> bool:
        return self._cluster.pods.get(pod.info.uid) is pod

    def _reclassify(self, pod: Pod) -> None:
        if self._is_tracked(pod):
            new = self._cluster.describe(pod.info)
            if _classification(new) != _classification(pod):
                self._cluster.redescribe(pod, new)


def _among(pods: Iterable[Pod], namespaces: Collection[str] | None) -> list[Pod]:
    return [pod for pod in pods if namespaces is None or pod.info.namespace in namespaces]
