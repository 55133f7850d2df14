"""Karpenter's annotation also holds back drift, so it must not stay for ever."""

import asyncio

from extender.quantity import format_time
from tests.controllers.autoscaling.stand_ins import Karpenter
from tests.controllers.autoscaling.test_with_stand_ins import MINUTE, hot
from tests.support.virtual_time import CLOCK, in_virtual_time, seconds_until


@in_virtual_time
async def test_a_drifted_node_is_released_even_if_no_room_comes():
    cluster = hot(Karpenter)
    status = {"nodeName": "a1", "conditions": [{"type": "Drifted", "status": "True"}]}
    cluster.api.put("nodeclaims", {"metadata": {"name": "a1"}, "status": status})
    async with cluster.serving():
        await asyncio.sleep(14 * MINUTE)
        assert (cluster.blocked(), len(cluster.placeholders())) == ({"a1", "a2"}, 1)
        await seconds_until(lambda: cluster.blocked() == {"a2"}, limit=2 * MINUTE)
    assert "a1 is outdated, so the autoscaler is asked for room" in cluster.events("ScaleUpRequested")[0]


@in_virtual_time
async def test_without_node_claims_one_node_at_a_time_is_released_after_a_day():
    cluster = hot(Karpenter)
    claim = f"v1 Karpenter {format_time(CLOCK.now() - 25 * 3600)}"
    kept = {Karpenter.annotation: "true", "slo-extender.io/scale-down-blocked.slo-scheduler": claim}
    for name in ("a1", "a2"):
        cluster.api.update("nodes", name, {"metadata": {"annotations": kept}}, None)
    async with cluster.serving():
        await asyncio.sleep(MINUTE)
        assert (len(cluster.blocked()), len(cluster.placeholders())) == (1, 1)
