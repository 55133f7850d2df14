"""The loop's sections of the status ConfigMap, on a virtual clock."""

import asyncio
import gzip
from uuid import UUID

from extender.controllers.tuning.controller import AttainmentController
from extender.controllers.tuning.rules.loop import Loop
from extender.policy.adjustments import Scope
from extender.state.decisions import DecisionLog
from tests.controllers.tuning.looped import BATCH, HOUR, WITH_SLO, Looped
from tests.controllers.tuning.test_tuning import live_a_week
from tests.support.simulation import Simulation
from tests.support.stored import HandFedStore, released
from tests.support.virtual_time import in_virtual_time
from tests.support.world import CRITICAL, START, pod

STORED = released("status-v1.yaml")
POLICY = {**WITH_SLO, "calibration": {"enabled": True}}


def controller_of(world):
    store = HandFedStore(world)
    return AttainmentController(world.loop, store, None, store.metrics, store.clock), store


def saved(world):
    controller, store = controller_of(world)
    controller.save()
    return store.unsaved()


def restart(world, data):
    """A new loop that knows only the cluster and this ConfigMap data."""
    world.loop = Loop(world.cluster, world.signals, DecisionLog())
    world.loop.apply()
    controller, store = controller_of(world)
    store.feed(data)
    asyncio.run(controller.reconcile())
    assert not store.corrupt


def test_format_1_gives_back_its_switch_calibration_counts_history_and_open_decision():
    world = Looped(**POLICY)
    world.node("b", 0.1)
    world.put(pod("p40", nodeName="b", labels={"app": "web"}))
    world.now += 90
    restart(world, STORED["data"])

    report = world.report()
    (switch,) = report.switches
    assert (switch.scope, switch.held_until(world.cluster.policy)) == (
        Scope("class", "batch"),
        START + 75 + 24 * HOUR,
    )
    assert world.settings(BATCH).strategy == "Spread"
    assert (world.settings(CRITICAL).ceiling, world.settings(CRITICAL).spread_strength) == (
        (0.73, 0.73),
        1.25,
    )
    assert world.rows() == {
        ("batch", "Binpack"): (20, 20, 0.5),
        ("critical", "Spread"): (20, 20, 0),
        ("standard", "Spread"): (1, 0, 1),
    }
    assert [change.kind for change in report.changes] == ["switched", "calibrated"]
    assert {incident.node for incident in report.violations} == {"a"}
    assert report.course[Scope("class", "batch")][-1].attainment == 0.5
    (violator,) = world.read_while_hot(world.cluster.pods["p40"].info.node, latency=0.3)
    assert (violator.pod, "rose from 100ms" in violator.violation.detail) == ("p40", True)


@in_virtual_time
async def test_format_1_gives_back_the_last_good_policy():
    simulation = Simulation(classes="broken")
    simulation.api.put("configmaps", STORED)
    async with simulation.serving() as extender:
        assert extender.placer.cluster.policy == Looped(**POLICY).cluster.policy


def test_a_week_with_a_restart_every_few_hours_ends_as_one_without():
    class Restarting(Looped):
        def tick(self, seconds=15, **loads):
            violators = super().tick(seconds, **loads)
            if (self.now - START) % (5 * HOUR) == 0:
                restart(self, saved(self))
                super().tick(0)
            return violators

    policy = {"utilization": {"staleAfter": "1h"}, "calibration": {"enabled": True}}
    steady, restarting = Looped(**policy), Restarting(**policy)
    for world in (steady, restarting):
        live_a_week(world, 0)
    assert "switched" in steady.kinds()
    assert (restarting.kinds(), restarting.rows()) == (steady.kinds(), steady.rows())
    assert restarting.cluster.adjustments == steady.cluster.adjustments


def test_a_large_status_is_cut_to_size_and_keeps_every_total_and_the_newest_decisions():
    slos = [{"name": f"slo-{index}", "namespace": f"n{index}"} for index in range(150)]
    world = Looped(slos=slos)
    world.node("a", 0.1, cpu="64")
    for hour in range(23):
        world.now += HOUR
        for index in range(len(slos)):
            newest = world.bind("a", namespace=f"n{index}", uid=str(UUID(int=1000 * hour + index)))
    before, data = world.rows("slo"), saved(world)
    assert sum(len(gzip.compress(text.encode())) for text in data.values()) < 100_000

    restart(world, data)
    assert world.rows("slo") == before
    assert 1000 < len(world.loop.monitor) < len(world.cluster.pods)
    assert world.loop.log.of(newest.uid).at == newest.at
