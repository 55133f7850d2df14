"""The replay and the placement benchmark, on generated traces."""

import json
from dataclasses import replace
from functools import partial
from xml.etree import ElementTree

import numpy as np
import pytest

from bench import placement
from bench.placement.baselines import Koordinator, MostAllocated, Trimaran
from bench.placement.sizing import nodes_needed
from extender.policy.document import Policy
from extender.replay.csv_trace import read_csv
from extender.replay.engine import Outcome, ReplayStage, SizedOutcome, replay
from extender.replay.product import ProductScheduler
from extender.replay.scenario import Scenario
from extender.replay.trace import Trace, WorkloadKind
from tests.replay import traces

SIZE = (10_000, 2**40)


def steady(*workloads):
    """Each is one pod's CPU request and usage."""
    requests, usage = np.array(workloads).T
    lines = np.tile([usage, usage * np.nan], (576, 1, 1))
    names = [f"w{index}" for index in range(len(workloads))]
    kinds, replicas = [WorkloadKind.REPLICA_SET] * len(names), np.ones((576, len(names)), int)
    return Scenario.of(Trace(names, kinds, replicas, np.array([requests, 0 * requests]), lines), SIZE, 0)


def test_the_benchmark_puts_us_well_ahead_on_workloads_that_work_in_shifts(tmp_path, capsys):
    trace, chart = traces.write(tmp_path / "shifts.csv", 16, 3), tmp_path / "chart.svg"
    draws = ["--seeds", "1", "--first-seed", "0"]
    placement.main(["--trace", str(trace), "--fill", "0.7", *draws, "--json", "--chart", str(chart)])
    found = json.loads(capsys.readouterr().out)
    assert list(found) == ["slo-extender", "least-allocated", "most-allocated", "koordinator", "trimaran"]
    assert {tuple(each) for each in found.values()} == {("exposed", "unplaced", "nodes")}
    assert len({each["nodes"] for each in found.values()}) == 1
    ours, *others = (each["exposed"] + each["unplaced"] for each in found.values())
    assert 3 * ours < min(others)
    assert len(ElementTree.parse(chart).findall(".//{*}polyline")) == 5


@pytest.mark.parametrize(
    ("workloads", "outcome"),
    [
        ([(100, 4000), (100, 4000)], (0, 0)),
        ([(100, 4000), (100, 4001)], (100, 0)),
        ([(100, 9000), (10_001, 1000)], (90, 10)),
    ],
)
def test_exposed_and_unplaced_are_shares_of_all_demand(workloads, outcome):
    assert replay(steady(*workloads), 1, MostAllocated)[:2] == pytest.approx(outcome)


@pytest.mark.parametrize(
    ("start", "scores"),
    [
        (partial(Koordinator, ceiling=0.8), {0: (1 - 0.185) + 0.9, 1: (1 - 0.67) + 0.8}),
        (partial(Trimaran, target=0.4), {0: 0.4 + 0.6 * 0.25 / 0.4, 1: 0.4 * 0.2 / 0.6, 2: 0}),
    ],
)
def test_the_peers_follow_their_published_rules(start, scores):
    stage = ReplayStage(steady((1000, 0), (1000, 0)), 3)
    peer = start(stage)
    peer.observe(0, np.zeros((2, 2)), np.array([[1000.0, 5000, 9000], [0, 0, 0]]))
    stage.move(0, 1)
    peer.bind(0, 1)
    assert dict(zip(*peer.score(1, stage.fitting(1)), strict=True)) == pytest.approx(scores)


def test_no_decision_depends_on_its_own_step_or_a_later_one(tmp_path):
    trace = Trace.of(read_csv(traces.write(tmp_path / "t.csv", 6, 2, request=100)), [1, 2], replicas=3)
    scenario = Scenario.of(trace, SIZE, 0)
    change_at = 400 + int(scenario.redeployed[400:].any(axis=1).argmax())

    def places(usage):
        by_step = []

        class Watched(ProductScheduler):
            def __init__(self, stage):
                super().__init__(stage, Policy())
                self.stage = stage

            def observe(self, *arguments):
                by_step.append(self.stage.node_of.tolist())
                super().observe(*arguments)

        replay(replace(scenario, trace=replace(trace, usage=usage)), 8, Watched)
        return by_step

    other = trace.usage.copy()
    other[change_at:] = other[change_at:, :, ::-1]
    first, second = places(trace.usage), places(other)
    assert first[: change_at + 1] == second[: change_at + 1]
    assert first != second


def test_pods_come_and_go_with_the_counts_and_a_job_is_never_redeployed():
    trace = steady((1000, 500), (1000, 500)).trace
    counts = np.random.default_rng(0).integers(0, 6, (48, 2)).repeat(12, axis=0)
    trace = replace(trace, kinds=[WorkloadKind.REPLICA_SET, WorkloadKind.JOB], replicas=counts)
    requested, used, removed = [], [], []

    class Watched(MostAllocated):
        def observe(self, step, usage, loads):
            requested.append(self._stage.requested[0].sum())
            used.append(loads[0].sum())

        def remove(self, pod):
            removed.append(self._stage.workload_of[pod])

    for seed in range(3):
        del requested[:], used[:], removed[:]
        replay(Scenario.of(trace, SIZE, seed), 2, Watched)
        assert requested[287:] == (1000 * counts[287:].sum(axis=1)).tolist()
        assert used[287:] == (500 * counts[287:].sum(axis=1)).tolist()
        assert removed.count(1) == np.maximum(-np.diff(counts[287:, 1]), 0).sum()


@pytest.mark.parametrize(("total", "nodes"), [(6, 15), (50, 10), (1, None)])
def test_the_nodes_needed_are_interpolated_and_never_extrapolated(total, nodes):
    assert nodes_needed([SizedOutcome(10, Outcome(9, 1)), SizedOutcome(20, Outcome(2, 0))], total) == nodes
