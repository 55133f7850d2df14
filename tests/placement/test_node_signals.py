"""A node signal refuses, relaxes and goes stale as the ceiling does."""

import pytest

from extender.evaluation.demand import Verdict
from extender.policy.errors import PolicyError
from extender.policy.load import load_policy
from tests.controllers.rebalancing.scene import Scene
from tests.support.world import CRITICAL, World, pod

SERVER = "prometheus: {url: 'http://127.0.0.1:1'}\n"


def pressed(policy=""):
    world = World(policy)
    world.node("n", 0.1)
    world.signal("n", 0.6)
    return world


def later(world, seconds):
    world.advance(seconds)
    world.sample("n", 0.1)


def test_only_a_value_over_the_max_refuses_and_not_a_daemon_set():
    world = pressed()
    for name in ("at-max", "no-series"):
        world.node(name, 0.1)
    world.signal("at-max", 0.5)
    assert world.passing(pod("web")) == ["at-max", "no-series"]
    assert world.filter(pod("web"))["n"] is Verdict.NODE_SIGNAL
    assert "n" in world.passing(pod("agent", owner=("DaemonSet", "agent")))


@pytest.mark.parametrize(("labels", "verdict"), [({}, Verdict.RELAXED), (CRITICAL, Verdict.NODE_SIGNAL)])
def test_it_relaxes_with_the_class(labels, verdict):
    world = pressed()
    web = world.put(pod("web", labels=labels))
    assert world.filter(web) == {"n": Verdict.NODE_SIGNAL}
    later(world, 300)
    world.signal("n", 0.6)
    assert world.filter(web) == {"n": verdict}


@pytest.mark.parametrize(("when_stale", "verdict"), [("Estimate", Verdict.PASS), ("Reject", Verdict.STALE)])
def test_it_goes_stale(when_stale, verdict):
    world = pressed(f"utilization: {{whenStale: {when_stale}}}")
    later(world, 180)
    assert world.filter(pod("web")) == {"n": Verdict.NODE_SIGNAL}
    later(world, 1)
    assert world.filter(pod("web")) == {"n": verdict}


def test_a_new_node_of_the_same_name_inherits_none():
    world = pressed()
    world.remove_node("n")
    world.node("n", 0.1)
    assert world.passing(pod("web")) == ["n"]


class Pressed(Scene):
    def measure(self, but=()):
        for node in ("a1", "a2"):
            self.signal(node, 0.6)
        super().measure(but)


@pytest.mark.parametrize(("after", "moves"), [(299, {}), (300, {"big-0": "a3"})])
def test_a_sustained_signal_moves_the_heaviest_pod_to_a_node_without_one(after, moves):
    scene = Pressed(a1=10, a2=0, a3=40)
    scene.run("small", 5, "a1", "a3")
    scene.run("big", 10, "a1", "a3")
    assert scene.moves(after=after) == moves


@pytest.mark.parametrize(
    ("policy", "error"),
    [
        ("nodeSignals: [{name: a, query: up, max: 1}]", "prometheus.url.*is needed by nodeSignals"),
        (SERVER + "nodeSignals: [{name: a, max: 1}]", "takes one of query and preset"),
        (SERVER + "nodeSignals: [{name: a, query: up}]", r"nodeSignals\[0\].max"),
        (SERVER + "nodeSignals: [{name: a, preset: cpuPresure, max: 1}]", "cpuPressure"),
        (SERVER + "nodeSignals: [&a {name: a, query: up, max: 1}, *a]", "is also the name of"),
    ],
)
def test_a_bad_signal_is_named(policy, error):
    with pytest.raises(PolicyError, match=error):
        load_policy(policy)


@pytest.mark.parametrize(("typed", "limit"), [("0", 0), ("20%", 0.2), ("'0.9'", 0.9), ("200", 200)])
def test_a_max_is_a_number_or_a_percentage(typed, limit):
    assert (
        load_policy(f"{SERVER}nodeSignals: [{{name: a, query: up, max: {typed}}}]").node_signals[0].max
        == limit
    )
