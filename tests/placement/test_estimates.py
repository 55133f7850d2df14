"""What a workload's next pod is expected to use, and how that recovers."""

import pytest

from extender.evaluation.evaluator import LastResort
from extender.state.samples import CPU, MEMORY
from tests.support.world import CRITICAL, FIELD_NODE, GIB, START, World, pod, replica

MIB = 2**20


def after_a_leak(*gibibytes, hours=3):
    """Replicas that used this much are gone, and the nodes are back at 20%."""
    world = World(**FIELD_NODE)
    usage = {f"old-{number}": (100, used * GIB) for number, used in enumerate(gibibytes)}
    for name in usage:
        world.node(name)
        world.put(replica(name, memory="512Mi", nodeName=name, running_since=START - 9999))
    for _ in range(hours):
        world.advance(3600)
        world.pod_samples(usage)
    for name in usage:
        world.remove(name)
    world.advance(30)
    for name in usage:
        world.sample(name, 0.2, 0.2)
    return world


@pytest.mark.parametrize("leak", [(48, 0.4, 0.4), (48, 48, 48), (48,)])
def test_case_25_an_estimate_never_exceeds_the_limit(leak):
    world = after_a_leak(*leak)
    fixed = replica("new", "v2", memory="512Mi", limits={"memory": "1Gi"}, labels=CRITICAL)
    assert world.cluster.describe(fixed).estimate[MEMORY] <= GIB
    assert world.place(fixed)


def test_a_limit_bounds_nothing_unless_every_container_has_one():
    containers = [{"name": "a", "resources": {"limits": {"memory": "1Gi"}}}, {"name": "b"}]
    assert after_a_leak(48).cluster.describe(replica("new", containers=containers)).estimate[
        MEMORY
    ] == pytest.approx(48 * GIB, rel=0.0013)


def test_one_replicas_leak_does_not_outlive_it():
    world = after_a_leak(48, 0.5, 0.5)
    assert world.cluster.describe(replica("new", memory="512Mi")).estimate[MEMORY] == GIB


@pytest.mark.parametrize("ready_after", [0, 180])
def test_case_27_start_up_is_learned_apart_and_only_spreads_starting_pods(ready_after):
    world = World(**FIELD_NODE)
    for name in ("a", "b", "c"):
        world.node(name, 0.45)
    world.put(replica("first", cpu="250m"))
    for seconds in range(0, 900, 60):
        if seconds <= ready_after:
            world.start("first", "a", ready=seconds == ready_after)
        world.pod_sample("first", 3000 if seconds < 180 else 200)
        world.advance(60)
    for name in world.names:
        world.sample(name, 0.45)
    expected = world.cluster.describe(replica("next", cpu="250m"))
    assert (expected.estimate[CPU], expected.expected.startup[CPU]) == (250, 3000)
    nodes = [world.place(replica(f"p{number}", cpu="250m", labels=CRITICAL)) for number in range(24)]
    assert [nodes.count(name) for name in world.names] == pytest.approx([8, 8, 8], abs=1)
    world.node("starting-nothing", 0.75)
    assert world.place(pod("stranger")) == "starting-nothing"


@pytest.mark.parametrize("changed", [{"memory": "1Gi"}, {"cpu": "50m"}, {"cpu": "200m"}])
def test_case_28_a_changed_request_keeps_the_evidence_that_usage_is_high(changed):
    world = World(**FIELD_NODE)
    world.node("elsewhere", 0.9)
    world.node("n", 0.125)
    world.put(replica("old", nodeName="elsewhere", running_since=START - 9999))
    world.pod_sample("old", 1500)
    assert [world.place(replica(f"p{number}", **changed)) for number in range(10)].count("n") == 3


def test_a_changed_memory_request_leaves_what_was_learned_about_cpu():
    world = World()
    world.node("n")
    world.put(replica("old", cpu="1", memory="1Gi", nodeName="n", running_since=START - 9999))
    for _ in range(26):
        world.pod_samples({"old": (50, 100 * MIB)})
        world.advance(3600)
    assert world.cluster.describe(replica("new", cpu="1", memory="2Gi")).estimate == (50, 2 * GIB)


def test_case_30_one_off_jobs_push_out_no_cron_job():
    world = World(**FIELD_NODE)
    world.node("n")

    def run(job, millicores):
        world.put(pod(job, owner=("Job", job), nodeName="n", running_since=world.now - 120))
        world.pod_sample(job, millicores)
        world.remove(job)

    run("nightly-29000000", 4000)
    for number in range(30_000):
        run(f"once-{number}x", 100)
        if number % 1000 == 0:
            world.advance(2800)
    assert world.cluster.describe(pod("p", owner=("Job", "nightly-29001440"))).estimate[CPU] == 4000
    assert len(world.cluster.estimates) < 7000


@pytest.mark.parametrize(
    ("keywords", "estimate"),
    [
        ({"annotations": {"slo-extender.io/estimate-memory": "2Gi"}}, (100, 2 * GIB)),
        ({"labels": {"slo-extender.io/estimate-cpu": "1.5"}}, (1500, 48 * GIB)),
        ({"labels": {"slo-extender.io/estimate-cpu": "3"}, "limits": {"cpu": "2"}}, (2000, 48 * GIB)),
        ({"annotations": {"slo-extender.io/estimate-memory": "512"}}, (100, 48 * GIB)),
    ],
)
def test_a_pod_can_state_its_estimate(keywords, estimate):
    assert after_a_leak(48).cluster.describe(replica("new", **keywords)).estimate == pytest.approx(
        estimate, rel=0.0013
    )


@pytest.mark.parametrize(
    "keywords", [{"owner": ("DaemonSet", "agent")}, {"schedulerName": "default-scheduler"}]
)
def test_a_pod_that_no_ceiling_refuses_cannot_close_a_node_by_its_own_word(keywords):
    world = World()
    world.node("a", 0.2)
    world.put(pod("agent", nodeName="a", annotations={"slo-extender.io/estimate-cpu": "500"}, **keywords))
    assert world.place(pod("other", labels=CRITICAL)) == "a"


def test_a_leak_is_compared_with_a_replica_that_has_just_restarted():
    world = World(**FIELD_NODE)
    world.node("a")
    for name, since in (("leaking", START - 9999), ("restarted", START - 60)):
        world.put(replica(name, memory="512Mi", nodeName="a", running_since=since))
    world.pod_samples({"leaking": (100, 48 * GIB), "restarted": (100, GIB // 2)})
    assert world.cluster.describe(replica("new", memory="512Mi")).estimate[MEMORY] == GIB


def measure(world, **millicores):
    """After their warm-up. The nodes keep their loads."""
    world.advance(61)
    world.pod_samples({name.replace("_", "-"): (used, None) for name, used in millicores.items()})
    for name in world.names:
        world.sample(name, 0.5)


def after_a_bad_release():
    """It burnt 3 cores a pod and is gone. The nodes are at 50%."""
    world = World("defaultClass: critical", **FIELD_NODE)
    for node in "abc":
        world.node(node, 0.5)
    for revision, used in (("good", 400), ("bad", 3000)):
        world.put(replica(revision, revision, on="a", cpu="500m"))
        measure(world, **{revision: used})
        world.remove(revision)
    measure(world)
    return world


def test_a_revision_that_ran_before_gets_its_own_history_and_a_new_one_the_last_as_a_guess():
    cluster = after_a_bad_release().cluster
    estimates = [
        cluster.describe(replica("p", each, cpu="500m")).estimate[CPU] for each in ("good", "bad", "new")
    ]
    assert estimates == [500, 3000, 3000]


@pytest.mark.parametrize(("used", "more"), [(450, 3), (3000, 0)])
def test_one_pod_is_placed_by_its_request_and_the_others_go_by_what_it_uses(used, more):
    world = after_a_bad_release()
    pods = [replica(f"p{number}", "new", cpu="500m") for number in range(4)]
    assert [world.run(each) for each in pods] == [None] * 4
    world.advance(29)
    assert world.run(pods[0]) is None
    world.advance(1)
    assert world.placer.waiting.should_wake("p0", world.now)
    assert not world.placer.waiting.should_wake("p1", world.now)
    assert [world.run(each) for each in pods] == [("a", LastResort.BY_REQUEST), None, None, None]
    measure(world, p0=used)
    assert sum(bool(world.run(each)) for each in pods[1:]) == more


def test_a_trial_that_cannot_start_makes_way_for_the_next():
    world = after_a_bad_release()
    first, second = (replica(name, "new", cpu="500m") for name in "pq")
    assert (world.place(first), world.place(second)) == (None, None)
    world.advance(30)
    world.change("p", node=world.place(first), stuck=True, stage_since=world.now)
    assert world.place(second) is None
    world.advance(120)
    assert world.place(second)


def test_yesterday_s_peak_delays_a_scale_out_for_30_seconds_and_present_usage_then_counts():
    world = World("defaultClass: critical", **FIELD_NODE)
    world.node("a", 0.5)
    world.put(replica("old", on="a"))
    measure(world, old=3000)
    world.advance(86400)
    measure(world, old=600)
    pods = [replica(f"p{number}") for number in range(5)]
    assert not any(map(world.run, pods))
    world.advance(30)
    assert [world.run(each) for each in pods] == [("a", LastResort.BY_USAGE)] * 3 + [None] * 2


def test_a_new_revision_keeps_the_history_that_its_usage_bears_out():
    world = World(**FIELD_NODE)
    world.node("a")
    world.put(replica("old", on="a"))
    for hour in range(30):
        world.advance(3600)
        world.pod_sample("old", 2000 if hour % 24 < 6 else 500)
    world.advance(3600)
    world.pod_sample("old", 500)
    world.put(replica("new", "v2", on="a"))
    world.remove("old")
    world.pod_sample("new", 450)
    new = world.cluster.pods["new"]
    assert (new.estimate[CPU], max(new.forecasts[CPU].hours)) == (2000, 2000)


def test_pods_of_one_owner_that_differ_in_size_do_not_share_an_estimate():
    world, owner = World(**FIELD_NODE), ("SparkApplication", "etl")
    world.node("a")
    world.put(pod("executor", owner=owner, cpu="4", nodeName="a", running_since=START - 9999))
    world.pod_sample("executor", 5000)
    assert world.cluster.describe(pod("driver", owner=owner)).estimate[CPU] == 100
    world.put(pod("driver", owner=owner, nodeName="a", running_since=START - 9999))
    world.pod_samples({"executor": (5000, None), "driver": (300, None)})
    assert [world.cluster.pods[name].estimate[CPU] for name in ("executor", "driver")] == [5000, 300]


@pytest.mark.parametrize("cpu", ["100m", "1"])
def test_a_vpa_s_change_of_requests_keeps_what_was_learned(cpu):
    world = World(**FIELD_NODE)
    world.node("a")
    world.put(replica("old", on="a", cpu="500m"))
    measure(world, old=3000)
    measure(world, old=1500)
    world.remove("old")
    world.put(replica("new", on="a", cpu=cpu))
    measure(world, new=1500)
    assert world.cluster.describe(replica("next", cpu=cpu)).estimate[CPU] == 3000


@pytest.mark.parametrize("revision", ["v1", "v2"])
def test_a_stated_estimate_does_not_hide_real_usage(revision):
    world, says = World(**FIELD_NODE), {"slo-extender.io/estimate-cpu": "10m"}
    world.node("elsewhere", 0.96)
    world.node("n", 0.125)
    world.put(replica("old", on="elsewhere", annotations=says))
    world.pod_sample("old", 1500)
    placed = [world.place(replica(f"p{number}", revision, annotations=says)) for number in range(10)]
    assert placed.count("n") == 3


def test_a_workload_keeps_the_profiles_of_its_last_eight_revisions():
    world = World()
    world.node("a")
    for number in range(20):
        world.put(replica("p", f"v{number}", on="a"))
        measure(world, p=100)
        world.remove("p")
    assert [key.revision for key in world.cluster.estimates.profile_keys()] == [
        f"v{each}" for each in range(12, 20)
    ]
