"""Filter, prioritize and reserve: the decisions that leave a mark on the state."""

import sys
from collections import deque
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import NamedTuple

import numpy as np

from extender._native.shortlist import with_runners_up
from extender.evaluation.demand import LARGE_POD_MARGIN, Verdict
from extender.evaluation.evaluator import Evaluator, LastResort, Scores, Verdicts, passing
from extender.evaluation.live import NodeNames, evaluating, rows_of
from extender.placement.move_reservations import MoveReservations
from extender.placement.preemption_attempts import PreemptionAttempts, Victims, without_victims
from extender.placement.steering import (
    Listed,
    insist_on_packing,
    may_pass_alone,
    may_shorten,
    nodes_that_stay,
    shortlist,
)
from extender.placement.waiting import WaitingPods
from extender.simulation.messages import cause_of_wait, describe_load, describe_refusal
from extender.simulation.simulator import Simulator
from extender.simulation.soft_rules import soft_scores
from extender.state.cluster import Cluster
from extender.state.node_load import TOLERANCE
from extender.state.pod_info import PodInfo
from extender.state.pods import Pod, ReservationKind
from extender.state.predecessors import Predecessor
from extender.state.reservations import RESERVATION_SECONDS, Reservations
from extender.state.table import Rows

_RANKINGS_KEPT = 16
_RUNNERS_UP = 3
_BINDS_IN_FLIGHT = 256
_PASS, _RELAXED = int(Verdict.PASS), int(Verdict.RELAXED)


class Filtered(NamedTuple):
    pod: Pod
    verdicts: Verdicts  # what the scheduler is told
    passed: int
    refusal: Verdict | None = None  # the commonest cause when no node passes, or in Audit when none would
    first_refusal: str = ""  # the numbers, the first time that this process refuses the pod
    shortlist: Listed | None = None  # which of the passing nodes to name, if not all
    cause: str = ""  # what sets this refusal apart from the pod's others

    @property
    def has_its_node(self) -> bool:
        """Whether one node was listed alone, on which the pod counts without waiting for its bind."""
        return self.shortlist is not None and self.pod.watched and self.shortlist.tobytes().count(1) == 1


class Reserved(NamedTuple):
    verdict: Verdict  # by the rules; in Audit the pod is reserved all the same
    is_reserved: bool
    detail: str = ""  # the numbers behind a last resort
    projected: tuple[float, float] | None = None  # the node's CPU and memory with the pod, as shares
    ranking: tuple[tuple[str, int], ...] = ()  # our scores: the chosen node's, then the best of the others
    last_resort: LastResort | None = None
    replaces: Predecessor | None = None


class Ranking(NamedTuple):
    names: NodeNames
    rows: Rows
    scores: Scores

    def around(self, row: int) -> tuple[tuple[str, int], ...]:
        """That node's score, then the best of the others. Empty if it was not scored."""
        best = with_runners_up(self.rows, self.scores, row, _RUNNERS_UP)
        return tuple([(sys.intern(self.names[at]), score) for at, score in best])


class Placer:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.reservations = Reservations(cluster)
        self.waiting = WaitingPods(cluster, self.reservations)
        self.preemptions = PreemptionAttempts(cluster)
        self.move_reservations = MoveReservations(cluster, self.reservations)
        self._rankings: dict[str, Ranking] = {}
        self._audited_last_resorts: deque[str] = deque(maxlen=_BINDS_IN_FLIGHT)  # in Audit no pod waits
        self._guess: tuple[str, NodeNames, Scores, float] | None = None  # not yet counted

    @property
    def auditing(self) -> bool:
        return not self.cluster.policy.enforces

    def evaluating(
        self, pod: Pod, now: float, *, may_relax: bool = True
    ) -> AbstractContextManager[Evaluator]:
        """Returns the pod's evaluator, relaxed if it has waited long enough, with its victims removed."""
        waited = self.waiting.waited(pod, now) if may_relax else None
        victims = self.preemptions.victims_for(pod.info, now)
        if victims is None:
            return evaluating(self.cluster, pod, now, waited, may_relax)
        return self._evaluating_after(victims, pod, now, waited, may_relax)

    def simulator_for(self, pod: PodInfo, now: float) -> Simulator:
        """Returns a simulator in which the pod's preemption victims are gone."""
        simulator, victims = Simulator(self.cluster), self.preemptions.victims_for(pod, now)
        if victims and (node := self.cluster.nodes.get(victims.node)):
            measured = victims.taken_off(self.cluster.nodes.table.measured[:, node.row].tolist())
            for victim in victims.present(self.cluster):
                simulator.snapshot.remove_pod(victim)
            simulator.snapshot.set_measured(node.row, measured)
        return simulator

    @contextmanager
    def _evaluating_after(
        self, victims: Victims, pod: Pod, now: float, waited: float | None, may_waive: bool
    ) -> Iterator[Evaluator]:
        with (
            without_victims(self.cluster, victims),
            evaluating(self.cluster, pod, now, waited, may_waive) as evaluator,
        ):
            yield evaluator

    def filter(self, info: PodInfo, names: NodeNames, now: float, *, shorten: bool = False) -> Filtered:
        """`shorten` asks for a shortlist, where one is sound."""
        self.count_guess(now)
        rows = rows_of(self.cluster, names)
        pod, tracked = self._describe(info)
        if tracked and tracked.is_binding and not self.auditing:
            # An earlier Binding may yet land, so its place cannot be given up for another.
            verdicts = np.where(rows == tracked.counted_row, Verdict.PASS, Verdict.BINDING_ELSEWHERE)
            return self._filtered(pod, rows, verdicts.astype(np.uint8), now)
        if not (tracked and tracked.is_binding):
            self._rankings.pop(info.uid, None)
            if not (tracked and tracked.has_move_reservation):
                self.reservations.release(info.uid, now)
                self.move_reservations.hand_over(pod, now)

        if info.uid in self.waiting.waiters and not self.auditing:
            self.waiting.keep_room_for_higher_priority(pod, now)
        with self.evaluating(pod, now) as evaluator:
            verdicts, resort = evaluator.decide(rows)
            is_deferred = False
            if resort and self.auditing:
                self._audited_last_resorts.append(info.uid)
            elif resort and self.waiting.awaits_better_node(
                pod, evaluator, rows, rows[passing(verdicts)], now
            ):
                verdicts[passing(verdicts)], is_deferred = Verdict.CEILING, True
            self.move_reservations.steer(pod, evaluator.table, rows, verdicts)
            passed = _count_passing(verdicts)
            numbers, cause = "", ""
            if len(rows) and not passed and not is_deferred:
                waiter, cause = self.waiting.waiters.get(info.uid), cause_of_wait(evaluator)
                if waiter is None or cause not in waiter.announced:
                    numbers = describe_refusal(self.cluster, evaluator, pod, rows, verdicts)
            needs_zone = passed and not self.auditing and self.must_choose_zone(pod)
            chosen = keep_one_zone(evaluator, rows, verdicts) if needs_zone else None
            listed = nodes_that_stay(self.cluster, evaluator, rows, verdicts)
            if listed is None and shorten and may_shorten(self.cluster, pod, len(rows), passed):
                listed = self._shorten(pod, evaluator, names, rows, verdicts, now)

        if chosen is not None:
            self.reservations.reserve(pod, ReservationKind.VOLUME, names[chosen], now)
        elif self._guess:  # the best node was passed alone
            if tracked and tracked.reservation:
                self.count_guess(now)
        elif not self.auditing and (passed if listed is None else listed.tobytes().count(1)) == 1:
            # The scheduler does not call prioritize for a single node.
            only = verdicts.argmin() if listed is None else listed.argmax()
            self._expect(info.uid, names[int(only)], now)
        return self._filtered(pod, rows, verdicts, now, numbers, listed, cause)

    def _shorten(
        self, pod: Pod, evaluator: Evaluator, names: NodeNames, rows: Rows, verdicts: Verdicts, now: float
    ) -> Listed | None:
        if not evaluator.has_one_scale or (soft := soft_scores(self.cluster, pod.info, rows)) is None:
            return None
        parts = evaluator.score_parts(rows, verdicts)
        scores = evaluator.rank(parts)
        if not may_pass_alone(self.cluster, pod, rows, parts, soft, best := int(scores.argmax())):
            return shortlist(self.cluster, rows, parts, soft)
        self._remember(pod.info.uid, Ranking(names, rows, scores), scores, now)
        listed = np.zeros(len(rows), np.uint8)
        listed[best] = 1
        return listed

    def _remember(self, uid: str, ranking: Ranking, told: Scores, now: float) -> None:
        self._rankings[uid] = ranking
        if len(self._rankings) > _RANKINGS_KEPT:
            del self._rankings[next(iter(self._rankings))]
        self._guess = uid, ranking.names, told, now

    def prioritize(
        self, info: PodInfo, names: NodeNames, now: float, *, insist: bool = False, lazily: bool = False
    ) -> Scores:
        """`insist` lets a packing strategy outweigh kube-scheduler's default spreading.

        `lazily` counts the pod on its likely node only if another is evaluated before its bind arrives.
        """
        self.count_guess(now)
        rows = rows_of(self.cluster, names)
        pod, tracked = self._describe(info)
        with self.evaluating(pod, now) as evaluator:
            verdicts = np.zeros(len(rows), np.uint8) if self.auditing else evaluator.verdicts(rows)
            scores = evaluator.scores(rows, verdicts)
        told = insist_on_packing(self.cluster, pod, rows, scores) if insist else scores
        self._remember(info.uid, Ranking(names, rows, scores), told, now)
        if not lazily or (tracked and tracked.reservation):
            self.count_guess(now)
        return told

    def expire(self, now: float) -> None:
        self.preemptions.expire(now)
        # A ranking's names hold on to the whole request, with its pod.
        self._rankings = {uid: each for uid, each in self._rankings.items() if uid in self.cluster.pods}

    def count_guess(self, now: float) -> None:
        if self._guess:
            (uid, names, told, made_at), self._guess = self._guess, None
            is_fresh = now - made_at < RESERVATION_SECONDS[ReservationKind.LIKELY]
            if is_fresh and len(told) and told[best := int(told.argmax())]:
                self._expect(uid, names[best], made_at)

    def reserve(self, pod: Pod, node: str, now: float) -> Reserved:
        """Check the rules once more and take the place, with nothing in between."""
        if self._guess and self._guess[0] == pod.info.uid:
            self._guess = None
        in_doubt = pod.is_binding and not self.auditing  # an earlier Binding may have landed
        if in_doubt and pod.reservation and pod.reservation.node != node:
            return Reserved(Verdict.BINDING_ELSEWHERE, is_reserved=False)
        rows = rows_of(self.cluster, [node])
        # Only if filter found nothing better: a node that has filled since is no reason to relax.
        waiter = self.waiting.waiters.get(pod.info.uid)
        may_relax = in_doubt or (waiter is not None and waiter.offered_relaxed)
        may_relax = may_relax or (self.auditing and pod.info.uid in self._audited_last_resorts)
        if pod.watched and pod.reservation and pod.reservation.kind is ReservationKind.LIKELY:
            self.reservations.release(pod.info.uid, now)  # cheaper than setting it aside while evaluating
        with self.evaluating(pod, now, may_relax=may_relax) as evaluator:
            (cpu,), (memory,) = evaluator.projected(rows).tolist()
            verdicts, resort = evaluator.decide(rows)
            verdict, ceiling = Verdict(verdicts.item()), self.cluster.settings_on(pod, node).ceiling
            if (
                verdict is Verdict.PASS
                and (cpu > ceiling[0] or memory > ceiling[1])
                and _is_large(evaluator, rows)
            ):
                resort = LastResort.LARGE_POD
            detail = describe_load(self.cluster, evaluator.by_evidence(), rows) if resort else ""
            evidence = evaluator.evidence
            assert evidence
            predecessor = evidence.succession.predecessor_on(node) if evidence.succession else None
            # A pod on trial counts in flight for its whole estimate, in case that was right.
            usage = evidence.usage if resort and not evidence.is_trial else None
        if resort and not resort.is_relaxation:
            verdict = Verdict.PASS
        is_reserved = verdict.passes or self.auditing
        if is_reserved:
            tracked = self.cluster.pods.get(pod.info.uid, pod)
            if not tracked.info.node:
                tracked.replaces, tracked.admitted_as = predecessor.uid if predecessor else "", usage
            self.reservations.reserve(pod, ReservationKind.BINDING, node, now)
        elif not (in_doubt or pod.has_move_reservation):
            self.reservations.release(pod.info.uid, now)
        ranking = self._rankings.pop(pod.info.uid, None)
        return Reserved(
            verdict,
            is_reserved,
            detail,
            (cpu, memory),
            ranking.around(rows.item()) if ranking else (),
            resort,
            predecessor,
        )

    def awaits_volume(self, pod: Pod) -> bool:
        return bool(pod.info.claims) and self.cluster.volumes.ties_of(pod.info).has_unbound_claim

    def _describe(self, info: PodInfo) -> tuple[Pod, Pod | None]:
        """The pod as the caller has it, and as it is tracked."""
        tracked = self.cluster.pods.get(info.uid)
        is_same = tracked is not None and tracked.watched and tracked.info == info
        return tracked if tracked and is_same else self.cluster.describe(info), tracked

    def must_choose_zone(self, pod: Pod) -> bool:
        """The volume is made before bind is called, so bind would be too late to refuse a zone."""
        return pod.ours and pod.settings.zone_cap is not None and self.awaits_volume(pod)

    def _expect(self, uid: str, node: str, now: float) -> None:
        """Count the pod on its likely node until its bind arrives."""
        pod = self.cluster.pods.get(uid)
        if pod is None or not pod.ours or pod.is_binding or pod.has_move_reservation:
            return
        if pod.reservation is None or pod.reservation.kind is ReservationKind.LIKELY:
            self.reservations.reserve(pod, ReservationKind.LIKELY, node, now)
        elif self.cluster.nodes.ensure(node).zone == pod.counted_zone:
            self.reservations.reserve(pod, ReservationKind.VOLUME, node, now)

    def _filtered(
        self,
        pod: Pod,
        rows: Rows,
        verdicts: Verdicts,
        now: float,
        numbers: str = "",
        listed: Listed | None = None,
        cause: str = "",
    ) -> Filtered:
        passed = _count_passing(verdicts)
        refusal = Verdict(int(np.bincount(verdicts).argmax())) if len(rows) and not passed else None
        if self.auditing:
            return Filtered(pod, np.zeros(len(rows), np.uint8), len(rows), refusal, numbers)
        if pod.ours and refusal is not None:
            self.waiting.refused(pod, rows, now).announced |= {cause} if numbers else set()
            if (
                refusal is Verdict.CEILING
                and pod.info.unschedulable  # the scheduler also nominates a pod that only waits to be bound
                and self.cluster.nodes.row_of.get(pod.info.nominated_node, -2) in rows
            ):
                self.preemptions.refused_where_nominated(pod.info, now)
        elif pod.ours and passed:
            self.waiting.passed(pod, now, relaxed=_PASS not in verdicts.tobytes())
        return Filtered(pod, verdicts, passed, refusal, numbers, listed, cause)


def _is_large(evaluator: Evaluator, rows: Rows) -> bool:
    demand, ceilings = evaluator.demand, evaluator.own_ceilings(rows)
    shares = np.array(demand.estimate)[:, None] / np.maximum(evaluator.table.allocatable[:, rows], 1)
    is_over = evaluator.projected(rows) > ceilings + TOLERANCE
    return not demand.exempt and bool((is_over & (shares >= ceilings - LARGE_POD_MARGIN - TOLERANCE)).any())


def _count_passing(verdicts: Verdicts) -> int:
    codes = verdicts.tobytes()  # counting bytes avoids numpy's cost for each call
    return codes.count(_PASS) + codes.count(_RELAXED)


def keep_one_zone(evaluator: Evaluator, rows: Rows, verdicts: Verdicts) -> int:
    """Refuse every zone but the best node's, and return that node's index."""
    best = int(evaluator.scores(rows, verdicts).argmax())
    zones = evaluator.table.zone[rows]
    verdicts[passing(verdicts) & (zones != zones[best])] = Verdict.OTHER_ZONE
    return best
