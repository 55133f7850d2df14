"""The pods, what the policy makes of each, and the totals and indexes that they count in."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager

from extender.policy.adjustments import NO_ADJUSTMENTS
from extender.policy.discovered import DiscoveredSlo
from extender.policy.document import Mode, Policy
from extender.policy.pod_keys import PLACEHOLDER_KEY, RELEASED_KEY, NamespaceInfo
from extender.policy.resolve import PodPolicy, Resolver
from extender.state.discovery import DiscoveryState
from extender.state.estimates import Estimates
from extender.state.fields import shared
from extender.state.groups import Groups
from extender.state.multisets import Multiset, add_count, file_under
from extender.state.namespaces import is_enabled, why_unadoptable
from extender.state.nodes import Nodes
from extender.state.pod_index import NO_ROW, PodIndex
from extender.state.pod_info import PodInfo
from extender.state.pods import (
    Expected,
    Pod,
    ProfileKey,
    Reservation,
    WorkloadKey,
    group_of,
    profile_key_of,
    slo_names,
    workload_of,
)
from extender.state.volumes import ClaimKey, Volumes


class PodCache:
    def __init__(self, policy: Policy, scheduler_name: str) -> None:
        self.policy = policy  # with the discovered SLOs
        self.policy_version = policy.version  # of the policy as it was written
        self.discovery = DiscoveryState()
        self.adjustments = NO_ADJUSTMENTS
        self.resolver = Resolver(policy, NO_ADJUSTMENTS)
        self.scheduler_name = scheduler_name
        self.nodes = Nodes()
        self.volumes = Volumes(self.nodes)
        self.groups = Groups()
        self.estimates = Estimates()
        self.pods: dict[str, Pod] = {}  # by UID
        self.pods_by_name: dict[str, dict[str, Pod]] = {}  # watched pods, by namespace first
        self.pending: set[Pod] = set()  # ours
        self.released: set[Pod] = set()  # by a surge, of any install
        self.reserved: set[Pod] = set()
        self.our_pods_per_namespace: Counter[str] = Counter()  # and observed ones
        self.pods_per_slo: dict[str, int] = {}
        self.namespaces: dict[str, NamespaceInfo] = {}
        self.system_namespaces = {"kube-system"}  # never adopted or observed
        self.index = PodIndex()
        self.nominated: set[Pod] = set()  # pending, and nominated for a node
        self._by_workload: dict[WorkloadKey, dict[ProfileKey, Multiset[Pod]]] = {}
        self._pending_by_claim: dict[ClaimKey, Multiset[Pod]] = {}

    def describe(self, info: PodInfo) -> Pod:
        """The pod under the current policy. It is not tracked and counts for nothing."""
        workload = shared(workload_of(info, self.policy.revision_labels))
        name = workload.name if workload else info.name
        settings = self.resolver.resolve(info.namespace, info.labels, info.annotations, name)
        if (tracked := self.pods.get(info.uid)) and (tracked.info.node or tracked.is_binding):
            settings = settings.no_higher_than(tracked.settings)
        ours = info.scheduler == self.scheduler_name and PLACEHOLDER_KEY not in info.labels
        observed = self.policy.mode is Mode.OBSERVE and self._is_observed(info, settings)
        is_checked = _is_checked(info, ours or observed)
        key = workload and shared(profile_key_of(workload, info, settings, self.policy.revision_labels))
        group = shared(group_of(info, settings, self.policy.revision_labels))
        pod = Pod(info, settings, group, key, self.estimates.of(key, info, settings, is_checked))
        pod.ours, pod.observed = ours, observed
        return pod

    def settings_on(self, pod: Pod, node_name: str) -> PodPolicy:
        node = self.nodes.get(node_name) if pod.settings.on_pools else None
        return pod.settings.on(node.pool) if node else pod.settings

    def _is_observed(self, info: PodInfo, settings: PodPolicy) -> bool:
        is_chosen = settings.slo is not None or is_enabled(self.namespaces.get(info.namespace))
        is_ours = info.scheduler == self.scheduler_name
        is_excluded = info.namespace in self.system_namespaces or why_unadoptable(info)
        return is_chosen and not is_ours and not is_excluded

    @contextmanager
    def without(self, *pods: Pod) -> Iterator[None]:
        """Take tracked pods out of every total, and count them again as they are on leaving."""
        for pod in pods:
            self._uncount(pod)
        try:
            yield
        finally:
            for pod in pods:
                self._count(pod)

    def set_reservation(self, pod: Pod, reservation: Reservation | None) -> None:
        """Move a tracked pod to its new reservation. The indexes that go by its PodInfo are left alone."""
        self._count_place(pod, -1)
        pod.reservation = reservation
        if not pod.is_binding:
            pod.replaces, pod.admitted_as = "", None
        self._count_place(pod, 1)

    def track(self, pod: Pod) -> None:
        self.pods[pod.info.uid] = pod
        self._count(pod)

    def refresh_estimates(self, workloads: Iterable[WorkloadKey]) -> None:
        for workload in workloads:
            for pod in self.pods_of(workload):
                is_checked = _is_checked(pod.info, pod.is_evaluated)
                expected = self.estimates.of(pod.profile_key, pod.info, pod.settings, is_checked)
                if pod.counted_row is None or _is_same(pod.expected, expected):
                    pod.expected = expected
                else:
                    self.nodes.revise(self.nodes.at(pod.counted_row), pod, expected)

    def slos_without_pods(self) -> set[str]:
        """An object that is kept apart from its pods counts as used where an annotation names its IDs."""
        used = [each for each in self.discovery.slos if each.is_combined and each.name in self.pods_per_slo]
        named = {(tool, name) for slo in used for tool, ids in slo.ids.items() for name in ids}
        return {
            slo.name
            for slo in self.policy.slos
            if slo.name not in self.pods_per_slo
            if not isinstance(slo, DiscoveredSlo)
            or not (
                slo.is_combined or any((tool, name) in named for tool, ids in slo.ids.items() for name in ids)
            )
        }

    def workloads(self) -> list[WorkloadKey]:
        return list(self._by_workload)

    def pods_of(self, workload: WorkloadKey) -> list[Pod]:
        return [pod for pods in self._by_workload.get(workload, {}).values() for pod in pods]

    def profile_keys(self, workload: WorkloadKey) -> list[ProfileKey]:
        return list(self._by_workload.get(workload, ()))

    def pods_like(self, key: ProfileKey) -> Collection[Pod]:
        return self._by_workload.get(key.workload, {}).get(key, ())

    def redescribe(self, pod: Pod, new: Pod) -> None:
        with self.without(pod):
            pod.info, pod.ours, pod.observed, pod.settings = new.info, new.ours, new.observed, new.settings
            pod.group, pod.profile_key, pod.expected = new.group, new.profile_key, new.expected
            if pod.info.node:
                pod.reservation = None

    def _count(self, pod: Pod) -> None:
        self._count_place(pod, 1)
        self._index(pod, 1)

    def _uncount(self, pod: Pod) -> None:
        self._count_place(pod, -1)
        self._index(pod, -1)

    def _count_place(self, pod: Pod, sign: int) -> None:
        if sign > 0:
            name, pod.counted_zone = self._whereabouts(pod)
            pod.counted_row = None
            if name:
                node = self.nodes.ensure(name)
                pod.counted_row, pod.counted_zone = node.row, node.zone
                self.nodes.add_pod(node, pod)
        elif pod.counted_row is not None:
            self.nodes.remove_pod(self.nodes.at(pod.counted_row), pod)
        self.groups.count(pod, sign)
        row = pod.counted_row
        self.index.count(pod.info, row if row is not None and pod.is_assumed else NO_ROW, sign)
        pod.is_counted = sign > 0
        if pod.reservation:
            (self.reserved.add if sign > 0 else self.reserved.remove)(pod)

    def _whereabouts(self, pod: Pod) -> tuple[str, int | None]:
        """The node that a pod is on or headed for, else the zone that its volume keeps for it."""
        if pod.info.node:
            return pod.info.node, None
        # While its victims leave, a preemptor's place must not go to another pod.
        reserved_node = (
            pod.reservation.node if pod.reservation else pod.info.nominated_node if pod.is_pending else ""
        )
        if pod.is_binding or not (pod.info.claims and pod.is_pending):
            return reserved_node, None
        ties = self.volumes.ties_of(pod.info)
        only_zone = min(ties.zones) if ties.zones and len(ties.zones) == 1 else None
        return ties.selected_node or reserved_node, only_zone

    def _index(self, pod: Pod, sign: int) -> None:
        if key := pod.profile_key:
            file_under(by_key := self._by_workload.setdefault(key.workload, {}), key, pod, sign)
            if not by_key:
                del self._by_workload[key.workload]
        for name in slo_names(pod):
            add_count(self.pods_per_slo, name, sign)
        if name := pod.settings.combined_slo:
            file_under(self.discovery.pods_by_combined_slo, name, pod, sign)
        if pod.info.claims and pod.is_pending:
            for claim in set(pod.info.claims):
                file_under(self._pending_by_claim, (pod.info.namespace, claim), pod, sign)
        if RELEASED_KEY in pod.info.labels:
            (self.released.add if sign > 0 else self.released.remove)(pod)
        if pod.info.nominated_node:
            (self.nominated.add if sign > 0 else self.nominated.remove)(pod)
        if pod.ours and pod.is_pending:
            (self.pending.add if sign > 0 else self.pending.remove)(pod)
        if pod.is_evaluated:
            self.our_pods_per_namespace[pod.info.namespace] += sign
            if not self.our_pods_per_namespace[pod.info.namespace]:
                del self.our_pods_per_namespace[pod.info.namespace]


def _is_same(one: Expected, other: Expected) -> bool:
    """Forecasts hold arrays, so they are compared by identity."""
    return one is other or (
        one.forecasts is other.forecasts and one[:2] == other[:2] and one[3:] == other[3:]
    )


def _is_checked(info: PodInfo, is_evaluated: bool) -> bool:
    return is_evaluated and not (info.controller and info.controller.kind == "DaemonSet")
