"""Pods that we refused, and when to ask the scheduler to try them again.

The scheduler retries on cluster events, but hears nothing of falling load, a new policy or `relaxAfter`.
"""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass

import numpy as np

from extender.evaluation.evaluator import Evaluator, LastResort, passing
from extender.evaluation.evidence import GUESS_SECONDS
from extender.simulation.diagnosis import rows_in
from extender.simulation.simulator import Simulator
from extender.state.cluster import Cluster
from extender.state.node_columns import Mask
from extender.state.pod_info import PodInfo
from extender.state.pods import Pod, ReservationKind
from extender.state.predecessors import keeps_its_name
from extender.state.reservations import Reservations
from extender.state.table import Rows

# kube-scheduler stops looking once it has found this many feasible nodes, or more in a large cluster.
SMALLEST_SAMPLE = 100
_SWEEPS = 3
_MOST_LOOKED_AT, _MOST_EVALUATED = 250, 16  # waiting pods, in one filter call. Like pods are evaluated once
_ANSWER_SECONDS = 2.0  # time for the scheduler to act on a wake-up
_LONGEST_PAUSE = 300.0
_UNWATCHED_SECONDS = 60.0


@dataclass(slots=True)
class Waiter:
    """Sets of nodes are bit masks of rows: thousands of pods may wait on thousands of nodes."""

    info: PodInfo
    first_refused_at: float | None
    last_refused_at: float
    offered: int | None = None  # None when the scheduler may know of other feasible nodes
    ever_offered: int = 0
    woken_for: int = 0
    prompt_wakes: int = 1  # how many come without a pause; enough to sweep the cluster
    samples_refused: int = 0
    samples_deferred: int = 0
    wakes: int = 0  # since a node last became a reason to hope
    next_wake_at: float = -math.inf
    announced: frozenset[str] = frozenset()  # the causes for which this process has reported a refusal
    was_watched: bool = (
        True  # at its last refusal. If not, the watch may not have shown its predecessor leave
    )
    recorded: bool = False  # first_refused_at has been written to the pod
    offered_relaxed: bool = False
    is_due: bool = False  # it was given room ahead of the waker's turn, and has yet to be woken

    def pause(self) -> float:
        return min(_ANSWER_SECONDS * 2.0 ** min(max(self.wakes - self.prompt_wakes, 0), 16), _LONGEST_PAUSE)


class WaitingPods:
    def __init__(self, cluster: Cluster, reservations: Reservations) -> None:
        self._cluster = cluster
        self._reservations = reservations
        self.waiters: dict[str, Waiter] = {}
        self._room_kept_for: tuple[int, float] = (-1, math.inf)  # the nodes' samples, and above what priority
        self.on_first_refusal: Callable[[Pod], None] = lambda pod: None

    def waited(self, pod: Pod, now: float) -> float | None:
        """The time since the pod's first refusal."""
        waiter = self.waiters.get(pod.info.uid)
        since = (waiter and waiter.first_refused_at) or pod.info.first_refused_at
        return None if since is None else now - since

    def refused(self, pod: Pod, rows: Rows, now: float) -> Waiter:
        waiter = self._waiter_for(pod.info, now)
        if waiter.first_refused_at is None:
            waiter.first_refused_at = now
            self.on_first_refusal(pod)
        node_count = self._cluster.nodes.known_count
        known = rows[rows >= 0]
        offered = self._bits(known)
        is_complete = len(known) == len(rows) and not SMALLEST_SAMPLE <= len(rows) < node_count
        waiter.info, waiter.last_refused_at, waiter.offered_relaxed = pod.info, now, False
        waiter.was_watched = pod.watched
        waiter.offered = offered if is_complete else None
        waiter.ever_offered |= offered
        # These just failed, so each is news when it next passes.
        waiter.woken_for &= ~offered
        is_sample = SMALLEST_SAMPLE <= len(rows) < node_count
        waiter.samples_refused = waiter.samples_refused + 1 if is_sample else 0
        waiter.prompt_wakes = _SWEEPS * math.ceil(node_count / len(rows)) if is_sample else 1
        if waiter.wakes < waiter.prompt_wakes:
            waiter.next_wake_at = now
        return waiter

    def passed(self, pod: Pod, now: float, *, relaxed: bool) -> None:
        if relaxed or pod.info.uid in self.waiters:
            waiter = self._waiter_for(pod.info, now)
            waiter.offered_relaxed = relaxed
            waiter.next_wake_at = now + _ANSWER_SECONDS

    def adopt_pending(self, now: float) -> None:
        """Take over the pods that an earlier process may have refused."""
        for pod in self._cluster.pending:
            if pod.info.unschedulable or pod.info.first_refused_at is not None:
                self._waiter_for(pod.info, now)

    def by_urgency(self) -> list[str]:
        return sorted(self.waiters, key=self._urgency)

    def _urgency(self, uid: str) -> tuple[int, bool, float]:
        """By priority as in the scheduler's queue, then pods that never relax, then the longest waiting."""
        waiter, pod = self.waiters[uid], self._cluster.pods.get(uid)
        may_relax = pod is None or pod.settings.relax_after < math.inf
        return -waiter.info.priority, may_relax, waiter.first_refused_at or math.inf

    def should_wake(self, uid: str, now: float, infeasible: set[Hashable] | None = None) -> bool:
        """Whether the pod would now pass and is due a try. If so, its room is kept from the pods behind it.

        Forgets a pod that no longer waits. `infeasible` saves evaluating a pod that is like one with no node.
        """
        waiter, pod = self.waiters.get(uid), self._cluster.pods.get(uid)
        if waiter is None:
            return False
        if pod is None or not pod.is_pending:
            # A pod that the watch has not shown yet is given time to appear.
            if pod is not None or now - waiter.last_refused_at > _UNWATCHED_SECONDS:
                del self.waiters[uid]
            return False
        if waiter.is_due:
            waiter.is_due = False
            return True
        if pod.reservation and not pod.has_move_reservation:
            return False
        if not waiter.was_watched and pod.watched:
            waiter.was_watched = True
            if self._cluster.predecessors.departed_for(pod):
                return True  # so that a refusal can say what its predecessor has to do with it
        equivalence_class = self._equivalence_class(pod, waiter, now)
        feasible, best = (
            (0, None)
            if infeasible and equivalence_class in infeasible
            else self._feasible_nodes(pod, waiter, now)
        )
        if not feasible and infeasible is not None:
            infeasible.add(equivalence_class)
        is_news = bool(feasible & ~waiter.woken_for)
        # A node that was never offered may well be tainted, so its ups and downs are news only once.
        waiter.woken_for &= feasible | ~waiter.ever_offered
        if not feasible or (now < waiter.next_wake_at and not is_news):
            return False
        waiter.woken_for |= feasible
        waiter.wakes = 1 if is_news else waiter.wakes + 1
        waiter.next_wake_at = now + waiter.pause()
        # A pod that the scheduler keeps refusing, by a rule that we cannot know, must not keep the room.
        is_prompt = waiter.wakes <= waiter.prompt_wakes and waiter.first_refused_at is not None
        if best is not None and is_prompt and not pod.reservation:
            self._reservations.reserve(pod, ReservationKind.WOKEN, self._cluster.nodes.at(best).name, now)
        return True

    def keep_room_for_higher_priority(self, pod: Pod, now: float) -> None:
        """The scheduler also retries pods by itself, and after a sample it may be ahead of the waker."""
        samples, priority = self._cluster.nodes.samples_taken, pod.info.priority
        if samples == self._room_kept_for[0] and priority >= self._room_kept_for[1]:
            return
        self._room_kept_for = samples, priority
        higher = [uid for uid, each in self.waiters.items() if each.info.priority > priority]
        infeasible: set[Hashable] = set()
        due = 0
        for uid in sorted(higher, key=self._urgency)[:_MOST_LOOKED_AT]:
            if due + len(infeasible) < _MOST_EVALUATED and self.should_wake(uid, now, infeasible):
                self.waiters[uid].is_due, due = True, due + 1

    def has_unseen_room(self, pod: Pod, ruled_out: Rows, now: float) -> bool:
        """Whether we just refused a mere sample, while a node that the scheduler has not reached passes."""
        waiter = self.waiters.get(pod.info.uid)
        if waiter is None or now - waiter.last_refused_at > _ANSWER_SECONDS:
            return False
        # After one sweep of the cluster, such a node must be one that the scheduler rules out.
        if not 0 < waiter.samples_refused <= waiter.prompt_wakes // _SWEEPS:
            return False
        seen = waiter.ever_offered | self._bits(ruled_out[ruled_out >= 0])
        return bool(self._feasible_nodes(pod, waiter, now)[0] & ~seen)

    def awaits_better_node(
        self, pod: Pod, evaluator: Evaluator, rows: Rows, passed: Rows, now: float
    ) -> bool:
        """Whether to put off a last resort, since the rows are a sample that lacks a better node.

        That is one under the ceiling, or the predecessor's own. It lasts for one sweep of the cluster.
        """
        nodes, waiter = self._cluster.nodes, self.waiters.get(pod.info.uid)
        if not SMALLEST_SAMPLE <= len(rows) < nodes.known_count:
            return False
        if waiter and waiter.samples_deferred >= math.ceil(nodes.known_count / len(rows)):
            return False
        everywhere = rows_in(Simulator(self._cluster).filter(pod).feasible)
        verdicts, resort = evaluator.decide(everywhere)
        best = everywhere[passing(verdicts)]
        if resort is LastResort.REPLACEMENT and evaluator.evidence and evaluator.evidence.replacement:
            own = np.intersect1d(evaluator.evidence.replacement.own_rows, everywhere)
            if not np.isin(best, own).any() or np.isin(passed, own).any():
                return False
        elif resort:
            return False
        if not len(best) or np.isin(best, rows).any():
            return False
        self._waiter_for(pod.info, now).samples_deferred += 1
        return True

    def woken(self, uid: str) -> None:
        waiter = self.waiters.get(uid)
        if waiter and waiter.first_refused_at is None:
            # Adopted on suspicion: if the refusal was ours, the scheduler now asks again.
            del self.waiters[uid]

    def _waiter_for(self, info: PodInfo, now: float) -> Waiter:
        if info.uid not in self.waiters:
            # Anyone can write the annotation. A time yet to come would put off relaxing until then.
            since = info.first_refused_at and min(info.first_refused_at, now)
            self.waiters[info.uid] = Waiter(info, since, now)
        return self.waiters[info.uid]

    def _equivalence_class(self, pod: Pod, waiter: Waiter, now: float) -> Hashable:
        info, waited = pod.info, self.waited(pod, now)
        if info.claims or info.nominated_node or pod.reservation:
            return info.uid
        may_relax = tuple(waited is not None and waited >= after for after in pod.settings.relax_afters)
        is_overdue = any(may_relax) or (waited is not None and waited >= GUESS_SECONDS)
        is_selected = info.template.rules.depends_on_pods or bool(self._cluster.index.may_repel(info))
        needs = (
            pod.estimate,
            info.request,
            info.priority,
            info.template,
            is_selected and (info.namespace, id(info.labels)),
        )
        siblings = (pod.group, info.controller) if pod.settings.zone_cap else None
        has_guess = is_overdue and (pod.estimate != pod.request or any(pod.settings.estimate))
        may_replace = self._cluster.predecessors.may_have_one(pod)
        name = may_replace and keeps_its_name(pod) and info.name
        history = (pod.profile_key, name, is_overdue) if has_guess or may_replace else None
        namespace = info.namespace in self._cluster.nodes.load_in_namespace and info.namespace
        return (*needs, id(pod.settings), namespace, siblings, may_relax, waiter.offered, history)

    def _feasible_nodes(self, pod: Pod, waiter: Waiter, now: float) -> tuple[int, int | None]:
        """The nodes that both the scheduler and we would give the pod, and the best of them."""
        offered = None if waiter.offered is None else self.mask_of(waiter.offered)
        with Simulator(self._cluster).diagnosing(
            pod, now, among=offered, waited=self.waited(pod, now)
        ) as found:
            if not self._cluster.policy.enforces:
                return self._bits(found.rows), None
            return self._bits(found.passing), found.best()

    def mask_of(self, bits: int) -> Mask:
        size = len(self._cluster.nodes.table)
        return np.unpackbits(
            np.frombuffer(bits.to_bytes(size // 8, "little"), np.uint8), bitorder="little"
        ).view(np.bool_)

    def _bits(self, rows: Rows) -> int:
        bits = np.zeros(len(self._cluster.nodes.table), np.bool_)
        bits[rows] = True
        return int.from_bytes(np.packbits(bits, bitorder="little").tobytes(), "little")
