"""Learning a workload's day, and placing by it."""

import math
import random

import numpy as np
import pytest

from extender.state import estimates
from extender.state.profiles import Hour, hour_of
from extender.state.samples import CPU, MEMORY, PodSample
from tests.support.world import START, World, pod

LONG_AGO = START - 9999


def replica(app, number=0, revision="v1", **keywords):
    labels = {"pod-template-hash": revision}
    return pod(f"{app}-{number}", owner=("ReplicaSet", f"{app}-{revision}"), labels=labels, **keywords)


def remember(world, app, peak_in, peak=1500, quiet=100, hours=30):
    """The workload peaks for three hours of each day, next in `peak_in` hours."""
    key, now = world.cluster.describe(replica(app)).profile_key, hour_of(world.now)
    past = [Hour(now - ago, peak if -(ago + peak_in) % 24 < 3 else quiet) for ago in range(hours)]
    world.cluster.estimates.fill(key, CPU, past, world.now, 100)
    world.cluster.refresh_estimates([key.workload])


def two_quiet_nodes(policy=""):
    world = World(policy)
    for node, load, app, peak_in in (("evening", 0.05, "reports", 6), ("night", 0.15, "backup", 16)):
        world.node(node, load)
        world.put(replica(app, nodeName=node, running_since=LONG_AGO))
        remember(world, app, peak_in)
    return world


@pytest.mark.parametrize(("peak_in", "node"), [(6, "night"), (16, "evening")])
def test_spread_keeps_apart_workloads_that_peak_together(peak_in, node):
    world = two_quiet_nodes()
    remember(world, "web", peak_in)
    assert world.place(replica("web")) == node


@pytest.mark.parametrize(("usage", "node"), [(5, "warm-but-free"), (900, "cool-but-booked")])
def test_an_idle_workload_leaves_the_cool_nodes_requests_to_busy_ones(usage, node):
    world = World()
    world.node("cool-but-booked", 0.1)
    world.node("warm-but-free", 0.3)
    world.put(pod("tenant", cpu="2", nodeName="cool-but-booked", running_since=LONG_AGO))
    web = replica("web", cpu="1")
    key, now = world.cluster.describe(web).profile_key, hour_of(world.now)
    world.cluster.estimates.fill(key, CPU, [Hour(now - ago, usage) for ago in range(30)], world.now, 1000)
    assert world.place(web) == node


def test_a_profile_is_learned_from_pod_samples_and_outlives_a_rollout():
    world = World()
    world.node("n")
    world.put(replica("web", nodeName="n", running_since=LONG_AGO))
    for _ in range(48):
        world.pod_sample("web-0", 900 if hour_of(world.now) % 24 == 18 else 100)
        world.advance(1800)
    world.remove("web-0")
    cpu, memory = world.cluster.describe(replica("web", 1, "v2")).forecasts
    assert cpu.hours.tolist() == [900 if hour == 18 else 100 for hour in range(24)]
    assert memory is None


def test_a_few_hours_make_no_forecast_and_unseen_hours_count_as_busy():
    world = World()
    remember(world, "young", 20, hours=11)
    remember(world, "older", 20, hours=12)
    assert world.cluster.describe(replica("young")).forecasts == (None, None)
    hours = world.cluster.describe(replica("older")).forecasts[CPU].hours
    assert hours[(hour_of(world.now) + 3) % 24] == 1500
    assert hours[(hour_of(world.now) - 8) % 24] == 100


def test_a_surge_raises_the_coming_hours_at_once_and_fades():
    world = two_quiet_nodes()
    world.pod_sample("backup-0", 1000)
    ahead = np.roll(world.cluster.pods["backup-0"].forecasts[CPU].hours, -hour_of(world.now))
    assert 1000 == ahead[0] > ahead[1] > ahead[12] > 100


def test_load_that_no_profile_explains_still_counts():
    world = two_quiet_nodes()
    remember(world, "web", 6, peak=600)
    assert world.scores(replica("web"))["night"] == 10
    world.sample("night", 0.6)
    assert 0 < world.scores(replica("web"))["night"] < 10


@pytest.mark.parametrize(("peak", "node"), [(1000, "busy"), (2000, "empty")])
def test_binpack_packs_as_far_as_the_predicted_peak_allows(peak, node):
    world = World("defaultClass: batch")
    world.node("empty", 0.0)
    world.node("busy", 0.05)
    world.put(replica("reports", nodeName="busy", running_since=LONG_AGO))
    remember(world, "reports", 6)
    remember(world, "web", 6, peak=peak)
    assert world.passing(replica("web")) == ["empty", "busy"]
    assert world.place(replica("web")) == node


def full_node(hours):
    """At 75%, of which a third is one pod that has been known to use more."""
    world = World()
    world.node("n", 0.75)
    world.put(replica("web", nodeName="n", running_since=LONG_AGO))
    remember(world, "web", 20, peak=1500, quiet=1000, hours=hours)
    world.pod_sample("web-0", 1000)
    return world


@pytest.mark.parametrize("reading", [18446744073710, math.inf, math.nan, -5])
def test_an_absurd_reading_is_not_learned(reading):
    world = full_node(hours=30)
    world.pod_sample("web-0", reading)
    assert world.cluster.describe(replica("web", 1)).estimate[CPU] == 1500


def test_the_longest_idle_workloads_are_forgotten_when_there_are_too_many(monkeypatch):
    monkeypatch.setattr(estimates, "MAX_PROFILES", 1)
    world = two_quiet_nodes()
    world.advance(1)
    assert [each.workload.name for each in world.cluster.estimates.profile_keys()] == ["backup"]
    assert not world.cluster.nodes.table.forecast[world.cluster.nodes.row_of["evening"]].any()


@pytest.mark.parametrize("seed", range(3))
def test_node_totals_kept_step_by_step_equal_those_counted_afresh(seed):
    rng, world = random.Random(seed), World()
    cluster, apps = world.cluster, ["a", "b", "c"]
    remember(world, "a", 3)
    for step in range(400):
        # Enough nodes for the table to grow.
        world.node(f"n{min(step, 69)}", None)
        app, number, node = rng.choice(apps), rng.randrange(6), rng.choice(world.names[:4])
        match rng.randrange(6):
            case 0 | 1:
                world.put(replica(app, number, nodeName=node, running_since=rng.choice([None, world.now])))
            case 2:
                world.remove(f"{app}-{number}")
            case 3:
                world.sample(node, rng.random(), rng.random())
            case _:
                samples = [
                    PodSample(name, rng.uniform(0, 900), rng.uniform(0, 2**30), world.now)
                    for name in cluster.pods
                ]
                cluster.record_pod_usage("default", samples, world.now)
        world.advance(rng.choice([1, 600]))
        table = cluster.nodes.table
        for each in map(cluster.nodes.get, world.names[:4]):
            for resource in (CPU, MEMORY):
                cell, flying = (resource, each.row), each.in_flight[resource]
                known = {pod: found for pod in each.pods if (found := pod.forecasts[resource])}
                explained = [p.estimate[resource] if p in flying else f.present for p, f in known.items()]
                assert (table.forecast[each.row, resource] == sum(f.hours for f in known.values())).all()
                assert (table.forecast_pods[cell], table.forecast_now[cell]) == (len(known), sum(explained))
                assert table.estimated[cell] == sum(pod.estimate[resource] for pod in each.pods)
                unsampled = [max(pod.estimate[resource] - pod.sampled[resource], 0) for pod in flying]
                assert table.in_flight[cell] == sum(unsampled)
    assert table.forecast_pods.sum(axis=1).all()


def remember_week(world, quiet_hours, hours=168):
    """web uses one core, but 0.3 in these hours ago."""
    key, now = world.cluster.describe(replica("web", cpu="1")).profile_key, hour_of(world.now)
    past = [Hour(now - ago, 300 if ago in quiet_hours else 1000) for ago in range(hours + 1)]
    world.cluster.estimates.fill(key, CPU, past, world.now, 1000)
    return world.cluster.describe(replica("web", cpu="1"))


def test_a_rollout_after_a_quiet_weekend_leaves_room_for_monday():
    world = World(cpu="8")
    loads = {"warm": 0.55, "cool": 0.175}
    for node, load in loads.items():
        world.node(node, load)
    remember_week(world, range(60))
    for node in filter(None, [world.place(replica("web", number, cpu="1")) for number in range(7)]):
        loads[node] += 1 / 8
    assert loads == pytest.approx({"warm": 0.8, "cool": 0.8})


def test_a_forecast_takes_the_same_days_of_last_week():
    quiet = {*range(96, 169), 0, 1}  # the three days that began a week ago, and now
    assert set(remember_week(World(), quiet).forecasts[CPU].hours) == {300}
    assert set(remember_week(World(), quiet, hours=140).forecasts[CPU].hours) == {1000}
