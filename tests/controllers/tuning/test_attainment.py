"""What counts as a violation, and how attainment is worked out."""

import math

import pytest

from extender.controllers.tuning.rules.departures import Departures
from extender.controllers.tuning.rules.history import MAX_POINTS
from tests.controllers.tuning.looped import BATCH, DAY, HOUR, SLO, WITH_SLO, Looped
from tests.support.world import CRITICAL, pod

WEB = {"app": "web"}
GOOD = {"latency": 0.1, "throughput": 300, "burn_rate": 1}


def world_of(**policy):
    world = Looped(**policy)
    world.node("a", 0.1)
    world.node("b", 0.1)
    return world


def test_two_samples_over_the_ceiling_are_one_violation_however_long_it_lasts():
    world = world_of()
    decision, _ = world.bind("a"), world.bind("b", pods=3)
    assert world.tick(a=0.85) == []
    assert world.tick(a=0.9) == [decision]
    assert decision.violation.cause == "ceiling"
    assert "85% and then 90% cpu, over the pod's ceiling of 80%" in decision.violation.detail
    assert world.heat("a") == []
    assert world.rows() == {("standard", "Spread"): (4, 1, 1 - 0.5 / 4)}


@pytest.mark.parametrize(
    "samples",
    [
        pytest.param([(15, 0.9), (15, 0.5), (15, 0.9)], id="spikes"),
        pytest.param([(15, 0.8), (15, 0.8)], id="at the ceiling"),
        pytest.param([(15, 0.9), (15, None), (15, None)], id="no second sample"),
        pytest.param([(15, 0.9), (600, 0.9)], id="a gap between the two"),
        pytest.param([(15, 0.9), (15, math.nan)], id="NaN"),
    ],
)
def test_these_samples_are_no_violation(samples):
    world = world_of()
    world.bind("a")
    for seconds, load in samples:
        assert world.tick(seconds, **({} if load is None else {"a": load})) == []


def test_repeated_and_stale_samples_are_no_violation():
    world = world_of()
    world.bind("a")
    taken_at = world.now + 1
    for at in (taken_at, taken_at, taken_at):
        world.now += 15
        world.sample("a", 0.9, at=at)
        assert world.tick(0) == []
    world.now += HOUR
    for at in (taken_at + 15, taken_at + 30):
        world.sample("a", 0.9, at=at)
        assert world.tick(0) == []


def test_each_pod_is_evaluated_by_its_own_ceiling_and_weight():
    world = world_of()
    critical, standard = world.bind("a", labels=CRITICAL), world.bind("a")
    assert world.tick(a=0.78) + world.tick(a=0.78) == [critical]
    for _ in range(2):
        world.now += 15
        world.sample("a", 0.1, memory=0.81)
        violators = world.tick(0)
    assert violators == [standard]
    assert world.rows() == {("critical", "Spread"): (1, 1, 0), ("standard", "Spread"): (1, 1, 0.5)}


def test_both_samples_must_be_taken_while_the_pod_is_there():
    world = world_of(mode="Audit")
    gone, leaving = world.bind("a"), world.bind("a")
    world.tick(a=0.9)
    world.remove(gone.uid)
    world.put(world.cluster.pods[leaving.uid].info._replace(terminating=True))
    world.now += 1
    late = world.bind("a")
    assert world.tick(a=0.9) == []
    assert world.tick(a=0.9) == [late]
    assert world.rows() == {("standard", "Audit"): (3, 1, round(1 - 0.5 / 3, 4))}


def test_a_pod_that_is_exempt_from_the_ceiling_cannot_break_it():
    world = world_of()
    world.sample("b", 0)
    world.bind("a", owner=("DaemonSet", "agent"))
    world.bind("b", cpu="3500m")
    assert world.heat("a") + world.heat("b") == []


@pytest.mark.parametrize(("edited", "load"), [("60%", 0.7), ("90%", 0.85)])
def test_an_edit_of_the_ceiling_turns_no_decision_bad(edited, load):
    world = world_of()
    decision = world.bind("a")
    world.edit(classes={"standard": {"maxUtilization": {"cpu": edited}}})
    assert world.tick(a=load) + world.tick(a=load) == []
    assert world.heat("a") == [decision]


def test_a_late_violation_leaves_the_window_with_its_decision_and_a_later_one_never_counts():
    world = world_of()
    world.bind("a")
    world.bind("b")
    world.tick(23 * HOUR, a=0.1)
    assert len(world.heat("a")) == 1
    world.bind("a")
    assert world.rows()["standard", "Spread"][:2] == (3, 1)
    world.tick(HOUR)
    assert world.heat("b") == []
    assert world.rows() == {("standard", "Spread"): (1, 0, 1)}
    world.tick(DAY)
    assert (world.rows(), len(world.loop.monitor)) == ({}, 0)


@pytest.mark.parametrize(
    ("signal", "value", "words"),
    [
        ("latency", 0.2, "rose from 100ms to 200ms, over its objective of 150ms"),
        ("throughput", 50, "fell from 300/s to 50/s, under its objective of 200/s"),
        ("burn_rate", 20, "rose from 1 to 20, over its objective of 14.4"),
    ],
)
def test_a_crossing_costs_the_slos_own_decisions_on_a_contended_node(signal, value, words):
    world = world_of(**WITH_SLO)
    world.read(**GOOD)
    decision, _ = world.bind("a", labels=WEB), world.bind("a")
    assert world.read(**GOOD) == []
    assert world.read_while_hot("a", **{signal: value}) == [decision]
    assert (decision.violation.cause, words in decision.violation.detail) == (signal, True)
    assert world.heat("a")[0].slo == ""
    assert world.rows("slo") == {("web", "Spread"): (1, 1, 0.5)}


def test_a_breach_that_stood_before_the_decision_counts_only_if_it_ends_and_returns():
    world = world_of(**WITH_SLO)
    world.read(latency=0.1)
    world.read(latency=0.3)
    decision = world.bind("a", labels=WEB)
    assert world.read_while_hot("a", latency=0.4) + world.read(latency=0.1) == []
    assert world.read_while_hot("a", latency=0.2) == [decision]


def test_missing_readings_are_no_violation_and_blame_no_pod_placed_in_the_gap():
    world = world_of(**WITH_SLO)
    before = world.bind("a", labels=WEB)
    assert world.read(throughput=0) == []  # a first reading has crossed nothing
    world.read(latency=0.1)
    assert world.read(HOUR, latency=math.nan, burn_rate=math.inf) == []
    world.bind("a", labels=WEB)
    assert world.read_while_hot("a", latency=0.3) == [before]


@pytest.mark.parametrize("latency", [{"p99": "120ms", "query": "p99"}, {"p99": "125ms", "query": "other"}])
def test_an_edit_of_the_objective_or_the_query_is_no_crossing(latency):
    world = world_of(**WITH_SLO)
    world.bind("a", labels=WEB)
    world.read(latency=0.122)
    world.edit(**WITH_SLO | {"slos": [SLO | {"latency": latency}]})
    assert world.read(latency=0.13) == []


def test_a_repeated_bind_is_one_decision():
    world = world_of()
    decision = world.bind("a")
    tracked = world.cluster.pods[decision.uid]
    world.loop.decide(tracked, "a", world.placer.reserve(tracked, "a", world.now), world.now)
    assert world.rows()["standard", "Spread"][0] == 1


@pytest.mark.parametrize(
    ("cordoned", "disruption", "follows"),
    [
        (True, "EvictionByEvictionAPI", "the drain of node a"),
        (True, "", "the cordon of node a"),
        (False, "EvictionByEvictionAPI", "an eviction from node a"),
        (False, "PreemptionByScheduler", "a preemption on node a"),
        (False, "", ""),
    ],
)
def test_one_replacement_names_why_its_predecessor_left(cordoned, disruption, follows):
    world = world_of()
    old = world.cluster.pods[world.bind("a", labels=WEB).uid]
    world.node("a", unschedulable=cordoned)
    world.put(old.info._replace(terminating=True, disruption=disruption))
    for _ in range(2):
        world.loop.departures.note(old, world.now)
    assert world.bind("b").follows == ""
    assert [world.bind("b", labels=WEB).follows for _ in range(2)] == [follows, ""]
    world.heat("b")
    assert follows in [incident.follows for incident in world.report().violations]


def test_departures_are_forgotten_with_age_and_in_number():
    world = world_of()
    departures = Departures(world.cluster)
    info = pod("old", nodeName="a", labels=WEB)._replace(disruption="EvictionByEvictionAPI")
    evicted = world.cluster.describe(info)
    departures.note(evicted, world.now)
    assert departures.answered_by(evicted, world.now + HOUR) == ""
    for number in range(10_100):
        evicted.info = info._replace(uid=str(number))
        departures.note(evicted, world.now)
    assert sum(bool(departures.answered_by(evicted, world.now)) for _ in range(10_100)) == 10_000


def test_memory_follows_the_pods_that_exist_and_the_course_keeps_its_dip():
    world = world_of(attainment={"autoSwitch": False})
    world.bind("b", labels=BATCH)
    world.heat("b")
    for _ in range(400):
        world.remove(world.bind("a", labels=BATCH).uid)
        world.tick(60, a=0.1)
    assert len(world.loop.monitor) == 0
    (points,) = world.report().course.values()
    assert len(points) == MAX_POINTS
    assert min(point.attainment for point in points) == 0.5
    assert points[-1].attainment == world.rows()["batch", "Binpack"][2]
