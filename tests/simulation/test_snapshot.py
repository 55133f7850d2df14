"""A snapshot's changes give what the same changes give in the live cache, and leave no trace there."""

import random
import weakref

import numpy as np
import pytest

from extender.lab import objects
from extender.simulation.simulator import Simulator
from extender.state.groups import Group
from extender.state.node_info import read_node
from extender.state.scheduling_rules import REQUIRED
from tests.support.world import CRITICAL, START, World, capped, pod, replica

NODES = ("a1", "a2", "b1", "c1")
BY_NODE = {"labelSelector": {"matchLabels": {"app": "web"}}, "topologyKey": "kubernetes.io/hostname"}
APART = {"podAntiAffinity": {REQUIRED: [BY_NODE]}}


def columns(table):
    found = {name: column.tolist() for name, column in vars(table).items() if isinstance(column, np.ndarray)}
    return found | {"nodes": list(table.nodes.infos)}


def busy_world(rng):
    world = World()
    for name in NODES:
        world.node(name, 0.5, name[0])
    for number in range(20):
        labels = rng.choice([CRITICAL, capped(3), {}]) | {"app": rng.choice(["web", "db"])}
        keys = {"annotations": {"slo-extender.io/estimate-cpu": "1"}} if number % 5 == 0 else {}
        since = START - rng.choice([5, 9999])
        world.put(pod(f"p{number}", labels=labels, nodeName=rng.choice(NODES), running_since=since, **keys))
    return world


def answers(simulator, pods):
    found = (simulator.fit(each, START) for each in pods)
    return [(each.rows.tolist(), each.verdicts.tolist()) for each in found]


@pytest.mark.parametrize("seed", range(20))
def test_any_changes_roll_back_and_touch_neither_the_cache_nor_a_fork(seed):
    rng = random.Random(seed)
    world = busy_world(rng)
    cluster, live = world.cluster, columns(world.cluster.nodes.table)
    asked = [cluster.describe(pod("new", labels=capped(3, app="web"), affinity=APART)), cluster.pods["p1"]]
    simulator, history = Simulator(cluster), []
    snapshot = simulator.snapshot
    for step in range(12):
        history.append(
            (snapshot.mark(), simulator.fork(), answers(simulator, asked), columns(snapshot.table))
        )
        some, row = rng.choice(list(cluster.pods.values())), rng.randrange(len(NODES))
        match rng.randrange(5):
            case 0:
                snapshot.change_node(row, None)
            case 1:
                snapshot.add_pod(some, snapshot.add_node(read_node(objects.node(f"new{step}", "d")), START))
            case 2:
                snapshot.remove_pod(some)
            case _:
                snapshot.add_pod(some, row)

    assert columns(cluster.nodes.table) == live
    assert "d" not in cluster.nodes.topology.zone_names
    for mark, fork, answered, table in reversed(history):
        snapshot.roll_back(mark)
        assert answers(simulator, asked) == answers(fork, asked) == answered
        for name in ("measured", "unmeasured", "requested", "pods", "ceiling", "strict_pods", "nodes"):
            assert columns(snapshot.table)[name] == table[name], name


@pytest.mark.parametrize("seed", range(5))
def test_a_removed_pod_counts_as_a_deleted_one(seed):
    world = busy_world(rng := random.Random(seed))
    snapshot = Simulator(world.cluster).snapshot
    gone = rng.sample(list(world.cluster.pods.values()), 12)
    for each in gone:
        snapshot.remove_pod(each)
    groups = [snapshot.group(each.group).plus(Group()) for each in gone]
    for each in gone:
        world.remove(each.info.uid)
    simulated, real = columns(snapshot.table), columns(world.cluster.nodes.table)
    for name in (
        "unmeasured",
        "non_zero_requested",
        "requested",
        "pods",
        "workload_pods",
        "ceiling",
        "strict_pods",
    ):
        assert simulated[name] == real[name], name
    assert groups == [world.cluster.groups.get(each.group).plus(Group()) for each in gone]


def test_a_new_node_in_a_new_zone_takes_a_capped_pod_even_when_the_table_is_full():
    world = World()
    for number in range(len(world.cluster.nodes.table)):
        world.node(f"a{number}")
    world.put(replica("web-0", on="a0", labels=capped(1)))
    simulator, waiting = Simulator(world.cluster), world.cluster.describe(replica("web-1", labels=capped(1)))
    assert simulator.fit(waiting, START).best() is None
    row = simulator.snapshot.add_node(read_node(objects.node("new", "b")), START)
    assert simulator.fit(waiting, START).passing.tolist() == [row]


def drained(world, *names):
    simulator, nodes = Simulator(world.cluster), world.cluster.nodes
    rows, among = [nodes.row_of[name] for name in names], nodes.table.nodes.exists
    placed = simulator.drain(rows, START, among=among, choose=lambda pod, found: found.best())
    return {
        each.pod.info.name: None if each.row is None else nodes.at(each.row).name for each in placed if each
    }


def test_a_drain_gives_each_place_once_and_leaves_the_nodes_own_pods():
    world = World()
    for name in NODES:
        world.node(name, 0.1, name[0])
    for name in NODES[:3]:
        world.put(replica(f"web-{name}", on=name, labels={"app": "web"}, affinity=APART))
    world.put(pod("agent", owner=("DaemonSet", "agent"), nodeName="a1"))
    assert drained(world, "a1", "a2") == {"web-a1": "c1", "web-a2": None}


def test_a_drained_pod_follows_the_pod_that_it_must_run_beside():
    world = World()
    for name in NODES[:2]:
        world.node(name, 0.1)
    world.put(replica("web", on="a1", labels={"app": "web"}))
    world.put(
        replica("cache", app="cache", on="a1", cpu="1", affinity={"podAffinity": {REQUIRED: [BY_NODE]}})
    )
    assert drained(world, "a1") == {"web": "a2", "cache": "a2"}


def test_a_changed_fork_is_freed_without_the_cycle_collector():
    world = World()
    world.node("a1", 0.1)
    running = world.cluster.pods[world.put(replica("web", on="a1")).uid]
    snapshot = Simulator(world.cluster).fork().snapshot
    snapshot.add_pod(running, snapshot.add_node(read_node(objects.node("new", "a")), world.now))
    snapshot.change_node(0, None)
    table = weakref.ref(snapshot.table)
    del snapshot
    assert table() is None
