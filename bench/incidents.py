"""How often an incident names the right neighbour, and how often it blames an innocent one.

This is a simulation. Usage comes from a trace, and the extender's own rules read it at the default intervals.
"""

import sys
from collections import Counter, deque
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bench.common import Progress, Table, argument_parser, positive, report
from extender.controllers.tuning.rules.loop import Loop
from extender.lab import objects
from extender.lab.client import Json
from extender.policy.load import load_policy
from extender.replay.csv_trace import read_csv
from extender.replay.trace import Floats, TraceError
from extender.state.cluster import Cluster
from extender.state.decisions import DecisionLog
from extender.state.node_info import read_node
from extender.state.pod_info import read_pod
from extender.state.samples import CPU, MEMORY, NodeSample, PodSample
from extender.state.signals import Signal, Signals

SURGE = "a neighbour surges"
KINDS = (SURGE, "a bad release", "a bad release that uses more CPU", "a bad release on a node that was hot")
_POLICY = """
prometheus: {url: "http://127.0.0.1:1"}
slos: [{name: shop, class: critical, selector: {matchLabels: {app: shop}}, latency: {p99: 150ms, query: p99}}]
"""
_NODES, _MILLICORES, _START = ("n0", "n1", "n2"), 32_000, 1_800_000_000.0
_STEPS, _STEP_SECONDS, _POLL_SECONDS = 9, 300, 15
_ONSET = 6  # the last step before the cause
_POLLS = np.arange(0, (_STEPS - 1) * _STEP_SECONDS, _POLL_SECONDS)
_SLOW_ABOVE = 0.8


class _Tenant(NamedTuple):
    app: str
    node: str
    request: float  # a share of the node, as is the next
    usage: Floats  # by step


class Cases:
    def __init__(self, usage: Floats) -> None:
        """`usage` is in millicores, by step and then workload."""
        self._windows = np.lib.stride_tricks.sliding_window_view(usage, _STEPS, axis=0).reshape(-1, _STEPS)
        before, after = self._windows[:, : _ONSET + 1], self._windows[:, _ONSET + 1]
        doubled = 2 * before.max(axis=1)
        # One that doubles just as a release goes bad is not innocent: nobody could tell the two causes apart.
        self._busy = np.flatnonzero((before.mean(axis=1) > 100) & (self._windows.max(axis=1) <= doubled))
        self._surges = np.flatnonzero((after > 100) & (after > doubled))
        self.has_surges = bool(len(self._surges) and len(self._busy))

    def draw(self, kind: str, rng: np.random.Generator) -> list[_Tenant]:
        tenants, is_after = [], np.arange(_STEPS) > _ONSET
        for node in _NODES:
            is_first = node == _NODES[0]
            own = 0.08 + is_after * (rng.uniform(0.1, 0.3) if kind == KINDS[2] else 0)
            tenants.append(_Tenant("shop", node, 0.1, own))
            load = rng.uniform(0.7, 0.85) if is_first and kind == KINDS[3] else rng.uniform(0.35, 0.62)
            # The largest of them often uses more than the one that surges.
            for number, share in enumerate(load * rng.dirichlet(np.ones(6))):
                series = self._windows[rng.choice(self._busy)]
                usage = share * series / series[: _ONSET + 1].max()
                tenants.append(_Tenant(f"{node}-{number}", node, 0.75 * share * rng.lognormal(0, 0.7), usage))
        if kind == SURGE:
            series = self._windows[rng.choice(self._surges)]
            others = sum(each.usage[_ONSET + 1] for each in tenants if each.node == _NODES[0])
            peak = max(rng.uniform(0.85, 1) - others, 0.15)
            request = 0.5 * peak * rng.lognormal(0, 0.7)
            tenants.append(_Tenant("culprit", _NODES[0], request, peak * series / series[_ONSET + 1]))
        return tenants


def first_suspect(tenants: Sequence[_Tenant], kind: str) -> str | None:
    """Returns its name, empty if there is none, or None if the SLO did not begin to miss after the cause."""
    cluster, signals = Cluster(load_policy(_POLICY), objects.SCHEDULER_NAME), Signals()
    loop = Loop(cluster, signals, DecisionLog())
    for node in _NODES:
        cluster.put_node(node, read_node(_with_uid(objects.node(node, "a", cpu=f"{_MILLICORES}m"))), _START)
    names = [f"{each.app}-on-{each.node}" for each in tenants]
    for name, each in zip(names, tenants, strict=True):
        cpu = f"{min(each.request, 1) * _MILLICORES:.0f}m"
        info = read_pod(_with_uid(objects.pod(name, cpu=cpu, labels={"app": each.app}, nodeName=each.node)))
        cluster.put_pod(info._replace(running_since=_START - 86_400, ready=True), _START)
    steps = np.arange(_STEPS) * _STEP_SECONDS
    usage = np.array([np.interp(_POLLS, steps, each.usage) for each in tenants])
    is_on = np.array([[each.node == node for each in tenants] for node in _NODES])
    usage /= is_on.T @ np.maximum(is_on @ usage, 1)  # a full node throttles all its pods
    loads, onset = is_on @ usage, _ONSET * _STEP_SECONDS
    for poll, seconds in enumerate(_POLLS.tolist()):
        now, seen = _START + seconds, max(poll - 2, 0)  # usage is read 30 s late
        if seconds % 60 == 0 or loop.incidents.unread_namespaces:
            loop.incidents.unread_namespaces = set()
            used = (_MILLICORES * usage[:, seen]).tolist()
            samples = [PodSample(name, cpu, 2**20, now) for name, cpu in zip(names, used, strict=True)]
            cluster.record_pod_usage("default", samples, now)
        for node, load in zip(_NODES, loads[:, seen].tolist(), strict=True):
            cluster.nodes.record(NodeSample(node, CPU, load * _MILLICORES, now), now)
            cluster.nodes.record(NodeSample(node, MEMORY, 2**20, now), now)
        is_slow = loads[0, poll] > _SLOW_ABOVE if kind == SURGE else seconds >= onset + _STEP_SECONDS // 2
        if seconds % 30 == 0:
            signals.record("shop", Signal.LATENCY, 0.9 if is_slow else 0.08, now)
        deque(loop.evaluate(now), 0)
        deque(loop.investigate(now), 0)
    if not loop.incidents.entries or (incident := loop.incidents.entries[0]).start < _START + onset:
        return None
    return incident.suspects[0].workload.name if incident.suspects else ""


def _with_uid(manifest: Json) -> Json:
    manifest["metadata"]["uid"] = manifest["metadata"]["name"]
    return manifest


def main(arguments: Sequence[str]) -> None:
    parser = argument_parser("incidents", __doc__)
    parser.add_argument("--trace", type=Path, required=True, help="a CSV file, as bench placement takes")
    parser.add_argument("--cases", type=positive, default=200, help="of each kind (200)")
    parser.add_argument("--seed", type=positive, default=1)
    options = parser.parse_args(arguments)
    try:
        recordings = [each for each in read_csv(options.trace).values() if each.covers(range(1, 4))]
    except TraceError as error:
        sys.exit(f"error: {error}")
    if not recordings:
        sys.exit(f"error: {options.trace} has no workload with readings on days 1 to 3")
    cases = Cases(np.column_stack([each.series(range(1, 4), CPU) for each in recordings]))
    if not cases.has_surges:
        sys.exit(f"error: no workload of {options.trace} doubles its usage within one step")
    rng, found = np.random.default_rng(options.seed), {kind: Counter[str]() for kind in KINDS}
    with Progress(len(KINDS) * options.cases) as progress:
        for kind in KINDS:
            for _ in range(options.cases):
                if (name := first_suspect(cases.draw(kind, rng), kind)) is not None:
                    found[kind]["right" if name.startswith("culprit") else "wrong" if name else "none"] += 1
                progress.advance()
    keys = ("right", "wrong", "none")
    rows = [(kind, each.total(), *(each[key] for key in keys)) for kind, each in found.items()]
    columns = ("cause", "incidents", "culprit named first", "another named first", "nobody named")
    counts = {kind: {key: each[key] for key in keys} for kind, each in found.items()}
    report(counts, [Table("Simulated incidents", columns, rows)], options.json)
