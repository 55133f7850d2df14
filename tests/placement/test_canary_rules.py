"""Which pods get the canary's classes."""

from collections import Counter

from extender.policy.resolve import stable_draw
from tests.controllers.tuning.looped import Looped
from tests.support.world import CRITICAL, pod

PACKED = {"standard": {"strategy": "Binpack"}}


def canaries(share, revision="1", labels=()):
    cluster = Looped(canary={"share": share, "classes": PACKED}).cluster
    labels = {"pod-template-hash": revision, **dict(labels)}
    return {
        index
        for index in range(1000)
        if cluster.describe(
            pod(revision, owner=("ReplicaSet", f"w{index}-{revision}"), labels=labels)
        ).settings.canary
    }


def test_a_share_is_met_keeps_its_members_as_it_grows_and_ignores_revisions():
    tenth = canaries("10%")
    assert 80 <= len(tenth) <= 120
    assert tenth == canaries("10%", revision="2")
    assert tenth < canaries("25%")


def test_a_class_that_the_canary_does_not_name_has_no_canary():
    assert canaries("100%", labels=CRITICAL) == set()


def test_no_release_may_change_the_draw():
    assert round(stable_draw("shop/payments"), 6) == 0.677789


def test_a_pool_with_another_strategy_gets_its_share_of_pods_and_each_side_follows_its_own():
    world = Looped(canary={"nodeSelector": {"pool": "trial"}, "classes": PACKED})
    for name, load in {"trial-cool": 0.1, "trial-warm": 0.5}.items():
        world.node(name, load, labels={"pool": "trial"})
    for index, load in enumerate((0.1, 0.3, 0.3, 0.3, 0.5, 0.5)):
        world.node(f"other{index}", load)
    chosen = Counter((each.node, each.canary) for each in (world.bind() for _ in range(200)))
    assert chosen.keys() == {("trial-warm", True), ("other0", False)}
    assert 35 <= chosen["trial-warm", True] <= 65


def test_a_selector_chooses_the_canarys_pods_in_its_namespace_or_in_all():
    pods = [
        pod("p", namespace=where, labels={"app": app}) for where in ("shop", "bank") for app in ("pay", "web")
    ]
    for limit, chosen in (
        ({}, [True, False, True, False]),
        ({"namespace": "shop"}, [True, False, False, False]),
    ):
        cluster = Looped(
            canary={"selector": {"matchLabels": {"app": "pay"}}, "classes": PACKED, **limit}
        ).cluster
        settings = [cluster.describe(each).settings for each in pods]
        assert [each.canary for each in settings] == [each.strategy.packs for each in settings] == chosen
