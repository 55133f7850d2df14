"""The checks of evictions, placeholders, outages and bypasses each fail on a history that breaks the rule."""

from collections import Counter

import pytest

from bench.chaos import _tables
from bench.chaos.checker import rules
from bench.chaos.checker.history import Period
from bench.chaos.checker.rest import check_left_behind, check_placeholders, check_released
from bench.chaos.run import Outcome
from extender.lab import objects
from tests.bench.story import Story

ALL_KEPT, FIVE_KEPT, NONE_KEPT = "web-0", "web-1", "web-4"


@pytest.fixture
def story():
    return Story()


def run(story, app, nodes=("a1", "a2") * 3):
    for number, node in enumerate(nodes):
        story.place(f"p{number}", node, app=app, cpu=5)
        story.start(f"p{number}")
    story.wait(5)
    story.poll(a1=90, a2=90, b1=10)


def replace(story, app=NONE_KEPT, name="new"):
    story.place(name, "b1", app=app)
    story.start(name)


@pytest.mark.parametrize(
    ("destination", "wrong"),
    [
        ("b1", []),
        (None, ["p0 with no destination on record"]),
        ("", ["p0 with no destination on record"]),
        ("a1", ["p0 with no destination on record"]),
        ("a2", ["p0 though a2 could not take it"]),
    ],
)
def test_an_eviction_needs_a_destination_with_room(story, destination, wrong):
    run(story, FIVE_KEPT)
    story.evict("p0", destination)
    assert story.wrong_evictions() == wrong


def test_a_destination_needs_fresh_usage(story):
    run(story, FIVE_KEPT)
    story.wait(rules.STALE_AFTER + 1)
    story.evict("p0", "b1")
    assert story.wrong_evictions() == ["p0 with no fresh usage of b1"]


@pytest.mark.parametrize(
    ("app", "why"),
    [
        (ALL_KEPT, "and left 5 pods, where its PodDisruptionBudget keeps 6"),
        ("bare", "though it may not be moved"),
    ],
)
def test_some_pods_may_not_be_evicted(story, app, why):
    run(story, app)
    story.evict("p0", "b1")
    assert story.wrong_evictions() == [f"p0 {why}"]


def test_only_a_placeholder_may_be_deleted(story):
    story.traffic.deletions += ["slo-placeholder-1", "p0"]
    assert story.wrong_evictions() == ["p0 was deleted, which no PodDisruptionBudget can stop"]


@pytest.mark.parametrize(("pause", "wrong"), [(rules.MOVE_AFTER, []), (1, ["p2 past maxPerNode"])])
def test_a_node_rests_between_evictions(story, pause, wrong):
    run(story, NONE_KEPT)
    story.evict("p0", "b1")
    replace(story)
    story.wait(pause + 0.01)
    story.evict("p2", "b1")
    assert story.wrong_evictions() == wrong


@pytest.mark.parametrize(
    ("is_replaced", "per_hour", "wrong"),
    [(True, 3, []), (False, 3, ["p2 past maxConcurrent"]), (True, 2, ["p2 past maxPerHour"])],
)
def test_a_third_eviction_is_held_to_both_limits(story, monkeypatch, is_replaced, per_hour, wrong):
    monkeypatch.setattr(rules, "MAX_PER_HOUR", per_hour)
    run(story, NONE_KEPT, ("a1", "a2") * 4)  # with two to spare
    story.evict("p0", "b1")
    if is_replaced:
        replace(story)
    story.evict("p1", "b1")
    story.wait(rules.MOVE_AFTER + 0.01)
    story.evict("p2", "b1")
    assert story.wrong_evictions() == wrong


def test_a_workload_that_is_short_loses_no_second_pod(story):
    run(story, NONE_KEPT)
    story.evict("p0", "b1")
    story.evict("p1", "b1")
    assert story.wrong_evictions() == [
        "p1 and left 4 of its 6 replicas, which is more than one move may take"
    ]


@pytest.mark.parametrize("is_replaced", [True, False])
def test_a_released_pod_goes_only_once_its_replacement_is_ready(story, is_replaced):
    run(story, NONE_KEPT)
    story.release("p0")
    if is_replaced:
        replace(story)
    story.evict("p0", "b1")
    wrong = [] if is_replaced else ["p0 after a surge, with only 5 of its 6 replicas Ready"]
    assert story.wrong_evictions() == wrong


def test_no_pod_may_stay_released(story):
    run(story, NONE_KEPT)
    story.release("p0")
    assert [each.detail for each in check_released(story.history)] == ["p0 is still released"]
    story.put_back("p0")
    assert check_released(story.history) == []


def test_an_outage_widens_a_cap_only_so_far_and_only_while_it_lasts(story):
    story.history.outages.append(outage := Period(story.history.revision))
    for name in ("p0", "p1", "p2", "p3"):
        story.place(name, "a1", cap=2)
    story.remove("p2")
    story.remove("p3")
    outage.until = story.history.revision
    story.place("late", "a1", cap=2)
    assert story.over_cap() == ["p3", "late"]


def test_a_bypass_excuses_only_its_own_binds(story):
    story.history.bypasses.append(bypass := Period(story.history.revision))
    for name in ("p0", "p1", "late"):
        bypass.until = story.history.revision if name == "late" else bypass.until
        story.create(name, cap=1)
        story.land(name, "a1")
    assert story.over_cap() == story.over_ceiling() == ["late"]


def placeholder(story, number, **spec):
    pod = objects.pod(f"slo-placeholder-{number}", labels={rules.PLACEHOLDER_KEY: "x"}, **spec)
    story.write(f"pods/kube-system/slo-placeholder-{number}", pod | {"status": {}})


def test_placeholders_are_few_and_never_bound(story):
    for number in range(rules.MAX_PLACEHOLDERS):
        placeholder(story, number)
    assert check_placeholders(story.history, Counter()) == []
    placeholder(story, "more", nodeName="a1")
    bound, many = check_placeholders(story.history, Counter())
    assert ("was bound" in bound.detail, many.detail) == (True, "there were 5 at once; the limit is 4")


def test_placeholders_labels_and_annotations_must_go(story):
    def left(may_keep_nodes):
        return [each.detail for each in check_left_behind(story.history, may_keep_nodes=may_keep_nodes)]

    placeholder(story, 1)
    node = objects.node("a1", "a", labels={rules.POOL_KEY: "general", "slo-extender.io/full.x": "true"})
    node["metadata"]["annotations"] = {"karpenter.sh/do-not-disrupt": "true"}
    story.write("minions/a1", node)
    assert left(True) == ["slo-placeholder-1 is left behind", "a1 still has slo-extender.io/full.x"]

    story.write("pods/kube-system/slo-placeholder-1", None)
    del node["metadata"]["labels"]["slo-extender.io/full.x"]
    story.write("minions/a1", node)
    assert (left(True), left(False)) == ([], ["a1 still has karpenter.sh/do-not-disrupt"])


@pytest.mark.parametrize(
    ("node", "load", "over"),
    [("a1", 95, []), ("a2", 80, []), ("a2", 95, ["new"])],
    ids=["own", "other", "hot"],
)
def test_a_replacement_takes_its_predecessor_s_node_or_one_under_the_relax_limit(node, load, over):
    story = Story()
    story.poll(a1=10)
    story.place("old", "a1")
    story.remove("old")
    story.poll(**{node: load})
    story.replace("old", "new", node)
    assert (story.over_ceiling(), story.grown()) == (over, [])


@pytest.mark.parametrize(
    ("predecessor", "keywords", "grown"),
    [
        ("runs", {"revision": "v2"}, []),
        ("runs", {}, ["second"]),
        ("gone", {}, ["second"]),
        ("runs", {"revision": "v2", "app": "other"}, ["second"]),
    ],
    ids=["a surge", "a sibling", "replaced before", "another workload's"],
)
def test_one_predecessor_lets_in_one_pod(predecessor, keywords, grown):
    story = Story()
    story.place("runs", "a1")
    story.place("gone", "a1")
    story.remove("gone")
    story.replace("gone", "first", "a1")
    story.replace(predecessor, "second", "a1", **keywords)
    assert story.grown() == grown


def test_a_surge_s_own_predecessor_does_not_let_its_revision_grow():
    story = Story()
    story.place("old", "a1")
    story.replace("old", "surge", "a1", revision="v2")
    story.replace("surge", "more", "a1")
    assert story.grown() == ["more"]


@pytest.mark.parametrize(("is_overtaken", "grown"), [(True, []), (False, ["new"])])
def test_a_place_goes_to_the_first_bind_call_and_not_to_the_first_binding(story, is_overtaken, grown):
    story.place("old", "a1")
    story.remove("old")
    story.create("new")
    if is_overtaken:
        story.call_bind("new", "a1")
    story.place("extra", "a1")
    story.name_predecessor("new", "old")
    story.bind("new", "a1")
    assert story.grown() == grown


@pytest.mark.parametrize(("name", "grown"), [("s2", []), ("s3", ["s3"])])
def test_a_stateful_set_s_pod_replaces_only_its_namesake_though_the_set_was_never_full(story, name, grown):
    app = f"{rules.STATEFUL_SET_PREFIX}1"
    story.place("s0", "a1", app=app)
    story.place("s1", "a1", app=app)
    story.create("s2", app=app)
    story.remove("s0")
    story.bind("s2", "a1")
    story.remove("s2")
    story.replace("s0", "s0", "a1", app=app, uid="s0 again")
    story.replace("s2", name, "a1", app=app, uid="s2 again")
    assert story.grown() == grown


@pytest.mark.parametrize("invariant", ["replacement", "one with no description"])
def test_the_report_counts_and_shows_every_finding(invariant):
    finding = rules.Finding(invariant, "p0 broke it")
    *_, counts, first = _tables(Outcome(1, 1.0, {}, {}, {}, {}, {}, [finding], is_complete=True), seed=1)
    assert sum(count for _, count in counts.rows) == 1
    assert first.rows == [finding]


def test_a_check_that_an_early_end_skips_is_not_reported_as_passed():
    leak = rules.Finding("leak", "a reservation is held")
    *_, counts, _ = _tables(Outcome(1, 1.0, {}, {}, {}, {}, {}, [leak], is_complete=False), seed=1)
    assert [count for _, count in counts.rows if count] == ["not evaluated", 1]


@pytest.mark.parametrize(("has_gone", "over"), [(True, []), (False, ["new"])])
def test_a_pod_from_a_bypass_leaves_room_for_a_replacement_once_it_has_gone(story, has_gone, over):
    story.poll(a1=10)
    story.place("old", "a1")
    story.history.bypasses.append(bypass := Period(story.history.revision))
    story.place("other", "a2", app="other", cpu=10)
    bypass.until = story.history.revision
    story.poll(a2=95)
    story.remove("old")
    if has_gone:
        story.remove("other")
    story.replace("old", "new", "a2")
    assert story.over_ceiling() == over
