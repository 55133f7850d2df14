"""The budgets and holds that a new process finds in the status ConfigMap."""

import pytest
import yaml

from extender.controllers.protection.controller import BudgetController, HoldController
from extender.policy.load import load_policy
from extender.state.signals import Origin, Signal, Signals, Tool
from extender.usage.slo_poller import SloPoller
from tests.support.stored import HandFedStore, released
from tests.support.world import START, World, pod

STORED = released("status-protection-v1.yaml")
PAY, CART = Origin(Tool.SLOTH, "pay"), Origin(Tool.PYRRA, "cart")


class Replica:
    def __init__(self, **keys):
        self.world = World()
        self.signals, self.store = Signals(), HandFedStore(self.world)
        self.poller = SloPoller(self.world.cluster, self.signals, self.store.metrics, self.store.clock)
        used = self.world.cluster, self.signals, self.poller, self.store, self.store.clock
        self.budgets, self.holds = BudgetController(*used), HoldController(*used)
        self.follow(**keys)

    def follow(self, name="pay", matchers=None, **budget):
        server = {"url": "http://prometheus.invalid", "matchers": matchers}
        slo = {"name": name, "errorBudget": budget or {"sloth": "pay"}}
        self.world.cluster.set_policy(load_policy(yaml.safe_dump({"prometheus": server, "slos": [slo]})))
        for controller in (self.poller, self.budgets, self.holds):
            controller.policy_changed()

    def read(self, **sections):
        self.store.feed(STORED["data"] | sections)
        return self.signals.budget("pay", START), self.holds.holds.until("pay", START) - START


async def test_format_1_is_read():
    replica = Replica()
    assert replica.read() == (0.03, 3000)
    await replica.budgets.reconcile()
    assert (replica.store.unsaved(), replica.store.corrupt) == ({}, 0)


async def test_format_1_is_what_is_written():
    replica = Replica()
    replica.signals.record("pay", Signal.BUDGET, 0.03, START - 100, PAY)
    replica.holds.holds.note_eviction("pay", START - 600)
    await replica.budgets.reconcile()
    replica.holds.sync()
    assert replica.store.unsaved() | {"format": "1"} == STORED["data"]


def test_a_stored_budget_is_void_for_another_query_and_yields_to_a_newer_reading():
    assert Replica(sloth="other").read()[0] is None
    assert Replica(matchers={"cluster": "prod"}).read()[0] is None
    replica = Replica()
    replica.signals.record("pay", Signal.BUDGET, 0.1, START - 1, PAY)
    assert replica.read()[0] == 0.1


@pytest.mark.parametrize("text", ["{", "[1]", '{"pay":{}}', '{"pay":{"since":"soon","left":"little"}}'])
@pytest.mark.parametrize(("section", "found"), [("budgets", (None, 3000)), ("holds", (0.03, 3600))])
def test_a_damaged_section_is_reported_and_spares_the_other(section, found, text):
    replica = Replica()
    assert replica.read(**{section: text}) == found
    assert replica.store.corrupt == 1


def test_a_hold_dated_in_the_future_cannot_outlast_max_hold():
    assert Replica().read(holds='{"pay":{"since":1900000000,"passedAt":0,"endedAt":0}}')[1] == 3600


def test_a_pyrra_budget_that_the_first_release_stored_is_read():
    budgets = '{"pay":{"left":0.04,"readAt":1799999900.0,"query":"e9bb77f0b7f1"}}'
    assert Replica(pyrra="cart").read(budgets=budgets)[0] == 0.04


async def test_the_lowest_of_several_budgets_outlives_a_restart_with_its_name():
    first, second = (Replica(sloth="pay", pyrra="cart") for _ in range(2))
    first.signals.record("pay", Signal.BUDGET, 0.9, START - 5, PAY)
    first.signals.record("pay", Signal.BUDGET, 0.05, START - 5, CART)
    await first.budgets.reconcile()
    second.signals.record("pay", Signal.BUDGET, 0.9, START, PAY)
    second.read(**first.store.unsaved())
    second.world.put(pod("pay"))
    [status] = second.holds.statuses(START)
    assert (status.budget, status.protected, status.lowest) == (0.05, True, "Pyrra SLO cart")
    [status] = second.holds.statuses(START + 3599)
    assert (status.budget, status.protected, status.lowest) == (0.9, False, "Sloth SLO pay")


def test_an_slo_that_is_discovered_after_a_restart_finds_its_budget_and_hold():
    replica = Replica(name="other")
    replica.read()
    replica.follow()
    assert (replica.signals.budget("pay", START), replica.holds.holds.until("pay", START)) == (
        0.03,
        START + 3000,
    )
    replica.follow(name="other")
    assert replica.holds.holds.current("pay", START) is None
