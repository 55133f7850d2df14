"""Ways to narrow kube-scheduler's choice among the nodes that pass."""

import numpy as np
from numpy.typing import NDArray

from extender._native.shortlist import choose
from extender.evaluation.evaluator import Evaluator, ScoreParts, Scores, Verdicts, passing
from extender.placement.waiting import SMALLEST_SAMPLE
from extender.simulation.snapshot import Counts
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
    has_soft_rules = info.template.rules.has_preferences or cluster.index.scoring_authors(info, 0) is None
    return not has_soft_rules and _knows_the_scorers(cluster, pod)


def _knows_the_scorers(cluster: Cluster, pod: Pod) -> bool:
    """The scheduler may also score by storage, and by which of a claim's devices a node has."""
    info = pod.info
    if not cluster.policy.enforces or not pod.ours or info.template.has_device_claims:
        return False
    if info.claims and cluster.volumes.ties_of(info).has_unbound_claim:
        return False
    return not any(cluster.is_served_by_dra(name) for name, _ in info.template.other_requests)


def may_shorten(cluster: Cluster, pod: Pod, offered: int, passed: int) -> bool:
    settings = cluster.policy.shortlist
    if offered <= SMALLEST_SAMPLE or passed <= (settings.size or _SHORTLIST_SIZE) or not settings.enabled:
        return False
    # Until the watch has shown this pod, it may not have shown one whose affinity bears on it either.
    tracked = cluster.pods.get(pod.info.uid)
    return tracked is not None and tracked.watched and _knows_the_scorers(cluster, pod)


def may_pass_alone(
    cluster: Cluster, pod: Pod, rows: Rows, parts: ScoreParts, soft_scores: list[Counts], best: int
) -> bool:
    """Whether the scheduler would take this node from a shortlist anyway. It then calls no prioritize."""
    if cluster.policy.shortlist.size or cluster.nodes.table.soft_tainted[rows[best]]:
        return False
    if any((line[~np.isnan(parts[0])] > line[best]).any() for line in soft_scores):
        return False
    rules = pod.info.template.rules
    if pod.settings.strategy.packs or rules.spread or rules.soft_spread:
        return True
    # A pod with no constraints gets its default spreading, which agrees if nowhere has fewer siblings.
    return _counts_the_same_siblings(cluster, pod) and bool(parts[1, best] == parts[2, best] == 0)


def _counts_the_same_siblings(cluster: Cluster, pod: Pod) -> bool:
    """The scheduler counts one controller's pods of every revision, by the standard zone label."""
    group = pod.group
    if group is None or not pod.settings.spread_strength or cluster.policy.zone_label != _ZONE_LABEL:
        return False
    may_span_controllers = group.kind == NAMED_GROUP or (group.kind == "SLO" and not any(group.revision))
    return not may_span_controllers and not pod.info.is_controlled_by("StatefulSet")


def shortlist(cluster: Cluster, rows: Rows, parts: ScoreParts, soft_scores: list[Counts]) -> Listed:
    """The best nodes, since decoding and scoring hundreds costs the scheduler more than we do.

    Every zone stays, for the scheduler's default spreading. So does every node with a `PreferNoSchedule`
    taint, beside enough that have none, since the pod may or may not tolerate it. Of the nodes of a zone that
    the soft rules cannot tell apart, the best stays.
    """
    table, listed = cluster.nodes.table, np.empty(len(rows), np.uint8)
    zone_count = len(cluster.nodes.topology.zone_names)
    size = cluster.policy.shortlist.size or _SHORTLIST_SIZE
    choose(parts, rows, table.zone, table.soft_tainted, zone_count, size, listed)
    if soft_scores:
        raw_scores = parts.sum(axis=0)
        among = np.flatnonzero(~np.isnan(raw_scores) & (table.soft_tainted[rows] == 0))
        kinds = np.array([table.zone[rows], *soft_scores])[:, among]
        order = np.lexsort((-raw_scores[among], *kinds))
        is_first = np.ones(len(order), np.bool_)
        is_first[1:] = (kinds[:, order[1:]] != kinds[:, order[:-1]]).any(axis=0)
        listed[among[order[is_first]]] = 1
    return listed


def insist_on_packing(cluster: Cluster, pod: Pod, rows: Rows, scores: Scores) -> Scores:
    """Left alone, the scheduler's default spreading would give each replica a node of its own."""
    table, controller = cluster.nodes.table, pod.info.controller
    packs_on = [pod.settings.on(pool).strategy.packs for pool in table.pools]
    if not (any(packs_on) and controller and controller.kind in _SPREAD_BY_DEFAULT):
        return scores
    if not cluster.groups.get(pod.group).rows or not is_ours_to_steer(cluster, pod):
        return scores
    packs = np.array(packs_on)[table.pool[rows]]
    is_wanted = (scores == BEST_SCORE) & packs & (table.soft_tainted[rows] == 0)
    return np.where(is_wanted, np.uint8(INSISTENT_SCORE), scores)
