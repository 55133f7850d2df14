"""Scores weigh a node by who would be hurt there, and by the cores that may be exclusive."""

import numpy as np
import pytest

from extender.controllers.rebalancing.rules.risk import gains
from extender.simulation.simulator import Simulator
from extender.state.profiles import Hour, hour_of
from extender.state.samples import CPU
from tests.support.world import CRITICAL, START, World, pod, replica

LONG_AGO, BATCH = START - 9999, {"slo-extender.io/class": "batch"}


def two_nodes(first, second):
    world = World()
    for node, load, labels in (("first", 0.5, first), ("second", 0.6, second)):
        world.node(node, load)
        world.put(pod(f"on-{node}", cpu="2", labels=labels, nodeName=node, running_since=LONG_AGO))
    return world


def test_a_standard_pod_keeps_away_from_critical_work():
    assert two_nodes(CRITICAL, {}).place(pod("new")) == "second"
    assert two_nodes(CRITICAL, {}).place(pod("new", labels=CRITICAL)) == "first"


def learn(world, info, quiet, peak):
    """A week in which the workload is at its peak for half of each day."""
    key, now = world.cluster.describe(info).profile_key, hour_of(world.now)
    past = [Hour(now - ago, quiet if ago % 24 < 12 else peak) for ago in range(168)]
    world.cluster.estimates.fill(key, CPU, past, world.now, info.request[CPU])
    world.cluster.refresh_estimates([key.workload])


def two_learned_nodes(neighbour, new):
    """Critical work is on the cooler node. The arguments are each a quiet and a peak usage."""
    world = World(cpu="8")
    for node, load, labels, day in (("first", 0.5, CRITICAL, (2000, 2000)), ("second", 0.6, {}, neighbour)):
        world.node(node, load)
        learn(world, world.put(replica(f"on-{node}", app=node, on=node, cpu="2", labels=labels)), *day)
    learn(world, replica("new", cpu="500m"), *new)
    return world


@pytest.mark.parametrize(
    ("neighbour", "new", "node"),
    [
        ((2000, 2000), (450, 500), "first"),
        ((2000, 2000), (0, 500), "second"),
        ((500, 2000), (450, 500), "second"),
    ],
    ids=["all is steady", "the pod is volatile", "the cluster is volatile"],
)
def test_room_is_kept_beside_critical_work_only_where_load_is_volatile(neighbour, new, node):
    assert two_learned_nodes(neighbour, new).place(replica("new", cpu="500m")) == node


@pytest.mark.parametrize(("day", "node"), [((450, 500), "first"), ((0, 500), "second")])
def test_the_rebalancer_keeps_only_a_volatile_pod_away_from_critical_work(day, node):
    world = two_learned_nodes((2000, 2000), day)
    world.node("hot", 0.9)
    moved = world.cluster.pods[world.put(replica("new", on="hot", cpu="500m")).uid]
    demand = Simulator(world.cluster).fit(moved, world.now).evaluator.demand
    rows = world.cluster.nodes.row_of
    destinations = np.int32([rows["first"], rows["second"]])
    gained = gains(world.cluster.nodes.table, moved, rows["hot"], destinations, world.now, demand)
    assert ["first", "second"][gained.argmax()] == node


def test_a_batch_pod_is_not_packed_up_to_the_ceiling_beside_critical_work():
    batch = pod("new", labels=BATCH)
    beside_batch, beside_critical = two_nodes({}, {}), two_nodes({}, CRITICAL)
    for world in (beside_batch, beside_critical):
        world.sample("second", 0.71)
    assert beside_critical.passing(batch) == ["first", "second"]
    assert (beside_batch.place(batch), beside_critical.place(batch)) == ("second", "first")


def test_one_class_scores_alike_whatever_its_weight():
    critical, standard = two_nodes(CRITICAL, CRITICAL), two_nodes({}, {})
    assert critical.scores(pod("new", labels=CRITICAL)) == standard.scores(pod("new"))


def test_the_weight_leaves_with_the_pod():
    world = two_nodes(CRITICAL, {})
    world.remove("on-first")
    assert not world.cluster.nodes.table.weighted.any()
    assert world.place(pod("new")) == "first"


@pytest.mark.parametrize("cpu", ["500", "1G"])
@pytest.mark.parametrize("node", ["nowhere", "other-0"])
@pytest.mark.parametrize(("day", "chosen"), [((2000, 2000), "first"), ((500, 2000), "second")])
def test_one_huge_pod_does_not_turn_the_weights_on_or_off(cpu, node, day, chosen):
    world = two_learned_nodes(day, (450, 500))
    for number in range(600):
        other = replica(f"other-{number}", app="other", on=f"other-{number}", cpu="2")
        world.node(other.node, 0.79)
        world.put(other)
    learn(world, other, *day)
    world.put(pod("huge", cpu=cpu, nodeName=node))
    assert world.place(replica("new", cpu="500m")) == chosen


def test_a_swing_leaves_with_its_pod_though_the_forecast_changed_meanwhile():
    world = two_learned_nodes((500, 2000), (0, 500))
    table = world.cluster.nodes.table
    assert table.squared_swings.any()
    for name in ("on-first", "on-second"):
        world.remove(name)
    assert not table.squared_swings.any()


@pytest.mark.parametrize(
    ("request_", "limit", "node"), [("12", "12", "warm"), ("12", "13", "idle"), ("11500m", "11500m", "idle")]
)
def test_whole_cores_of_a_guaranteed_pod_count_in_the_score_alone(request_, limit, node):
    world = World(cpu="16")
    world.node("idle", 3.8 / 16)
    world.node("warm", 0.44)
    keys = {"scheduler": "default-scheduler", "nodeName": "idle", "running_since": LONG_AGO}
    world.put(pod("pinned", cpu=request_, memory="1Gi", limits={"cpu": limit, "memory": "1Gi"}, **keys))
    new = pod("new", cpu="1", labels=CRITICAL)
    assert world.passing(new) == ["idle", "warm"]
    assert world.place(new) == node
