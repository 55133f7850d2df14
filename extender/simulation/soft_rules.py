"""What kube-scheduler's scorers make of preferred affinities and ScheduleAnyway constraints."""

from collections.abc import Iterable, Iterator

import numpy as np

from extender.simulation.pod_terms import is_met, pods_meeting, spread_counts, term_for
from extender.simulation.snapshot import Counts, Snapshot, by_domain
from extender.state.cluster import Cluster
from extender.state.pod_index import Author, PodSet
from extender.state.pod_info import PodInfo
from extender.state.scheduling_rules import UNREAD_RULES, PodAffinityTerm
from extender.state.table import Rows

# This runs in the filter verb, for which every other pod waits.
MAX_SOFT_RULES = 16


def soft_scores(cluster: Cluster, pod: PodInfo, rows: Rows) -> list[Counts] | None:
    """Returns raw scores for the rows, a line for each scorer or constraint. The higher is the better.

    Nodes that are equal in every line are equal to the scheduler. None if they take too long to work out.
    """
    rules, authors = pod.template.rules, cluster.index.scoring_authors(pod, MAX_SOFT_RULES)
    if not rules.has_preferences and authors == set():
        return []
    if authors is None or rules is UNREAD_RULES or any(each is UNREAD_RULES for _, each in authors):
        return None
    terms = [*rules.preferred, *(term for _, each in authors for term in each.scoring_terms)]
    size = len(terms) + len(rules.soft_spread) + sum(len(each) for _, each in rules.preferred_nodes)
    if size > MAX_SOFT_RULES or any(term.namespace_selector is not None for term in terms):
        return None
    snapshot = Snapshot(cluster)
    nodes, lines = snapshot.table.nodes, list[Counts]()
    if rules.preferred_nodes:
        lines.append(
            np.sum([weight * nodes.matching(each)[rows] for weight, each in rules.preferred_nodes], 0)
        )
    by_key: dict[str, Counts] = {}
    for term, pod_sets in _weighed_pods(pod, authors, snapshot):
        by_key[term.topology_key] = by_key.get(term.topology_key, 0) + term.weight * snapshot.count(pod_sets)
    if columns := [(nodes.label(key), by_row) for key, by_row in by_key.items()]:
        lines.append(
            np.sum([by_domain(column, by_row)[column.of_row[rows]] for column, by_row in columns], 0)
        )
    for column, is_counted, counts in spread_counts(pod, rules.soft_spread, snapshot):
        lines.append(np.where(is_counted[rows], -counts[column.of_row[rows]], -np.inf))
    return lines


def _weighed_pods(
    pod: PodInfo, authors: set[Author], snapshot: Snapshot
) -> Iterator[tuple[PodAffinityTerm, Iterable[PodSet]]]:
    """Gives the pod's terms with the pods that meet them, and the terms that it meets with their pods."""
    for term in pod.template.rules.preferred:
        yield term, pods_meeting(pod.namespace, [term_for(pod, term)], snapshot)
    for author in authors:
        for term in author[1].scoring_terms:
            if is_met(term, author[0], pod, snapshot):
                yield term, snapshot.cluster.index.by_author[author]
