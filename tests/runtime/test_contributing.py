"""The example in CONTRIBUTING.md does what it says."""

import asyncio
import re
from collections import Counter
from pathlib import Path

from extender.kube.store import Store, StoredSection
from extender.runtime import Controller, Metrics
from extender.state.cluster import Cluster
from tests.support.simulation import Simulation
from tests.support.virtual_time import in_virtual_time


@in_virtual_time
async def test_the_example_controller_keeps_its_peak_across_a_restart():
    names = {each.__name__: each for each in (Cluster, Controller, Metrics, StoredSection, Store)}
    exec(
        re.findall(r"```python\n(.*?)```", (Path(__file__).parents[2] / "CONTRIBUTING.md").read_text(), re.S)[
            0
        ],
        names,
    )

    def add(extender):
        (store,) = (each for each in extender.manager.controllers if isinstance(each, Store))
        extender.manager.add(names["CordonCounter"](extender.placer.cluster, store, extender.metrics))

    simulation = Simulation()
    for cordoned in (True, False):
        simulation.add_node("a1", 10, unschedulable=cordoned)
        async with simulation.serving(add):
            await asyncio.sleep(10)
            assert simulation.metric("peak_cordons") == 1


def test_each_class_name_has_one_meaning():
    sources = [
        path for path in (Path(__file__).parents[2] / "extender").rglob("*.py") if "_proto" not in path.parts
    ]
    names = Counter(
        name for path in sources for name in re.findall(r"^class (\w+)", path.read_text(), re.MULTILINE)
    )
    assert len(names) > 100
    assert [name for name, count in names.items() if count > 1] == []
