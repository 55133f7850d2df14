"""The status ConfigMap's rules, with two replicas in virtual time."""

import asyncio
import random
from contextlib import asynccontextmanager

from extender.kube.errors import ApiUnreachable
from extender.kube.paths import ObjectName
from extender.kube.store import Store, StoredSection
from extender.runtime import Metrics
from tests.support.fake_api import FakeApi
from tests.support.simulation import Simulation
from tests.support.virtual_time import CLOCK, in_virtual_time, managed


class Replica:
    def __init__(self, api, is_leader):
        self.is_leader, self.words, self.loads, self.metrics = is_leader, {}, [], Metrics()
        self.store = Store(api, ObjectName("default", "status"), self.metrics, CLOCK, lambda: self.is_leader)
        self.sections = {
            name: self.store.add(
                StoredSection(name, str, lambda name=name: self.words.get(name), self.loads.append)
            )
            for name in ("one", "two")
        }

    async def say(self, at_once=True, **words):
        self.words |= words
        for section in self.sections.values():
            section.save(at_once=at_once)
        await asyncio.sleep(0.5)

    def problems(self, kind):
        return self.metrics.registry.get_sample_value(
            "slo_extender_status_store_faults_total", {"fault": kind}
        )


@asynccontextmanager
async def pair():
    api = FakeApi()
    leader, standby = Replica(api, True), Replica(api, False)
    async with (
        managed(leader.store, holds_lease=lambda: leader.is_leader),
        managed(standby.store, holds_lease=lambda: standby.is_leader),
    ):
        yield api, leader, standby


def data(api):
    return api.get("configmaps", "status")["data"]


def writes(api):
    return sum(method != "GET" for method, _ in api.requests)


@in_virtual_time
async def test_only_the_leader_writes_and_only_a_change_and_only_others_load_it():
    async with pair() as (api, leader, standby):
        await standby.say(one="mine")
        await leader.say(one="a", two="b")
        await leader.say(one="a")
        await leader.say(two="c")
    assert (writes(api), data(api)) == (2, {"format": "1", "one": '"a"', "two": '"c"'})
    assert (leader.loads, standby.loads) == ([], ["a", "b", "c"])


@in_virtual_time
async def test_a_write_that_failed_does_not_land_on_the_next_leaders():
    async with pair() as (api, first, second):
        await first.say(one="a", two="b")
        api.refuse = lambda *_: ApiUnreachable("down")
        await first.say(one="late", two="late")
        first.is_leader = False
        await asyncio.sleep(3)
        second.is_leader, api.refuse = True, lambda *_: None
        await second.say(one="new", two="b")
        await asyncio.sleep(60)
    assert (data(api)["one"], first.loads, first.problems("write") > 0) == ('"new"', ["new", "b"], True)


@in_virtual_time
async def test_the_leader_overwrites_an_edit_and_a_deletion():
    async with pair() as (api, leader, _):
        await leader.say(one="a")
        for harm in (
            lambda: api.update("configmaps", "status", {"data": {"one": '"edited"'}}),
            lambda: api.delete("configmaps", "status"),
        ):
            harm()
            await asyncio.sleep(5)
            assert (data(api)["one"], leader.loads) == ('"a"', [])


@in_virtual_time
async def test_a_large_section_is_compressed_and_one_too_large_costs_only_itself():
    noise = random.Random(0).randbytes(1_100_000).hex()
    async with pair() as (api, leader, standby):
        await leader.say(one="a" * 2_000_000, two=noise)
        assert (list(api.get("configmaps", "status")["binaryData"]), leader.problems("too_large")) == (
            ["one.gz"],
            1,
        )
        await leader.say(one="small", two="b")
        assert not api.get("configmaps", "status")["binaryData"]
    assert standby.loads == ["a" * 2_000_000, "small", "b"]


@in_virtual_time
async def test_what_is_not_urgent_waits_its_turn_but_not_past_a_stop():
    async with pair() as (api, leader, _):
        await leader.say(one="a" * 4000)
        await leader.say(at_once=False, two="b")
        assert "two" not in data(api)
        await leader.store.stop()
    assert data(api)["two"] == '"b"'


@in_virtual_time
async def test_fifty_nodes_with_a_placement_every_five_seconds_write_under_100_mb_a_day():
    simulation, rng = Simulation(), random.Random(0)
    for index in range(50):
        simulation.add_node(f"{'abc'[index % 3]}{index}", rng.uniform(10, 50), cpu="32", memory="128Gi")
    async with simulation.serving():
        for index in range(1600):  # more than the decisions that are stored
            simulation.run(f"old-{index}", labels={"app": f"app-{index % 200}"})
        await asyncio.sleep(120)
        before = simulation.api.bytes_stored["configmaps"]
        for index in range(120):
            simulation.run(f"new-{index}", labels={"app": f"app-{index}"})
            await asyncio.sleep(5)
        assert simulation.metric("binds_total", result="bound") == 1720
    assert 0 < 144 * (simulation.api.bytes_stored["configmaps"] - before) < 100e6


@in_virtual_time
async def test_a_leader_that_loses_its_lease_writes_what_was_waiting():
    async with pair() as (api, leader, _):
        await leader.say(one="a" * 50_000)
        await leader.say(at_once=False, two="b")
        leader.is_leader = False
        await asyncio.sleep(0.5)
        assert data(api)["two"] == '"b"'
        await asyncio.sleep(2)
        await leader.say(two="late")
    assert data(api)["two"] == '"b"'
