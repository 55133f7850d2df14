"""Ceiling, estimate, missing data, relaxing and score."""

import pytest

from extender.evaluation.demand import Verdict
from extender.policy.load import load_policy
from tests.support.world import CRITICAL, START, World, pod, replica


def test_the_ceiling_itself_passes_and_a_millicore_more_does_not():
    world = World()
    world.node("n", 0.5)
    assert world.passing(pod("p", cpu="1000m", labels=CRITICAL)) == ["n"]
    assert world.passing(pod("p", cpu="1001m", labels=CRITICAL)) == []


def test_memory_has_a_ceiling_too():
    world = World()
    world.node("n")
    world.sample("n", cpu=0.1, memory=0.79)
    assert world.filter(pod("p", memory="1Gi")) == {"n": Verdict.CEILING}


def test_a_critical_pod_lowers_the_ceiling_for_its_neighbours_while_it_is_there():
    world = World()
    world.node("n", 0.74)
    world.put(pod("vip", labels=CRITICAL, nodeName="n", running_since=START - 600))
    assert world.passing(pod("p")) == []
    world.remove("vip")
    assert world.passing(pod("p")) == ["n"]


def test_a_pod_is_in_flight_until_a_sample_taken_after_its_warm_up():
    world = World()
    world.node("n", 0.5)
    world.put(pod("other", cpu="1", scheduler="default-scheduler", nodeName="n", running_since=START))
    probe = pod("p", cpu="500m")
    world.advance(100)
    world.sample("n", 0.5, at=START + 59)
    assert world.passing(probe) == []
    world.sample("n", 0.5, at=START + 60)
    assert world.passing(probe) == ["n"]
    world.sample("n", 0.5, at=START + 30)
    assert world.passing(probe) == []


def test_a_sample_from_the_future_still_goes_stale():
    world = World("utilization: {whenStale: Reject}")
    world.node("n", None)
    for expected in (Verdict.PASS, Verdict.STALE):
        world.sample("n", 0.1, at=START + 86400)
        assert world.filter(pod("p")) == {"n": expected}
        world.advance(181)


@pytest.mark.parametrize(("last_sample", "resident"), [(0.9, "100m"), (0.1, "3500m")])
def test_a_stale_node_counts_the_larger_of_its_sample_and_its_pods(last_sample, resident):
    world = World()
    world.node("n", last_sample)
    world.put(pod("old", cpu=resident, nodeName="n", running_since=START - 600))
    world.advance(181)
    assert world.filter(pod("p")) == {"n": Verdict.CEILING}


def test_a_node_that_is_deleted_and_made_again_does_not_inherit_the_sample():
    world = World("utilization: {whenStale: Reject}")
    world.node("n", 0.1)
    world.remove_node("n")
    assert world.filter(pod("p")) == {"n": Verdict.UNKNOWN_NODE}
    world.node("n", None)
    assert world.filter(pod("p")) == {"n": Verdict.STALE}


def test_a_very_large_pod_passes_only_on_a_nearly_idle_node():
    world = World()
    world.node("idle", 0.14)
    world.node("busy", 0.15)
    assert world.place(pod("first", cpu="3500m")) == "idle"
    assert world.place(pod("second", cpu="3500m")) is None


def test_a_relaxed_pod_takes_the_least_loaded_node_that_has_no_strict_pod():
    world = World()
    for name, load in {"guarded": 0.79, "best": 0.82, "worse": 0.85, "over": 0.94}.items():
        world.node(name, load)
    world.put(pod("vip", labels=CRITICAL, nodeName="guarded", running_since=START - 600))
    world.cluster.set_policy(load_policy("classes: {standard: {relaxAfter: 1m}}"))
    waiting = world.put(pod("p"))
    assert world.passing(waiting) == []
    world.advance(59)
    assert world.passing(waiting) == []
    world.advance(1)
    assert world.passing(waiting) == ["best"]
    assert world.reserve(waiting, "best").verdict is Verdict.RELAXED


def test_bind_does_not_relax_for_a_node_that_filled_after_filter():
    world = World("classes: {standard: {relaxAfter: 1s}}")
    world.node("n", 0.85)
    waiting = world.put(pod("p"))
    world.filter(waiting)
    world.advance(5)
    world.sample("n", 0.1)
    assert world.filter(waiting) == {"n": Verdict.PASS}
    world.sample("n", 0.85)
    assert not world.reserve(waiting, "n").is_reserved


@pytest.mark.parametrize(
    ("strategy", "best"),
    [("Spread", "cool"), ("Binpack", "warm"), ("LeastRequested", "warm"), ("MostRequested", "cool")],
)
def test_each_strategy_has_its_own_best_node_and_none_scores_a_hot_one(strategy, best):
    world = World(f"classes: {{standard: {{strategy: {strategy}}}}}")
    for name, load in {"cool": 0.1, "warm": 0.6, "hot": 0.9}.items():
        world.node(name, load)
    world.put(pod("reserves-much", cpu="3", nodeName="cool", running_since=START - 600))
    scores = world.scores(pod("p"))
    assert [name for name, score in scores.items() if score == 10] == [best]
    assert scores["hot"] == 0


@pytest.mark.parametrize("strategy", ["Spread", "Binpack"])
def test_at_equal_load_fewer_siblings_score_higher(strategy):
    world = World(f"classes: {{standard: {{strategy: {strategy}}}}}")
    for name, zone in {"with-sibling": "a", "same-zone": "a", "other-zone": "b"}.items():
        world.node(name, 0.3, zone)
    world.put(pod("one", labels={"app": "web"}, nodeName="with-sibling", running_since=START - 600))
    scores = world.scores(pod("two", labels={"app": "web"}))
    assert scores["other-zone"] > scores["same-zone"] >= scores["with-sibling"]


def test_audit_passes_every_node_and_says_what_it_would_have_refused():
    world = World("mode: Audit")
    world.node("n", 0.99)
    info = world.put(pod("p"))
    result = world.placer.filter(info, ["n", "unknown"], world.now)
    assert result.passed == 2
    assert "99% measured" in result.first_refusal
    assert world.reserve(info, "n")[:2] == (Verdict.CEILING, True)


def estimate_after(hours, millicores):
    world = World()
    world.node("n")
    world.put(replica("old", on="n", cpu="500m"))
    for _ in range(hours + 1):
        world.pod_sample("old", millicores)
        world.advance(3600)
    return lambda cpu="500m": world.cluster.describe(replica("new", "v2", cpu=cpu)).estimate[0]


def test_usage_raises_the_next_revisions_estimate_at_once():
    assert estimate_after(0, 1200)() == 1200


def test_usage_lowers_an_estimate_only_after_a_whole_day():
    assert estimate_after(23, 50)() == 500
    assert estimate_after(24, 50)() == 50


def test_learning_starts_again_when_the_requests_change():
    assert estimate_after(30, 50)(cpu="700m") == 700


def test_a_pod_with_no_request_gets_the_default_estimate_and_never_its_limit():
    info = pod("p", cpu=None, memory=None, limits={"cpu": "4"})
    assert World().cluster.describe(info).estimate == (100, 200 * 2**20)
