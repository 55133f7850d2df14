"""Messages name the lowest of an SLO's budgets."""

from unittest.mock import Mock

from extender.controllers.protection.controller import HoldController
from extender.controllers.protection.reviewer import EvictionReviewer
from extender.controllers.protection.rules.budgets import BudgetGuard
from extender.placement.preemption import Candidate, Preemptor
from extender.state.signals import Origin, Signal, Signals, Tool
from extender.usage.slo_poller import SloPoller
from tests.support.stored import HandFedStore
from tests.support.world import START, World, pod


def scene():
    world, signals = World("slos: [{name: pay, errorBudget: {sloth: [up, fast, absent]}}]"), Signals()
    for name, left in (("up", 0.9), ("fast", 0.03)):
        signals.record("pay", Signal.BUDGET, left, START, Origin(Tool.SLOTH, name))
    world.node("a")
    world.put(pod("pay", nodeName="a", cpu="3", running_since=START - 600))
    return world, signals


def test_a_held_eviction_names_it():
    world, signals = scene()
    store = HandFedStore(world)
    poller = SloPoller(world.cluster, signals, store.metrics, store.clock)
    holds = HoldController(world.cluster, signals, poller, store, store.clock)
    reviewer = EvictionReviewer(
        world.cluster,
        BudgetGuard(signals),
        holds,
        world.cluster.node_load,
        None,
        store.metrics,
        store.clock,
        lambda: True,
    )
    message = reviewer.why_held(Mock(namespace="default", pod="pay", dry_run=True))
    assert message.startswith("SLO pay has 3% of its error budget left in Sloth SLO fast (protected at 20%")


def test_a_refused_preemption_names_it():
    world, signals = scene()
    world.put(urgent := pod("urgent", cpu="2", priority=1000))
    result = Preemptor(world.placer, BudgetGuard(signals)).choose(
        urgent, {"a": Candidate(("pay",), 0)}, START
    )
    assert (result.kept, result.protected_slos) == ([], {"pay (Sloth SLO fast)"})
