"""Which SLO a pod gets from what teams declare, in a whole extender in virtual time."""

import asyncio

import pytest

from extender.controllers.protection.rules.budgets import BudgetGuard
from extender.kube.errors import ApiError
from extender.lab import objects
from extender.policy.discovered import source_of
from extender.state.signals import Signal, Signals
from tests.support.simulation import Simulation
from tests.support.slo_objects import pyrra, sloth
from tests.support.virtual_time import in_virtual_time


class Teams(Simulation):
    def __init__(self, **policy):
        super().__init__(discovery={"sloth": True, "pyrra": True, "serviceLabel": "app"}, **policy)
        self.add_node("a1", 10)
        for name, labels in (("default", {"tier": "prod"}), ("lab", {})):
            self.api.put("namespaces", {"metadata": {"name": name, "labels": labels}})
            self.run("pay", namespace=name, labels={"role": "api"})

    async def apply(self, *declared):
        for each in declared:
            self.api.put(f"{each['kind'].lower()}s", each)
        await asyncio.sleep(3)

    def settings(self, name="pay", namespace="default"):
        return self.extender.placer.cluster.pods_by_name[namespace][name].settings

    def complaints(self):
        found = (each for each in self.api.items("events") if each["type"] == "Warning")
        return {each["involvedObject"]["name"]: each["message"] for each in found}


@in_virtual_time
async def test_an_object_applies_in_its_own_namespace_until_it_is_deleted():
    teams = Teams()
    async with teams.serving():
        await teams.apply(
            sloth("pay", "up", "fast", annotations={"class": "critical", "max-pods-per-zone": "2"})
        )
        settings = teams.settings()
        assert (settings.class_name, str(settings.zone_cap)) == ("critical", "2")
        assert settings.slo.error_budget.sloth == ("pay-fast", "pay-up")
        assert source_of(settings.slo) == "PrometheusServiceLevel default/pay"
        assert teams.settings(namespace="lab").slo is None
        teams.api.delete("prometheusservicelevels", "pay")
        await teams.apply()
        assert (teams.settings().slo, teams.settings().class_name) == (None, "standard")


@in_virtual_time
async def test_every_object_and_annotation_that_applies_adds_its_budgets():
    teams = Teams()
    teams.run("named", labels={"role": "api"}, annotations={"slo-extender.io/sloth": "x-up, x-fast"})
    async with teams.serving():
        await teams.apply(sloth("pay", "up"), pyrra("apis", annotations={"selector": "role in (api)"}))
        assert teams.settings().slo.ids == {"sloth": ("pay-up",), "pyrra": ("apis",)}
        named = teams.settings("named").slo
        assert named.ids == {"sloth": ("x-fast", "x-up"), "pyrra": ("apis",)}
        assert named in teams.extender.placer.cluster.policy.slos


@in_virtual_time
async def test_the_central_policy_wins():
    teams = Teams(slos=[{"name": "central", "selector": {"matchLabels": {"app": "pay"}}, "class": "batch"}])
    async with teams.serving():
        await teams.apply(sloth("pay", "up", annotations={"class": "critical"}))
        assert (teams.settings().slo.name, teams.settings().class_name) == ("central", "batch")


@in_virtual_time
async def test_a_class_can_be_claimed_only_where_its_selector_allows():
    teams = Teams(classes={"critical": {"namespaceSelector": {"matchLabels": {"tier": "prod"}}}})
    claim = {"class": "critical"}
    async with teams.serving():
        await teams.apply(
            pyrra("pay", annotations=claim), sloth("pay", "up", name="x", namespace="lab", annotations=claim)
        )
        teams.run("greedy", namespace="lab", labels={"slo-extender.io/class": "critical"})
        await teams.apply()
        assert teams.settings().class_name == "critical"
        assert {teams.settings(name, "lab").class_name for name in ("pay", "greedy")} == {"standard"}
        assert teams.complaints().keys() == {"x", "greedy"}

        teams.api.update("namespaces", "lab", {"metadata": {"labels": {"tier": "prod"}}}, None)
        await teams.apply()
        assert {teams.settings(name, "lab").class_name for name in ("pay", "greedy")} == {"critical"}


@pytest.mark.parametrize(
    ("bad", "complaint"),
    [
        (sloth("pay", name="bad"), "spec.slos is empty"),
        (sloth("pay", "a", name="bad") | {"spec": {"service": 7, "slos": "x"}}, "spec.service"),
        (sloth("pay", 'a"} or vector(0) #', name="bad"), "Sloth does not allow it"),
        (sloth("x", "a", name="bad", annotations={"selector": "app in ("}), "slo-extender.io/selector"),
        (sloth("x", "a", name="bad", annotations={"query": "vector(0)"}), "slo-extender.io/query is ignored"),
        (sloth("x", "a", name="bad", annotations={"class": "critcal"}), "did you mean critical"),
    ],
)
@in_virtual_time
async def test_a_bad_object_gets_an_event_and_harms_no_other(bad, complaint):
    teams = Teams()
    async with teams.serving() as extender:
        await teams.apply(bad, sloth("pay", "up"))
        assert teams.settings().slo.error_budget.sloth == ("pay-up",)
        assert complaint in teams.complaints()["bad"]
        assert (len(teams.complaints()), extender.manager.failures) == (1, {})


@in_virtual_time
async def test_without_the_right_to_watch_it_says_so_and_pods_are_placed():
    teams = Teams()
    teams.api.refuse = lambda method, path: "sloth" in path and ApiError(403, "forbidden")
    async with teams.serving() as extender:
        await teams.apply(pyrra("pay"))
        assert (teams.node_of("pay"), teams.settings().slo.name) == ("a1", "default/pay")
        (warning,) = (await extender.overview.status(None)).policy.warnings[:1]
        assert "cannot watch PrometheusServiceLevel objects" in warning


@in_virtual_time
async def test_a_restart_is_ready_only_once_it_knows_the_slos():
    teams = Teams()
    teams.api.put(
        "pods", objects.pod("old", labels={"app": "pay"}, nodeName="a1") | {"status": {"phase": "Pending"}}
    )
    await teams.apply(sloth("pay", "up"))
    async with teams.serving():
        assert teams.settings("old").slo.name == "default/pay"


@in_virtual_time
async def test_a_second_slo_does_not_end_the_protection_by_the_first():
    teams, signals = Teams(), Signals()
    async with teams.serving():
        await teams.apply(sloth("pay", "up"))
        signals.record(teams.settings().slo.name, Signal.BUDGET, 0.05, 0)
        await teams.apply(pyrra("apis", annotations={"selector": "role in (api)"}))
        pod = teams.extender.placer.cluster.pods_by_name["default"]["pay"]
        assert pod.settings.slo.is_combined
        assert BudgetGuard(signals).budget_of(pod, 0) == 0.05


@pytest.mark.parametrize(
    ("name", "metric"),
    [
        ("http-errors", 'requests_total{code=~"5..", job="pay"}'),
        ("http-errors", 'requests_total{job="default/pay"}'),
        ("pay-http-errors", "requests_total"),
    ],
)
@in_virtual_time
async def test_a_pyrra_objects_pods_are_found_by_its_indicator_or_its_name(name, metric):
    teams, declared = Teams(), pyrra(name)
    declared["spec"]["indicator"]["ratio"]["errors"]["metric"] = metric
    async with teams.serving():
        await teams.apply(declared)
        assert teams.settings().slo.ids["pyrra"] == (name,)
        assert teams.settings(namespace="lab").slo is None


@in_virtual_time
async def test_an_slo_that_selects_no_pod_is_reported_until_it_has_one():
    teams = Teams()
    async with teams.serving():
        await teams.apply(pyrra("cart-errors"), pyrra("pay"))
        await asyncio.sleep(30)
        cluster = teams.extender.placer.cluster
        assert list(teams.complaints()) == ["cart-errors"]
        assert "selects no pod, so it protects nothing" in teams.complaints()["cart-errors"]
        teams.run("cart")
        await asyncio.sleep(30)
        assert (teams.settings("cart").slo.ids["pyrra"], cluster.slos_without_pods()) == (
            ("cart-errors",),
            set(),
        )


@in_virtual_time
async def test_a_pyrra_object_of_another_service_is_not_given_to_pods_that_its_name_begins_with():
    teams = Teams()
    async with teams.serving():
        await teams.apply(pyrra("pay-db-latency"))
        assert teams.settings().slo is None
