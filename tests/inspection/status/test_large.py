"""5,000 synthetic nodes, in an extender that has no API server."""

import asyncio
import json
import time
from unittest.mock import AsyncMock

import pytest
from aiohttp.test_utils import TestServer

from bench import synthetic
from bench.status import idle_extender, status_json
from extender.kube.configmap import StoredConfigMap
from extender.lab.waiting import wait_for
from extender.state.pod_info import read_pod

NODES = 5000


@pytest.fixture
def extender(monkeypatch):
    monkeypatch.setattr(StoredConfigMap, "read", AsyncMock())
    return idle_extender(NODES, pods=800, refused=480)


async def test_pods_are_placed_and_nodes_leave_while_one_status_is_built_for_all_who_ask(extender):
    placer, turns = extender.placer, 0
    building = asyncio.gather(*(status_json(extender) for _ in range(5)))
    while not building.done():
        turns += 1
        if turns <= 200:
            info = read_pod(synthetic.pod(10_000 + synthetic.REPLICAS * turns))
            placer.cluster.put_pod(info, time.time())
            assert placer.reserve(
                placer.cluster.pods[info.uid], synthetic.node_name(10 * turns + 1), time.time()
            ).is_reserved
            placer.cluster.put_node(synthetic.node_name(NODES - turns), None, 0)
            placer.cluster.nodes.drop_unused()
        await asyncio.sleep(0)
    first, *others = building.result()
    status = json.loads(first)
    assert turns > 50
    assert all(other is first for other in others)
    assert NODES - 200 <= len(status["nodes"]) < NODES
    assert sum(zone["nodes"] for zone in status["zones"]) == len(status["nodes"])
    assert [each["cause"] for each in status["pending"]] == ["Over the ceiling"] * 50


async def test_the_page_draws_every_node_finds_one_and_says_when_the_extender_is_gone(extender, browser):
    def look(port):
        browser.open(port)
        assert (browser.count("#zones .cell"), browser.count("#zones .over")) == (NODES, NODES // 10)
        assert browser.find("#zones").size["height"] < 500
        assert browser.text("#pending .empty").startswith("And 80 pods of other workloads: kubectl get pods")
        browser.find("#find").send_keys("10-0-19-126.")
        assert browser.texts("#zones .cell") == ["90"]
        assert browser.text("#node").startswith(f"{synthetic.node_name(4990)} CPU 90%, ceiling 80%")
        assert browser.complaints() == []

    def look_again():
        for _ in ("pause", "resume"):
            browser.find("#pause").click()
        wait_for(lambda: "cannot be reached" in browser.text("#offline"), "the warning")
        assert browser.count("#zones .cell") == 1

    async with TestServer(extender.admin) as server:
        await asyncio.to_thread(look, server.port)
    await asyncio.to_thread(look_again)
