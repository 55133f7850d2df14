"""Start-up time, memory and filter latency of `slo-extender serve`, against a stand-in API server."""

import math
import random
import sys
import time
from collections import Counter
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import orjson

from bench import synthetic
from bench.common import Progress, Spread, Table, argument_parser, positive, report
from bench.connection import Connection, offer_body
from extender.lab.client import fetch
from extender.lab.credentials import make_certificate, write_kubeconfig
from extender.lab.servers import ExtenderProcess, ServerProcess
from extender.lab.workspace import Workspace

PODS_PER_NODE = 30
_OFFERED = 500  # kube-scheduler's sample of 5,000 nodes
_CALLS_PER_SECOND = 100


@dataclass(frozen=True)
class Result:
    nodes: int
    pods: int
    ready_seconds: float
    peak_mb: float
    quiet_p99_ms: Spread
    busy_p99_ms: Spread
    p99_ratio: Spread
    slowest_ms: float
    events_per_second: float
    node_polls: int
    pod_polls: int


def main(argv: list[str]) -> None:
    parser = argument_parser("scale", __doc__)
    parser.add_argument("--nodes", type=positive, default=5000, help="a tenth of this is run too")
    parser.add_argument("--rounds", type=positive, default=4, help="pairs of a quiet and a busy phase")
    parser.add_argument("--seconds", type=positive, default=16, help="of a phase; nodes are polled every 15")
    arguments = parser.parse_args(argv)
    sizes = [max(arguments.nodes // 10, 1), arguments.nodes]
    with Progress(len(sizes) * (2 * arguments.rounds + 1)) as progress:
        small, large = (_measure(size, arguments.rounds, arguments.seconds, progress) for size in sizes)
    growth = {
        "size": large.nodes / small.nodes,
        "ready": large.ready_seconds / small.ready_seconds,
        "memory": large.peak_mb / small.peak_mb,
    }
    columns = ["nodes", "pods", "ready, s", "peak MB", "quiet p99, ms", "busy p99, ms", "busy / quiet"]
    rows = [
        [
            *(each.nodes, each.pods, f"{each.ready_seconds:.1f}", f"{each.peak_mb:.0f}"),
            *(each.quiet_p99_ms, each.busy_p99_ms, each.p99_ratio),
            *(f"{each.slowest_ms:.0f}", f"{each.events_per_second:.0f}"),
        ]
        for each in (small, large)
    ]
    tables = [
        Table("Against a stand-in API server", [*columns, "slowest, ms", "events/s"], rows),
        Table("The larger over the smaller", list(growth), [[f"{each:.1f}" for each in growth.values()]]),
    ]
    report({"sizes": [small, large], "growth": growth}, tables, arguments.json)


def _measure(nodes: int, rounds: int, seconds: int, progress: Progress) -> Result:
    pods = nodes * PODS_PER_NODE
    progress.show(f"{nodes} nodes: starting")
    with Workspace() as workspace:
        stand_in, kubeconfig = _start_stand_in(workspace, nodes, pods)
        started = time.monotonic()
        extender = _start_extender(workspace, kubeconfig)
        ready_seconds = time.monotonic() - started
        _check_everything_was_read(extender, nodes, pods)
        p99s: dict[str, list[float]] = {"quiet": [], "busy": []}
        slowest, served, rng = 0.0, Counter[str](), random.Random(0)
        for state in ("quiet", "busy") * rounds:
            progress.advance()
            progress.show(f"{nodes} nodes: {state}")
            served.subtract(orjson.loads(fetch(stand_in.port, f"/be/{state}")[1]))
            latencies = _time_filter(extender, nodes, pods, seconds, rng)
            served.update(orjson.loads(fetch(stand_in.port, "/be/quiet")[1]))
            p99s[state].append(1000 * float(np.percentile(latencies, 99)))
            slowest = max(slowest, *latencies)
        progress.advance()
        return Result(
            nodes=nodes,
            pods=pods,
            ready_seconds=ready_seconds,
            peak_mb=_peak_megabytes(extender.process.pid),
            quiet_p99_ms=Spread.of(p99s["quiet"]),
            busy_p99_ms=Spread.of(p99s["busy"]),
            p99_ratio=Spread.of_ratios(p99s["busy"], p99s["quiet"]),
            slowest_ms=1000 * slowest,
            events_per_second=served["events"] / (rounds * seconds),
            node_polls=served["node_polls"],
            pod_polls=served["pod_polls"],
        )


def _start_stand_in(workspace: Workspace, nodes: int, pods: int) -> tuple[ServerProcess, Path]:
    port, control_port = workspace.free_port(), workspace.free_port()
    tls = make_certificate(workspace.new_path("api"))
    arguments = map(str, (nodes, pods, port, control_port, tls.cert, tls.key))
    process = workspace.start("stand-in", [sys.executable, "-m", "bench.scale.api_server", *arguments])
    process.wait_until(lambda: fetch(control_port, "/api/v1/none")[0] == 200)
    kubeconfig = write_kubeconfig(workspace.new_path("kubeconfig"), f"https://127.0.0.1:{port}", tls, "none")
    return ServerProcess(process, control_port), kubeconfig


def _start_extender(workspace: Workspace, kubeconfig: Path) -> ExtenderProcess:
    ports = {flag: workspace.free_port() for flag in ("listen", "admin-listen", "grpc-listen")}
    flags = [f"--{flag}=127.0.0.1:{port}" for flag, port in ports.items()]
    command = [sys.executable, "-m", "extender", "serve", f"--kubeconfig={kubeconfig}", *flags]
    extender = ExtenderProcess(
        workspace.start("slo-extender", command), ports["listen"], ports["admin-listen"]
    )
    extender.process.wait_until(extender.is_ready, timeout=600)
    return extender


def _check_everything_was_read(extender: ExtenderProcess, nodes: int, pods: int) -> None:
    (ready,) = [record for record in extender.log_records() if record["message"] == "ready"]
    found = ready["pods"], extender.metric("slo_extender_nodes", state="fresh")
    if found != (pods, nodes):
        raise RuntimeError(f"the extender was ready with {found[0]} pods and {found[1]:g} sampled nodes")
    if extender.metric("slo_extender_profiled_workloads") != math.ceil(pods / synthetic.REPLICAS):
        raise RuntimeError("the extender was ready without one profile for each workload")


def _time_filter(
    extender: ExtenderProcess, nodes: int, pods: int, seconds: int, rng: random.Random
) -> list[float]:
    """Calls at random moments, so that they cannot fall into step with the extender's own work."""
    names = [synthetic.node_name(number) for number in range(nodes)]
    latencies, end = [], time.monotonic() + seconds
    with closing(Connection(extender.port)) as connection:
        while time.monotonic() < end:
            first = rng.randrange(max(nodes - _OFFERED, 0) + 1)
            pod = synthetic.pod(rng.randrange(pods))
            pod["metadata"] |= {"name": "extra", "uid": "extra"}
            body = offer_body(pod, names[first : first + _OFFERED])
            time.sleep(rng.expovariate(_CALLS_PER_SECOND))
            latencies.append(connection.call("filter", body)[0])
    return latencies


def _peak_megabytes(pid: int) -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
