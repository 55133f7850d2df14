"""The simulator, through `explain`, against the real kube-scheduler on a seeded random cluster."""

import pytest

from bench.agreement import Comparison, compare
from extender.lab.cluster import Lab
from extender.simulation.diagnosis import Filter

PODS = 400


@pytest.mark.core
def test_explain_leaves_the_nodes_that_kube_scheduler_leaves():
    result = Comparison()
    with Lab(kubelets=False) as lab:
        compare(lab, 24, PODS, result)

    assert result.differences == []
    assert result.unknown == 0
    assert PODS / 3 < result.with_a_node < PODS
    # A pod that waits has no node name. Each other filter must have decided.
    for each in set(Filter) - {Filter.NODE_NAME}:
        assert result.causes[f"CAUSE_{each.name}"] >= 5, result.causes
