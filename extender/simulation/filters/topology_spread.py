"""Refuses a node where the pod would take a DoNotSchedule spread constraint past its maxSkew."""

from collections.abc import Iterator

import numpy as np

from extender.simulation.diagnosis import Filter, Refusal
from extender.simulation.filters.label_keys import with_label_keys
from extender.simulation.snapshot import Snapshot, by_domain
from extender.state.pod_info import PodInfo
from extender.state.selectors import ANY_NODE, matches


def check(pod: PodInfo, snapshot: Snapshot) -> Iterator[Refusal]:
    rules, nodes = pod.template.rules, snapshot.table.nodes
    if not rules.spread:
        return
    columns = [nodes.label(each.topology_key) for each in rules.spread]
    has_every_key = np.logical_and.reduce([column.of_row > 0 for column in columns])
    for constraint, column in zip(rules.spread, columns, strict=True):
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
        counts = by_domain(column, snapshot.count(pod_sets) * is_counted)
        domains = np.zeros(len(counts), np.bool_)
        domains[column.of_row[is_counted]] = True
        least = counts[domains].min() if np.count_nonzero(domains) >= constraint.min_domains else 0
        is_skewed = counts > constraint.max_skew + least - matches(selector, pod.labels)
        is_skewed[0] = True
        yield Refusal.of(Filter.TOPOLOGY_SPREAD, is_skewed[column.of_row], constraint.topology_key)
