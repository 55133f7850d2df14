"""Everything known about the cluster, taken from the watches and the pollers one change at a time."""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from operator import attrgetter

from extender._native.pods import FIELDS
from extender.policy.adjustments import Adjustments
from extender.policy.amounts import ZoneCap
from extender.policy.discovered import is_self_given
from extender.policy.document import Mode, Policy
from extender.policy.pod_keys import NamespaceInfo
from extender.state.autoscalers import Autoscalers
from extender.state.hpas import Hpa
from extender.state.lifecycle import boot_time, end_flight_if_overdue, note_progress, predates
from extender.state.namespaces import Unadoptable, is_enabled, why_unadoptable
from extender.state.node_info import NodeInfo
from extender.state.node_load import NodeLoad
from extender.state.pod_cache import PodCache
from extender.state.pod_info import PodInfo
from extender.state.pods import Pod, ProfileKey
from extender.state.predecessors import Predecessors
from extender.state.reclassification import Reclassification
from extender.state.samples import PodSample
from extender.state.volumes import NO_CLAIM, Claim, ClaimKey, Volume
from extender.state.zone_outages import ZoneOutages
from extender.state.zone_reservations import ZoneReservations

_DELETIONS_KEPT = 1000
_POLLS_REMEMBERED = 120  # of the nodes, in a pod's usual usage: half an hour by default

# Once a pod counts on its node, no total depends on these.
_INCIDENTAL = {
    *("node", "nominated_node", "replaces", "ready", "disruption"),
    *("stuck", "stage_since", "running_since", "ready_since"),
    *("unschedulable", "scheduler_message", "first_refused_at"),
}
_what_counts = attrgetter(*(field for field in FIELDS if field not in _INCIDENTAL))


class Cluster(PodCache):
    def __init__(self, policy: Policy, scheduler_name: str) -> None:
        super().__init__(policy, scheduler_name)
        self.reclassification = Reclassification(self)
        self.node_load = NodeLoad(self.nodes, lambda: self.policy)
        self.outages = ZoneOutages(self.nodes)
        self.autoscalers = Autoscalers(self.nodes, lambda: self.policy)
        self.zone_reservations = ZoneReservations(self.pods_by_name)
        self.predecessors = Predecessors(self._by_workload)
        self.device_classes: dict[str, str] = {}  # by name: the extended resource that it serves, if any
        self.hpas: dict[tuple[str, str], Hpa] = {}  # by namespace and name
        self.attach_limits: dict[str, tuple[tuple[str, int], ...]] = {}  # by node
        self.listed: set[str] = (
            set()
        )  # the resources that have been read whole, so that a missing one is absent
        self.scheduler_wrote_at = 0.0  # when our scheduler was last seen to leave a pod without a node
        self.awaits_first_sample = False  # the source is slow, but has not failed
        # The scheduler may ask about such a pod just after its deletion.
        self.deleted_with_claims: deque[str] = deque(maxlen=_DELETIONS_KEPT)
        # Told when a pod starts to terminate and when it is gone, once every total is right again.
        self.on_leaving: Callable[[Pod, float], None] = lambda pod, now: None
        # Told when the watch shows an observed pod bound, while it does not yet count on that node.
        self.on_observed_binding: Callable[[Pod, str], None] = lambda pod, node: None
        self._leaving: set[Pod] = set()

    def would_adopt(self, info: PodInfo) -> bool:
        """Whether a new pod like this is given to our scheduler."""
        is_wanted = self.policy.mode is not Mode.OBSERVE and is_enabled(self.namespaces.get(info.namespace))
        return is_wanted and not self.why_unadoptable(info)

    def why_unadoptable(self, info: PodInfo) -> Unadoptable | None:
        """For a pod of a namespace that has opted in."""
        if info.namespace in self.system_namespaces:
            return Unadoptable.OPTED_OUT
        names = (name for name, _ in info.template.other_requests)
        is_unlisted = not all(self.nodes.is_listed(name) or self.is_served_by_dra(name) for name in names)
        return why_unadoptable(info) or (Unadoptable.UNLISTED_RESOURCE if is_unlisted else None)

    def is_served_by_dra(self, resource: str) -> bool:
        return (
            resource.startswith("deviceclass.resource.kubernetes.io/")
            or resource in self.device_classes.values()
        )

    def put_pod(self, info: PodInfo, now: float, resource_version: str = "") -> None:
        """Take a pod from the watch."""
        if info.finished:
            self.remove_pod(info.uid, now)
            return
        pod = self.pods.get(info.uid)
        is_new = pod is None or not pod.watched
        if is_new and (namesake := self.pods_by_name.get(info.namespace, {}).get(info.name)):
            self.remove_pod(namesake.info.uid, now)

        was_bound = pod is not None and bool(pod.info.node)
        if pod is None:
            pod = self.describe(info)
            note_progress(pod, None, self._booted_at(info.node), now)
            self.track(pod)
        elif is_new or info != pod.info:
            info.share_names(pod.info)
            if pod.observed and info.node and not pod.info.node:
                self.on_observed_binding(pod, info.node)
            before = pod.info if pod.watched or info.node else None
            if pod.ours and not info.node and info.scheduler_message != pod.info.scheduler_message:
                self.scheduler_wrote_at = now
            if self._counts_as_before(pod, info):
                self._settle(pod, info)
            elif info != pod.info:
                self.redescribe(pod, self.describe(info))
            note_progress(pod, before, self._booted_at(info.node), now)
            self._update_in_flight(pod)
        if info.node and not was_bound:
            self.predecessors.note_bound(pod, is_new=pod.watched)
        pod.watched = True
        pod.resource_version = resource_version if pod.ours and not info.node else ""
        self.pods_by_name.setdefault(info.namespace, {})[pod.info.name] = pod
        if info.terminating:
            self._note_leaving(pod, now)
            self.on_leaving(pod, now)

    def _booted_at(self, name: str) -> float:
        node = self.nodes.get(name)
        return node.booted_at if node else -math.inf

    def _counts_as_before(self, pod: Pod, info: PodInfo) -> bool:
        """True of most events: a Binding that lands where it was reserved, or a change of readiness."""
        is_there = pod.is_assumed and self.nodes.row_of.get(info.node, -1) == pod.counted_row
        return is_there and info.labels is pod.info.labels and _what_counts(info) == _what_counts(pod.info)

    def _settle(self, pod: Pod, info: PodInfo) -> None:
        self._index(pod, -1)
        self.reserved.discard(pod)
        pod.info, pod.reservation = info, None
        self._index(pod, 1)

    def remove_pod(self, uid: str, now: float) -> None:
        pod = self.pods.pop(uid, None)
        if pod is None:
            return
        self._note_leaving(pod, now)
        self._leaving.remove(pod)
        if pod.profile_key:
            self.estimates.note_gone(pod.profile_key, pod, now)
        # Another scheduler's requests say too little of what its pod used.
        if pod.info.node and pod.counted_row is not None and (pod.is_evaluated or pod.usage):
            self.nodes.note_departure(self.nodes.at(pod.counted_row), pod, now)
        self._uncount(pod)
        if pod.usage and (key := pod.profile_key) and not any(each.usage for each in self.pods_like(key)):
            self.estimates.note_stopped(key)
            self.refresh_estimates([key.workload])
        pod.reservation = None
        if pod.watched:
            neighbours = self.pods_by_name[pod.info.namespace]
            del neighbours[pod.info.name]
            if not neighbours:
                del self.pods_by_name[pod.info.namespace]
        self.on_leaving(pod, now)

    def _note_leaving(self, pod: Pod, now: float) -> None:
        if pod not in self._leaving:
            self._leaving.add(pod)
            self.predecessors.note_leaving(pod, self.node_load.fresh_since(now), now)
        self.zone_reservations.keep(pod, now)
        if pod.watched and pod.ours and pod.info.claims and not pod.info.node:
            self.deleted_with_claims.append(pod.info.uid)

    def put_node(self, name: str, info: NodeInfo | None, now: float) -> None:
        """Take a node from the watch; None for one that was deleted."""
        node = self.nodes.ensure(name)
        info = info and info._replace(attach_limits=self.attach_limits.get(name, ()))
        if info == node.info:
            return
        old, zones = node.info, self.nodes.topology.zones()
        if info and (old is None or old.taints != info.taints):
            node.tainted_at = now
        before = self.volumes.zones_by_label(old, info)
        on_node = list(node.pods)
        with self.without(*on_node):
            self.nodes.describe(node, info, self.policy)
            if info and (booted_at := boot_time(old, info, now)) > node.booted_at:
                node.booted_at = booted_at
                for pod in on_node:
                    if pod.info.node:
                        note_progress(pod, pod.info, booted_at, now)
        self.autoscalers.put_node(name, info)
        # A Pending pod counts in its volume's zone, which is known only from the nodes that the volume fits.
        claims: Iterable[ClaimKey] = self._pending_by_claim
        if zones == self.nodes.topology.zones():
            after = self.volumes.zones_by_label(old, info)
            asking = set(
                self.volumes.claims_asking_for(each for each in after if after[each] != before[each])
            )
            claims = claims if NO_CLAIM in asking else asking  # a claim can name a volume that names none yet
        for pod in {pod for claim in claims for pod in self._pending_by_claim.get(claim, ())}:
            self._count_place(pod, -1)
            self._count_place(pod, 1)

    def put_attach_limits(self, name: str, limits: tuple[tuple[str, int], ...] | None, now: float) -> None:
        self.attach_limits.pop(name, None)
        if limits:
            self.attach_limits[name] = limits
        if (node := self.nodes.get(name)) and node.info:
            self.put_node(name, node.info, now)

    def put_namespace(self, name: str, info: NamespaceInfo | None) -> None:
        self.namespaces.pop(name, None)
        if info:
            self.namespaces[name] = info
        self.reclassification.namespace_changed(name)

    def put_claim(self, key: ClaimKey, claim: Claim | None) -> None:
        with self.without(*self._pending_by_claim.get(key, ())):
            if claim is None:
                self.volumes.claims.pop(key, None)
            else:
                self.volumes.claims[key] = claim

    def put_volume(self, name: str, volume: Volume | None) -> None:
        known = volume or self.volumes.volumes.get(name)
        with self.without(*(self._pending_by_claim.get(known.claim, ()) if known else ())):
            self.volumes.put(name, volume)

    def set_policy(self, policy: Policy) -> None:
        """All at once. Whatever also answers the scheduler takes the steps of `reclassification` instead."""
        list(self.reclassification.change(policy, policy.version))
        list(self.reclassify_outdated())

    def set_adjustments(self, adjustments: Adjustments) -> None:
        """They apply at once to the pods being placed. `reclassify_outdated` takes them to those on nodes."""
        if adjustments != self.adjustments:
            self.adjustments = adjustments
            self.reclassification.adjustments_changed()

    def reclassify_outdated(self) -> Iterator[None]:
        return self.reclassification.catch_up()

    def may_yet_discover(self, slo: str) -> bool:
        """Whether an SLO of this name may be missing, or lack a budget, for want of a list."""
        return is_self_given(slo) and not self.policy.discovery.tools <= self.discovery.listed

    def record_pod_usage(self, namespace: str, samples: Iterable[PodSample], now: float) -> None:
        pods, stale_after = self.pods_by_name.get(namespace, {}), self.policy.utilization.stale_after
        running: dict[ProfileKey, list[Pod]] = defaultdict(list)
        memory_seconds = _POLLS_REMEMBERED * self.policy.utilization.interval
        for sample in samples:
            pod = pods.get(sample.name)
            if pod is None or now - sample.taken_at > stale_after:
                continue
            if predates(sample, pod, self._booted_at(pod.info.node)):
                continue
            if pod.usage_at < (pod.started_at or 0) + pod.settings.warm_up:
                pod.usage = None  # what it used while it started is not usual
            pod.note_usage((sample.cpu, sample.memory), sample.taken_at, memory_seconds)
            if pod.counted_row is not None:
                self.nodes.revise_in_flight(self.nodes.at(pod.counted_row), pod)
            if pod.profile_key and not pod.info.terminating and pod.usage != (None, None):
                running[pod.profile_key].append(pod)
        # The oldest first, so that a revision starts from the one before it.
        for key in sorted(running, key=lambda key: running[key][0].stage_since):
            self.estimates.learn(key, running[key], now)
        self.refresh_estimates({key.workload for key in running})

    def zone_cap(self, cap: ZoneCap, group_size: int, outages: ZoneOutages | None = None) -> int:
        return cap.limit(group_size, (outages or self.outages).widening(cap, self.policy))

    def tidy(self, now: float) -> None:
        self.zone_reservations.expire(now)
        self.predecessors.expire(now)
        self.refresh_estimates(self.estimates.expire(now))
        for pod in self.nodes.pods_in_flight():
            if end_flight_if_overdue(pod, now):
                self._update_in_flight(pod)
        self.nodes.drop_unused()

    def _update_in_flight(self, pod: Pod) -> None:
        if pod.is_counted and pod.counted_row is not None:
            self.nodes.update_in_flight(self.nodes.at(pod.counted_row), pod)
