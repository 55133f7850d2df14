"""Pending pods by workload, each with its cause."""

import heapq
import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from extender._proto import status_pb2 as pb
from extender.evaluation.demand import REASONS, Verdict
from extender.evaluation.evaluator import passing
from extender.inspection.rpc.messages import verdict_named
from extender.placement.placer import Placer
from extender.placement.preemption_attempts import awaits_victims
from extender.simulation.diagnosis import rows_in
from extender.simulation.messages import HEADLINES, describe_briefly, describe_estimates, describe_replacement
from extender.state.pods import Pod, ReservationKind
from extender.wording import one_line

MAX_WORKLOADS = 50
# After the causes, the scheduler's message goes on to what each way of making room had to say.
_AFTERWORD = re.compile(r"(?<=\.) (?:preemption: |no new claims to deallocate)")


@dataclass(slots=True)
class _Workload:
    oldest: Pod
    waited: float  # -1 if the extender has refused none of its pods
    pods: int = 0


def _age(pod: Pod, waited: float) -> tuple[bool, float, int, str]:
    """Lowest for the pod that has waited longest."""
    return pod.info.gated, -waited, int(pod.stage_since), pod.info.name


def fill_pending(response: pb.GetStatusResponse, placer: Placer, now: float) -> Iterator[None]:
    workloads: dict[object, _Workload] = {}
    for pod in list(placer.cluster.pending):
        yield
        waited = placer.waiting.waited(pod, now)
        waited = -1.0 if waited is None else max(waited, 0.0)
        workload = workloads.setdefault(pod.workload or pod, _Workload(pod, waited))
        workload.pods += 1
        response.pending_pods += 1
        if _age(pod, waited) < _age(workload.oldest, workload.waited):
            workload.oldest, workload.waited = pod, waited
    ranked = []
    for each in workloads.values():
        yield
        info = each.oldest.info
        ranked.append((-each.pods, -each.waited, info.namespace, info.name, info.uid, each))
    for *_, workload in heapq.nsmallest(MAX_WORKLOADS, ranked):
        yield
        pod, settings = workload.oldest, workload.oldest.settings
        entry = response.pending.add(
            namespace=pod.info.namespace,
            pod=pod.info.name,
            pods=workload.pods,
            class_name=settings.class_name,
            slo=settings.slo.name if settings.slo else "",
            pending_seconds=None if pod.info.gated or not pod.watched else round(now - pod.stage_since, 1),
            waited_seconds=round(workload.waited, 1) if workload.waited >= 0 else None,
        )
        _diagnose(entry, placer, pod, now)


def _diagnose(entry: pb.PendingWorkload, placer: Placer, pod: Pod, now: float) -> None:
    info, message = pod.info, pod.info.scheduler_message
    waiter = placer.waiting.waiters.get(info.uid)
    refused_by_us = any(reason in message for reason in REASONS.values())
    if pod.reservation and pod.reservation.kind is ReservationKind.VOLUME:
        entry.cause, entry.detail = (
            "Waits for its volume",
            f"A place is kept for it on {pod.reservation.node}.",
        )
    elif pod.reservation and pod.reservation.kind is ReservationKind.WOKEN:
        entry.cause, entry.detail = "Waits for another try", "It has been woken."
    elif pod.reservation and pod.has_move_reservation:
        entry.cause, entry.detail = (
            "Waits for its room",
            f"The rebalancer keeps room for it on {pod.reservation.node}.",
        )
    elif info.nominated_node and awaits_victims(placer.cluster, info) and not pod.reservation:
        entry.cause, entry.detail = "Preempting", f"It waits for pods to leave {info.nominated_node}."
    elif pod.reservation or info.node or (info.nominated_node and not info.unschedulable):
        entry.cause = "Being bound"
    elif waiter and waiter.ever_offered and (refused_by_us or not message):
        _evaluate_again(entry, placer, pod, waiter.offered or waiter.ever_offered, now)
    elif message:
        who = "slo-extender" if refused_by_us else "kube-scheduler"
        entry.cause = f"Refused by {who}" if info.unschedulable else "Held by kube-scheduler"
        entry.detail = one_line(_AFTERWORD.split(message, 1)[0])
    else:
        entry.cause, entry.detail = "Not tried yet", "kube-scheduler has given no verdict on it."


def _evaluate_again(entry: pb.PendingWorkload, placer: Placer, pod: Pod, offered: int, now: float) -> None:
    """On the nodes that the scheduler offered: its own filters have ruled out the others."""
    rows = rows_in(placer.waiting.mask_of(offered) & placer.cluster.nodes.table.nodes.exists)
    with placer.simulator_for(pod.info, now).evaluating(
        pod, now, waited=placer.waiting.waited(pod, now)
    ) as evaluator:
        verdicts = evaluator.verdicts(rows)
        if not len(rows) or placer.auditing or passing(verdicts).any():
            entry.cause, entry.detail = "Waits for another try", "The last refusal no longer holds."
            return
        counts = np.bincount(verdicts)
        found = sorted(map(Verdict, np.flatnonzero(counts).tolist()), key=lambda verdict: -counts[verdict])
        entry.verdict, entry.cause = verdict_named(found[0].name), HEADLINES.get(found[0], "Refused")
        entry.detail = " ".join(
            describe_briefly(placer.cluster, evaluator, verdict, rows[verdicts == verdict])
            for verdict in found
        )
        if Verdict.CEILING in found:
            entry.detail = " ".join(
                [entry.detail, *describe_replacement(evaluator), *describe_estimates(placer.cluster, pod)]
            )
