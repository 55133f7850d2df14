"""A replacement whose predecessor's node is being drained."""

import pytest

from extender.evaluation.evaluator import LastResort
from extender.state.node_info import HOT_TAINT_KEY, Taint
from tests.placement.test_replacements import REPLACEMENT, STANDARD, warm, web
from tests.support.world import CRITICAL, GIB


@pytest.mark.parametrize(
    "change",
    [{"cordoned": True}, {"ready": False}, {"taints": (Taint("karpenter.sh/disrupted", "", "NoSchedule"),)}],
    ids=str,
)
@pytest.mark.parametrize(
    ("labels", "load", "outcome"),
    [(STANDARD, 0.8, ("b", LastResort.DRAIN)), (STANDARD, 0.86, None), (CRITICAL, 0.7, None)],
    ids=["relaxes", "over the relax limit", "never relaxes"],
)
def test_a_drain_relaxes_at_once_where_the_class_may(change, labels, load, outcome):
    world = warm(load, labels=labels)
    world.names.remove("a")
    world.change_node("a", **change)
    world.remove("old-a")
    assert ("a drain of a is waiting for it" in world.refusal(web("new", labels=labels))) is (outcome is None)
    assert world.run(web("new", labels=labels)) == outcome


@pytest.mark.parametrize(("on", "seconds"), [("ab", 30), ("a", 3601)], ids=["a sibling runs", "none does"])
def test_a_predecessor_s_spike_does_not_keep_a_drain_waiting(on, seconds):
    world, new = warm(0.5, on=on), web("new")
    world.names.remove("a")
    world.pod_samples({"old-a": (5000, 4 * GIB)})
    world.change_node("a", cordoned=True)
    world.remove("old-a")
    assert world.run(new) is None
    for step, is_placed in ((seconds - 2, False), (2, True)):
        world.advance(step)
        assert bool(world.run(new)) is is_placed


def test_a_drain_that_is_called_off_lets_the_pod_return():
    world = warm()
    world.change_node("a", cordoned=True)
    world.remove("old-a")
    assert world.passing(world.put(web("new")), ["b", "c"]) == []
    world.change_node("a", cordoned=False)
    assert world.run(web("new")) == ("a", REPLACEMENT)


def test_our_own_taint_is_no_drain():
    world = warm(0.8)
    world.change_node("a", taints=(Taint(HOT_TAINT_KEY, "", "NoSchedule"),))
    world.remove("old-a")
    assert world.passing(world.put(web("new")), ["b"]) == ["b"]


def test_a_pod_that_was_refused_ahead_of_the_watch_is_tried_again_so_that_its_event_names_the_drain():
    world, new = warm(), web("new")
    world.names.remove("a")
    assert "drain" not in world.placer.filter(new, world.names, world.now).first_refusal
    world.change_node("a", cordoned=True)
    world.remove("old-a")
    world.put(new)
    assert [world.placer.waiting.should_wake("new", world.now) for _ in range(2)] == [True, False]
    assert "drain" in world.refusal(new)
