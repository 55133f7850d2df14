"""The scenarios of `bench autoscalers`, in virtual time and with the stand-ins."""

import pytest

from bench.autoscalers.scenarios import SCENARIOS
from bench.autoscalers.site import Watcher
from tests.controllers.autoscaling import stand_ins
from tests.controllers.autoscaling.scaled import ScaledCluster
from tests.support.virtual_time import in_virtual_time


async def failures(kind, name, /, **autoscaler):
    cluster = ScaledCluster(getattr(stand_ins, kind), **autoscaler)
    async with cluster.scaling():
        expected = await SCENARIOS[kind][name](Watcher(cluster))
    return [claim for claim, holds in expected.items() if not holds]


@pytest.mark.parametrize(("kind", "name"), [(kind, name) for kind in SCENARIOS for name in SCENARIOS[kind]])
@in_virtual_time
async def test_with_the_default_policy(kind, name):
    assert await failures(kind, name) == []


@pytest.mark.parametrize(
    ("kind", "name"),
    [("ClusterAutoscaler", "needed-nodes"), ("Karpenter", "needed-nodes"), ("Karpenter", "harmful-swap")],
)
@in_virtual_time
async def test_left_to_themselves_the_autoscalers_strand_pods(kind, name):
    assert "no pod waits" in await failures(kind, name, kind="None")
