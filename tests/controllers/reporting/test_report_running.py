"""The report of a whole extender, in virtual time."""

import asyncio

from extender.controllers.protection.rules.budgets import BudgetGuard
from extender.controllers.reporting.controller import BYTES_PER_SECOND
from extender.lab import objects
from tests.controllers.reporting.replica import Replica
from tests.support.fake_api import FakeApi
from tests.support.simulation import Simulation
from tests.support.virtual_time import in_virtual_time, seconds_until
from tests.support.world import CRITICAL, World


async def report_of(simulation):
    return await simulation.extender.reports.build(86_400, 50)


@in_virtual_time
async def test_from_observe_to_enforce_with_a_stop_and_a_crash_on_the_way():
    simulation = Simulation(mode="Observe")
    simulation.add_node("a1", 90)
    namespace = objects.namespace("shop")
    namespace["metadata"]["labels"] = {"slo-extender.io/enabled": "true"}
    simulation.api.put("namespaces", namespace)
    async with simulation.serving() as extender:
        changed, simulation.api.on_change = simulation.api.on_change, lambda *_: None
        simulation.run("observed", namespace="shop", scheduler="default-scheduler")
        await asyncio.sleep(12)
        simulation.api.on_change = changed
        simulation.api.update("pods", "observed", {"spec": {"nodeName": "a1"}}, "shop")
        await asyncio.sleep(10)
        simulation.set_policy(mode="Audit")
        await asyncio.sleep(1)
        simulation.run("audited")
        await asyncio.sleep(1)
        await extender.manager.stop()
    simulation.set_policy(mode="Enforce")
    async with simulation.serving():
        simulation.run("refused", labels=CRITICAL)
        for attempt in range(20):
            await asyncio.sleep(1)
            simulation.api.update("pods", "refused", {"metadata": {"annotations": {"try": str(attempt)}}})
    await asyncio.sleep(300)
    async with simulation.serving():
        simulation.api.update("pods", "refused", {"metadata": {"annotations": {"try": "again"}}})
        await seconds_until(lambda: simulation.metric("refusals_total", verb="filter", reason="ceiling"), 5)
        simulation.set_load("a1", 10)
        await seconds_until(lambda: simulation.node_of("refused"))
        await asyncio.sleep(1)
        report = await report_of(simulation)
    rows = {row.name: row.figures for row in report.workloads}
    assert {name: (each.placements, each.would_refuse, each.refused) for name, each in rows.items()} == {
        "observed": (1, 1, 0),
        "audited": (1, 1, 0),
        "refused": (1, 0, 1),
    }
    assert rows["observed"].pending_seconds == 12
    assert rows["observed"].hot_pod_hours > 0
    assert report.coverage.modes == ["Observe", "Audit", "Enforce"]
    assert 300 <= report.coverage.seconds_without_leader < 330
    assert (report.comparison.before.figures.placements, report.comparison.enforce.figures.placements) == (
        2,
        1,
    )


@in_virtual_time
async def test_a_drain_that_retries_counts_its_pod_once_and_a_dry_run_not_at_all(monkeypatch):
    monkeypatch.setattr(BudgetGuard, "protects", lambda *_: True)
    monkeypatch.setattr(BudgetGuard, "budget_of", lambda *_: 0.01)
    slo = {"name": "web", "selector": {"matchLabels": {"app": "web"}}, "errorBudget": {"query": "budget"}}
    policy = {"slos": [slo], "prometheus": {"url": "http://127.0.0.1:1"}}
    monkeypatch.setattr("extender.usage.slo_poller.SloPoller.reconcile", lambda _: asyncio.sleep(0))
    simulation = Simulation(mode="Audit", **policy)
    simulation.add_node("a1", 10)

    async def evict(name, **keys):
        request = {"namespace": "default", "name": name, "subResource": "eviction", "operation": "CREATE"}
        for _ in range(3):
            await simulation.extender.reviews["/evictions"](request | keys)

    async with simulation.serving():
        for name in ("web-1", "web-2", "web-3"):
            simulation.run(name, labels={"app": "web"})
        await asyncio.sleep(1)
        await evict("web-1")
        simulation.set_policy(**policy)
        await asyncio.sleep(1)
        await evict("web-1")
        await evict("web-2")
        await evict("web-3", dryRun=True)
        total = (await report_of(simulation)).total
    assert (total.would_hold_evictions, total.held_evictions) == (1, 2)


@in_virtual_time
async def test_writes_are_paced_by_their_size():
    world, api = World(), FakeApi()
    replica = Replica(world, api)
    for second in range(1800):
        world.now += 1
        replica.counts(f"web-{second % 400}").placements += 1
        replica.recorder.has_news = True
        await replica.reporter.writer.reconcile()
    # The model stores JSON, in which the compressed entries are a third larger than in etcd.
    assert 0.5 < api.bytes_stored["configmaps"] / (1800 * BYTES_PER_SECOND) < 4 / 3
