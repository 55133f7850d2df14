"""A pod by which its workload does not grow is placed although no node is under its ceiling."""

import pytest

from extender.evaluation.evaluator import LastResort
from extender.policy.load import load_policy
from tests.support.world import CRITICAL, FIELD_NODE, GIB, START, World, pod, replica

REPLACEMENT = LastResort.REPLACEMENT
STANDARD = {"slo-extender.io/class": "standard"}


def warm(cpu_load=0.85, memory_load=0.1, *, on="a", **keywords):
    """Three nodes with one load. Each letter of `on` runs a pod, which uses 800m and 4Gi."""
    world = World("defaultClass: critical", **FIELD_NODE)
    for node in "abc":
        world.node(node, None)
        world.sample(node, cpu_load, memory_load)
    for node in on:
        world.put(web(f"old-{node}", on=node, **keywords))
    world.pod_samples({f"old-{node}": (800, 4 * GIB) for node in on})
    return world


def web(name, revision="v1", **keywords):
    return replica(name, revision, **{"cpu": "800m", "memory": "4Gi"} | keywords)


@pytest.mark.parametrize("load", [0.78, 0.99])
@pytest.mark.parametrize("is_gone", [True, False])
def test_a_restarted_pod_returns_to_its_node_and_a_scale_out_waits(load, is_gone):
    world = warm(load)
    assert world.run(web("early")) is None
    world.remove("early")
    world.remove("old-a") if is_gone else world.change("old-a", terminating=True)
    assert (world.run(web("new")), world.run(web("more"))) == (("a", REPLACEMENT), None)


def test_it_takes_a_node_under_its_ceiling_first_and_that_too_uses_up_the_predecessor():
    world = warm()
    world.sample("b", 0.6)
    world.remove("old-a")
    assert (world.run(web("new")), world.run(web("more"))) == (("b", None), None)


@pytest.mark.parametrize(("load", "node"), [(0.84, "b"), (0.86, "a")])
def test_another_node_must_be_less_loaded_with_it_and_stay_under_the_relax_limit(load, node):
    world = warm(0.99)
    world.sample("b", load)
    world.remove("old-a")
    assert world.run(web("new")) == (node, REPLACEMENT)


@pytest.mark.parametrize(("labels", "node"), [(STANDARD, "a"), (CRITICAL, "b")])
def test_a_pod_that_may_relax_leaves_a_critical_neighbour_s_headroom_if_it_can(labels, node):
    world = warm(0.95, labels=labels)
    world.sample("b", 0.74)
    world.put(pod("vip", nodeName="b", running_since=START - 9999))
    world.remove("old-a")
    assert world.run(web("new", labels=labels)) == (node, REPLACEMENT)


def test_a_pod_that_is_gone_is_off_the_sample_only_for_a_replacement():
    world = warm(0.78)
    world.remove("old-a")
    assert world.run(pod("stranger")) is None
    world.advance(5)
    world.sample("a", 0.78, at=START - 1)
    world.sample("b", 0.70)
    assert world.run(web("new")) == ("a", REPLACEMENT)


def test_a_surge_lets_in_one_pod_for_each_old_one_whichever_the_controller_removes():
    world = warm(0.96, on="abc")
    first, _ = world.run(web("new-1", "v2"))
    others = [node for node in "abc" if node != first]
    world.remove(f"old-{others[0]}")
    assert world.run(web("new-2", "v2")) == (others[0], REPLACEMENT)
    world.remove(f"old-{first}")
    assert world.run(web("new-3", "v2")) == (others[1], REPLACEMENT)
    assert world.run(web("new-4", "v2")) is None
    world.remove(f"old-{others[1]}")
    assert world.run(web("new-4", "v2")) is None


def test_a_paused_rollout_goes_on_where_it_stopped():
    world = warm(0.96, on="ab")
    first, _ = world.run(web("new-1", "v2"))
    world.remove("old-b" if first == "a" else "old-a")
    for _ in range(100):
        world.advance(60)
        for node in "abc":
            world.sample(node, 0.96 if node == first else 0.86)
    assert world.run(web("new-2", "v2"))


def test_a_surge_that_is_taken_back_leaves_no_place():
    world = warm()
    assert world.run(web("bad", "v2"))
    assert world.run(web("more")) is None
    world.remove("bad")
    assert world.run(web("more")) is None
    assert world.run(web("fix", "v3"))


def test_a_new_process_knows_who_has_been_replaced():
    world = warm(on="ab")
    assert world.run(web("new-1", "v2"))
    successor = warm(on="")
    for each in reversed(world.cluster.pods.values()):
        successor.put(each.info)
    assert [bool(successor.run(web(name, "v2"))) for name in ("new-2", "new-3")] == [True, False]


def test_two_pods_that_passed_filter_cannot_both_be_bound_for_one_predecessor():
    world = warm()
    world.remove("old-a")
    pods = [world.put(web(name)) for name in "pq"]
    assert [world.passing(each) for each in pods] == [["a"], ["a"]]
    assert [world.reserve(each, "a").is_reserved for each in pods] == [True, False]
    world.placer.reservations.release("p", world.now)
    assert world.place(pods[1]) == "a"


def test_another_workload_s_pod_cannot_take_a_predecessor_away():
    world = warm()
    world.remove("old-a")
    world.put(replica("other", app="other", on="b")._replace(replaces="old-a"))
    assert world.run(web("new")) == ("a", REPLACEMENT)


def test_the_default_scheduler_s_pods_are_predecessors_and_replacements_too():
    world = warm(on="ab", scheduler="default-scheduler")
    for name in ("old-a", "old-b"):
        world.remove(name)
    world.put(web("unadopted", scheduler="default-scheduler"))
    world.change("unadopted", node="b")
    assert (world.run(web("new")), world.run(web("more"))) == (("a", REPLACEMENT), None)


@pytest.mark.parametrize(("seconds", "is_placed"), [(25, True), (35, False)])
def test_a_scale_in_leaves_no_place_once_the_workload_is_at_rest(seconds, is_placed):
    world = warm(on="ab")
    world.remove("old-a")
    world.advance(seconds)
    assert bool(world.run(web("new"))) is is_placed


def test_a_replacement_that_waits_for_something_else_keeps_its_predecessor():
    world = warm()
    world.remove("old-a")
    new = world.put(web("new"))
    for _ in range(10):
        world.advance(15)
    assert world.run(new) == ("a", REPLACEMENT)


def test_a_stateful_set_s_pod_replaces_only_its_namesake():
    world, owner = warm(on=""), ("StatefulSet", "db")
    world.put(pod("db-0", owner=owner, nodeName="b", running_since=START - 9999))
    world.remove("db-0")
    assert world.run(pod("db-1", owner=owner)) is None
    assert world.run(pod("db-0", owner=owner, uid="again")) == ("b", REPLACEMENT)


@pytest.mark.parametrize(
    ("disruption", "is_placed"),
    [("", False), ("EvictionByEvictionAPI", True), ("PreemptionByScheduler", False)],
    ids=["completed", "evicted", "preempted"],
)
def test_only_a_job_s_pod_that_was_evicted_is_replaced(disruption, is_placed):
    world, owner = warm(on=""), ("Job", "etl")
    world.put(pod("first", owner=owner, nodeName="a", running_since=START - 9999))
    world.change("first", disruption=disruption)
    world.remove("first")
    world.advance(120)
    assert bool(world.run(pod("second", owner=owner))) is is_placed


@pytest.mark.parametrize(("used", "is_placed"), [(1100, True), (3000, False)])
def test_a_release_that_is_measured_to_use_much_more_waits(used, is_placed):
    world = warm(on="ab")
    node, _ = world.run(web("new-1", "v2"))
    world.remove(f"old-{node}")
    world.advance(61)
    world.pod_samples({"new-1": (used, 4 * GIB)})
    refusal = world.refusal(web("new-2", "v2"))
    assert ("measured to use 3 of cpu where" in refusal.replace("3000m", "3")) is not is_placed
    assert bool(world.run(web("new-2", "v2"))) is is_placed


def test_a_rollback_from_a_release_that_never_became_ready_is_no_growth():
    world = warm(on="ab")
    world.remove("old-a")
    world.run(web("broken", "v2"))
    world.change("broken", ready=False)
    world.advance(61)
    world.pod_samples({"broken": (1, 2**20), "old-b": (800, 4 * GIB)})
    assert world.run(web("again")) == ("a", REPLACEMENT)


def test_memory_stays_under_the_relax_limit_while_both_run_and_the_refusal_says_what_to_change():
    world = warm(0.1, 0.86)
    assert "Set the rollout's maxSurge to 0" in world.refusal(web("new", "v2"))
    world.change("old-a", terminating=True)
    assert world.run(web("new", "v2")) is None
    world.remove("old-a")
    assert world.run(web("new", "v2")) == ("a", REPLACEMENT)


def test_the_fix_for_a_leak_is_tried_by_its_request_beside_its_predecessor():
    world = warm(0.1, 0.8, memory="512Mi")
    world.pod_samples({"old-a": (800, 40 * GIB)})
    fix = web("fix", "v2", memory="512Mi")
    assert world.run(fix) is None
    world.advance(30)
    assert world.run(fix) == ("a", REPLACEMENT)


@pytest.mark.parametrize(("better", "load"), [("a", 0.8), ("n150", 0.2)])
def test_a_sample_that_lacks_a_better_node_is_refused_for_one_sweep(better, load):
    world = warm(0.8)
    for number in range(297):
        world.node(f"n{number}", 0.8)
    world.sample(better, load)
    world.remove("old-a")
    new, sample = world.put(web("new")), [f"n{number}" for number in range(100)]
    filtered = world.placer.filter(new, sample, world.now)
    assert (filtered.passed, filtered.first_refusal) == (0, "")
    assert world.passing(new, [*sample, better]) == [better]
    assert [bool(world.passing(new, sample)) for _ in range(3)] == [False, False, True]


@pytest.mark.parametrize(("namespace", "passes"), [("kube-system", ["a", "b", "c"]), ("default", [])])
def test_the_chart_s_test_pod_is_exempt_only_in_the_extender_s_namespace(namespace, passes):
    labels = {"app.kubernetes.io/name": "slo-scheduler", "app.kubernetes.io/component": "test"}
    assert warm(0.99).passing(pod("test", namespace=namespace, labels=labels)) == passes


def pass_time(world, seconds, load, usage=None):
    for _ in range(seconds // 15):
        world.advance(15)
        for node in "abc":
            world.sample(node, *load)
        world.pod_samples(usage or {})


def db(ordinal, revision="r1", **keywords):
    name, labels = f"db-{ordinal}", {"controller-revision-hash": revision}
    keywords = {"uid": f"{name}-{revision}", "cpu": "1", "memory": "16Gi"} | keywords
    return pod(name, owner=("StatefulSet", "db"), labels=labels, **keywords)


def test_uneven_replicas_are_not_taken_for_a_release_that_grew():
    world, usage = warm(0.3, 0.78, on=""), {"db-0": (500, 6 * GIB), "db-1": (500, 6 * GIB)}
    usage["db-2"] = 500, 30 * GIB
    for ordinal, node in enumerate("abc"):
        world.put(db(ordinal, nodeName=node, running_since=START - 9999))
    pass_time(world, 60, (0.3, 0.78), usage)
    for ordinal, node in ((2, "c"), (1, "b")):
        world.remove(f"db-{ordinal}-r1")
        assert world.run(db(ordinal, "r2"))[0] == node
        pass_time(world, 120, (0.3, 0.78), usage)


def test_a_rollback_from_a_release_that_sits_idle_is_no_growth():
    world = warm(on="ab")
    world.remove("old-a")
    world.run(web("broken", "v2"))
    pass_time(world, 900, (0.85, 0.1), {"broken": (5, 2**20), "old-b": (800, 4 * GIB)})
    world.remove("broken")
    assert world.run(web("again")) == ("a", REPLACEMENT)


def test_two_revisions_do_not_both_grow_at_the_other_s_cost():
    world = warm(0.96, on="a")
    world.put(web("canary", "v2", on="b"))
    assert [bool(world.run(web(f"more-{each}", each))) for each in ("v1", "v2")] == [True, False]


def test_a_pod_that_is_stuck_terminating_keeps_no_other_pod_s_place():
    world = warm(0.5, on="abc")
    world.change("old-a", terminating=True)
    assert world.run(web("new"))
    world.remove("old-b")
    pass_time(world, 90, (0.94, 0.1))
    assert world.run(web("more")) is None


def test_recreate_finds_every_place_once_the_last_old_pod_has_gone():
    world = warm(on="ab")
    world.change("old-a", terminating=True)
    world.remove("old-b")
    pass_time(world, 900, (0.85, 0.1))
    world.remove("old-a")
    assert {world.run(web(name, "v2"))[0] for name in "pq"} == {"a", "b"}


def test_places_that_nobody_can_take_do_not_pile_up():
    world = warm(on="")
    for number in range(100):
        world.put(pod(f"ci-{number}", labels={"app": "runner"}, nodeName="a", running_since=world.now))
        world.advance(20)
        world.remove(f"ci-{number}")
    assert len(list(world.cluster.predecessors.departed())) <= 2


def test_a_stateful_set_s_place_waits_for_the_pods_before_it():
    world = warm(0.3, 0.82, on="")
    for ordinal, node in enumerate("ab"):
        world.put(db(ordinal, nodeName=node, running_since=START - 9999))
    for ordinal in (0, 1):
        world.remove(f"db-{ordinal}-r1")
    world.put(db(0, uid="again", nodeName="a")._replace(replaces="db-0-r1"))
    pass_time(world, 1800, (0.3, 0.82))
    world.start("again")
    pass_time(world, 300, (0.3, 0.82))
    assert world.run(db(1, uid="next"))[1] is REPLACEMENT


def test_a_pod_does_not_return_to_a_node_whose_memory_others_have_taken():
    world = warm(0.3, 0.82, on="")
    world.put(db(0, nodeName="a", running_since=START - 9999))
    world.pod_samples({"db-0": (500, 16 * GIB)})
    world.remove("db-0-r1")
    pass_time(world, 15, (0.3, 0.82))
    assert "a has no place for it" in world.refusal(db(0, uid="again"))


def test_a_small_pod_of_an_owner_without_revisions_leaves_no_place_for_a_large_one():
    world, owner = warm(on=""), ("RayCluster", "ray")
    world.put(pod("small", owner=owner, nodeName="a", running_since=START - 9999, cpu="100m"))
    world.remove("small")
    assert world.run(pod("large", owner=owner, cpu="3")) is None
    assert world.run(pod("again", owner=owner, cpu="100m")) == ("a", REPLACEMENT)


def test_a_job_whose_pods_complete_before_they_are_measured_does_not_run_serially():
    def run_of(name, minute, **keywords):
        return pod(name, owner=("Job", f"etl-{29_000_000 + minute}"), cpu="200m", **keywords)

    world = warm(0.5, on="")
    world.put(run_of("heavy", 0, nodeName="a", running_since=START - 9999))
    world.pod_samples({"heavy": (3000, GIB)})
    world.remove("heavy")
    pods = [run_of(f"short-{number}", 1) for number in range(6)]
    assert not any(map(world.run, pods))
    pass_time(world, 30, (0.5, 0.1))
    assert [bool(world.run(each)) for each in pods[:2]] == [True, False]
    pass_time(world, 30, (0.5, 0.1))
    world.remove("short-0")
    assert all(map(world.run, pods[1:]))


def test_audit_does_not_count_a_replacement_as_refused():
    world = warm()
    world.cluster.set_policy(load_policy("{mode: Audit, defaultClass: critical}"))
    world.remove("old-a")
    new = world.put(web("new"))
    world.passing(new)
    assert world.reserve(new, "a").last_resort is REPLACEMENT
