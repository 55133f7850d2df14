"""Finds and counts the pods that an affinity term or a spread constraint is about."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from extender.simulation.snapshot import Counts, Snapshot, by_domain
from extender.state.node_columns import Domains, Mask
from extender.state.pod_index import PodSet
from extender.state.pod_info import PodInfo
from extender.state.scheduling_rules import PodAffinityTerm, SpreadConstraint
from extender.state.selectors import ANY_NODE, Expression, Expressions, matches


def with_label_keys(
    selector: Expressions | None, labels: Mapping[str, str], keys: tuple[str, ...], operator: str = "="
) -> Expressions | None:
    """Adds `matchLabelKeys`, or with NotIn `mismatchLabelKeys`, as the pod's own labels fill them in."""
    if selector is None or not keys:
        return selector
    return (
        *selector,
        *(Expression(key, operator, frozenset([labels[key]])) for key in keys if key in labels),
    )


def term_for(pod: PodInfo, term: PodAffinityTerm) -> PodAffinityTerm:
    """The API server does the same when it creates the pod, so this matters for a manifest."""
    selector = with_label_keys(term.selector, pod.labels, term.match_label_keys)
    return term._replace(selector=with_label_keys(selector, pod.labels, term.mismatch_label_keys, "NotIn"))


def pods_meeting(own: str, terms: list[PodAffinityTerm], snapshot: Snapshot) -> Iterator[PodSet]:
    """`own` is the namespace of the pod that has the terms."""
    if any(term.selector is None for term in terms):
        return
    selector = tuple(each for term in terms for each in term.selector or ())
    for index in snapshot.indexes:
        is_wide = terms[0].namespace_selector is not None
        for namespace in index.namespaces if is_wide else terms[0].namespaces or [own]:
            if all(_covers(term, own, namespace, snapshot) for term in terms):
                yield from index.matching(namespace, selector)


def is_met(term: PodAffinityTerm, own: str, pod: PodInfo, snapshot: Snapshot) -> bool:
    return _covers(term, own, pod.namespace, snapshot) and matches(term.selector, pod.labels)


def _covers(term: PodAffinityTerm, own: str, namespace: str, snapshot: Snapshot) -> bool:
    if term.is_in_own_namespace:
        return namespace == own
    found = snapshot.cluster.namespaces.get(namespace)
    return namespace in term.namespaces or matches(term.namespace_selector, found.labels if found else {})


def spread_counts(
    pod: PodInfo, constraints: Sequence[SpreadConstraint], snapshot: Snapshot
) -> Iterator[tuple[Domains, Mask, Counts]]:
    """Gives each constraint's domains, the nodes that count for it, and the pods in each domain."""
    rules, nodes = pod.template.rules, snapshot.table.nodes
    columns = [nodes.label(each.topology_key) for each in constraints]
    has_every_key = np.logical_and.reduce([column.of_row > 0 for column in columns])
    for constraint, column in zip(constraints, columns, strict=True):
        is_counted = has_every_key
        if constraint.honors_node_affinity and (rules.node_selector or rules.node_affinity != ANY_NODE):
            is_counted = (
                is_counted & nodes.matching(rules.node_selector) & nodes.matching(*rules.node_affinity)
            )
        if constraint.honors_taints:
            is_counted = is_counted & ~nodes.field("taints").where(rules.refusing)
        selector = with_label_keys(constraint.selector, pod.labels, constraint.match_label_keys)
        pod_sets = (
            each
            for index in snapshot.indexes
            if selector  # here an empty selector counts no pod, although the pod itself meets it
            for each in index.matching(pod.namespace, selector)
            if not each.terminating
        )
        yield column, is_counted, by_domain(column, snapshot.count(pod_sets) * is_counted)
