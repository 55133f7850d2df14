"""When a refused pod is woken."""

from extender.policy.load import load_policy
from tests.support.world import CRITICAL, World, pod


def refused(world, names=None, **keywords):
    info = world.put(pod("p", **keywords))
    assert world.passing(info, names) == []
    return info


def wakes(world):
    return world.placer.waiting.should_wake("p", world.now)


def hot_world(nodes, policy=""):
    world = World(policy)
    for index in range(nodes):
        world.node(f"n{index}", 0.85)
    return world


def test_a_pod_is_woken_once_when_load_falls_and_not_before():
    world = hot_world(2)
    refused(world)
    assert not wakes(world)
    world.sample("n1", 0.2)
    assert wakes(world)
    assert not wakes(world)


def test_a_pod_is_woken_by_a_policy_that_would_pass_it():
    world = hot_world(1)
    refused(world)
    world.cluster.set_policy(load_policy("classes: {standard: {maxUtilization: {cpu: 90%}}}"))
    assert wakes(world)


def test_a_pod_is_woken_when_relax_after_passes():
    world = hot_world(1)
    refused(world)
    world.advance(299)
    assert not wakes(world)
    world.advance(1)
    assert wakes(world)


def test_a_cool_node_that_the_scheduler_ruled_out_wakes_nobody():
    world = hot_world(3)
    world.node("tainted", 0.1)
    refused(world, ["n0", "n1", "n2"])
    assert not wakes(world)


def test_a_cool_node_outside_the_sample_earns_a_few_sweeps_and_then_rare_tries():
    world = hot_world(299)
    world.node("unseen", 0.1)
    sample = world.names[:100]
    info, woken_at = refused(world, sample, labels=CRITICAL), []
    for second in range(900):
        if wakes(world):
            woken_at.append(second)
            world.filter(info, sample)
        world.advance(1)
    assert woken_at[:9] == list(range(9))
    assert len(woken_at) < 20

    world.sample("n5", 0.1)
    assert wakes(world)


def test_a_new_process_wakes_a_pod_that_the_last_one_refused():
    world = World()
    world.node("n", 0.1)
    world.put(pod("p")._replace(unschedulable=True))
    world.placer.waiting.adopt_pending(world.now)
    assert wakes(world)


def test_a_pod_that_is_gone_is_forgotten():
    world = hot_world(1)
    refused(world)
    world.remove("p")
    world.advance(61)
    assert not wakes(world)
    assert not world.placer.waiting.waiters


def test_a_first_refusal_dated_in_the_future_counts_from_now():
    world = hot_world(1)
    info = world.put(pod("p")._replace(first_refused_at=world.now + 1e12))
    assert world.passing(info) == []
    assert world.placer.waiting.waiters["p"].first_refused_at == world.now
    world.advance(300)
    assert world.passing(info) == ["n0"]


def test_a_pod_that_the_scheduler_retries_by_itself_leaves_new_room_to_a_higher_priority():
    world = hot_world(1)
    low = refused(world, cpu="400m")
    assert world.passing(world.put(pod("high", cpu="400m", priority=1000))) == []
    for number in range(20):
        assert world.passing(world.put(pod(f"stuck{number}", cpu="2", priority=2000))) == []
    world.sample("n0", 0.65)
    assert world.passing(low) == []
    assert [world.placer.waiting.should_wake("high", world.now) for _ in range(2)] == [True, False]
    assert world.place(world.cluster.pods["high"].info) == "n0"
