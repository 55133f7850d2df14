"""Ways to narrow kube-scheduler's choice among the nodes that pass."""

import numpy as np
from numpy.typing import NDArray

from extender._native.shortlist import choose
from extender.evaluation.evaluator import Evaluator, ScoreParts, Scores, Verdicts, passing
from extender.placement.waiting import SMALLEST_SAMPLE
from extender.state.cluster import Cluster
from extender.state.pods import NAMED_GROUP, Pod
from extender.state.table import Rows

Listed = NDArray[np.uint8]

BEST_SCORE = 10
_SHORTLIST_SIZE = 16
_ZONE_LABEL = "topology.kubernetes.io/zone"
# The scheduler's default spreading is worth up to 20 of our points. It does not check our range.
INSISTENT_SCORE = 30
_SPREAD_BY_DEFAULT = ("ReplicaSet", "StatefulSet", "ReplicationController")


def nodes_that_stay(cluster: Cluster, evaluator: Evaluator, rows: Rows, verdicts: Verdicts) -> Listed | None:
    """A pod that an autoscaler has evicted avoids the nodes that go next, or it would be evicted again."""
    autoscalers, succession = cluster.autoscalers, evaluator.evidence and evaluator.evidence.succession
    if not (succession and autoscalers.next_to_go and succession.is_drain and cluster.policy.enforces):
        return None
    if cluster.policy.autoscaler.dry_run or succession.predecessor.node not in autoscalers.removed:
        return None
    stays = passing(verdicts) & ~evaluator.table.nodes.field("name").among(autoscalers.next_to_go)[rows]
    return stays.view(np.uint8) if stays.any() else None


def is_ours_to_steer(cluster: Cluster, pod: Pod) -> bool:
    """Whether narrowing the choice would override no soft rule."""
    info = pod.info
    if not cluster.policy.enforces or not pod.ours:
        return False
    # The scheduler may score by storage, and by which of a claim's devices a node has.
    if info.claims and cluster.volumes.ties_of(info).has_unbound_claim:
        return False
    if info.template.has_device_claims or any(
        cluster.is_served_by_dra(name) for name, _ in info.template.other_requests
    ):
        return False
    return not info.template.rules.has_preferences and not cluster.index.may_score(info)


def may_shorten(cluster: Cluster, pod: Pod, offered: int, passed: int) -> bool:
    settings = cluster.policy.shortlist
    if offered <= SMALLEST_SAMPLE or passed <= (settings.size or _SHORTLIST_SIZE) or not settings.enabled:
        return False
    # Until the watch has shown this pod, it may not have shown one whose affinity bears on it either.
    tracked = cluster.pods.get(pod.info.uid)
    if tracked is None or not tracked.watched:
        return False
    # The two sides of a canary pool have no common scale.
    return pod.settings.on_pool is None and is_ours_to_steer(cluster, pod)


def may_pass_alone(cluster: Cluster, pod: Pod, rows: Rows, parts: ScoreParts, best: int) -> bool:
    """Whether the scheduler would take this node from a shortlist anyway. It then calls no prioritize."""
    if cluster.policy.shortlist.size or cluster.nodes.table.soft_tainted[rows[best]]:
        return False
    if pod.settings.strategy.packs:
        return True
    # Its default spreading agrees only if no zone and no node has fewer siblings.
    return _counts_the_same_siblings(cluster, pod) and bool(parts[1, best] == parts[2, best] == 0)


def _counts_the_same_siblings(cluster: Cluster, pod: Pod) -> bool:
    """The scheduler counts one controller's pods of every revision, by the standard zone label."""
    group = pod.group
    if group is None or not pod.settings.spread_strength or cluster.policy.zone_label != _ZONE_LABEL:
        return False
    may_span_controllers = group.kind == NAMED_GROUP or (group.kind == "SLO" and not any(group.revision))
    return not may_span_controllers and not pod.info.is_controlled_by("StatefulSet")


def shortlist(cluster: Cluster, rows: Rows, parts: ScoreParts) -> Listed:
    """The best nodes, since decoding and scoring hundreds costs the scheduler more than we do.

    Every zone stays, for the scheduler's default spreading. So does every node with a `PreferNoSchedule`
    taint, beside enough that have none, since the pod may or may not tolerate it.
    """
    table, listed = cluster.nodes.table, np.empty(len(rows), np.uint8)
    zone_count = len(cluster.nodes.topology.zone_names)
    size = cluster.policy.shortlist.size or _SHORTLIST_SIZE
    choose(parts, rows, table.zone, table.soft_tainted, zone_count, size, listed)
    return listed


def insist_on_packing(cluster: Cluster, pod: Pod, rows: Rows, scores: Scores) -> Scores:
    """Left alone, the scheduler's default spreading would give each replica a node of its own."""
    settings, controller = pod.settings, pod.info.controller
    packs_elsewhere, packs_on_pool = settings.strategy.packs, settings.on(in_pool=True).strategy.packs
    if not ((packs_elsewhere or packs_on_pool) and controller and controller.kind in _SPREAD_BY_DEFAULT):
        return scores
    if not cluster.groups.get(pod.group).rows or not is_ours_to_steer(cluster, pod):
        return scores
    table = cluster.nodes.table
    packs = np.where(table.in_pool[rows], packs_on_pool, packs_elsewhere)
    is_wanted = (scores == BEST_SCORE) & packs & (table.soft_tainted[rows] == 0)
    return np.where(is_wanted, np.uint8(INSISTENT_SCORE), scores)
