"""Builds the feature's controllers around the rules that they share."""

import logging
from collections.abc import Callable

from extender.controllers.autoscaling.daemon_sets import DaemonSetPoller, Measure
from extender.controllers.autoscaling.rules.keeping import Holding, NodeAnnotations
from extender.controllers.autoscaling.rules.scale_down import ScaleDown
from extender.controllers.autoscaling.rules.scale_up import ScaleUp
from extender.controllers.autoscaling.scale_down import ScaleDownController, ScaleDownPlanner
from extender.controllers.autoscaling.scale_up import ScaleUpController
from extender.kube.actions import ActionRecorder
from extender.kube.client import KubeClient
from extender.kube.events import Reference
from extender.kube.store import Store
from extender.placement.placer import Placer
from extender.runtime import Clock, Controller, Metrics, Problems

log = logging.getLogger(__name__)

_PROBLEMS = {
    "scale_up": "cannot write a placeholder or a node's label; waiting pods may get no new node",
    "scale_down": "cannot write a node's annotation; the autoscaler may remove a node that is needed",
}


def autoscaling_controllers(
    placer: Placer,
    holding: Holding,
    kube: KubeClient,
    store: Store,
    recorder: ActionRecorder,
    metrics: Metrics,
    clock: Clock,
    *,
    image: str,
    owner: Callable[[], Reference | None],
    measure: Measure,
) -> tuple[ScaleUpController, *tuple[Controller, ...]]:
    """Placeholders have this `image` and `owner`, and are kept in the namespace of the store."""
    cluster = placer.cluster
    problems = Problems(log, metrics, "autoscaler_faults", "Failed writes for the autoscaler.", _PROBLEMS)
    down = ScaleDown(cluster)
    up = ScaleUp(cluster, placer.waiting, down, store.config_map.name.namespace)
    asker = ScaleUpController(cluster, up, kube, store, recorder, problems, clock, image, owner)
    annotations = NodeAnnotations(cluster, holding)
    keeper = ScaleDownController(cluster, annotations, down, up.requests, kube, recorder, problems, clock)
    asker.on_arrival = keeper.plan_again
    return asker, keeper, ScaleDownPlanner(cluster, down, clock), DaemonSetPoller(cluster, measure, clock)
