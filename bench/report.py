"""What the report costs the loop that schedules, with 30 full days stored in a model of the API server."""

import argparse
import asyncio
import gc
import random
import time
import timeit
from collections.abc import Awaitable
from typing import cast

import orjson

from bench.status import _turns, idle_extender
from extender.controllers.reporting.controller import Reporter
from extender.controllers.reporting.rules.counts import FIELDS, Counts
from extender.controllers.reporting.rules.ledger import DAY, MAX_DAYS, MAX_ROWS, PeriodKey, day_of
from extender.controllers.tuning.rules.incidents import Incidents
from extender.inspection.status.report import Reports
from extender.kube.client import KubeClient
from extender.kube.errors import ApiError
from extender.kube.paths import ObjectName
from extender.policy.document import Strategy
from extender.runtime import Clock, Metrics
from extender.state.decisions import Decision
from extender.state.fields import Json
from extender.state.signals import Signals


class _ConfigMaps:
    """Replies are parsed from JSON, as the real client's are."""

    def __init__(self) -> None:
        self.stored: dict[str, bytes] = {}

    async def request(self, method: str, path: str, body: Json | None = None) -> object:
        if body:
            return await self.patch(f"{path}/{body['metadata']['name']}", body)
        await asyncio.sleep(0)
        if path not in self.stored:
            raise ApiError(404, "not found")
        return orjson.loads(self.stored[path])

    async def patch(self, path: str, body: Json) -> object:
        old, new = orjson.loads(self.stored.get(path, b"{}")), {"metadata": {"resourceVersion": "1"}}
        for part in ("data", "binaryData"):
            new[part] = {key: value for key, value in (old.get(part, {}) | body[part]).items() if value}
        self.stored[path] = orjson.dumps(new)
        return await self.request("GET", path)


async def _timed(what: str, work: Awaitable[object]) -> None:
    async with _turns() as turns:
        await asyncio.sleep(0)
        await work
        await asyncio.sleep(0)
    print(f"  {what}: whole {1000 * sum(turns):.0f}, longest turn of the loop {1000 * max(turns):.1f}")


async def _measure(nodes: int, pods: int) -> None:
    cluster, kube, rng = idle_extender(nodes, pods).placer.cluster, _ConfigMaps(), random.Random(0)
    today = now = time.time()
    clock, names = Clock(lambda: now), (ObjectName("default", "report"), ObjectName("default", "report-days"))
    reporter = Reporter(cluster, cast(KubeClient, kube), *names, Metrics(), clock)
    workloads = cluster.workloads()
    for days_ago in range(MAX_DAYS, 0, -1):
        now = today - days_ago * DAY
        for enforced in (False, True):
            rows = reporter.recorder.ledger.periods[PeriodKey(day_of(now), enforced)].rows
            for workload in rng.sample(workloads, min(MAX_ROWS, len(workloads))):
                rows[workload] = Counts(*(rng.randrange(1000) for _ in FIELDS))
        await reporter.writer.stop()
    gc.freeze()  # as `serve` does
    print(f"{nodes:,} nodes, {pods:,} pods, {len(workloads):,} workloads. CPU time, in ms:")
    now = today
    await reporter.reconcile()
    for what in ("a write that closes a day", "a write"):
        now += 30
        await _timed("a sample", reporter.reconcile())
        reports = Reports("", reporter, Incidents(cluster, Signals()), lambda: True, clock)
        await _timed("a report of 30 days", reports.build(MAX_DAYS * DAY, 1000))
        await _timed(what, reporter.writer.stop())
    info = next(iter(cluster.pods.values())).info
    where = info.uid, info.namespace, info.name, info.node
    decision = Decision(now, *where, "", "", Strategy.SPREAD, False, False, "", "pass", (1, 1), None, ())
    each = timeit.timeit(lambda: reporter.recorder.decided(decision), number=10_000) / 10_000
    print(f"  counting a placement: {1000 * each:.4f}")


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench report", description=__doc__)
    for flag, default in {"--nodes": 5000, "--pods": 150_000}.items():
        parser.add_argument(flag, type=int, default=default, help=f"default: {default}")
    options = parser.parse_args(arguments)
    if min(options.nodes, options.pods) < 1:
        parser.error("--nodes and --pods must be at least 1")
    asyncio.run(_measure(options.nodes, options.pods))
