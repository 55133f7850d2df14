"""What /metrics shows of the verbs and of waiting pods."""

from collections.abc import Iterator

from prometheus_client import Histogram, Metric

from extender.evaluation.demand import REASONS
from extender.evaluation.evaluator import LastResort
from extender.placement.placer import Placer
from extender.runtime import Metrics, family, labelled
from extender.runtime.metrics import PREFIX

_LATENCY_BUCKETS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)


class VerbMetrics:
    def __init__(self, metrics: Metrics) -> None:
        self.verb_duration = Histogram(
            f"{PREFIX}_verb_duration_seconds",
            "Time to answer the scheduler.",
            ["verb"],
            buckets=_LATENCY_BUCKETS,
            registry=metrics.registry,
        )
        reasons = [verdict.name.lower() for verdict in REASONS]
        self.refusals = metrics.counter(
            "refusals", "Calls that left a pod with no node.", verb=["filter", "bind"], reason=reasons
        )
        self.audit_refusals = metrics.counter(
            "audit_refusals", "Refusals that Audit mode left out.", verb=["filter", "bind"], reason=reasons
        )
        self.binds = metrics.counter("binds", "Bind calls.", result=["bound", "refused", "failed"])
        self.bad_requests = metrics.counter("bad_requests", "Malformed requests to the verbs.")
        self.relaxations = metrics.counter("relaxations", "Pods bound over their ceiling after relaxAfter.")
        waived = [each.name.lower() for each in LastResort if not each.is_relaxation]
        self.waivers = metrics.counter(
            "ceiling_waivers", "Pods bound over their ceiling at once.", reason=waived
        )


def pod_metrics(placer: Placer) -> Iterator[Metric]:
    cluster = placer.cluster
    yield labelled(
        "reservations", "Pods counted on a node ahead of the watch.", "", [((), len(cluster.reserved))]
    )
    waiting = dict.fromkeys(cluster.policy.classes, 0)
    pending = dict(waiting)
    for pod in cluster.pending:
        waiter = placer.waiting.waiters.get(pod.info.uid)
        pending[pod.settings.class_name] += 1
        waiting[pod.settings.class_name] += bool(
            waiter and waiter.first_refused_at and (pod.has_move_reservation or not pod.reservation)
        )
    yield family("waiting_pods", "Pending pods that the extender refused.", "class", waiting)
    yield family("pending_pods", "Our pods with no node, whatever the cause.", "class", pending)
