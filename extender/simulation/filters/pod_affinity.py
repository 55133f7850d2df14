"""Applies the pod's required affinity and anti-affinity, and the anti-affinity of the pods that run."""

from collections.abc import Iterable, Iterator

from extender.simulation.diagnosis import Filter, Refusal, Unknown
from extender.simulation.pod_terms import is_met, pods_meeting, term_for
from extender.simulation.snapshot import Snapshot, by_domain
from extender.state.pod_index import NO_ROW, PodSet
from extender.state.pod_info import PodInfo
from extender.state.scheduling_rules import PodAffinityTerm
from extender.state.selectors import matches


def check(pod: PodInfo, snapshot: Snapshot) -> Iterator[Refusal | Unknown]:
    rules = pod.template.rules
    attracting, repelling = (
        [term_for(pod, term) for term in terms] for terms in (rules.affinity, rules.anti_affinity)
    )
    knows_namespaces = "namespaces" in snapshot.cluster.listed
    if not knows_namespaces and any(each.namespace_selector for each in attracting + repelling):
        yield Unknown.NAMESPACES
        return
    if attracting:
        yield from _check_affinity(pod, attracting, snapshot)
    for term in dict.fromkeys(repelling):
        yield _refuse_near(pods_meeting(pod.namespace, [term], snapshot), term.topology_key, snapshot)
    others: dict[str, list[PodSet]] = {}
    for index in snapshot.indexes:
        for author in index.may_repel(pod):
            placed = [each for each in index.by_author[author] if any(row != NO_ROW for row in each.rows)]
            keys = set()
            for term in author[1].anti_affinity if placed else ():
                if term.namespace_selector and not knows_namespaces and matches(term.selector, pod.labels):
                    yield Unknown.NAMESPACES
                elif snapshot.table.nodes.has_label(term.topology_key) and is_met(
                    term, author[0], pod, snapshot
                ):
                    keys.add(term.topology_key)
            for key in keys:
                others.setdefault(key, []).extend(placed)
    for key, pod_sets in sorted(others.items()):
        yield _refuse_near(pod_sets, key, snapshot)


def _check_affinity(pod: PodInfo, terms: list[PodAffinityTerm], snapshot: Snapshot) -> Iterator[Refusal]:
    """Only a pod that meets all of the terms counts for any of them."""
    by_row = snapshot.count(pods_meeting(pod.namespace, terms, snapshot))
    columns = {term.topology_key: snapshot.table.nodes.label(term.topology_key) for term in terms}
    counts = {key: by_domain(column, by_row) for key, column in columns.items()}
    # The first of a group of pods that attract each other has to go somewhere.
    is_first = not any(each.any() for each in counts.values()) and all(
        is_met(term, pod.namespace, pod, snapshot) for term in terms
    )
    for key, column in columns.items():
        is_refused = column.of_row == 0 if is_first else (counts[key] == 0)[column.of_row]
        yield Refusal.of(Filter.POD_AFFINITY, is_refused, key)


def _refuse_near(pod_sets: Iterable[PodSet], key: str, snapshot: Snapshot) -> Refusal:
    column = snapshot.table.nodes.label(key)
    return Refusal.of(
        Filter.POD_ANTI_AFFINITY, (by_domain(column, snapshot.count(pod_sets)) > 0)[column.of_row], key
    )
