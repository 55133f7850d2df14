"""The rebalancer in the replay, on generated traces."""

import json
from functools import partial

import numpy as np

from bench import placement
from extender.policy.load import load_policy
from extender.replay.engine import replay
from extender.replay.product import ProductScheduler
from extender.replay.scenario import Scenario
from extender.replay.trace import STEPS_PER_DAY, Trace, WorkloadKind
from tests.replay import traces


def surging_week(workloads=16):
    """Each workload surges for hours, at times that no profile can tell. None is ever redeployed."""
    rng, steps = np.random.default_rng(7), 8 * STEPS_PER_DAY
    levels = np.where(rng.random((steps // 36, workloads)) < 0.2, 2200, 500).repeat(36, axis=0)
    usage = np.stack([levels * rng.uniform(0.9, 1.1, levels.shape), levels * np.nan], axis=1)
    names, requests = [f"w{each}" for each in range(workloads)], np.array([[500], [0]]).repeat(workloads, 1)
    trace = Trace(
        names, [WorkloadKind.REPLICA_SET] * workloads, np.full((steps, workloads), 2), requests, usage
    )
    scenario = Scenario.of(trace, (8000, 2**40), 0)
    scenario.redeployed[:] = False
    return scenario


def test_in_a_simulated_week_no_pod_moves_back_and_forth():
    visited = {}

    class Followed(ProductScheduler):
        def bind(self, pod, node):
            visited.setdefault(pod, []).append(node)
            super().bind(pod, node)

    scenario = surging_week()
    moved = replay(scenario, 6, partial(Followed, policy=load_policy("rebalance: {enabled: true}")))
    assert sum(len(nodes) > 2 for nodes in visited.values()) > 5
    for nodes in visited.values():
        assert all(len(set(nodes[at : at + 3])) == len(nodes[at : at + 3]) for at in range(len(nodes)))
    still = replay(scenario, 6, partial(ProductScheduler, policy=load_policy("")))
    assert (still.moves, 2 * moved.total < still.total) == (0, True)


def test_the_benchmark_gives_each_policy_its_rebalancer(tmp_path, capsys):
    trace = traces.write(tmp_path / "shifts.csv", 16, 3)
    placement.main(["--trace", str(trace), "--seeds", "1", "--rebalance", "--json"])
    found = json.loads(capsys.readouterr().out)
    assert {tuple(each) for each in found.values()} == {("exposed", "unplaced", "moves", "nodes")}
    assert found["least-allocated"]["moves"] > found["most-allocated"]["moves"] == 0
