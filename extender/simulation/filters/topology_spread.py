"""Refuses a node where the pod would take a DoNotSchedule spread constraint past its maxSkew."""

from collections.abc import Iterator

import numpy as np

from extender.simulation.diagnosis import Filter, Refusal
from extender.simulation.pod_terms import spread_counts, with_label_keys
from extender.simulation.snapshot import Snapshot
from extender.state.pod_info import PodInfo
from extender.state.selectors import matches


def check(pod: PodInfo, snapshot: Snapshot) -> Iterator[Refusal]:
    if not (constraints := pod.template.rules.spread):
        return
    counted = spread_counts(pod, constraints, snapshot)
    for constraint, (column, is_counted, counts) in zip(constraints, counted, strict=True):
        selector = with_label_keys(constraint.selector, pod.labels, constraint.match_label_keys)
        domains = np.zeros(len(counts), np.bool_)
        domains[column.of_row[is_counted]] = True
        least = counts[domains].min() if np.count_nonzero(domains) >= constraint.min_domains else 0
        is_skewed = counts > constraint.max_skew + least - matches(selector, pod.labels)
        is_skewed[0] = True
        yield Refusal.of(Filter.TOPOLOGY_SPREAD, is_skewed[column.of_row], constraint.topology_key)
