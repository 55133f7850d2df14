"""The pods that a new pod can replace, so that its workload does not grow by it.

    a bound pod --+-- a pod of another revision is bound beside it (surge) --> replaced
                  +-- it starts to leave --> a predecessor --+-- a pod is bound --> replaced
                                                             +-- no pod is still to come --> forgotten

A replacement's Binding names its predecessor, so every replica and every later process counts it once.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

from extender.state.estimates import current_usage
from extender.state.fields import Amounts
from extender.state.multisets import Multiset
from extender.state.pods import Pod, ProfileKey, WorkloadKey, is_similar_size

# A controller replaces a pod at once. One that has not by then has scaled in.
REST_SECONDS = 30.0
# An eviction is never a scale-in, and a Job waits for up to 6 minutes before it tries again.
# A StatefulSet also waits out minReadySeconds between one pod and the next.
_LONG_REST_SECONDS = 600.0
_CHECK_SECONDS = 5.0

PodsByWorkload = Mapping[WorkloadKey, Mapping[ProfileKey, Multiset[Pod]]]


@dataclass(frozen=True, slots=True)
class Predecessor:
    uid: str
    name: str
    key: ProfileKey
    node: str
    request: Amounts
    usage: Amounts  # its estimate, where it has no reading
    measured_at: float | None
    peak: Amounts  # the most that it is known to use


@dataclass(slots=True)
class _Place:
    predecessor: Predecessor
    left_at: float
    until: float


class Predecessors:
    def __init__(self, pods: PodsByWorkload) -> None:
        self._pods = pods
        self._departed: dict[WorkloadKey, dict[str, _Place]] = {}  # by UID
        self._check_at = 0.0

    def describe(self, pod: Pod, fresh_since: float) -> Predecessor:
        """Returns a bound pod as it is now."""
        assert pod.profile_key
        readings = current_usage([pod], pod.request, fresh_since)
        usage, peak = [], []
        for used, estimate, request in zip(readings, pod.estimate, pod.request, strict=True):
            usage.append(estimate if used is None else round(used))
            peak.append(max(usage[-1], estimate if estimate > request else 0))
        return Predecessor(
            uid=pod.info.uid,
            name=pod.info.name,
            key=pod.profile_key,
            node=pod.info.node,
            request=pod.request,
            usage=(usage[0], usage[1]),
            measured_at=None if readings == (None, None) else pod.usage_at,
            peak=(peak[0], peak[1]),
        )

    def departed_for(self, pod: Pod) -> list[Predecessor]:
        """The pods that have left or are leaving, and that this pod may replace."""
        key = pod.profile_key
        if not (self._departed and key and (places := self._departed.get(key.workload))):
            return []
        found = [each.predecessor for each in places.values()]
        if keeps_its_name(pod):
            found = [each for each in found if each.name == pod.info.name]
        elif not key.revision:  # then size alone tells the roles of one owner's pods apart
            found = [each for each in found if is_similar_size(each.key, key)]
        taken = {each.replaces for each in self._siblings(pod)} if found else ()
        return [each for each in found if each.uid not in taken]

    def running_for(self, pod: Pod) -> list[Pod]:
        """The pods of other revisions that a surging rollout will remove once this pod is Ready."""
        key = pod.profile_key
        by_key = self._pods.get(key.workload, {}) if key and key.revision else {}
        others = [pods for other, pods in by_key.items() if key and other.revision not in ("", key.revision)]
        if not others or keeps_its_name(pod) or pod.info.template.runs_to_completion or pod.stays_on_its_node:
            return []
        siblings = self._siblings(pod)
        taken = {each.replaces for each in siblings}
        running = {each.info.uid: each for each in siblings if each.info.node}
        # A rollout goes one way. Where its revisions grow at each other's cost, the workload scales out.
        for uid in taken & running.keys():
            if key and (other := running[uid].profile_key) and other.revision == key.revision:
                return []
        unreplaced = running.keys() - taken
        # A pod whose own predecessor still runs is the surge, and has no place to pass on.
        return [
            each
            for pods in others
            for each in pods
            if each.info.uid in unreplaced and each.replaces not in running
        ]

    def may_have_one(self, pod: Pod) -> bool:
        """A quick test, which errs towards yes."""
        workload = pod.workload
        return workload is not None and (workload in self._departed or len(self._pods.get(workload, ())) > 1)

    def candidates_for(self, pod: Pod) -> Sequence[Predecessor | Pod]:
        """Empty if the pod would make its workload grow."""
        return (self.departed_for(pod) or self.running_for(pod)) if self.may_have_one(pod) else ()

    def note_bound(self, pod: Pod, is_new: bool) -> None:
        """Call it when the watch first shows the pod on a node. `is_new` if it was shown without one."""
        pod.replaces = pod.info.replaces or pod.replaces
        if is_new and not pod.replaces and (found := self.candidates_for(pod)):
            chosen = max(found, key=lambda each: node_of(each) == pod.info.node)
            pod.replaces = chosen.info.uid if isinstance(chosen, Pod) else chosen.uid
        if pod.replaces and pod.workload:
            self.forget(pod.workload, pod.replaces)

    def note_leaving(self, pod: Pod, fresh_since: float, now: float) -> None:
        """Call it once, when a pod starts to terminate or is gone without that."""
        info = pod.info
        is_finished = info.template.runs_to_completion and not (info.terminating or info.disruption)
        # The place of a pod that made room belongs to the pod that it made room for.
        has_made_room = pod.makes_room or info.disruption.startswith("Preemption")
        if not (info.node and pod.workload) or is_finished or has_made_room or pod.stays_on_its_node:
            return
        for other in self._siblings(pod) if len(self._pods[pod.workload]) > 1 else ():
            if other.info.node and (other.replaces == info.uid or other.info.uid == pod.replaces):
                return
        seconds = _LONG_REST_SECONDS if info.disruption else REST_SECONDS
        self._add(_Place(self.describe(pod, fresh_since), now, now + seconds))

    def _add(self, place: _Place) -> None:
        self._departed.setdefault(place.predecessor.key.workload, {}).setdefault(place.predecessor.uid, place)

    def forget(self, workload: WorkloadKey, uid: str) -> None:
        if places := self._departed.get(workload):
            places.pop(uid, None)
            if not places:
                del self._departed[workload]

    def size_of(self, workload: WorkloadKey) -> int:
        """How many pods the workload has on nodes, with those that have yet to be replaced."""
        bound = sum(bool(each.info.node) and not each.info.terminating for each in self._all(workload))
        return bound + len(self._departed.get(workload, ()))

    def restore(self, predecessor: Predecessor, size: int, now: float) -> None:
        """Take a pod that an earlier process knew, when its workload had this size."""
        workload, uid = predecessor.key.workload, predecessor.uid
        is_accounted_for = any(uid in (each.info.uid, each.replaces) for each in self._all(workload))
        if not is_accounted_for and self.size_of(workload) < size:
            self._add(_Place(predecessor, -math.inf, now + REST_SECONDS))

    def departed(self) -> Iterator[tuple[Predecessor, float]]:
        """Each comes with the time at which it left."""
        return (
            (each.predecessor, each.left_at) for places in self._departed.values() for each in places.values()
        )

    def expire(self, now: float) -> None:
        if now < self._check_at:
            return
        self._check_at = now + _CHECK_SECONDS
        for workload, places in list(self._departed.items()):
            for place, seconds in self._awaited(workload, now):
                place.until = max(place.until, now + seconds)
            for uid in [uid for uid, each in places.items() if now >= each.until]:
                self.forget(workload, uid)

    def _awaited(self, workload: WorkloadKey, now: float) -> list[tuple[_Place, float]]:
        """The places for which a pod may still come, as far as the pods show, and how long to keep each."""
        places, pods = self._departed[workload], {each.info.uid: each for each in self._all(workload)}
        staying = [each for each in pods.values() if not each.info.terminating]
        uids = {each.info.uid for each in staying}
        found = [each for uid, each in places.items() if uid in pods]
        if workload.kind == "StatefulSet":  # it creates a pod only when those before it are Ready
            if found or not all(each.info.ready for each in staying):
                return [(each, _LONG_REST_SECONDS) for each in places.values()]
        elif workload.kind == "app":
            names = {each.info.name for each in staying}
            found += [each for each in places.values() if each.predecessor.name in names]
        elif (pods and not staying) or any(  # Recreate waits for the last old pod to go
            each.info.node and not each.info.ready and now < each.flight_until for each in staying
        ):
            found = list(places.values())
        elif count := sum(not each.info.node or each.replaces in uids for each in staying):
            found += list(places.values())[-count:]  # one for each waiting pod, and for each of a surge
        return [(each, REST_SECONDS) for each in found]

    def _siblings(self, pod: Pod) -> list[Pod]:
        """The other pods of its workload that are not leaving."""
        uid = pod.info.uid
        return [
            each for each in self._all(pod.workload) if not each.info.terminating and each.info.uid != uid
        ]

    def _all(self, workload: WorkloadKey | None) -> Iterable[Pod]:
        return chain.from_iterable(self._pods.get(workload, {}).values()) if workload else ()


def node_of(candidate: Predecessor | Pod) -> str:
    return candidate.info.node if isinstance(candidate, Pod) else candidate.node


def keeps_its_name(pod: Pod) -> bool:
    """Whether only a pod of the same name can be its replacement."""
    return pod.info.controller is None or pod.info.controller.kind == "StatefulSet"
