"""The last days from Prometheus: each node's load, and the workloads' peaks."""

import asyncio
import logging
from collections.abc import Awaitable

import numpy as np

from extender.assess.inventory import Inventory, LoadHistory
from extender.controllers.profiles.backfill import Backfill
from extender.policy.document import Prometheus
from extender.runtime import Clock, Metrics, Problems
from extender.state.samples import RESOURCES
from extender.usage import presets
from extender.usage.prometheus import PrometheusClient
from extender.usage.readings import SourceError
from extender.usage.series import NODE_LABELS
from extender.wording import counted

_SECONDS_ALLOWED = 30.0
# However many days are asked for, so that a month costs Prometheus no more than a day.
_STEPS, _STEPS_PER_QUERY = 288, 24
_NEARLY_ALL = 0.95
_MAX_SHARE = 1.5  # beyond it a query gives something other than a share


async def read_history(inventory: Inventory, days: int, clock: Clock) -> None:
    """What has arrived when the time is up is kept."""
    if inventory.policy.prometheus is None:
        return
    settings = inventory.policy.prometheus.model_copy(update={"timeout": 2 * _SECONDS_ALLOWED})
    history = LoadHistory(
        np.full((2, len(inventory.cluster.nodes.table), _STEPS), np.nan), days * 86400 / _STEPS
    )

    async def attempt(subject: str, read: Awaitable[object]) -> None:
        try:
            await asyncio.wait_for(read, _SECONDS_ALLOWED)
        except TimeoutError:
            inventory.gaps.append(f"{subject} was cut short after {_SECONDS_ALLOWED:g}s.")
        except SourceError as error:
            inventory.gaps.append(f"{subject} is missing: {error}.")

    await asyncio.gather(
        attempt("The nodes' history", _read_nodes(inventory, settings, history)),
        attempt("The workloads' history", _read_workloads(inventory, settings, clock)),
    )
    if (steps := history.measured_steps()).any():
        inventory.history = history
        if steps.mean() < _NEARLY_ALL:
            inventory.gaps.append(
                f"The history covers {history.hours(steps):g} of the last {24 * days} hours."
            )


async def _read_workloads(inventory: Inventory, settings: Prometheus, clock: Clock) -> None:
    """As the extender would at its start. `run_once` raises its failures, so none is ever counted."""
    problems = Problems(logging.getLogger(__name__), Metrics(), "assess_problems", "", {})
    filled = await Backfill(inventory.cluster, problems, clock).run_once(settings)
    if not filled and any(pod.workload for pod in inventory.evaluated_pods()):
        raise SourceError("Prometheus has no past usage of these pods; it must scrape cAdvisor")


async def _read_nodes(inventory: Inventory, settings: Prometheus, history: LoadHistory) -> None:
    """The latest hours come first."""
    own, table = inventory.policy.utilization.queries, inventory.cluster.nodes.table
    client, (shares, step) = PrometheusClient(settings), history
    cpu, memory = presets.node_cpu(client.matchers), presets.node_memory(client.matchers)
    queries = own.cpu or cpu.values, own.memory or memory.values
    unmatched, warnings = set[str](), set[str]()
    start = inventory.now - (_STEPS - 1) * step
    try:
        for first in reversed(range(0, _STEPS, _STEPS_PER_QUERY)):
            since = start + first * step
            for resource in RESOURCES:
                until = since + (_STEPS_PER_QUERY - 0.5) * step
                result = await client.query_range(queries[resource], since, until, step)
                warnings.update(result.warnings)
                for labels, points in result.series:
                    target, row = _node_of(inventory, labels)
                    if row is None or not table.allocatable[resource, row]:
                        unmatched.add(target)
                        continue
                    scale = table.capacity[resource, row] / table.allocatable[resource, row]
                    for at, share in points:
                        if 0 <= (index := round((at - start) / step)) < _STEPS and 0 <= share <= _MAX_SHARE:
                            shares[resource, row, index] = np.fmax(
                                shares[resource, row, index], share * scale
                            )
    finally:
        await client.close()
    if not history.measured().any():
        raise SourceError(
            f"Prometheus at {settings.url} has no CPU and memory usage of these nodes; "
            "it must scrape node-exporter, or the policy must give utilization.queries"
        )
    if unmatched:
        inventory.gaps.append(
            f"The history leaves out {counted(len(unmatched), 'node')} that the cluster does not have now."
        )
    if warnings:
        inventory.gaps.append(f"The nodes' history may be partial. Prometheus warns: {min(warnings)}.")


def _node_of(inventory: Inventory, labels: dict[str, str]) -> tuple[str, int | None]:
    """What a series calls its node, and that node's row."""
    own, nodes = inventory.policy.utilization.queries.node_label, inventory.cluster.nodes
    target = next(filter(None, map(labels.get, (own,) if own else NODE_LABELS)), "")
    name = nodes.find_node(target) or nodes.find_node(target.rpartition(":")[0].strip("[]").lower())
    return target, nodes.row_of[name] if name else None
