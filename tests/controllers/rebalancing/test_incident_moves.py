"""An incident does not wait for rebalance.after."""

import pytest

from extender.state.node_load import Blame
from extender.state.pods import owner_of
from tests.controllers.rebalancing.scene import Scene

POLICY = "slos: [{name: pay, class: critical, selector: {matchLabels: {app: pay}}}]"


def missed(*, kind="ReplicaSet"):
    scene = Scene(POLICY, a1=20, a2=10, a3=30)
    scene.run("pay", 15, "a1", "a2")
    scene.run("bystander", 25, "a1", "a3", labels={"slo-extender.io/class": "batch"})
    scene.run("indexer", 24, "a1", kind=kind)
    scene.run("indexer", 1, "a3", kind=kind)
    scene.node_load.blames = {"a1": Blame("pay", (owner_of(scene.cluster.pods["indexer-0"]),))}
    return scene


def test_the_suspect_moves_at_once_and_not_next_to_the_victim():
    scene = missed()
    scene.backgrounds["a3"] = 20
    assert scene.moves(after=15) == {"indexer-0": "a3"}


def test_the_victim_moves_if_the_suspect_cannot():
    assert list(missed(kind=None).moves(after=15)) == ["pay-0"]


@pytest.mark.parametrize("limit", ["budgets", "no incident", "cooled"])
def test_the_other_limits_apply(limit):
    scene = missed()
    if limit == "budgets":
        scene.add_budget("indexer", 0)
        scene.add_budget("pay", 0)
    elif limit == "cooled":
        scene.backgrounds["a1"] = 0
    else:
        scene.node_load.blames = {}
    assert scene.moves(after=15) == {}


def test_the_victim_stays_once_the_suspect_has_left():
    scene = missed()
    scene.backgrounds["a1"] = 45
    scene.remove("indexer-0")
    assert scene.moves(after=15) == {}
