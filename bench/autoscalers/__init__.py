"""Runs the scenarios of the tests with the real Cluster Autoscaler and Karpenter, as built for kwok.

Each scenario has a lab of its own. Karpenter listens on every interface, so each lab is in its own network
namespace, which has only loopback. That needs Linux, `unshare` and `ip`.
"""

import argparse
import asyncio
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import orjson

from bench.autoscalers.cluster_autoscaler import ClusterAutoscalerSite
from bench.autoscalers.karpenter import KarpenterSite, definitions_in
from bench.autoscalers.scenarios import SCENARIOS
from bench.autoscalers.site import Watcher
from bench.common import Progress, Table, argument_parser, positive, report
from extender.lab.binaries import find_binary
from extender.lab.client import Json
from extender.lab.cluster import Lab

_ISOLATED = ("unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh")


def main(arguments: list[str]) -> None:
    parser = argument_parser("autoscalers", __doc__)
    parser.add_argument("--cluster-autoscaler", type=Path, metavar="PROGRAM")
    parser.add_argument("--karpenter", type=Path, metavar="PROGRAM")
    parser.add_argument("--karpenter-source", type=Path, metavar="FOLDER", help="that has its CRDs")
    parser.add_argument("--scenario", action="append", choices=SCENARIOS["Karpenter"], help="default: all")
    parser.add_argument("--jobs", type=positive, default=6, help="labs at once, each of about 1 GB")
    parser.add_argument("--logs", type=Path, metavar="FOLDER", help="keep the labs' logs here")
    parser.add_argument("--inside", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args(arguments)
    programs = {"ClusterAutoscaler": options.cluster_autoscaler, "Karpenter": options.karpenter}
    if not any(programs.values()):
        parser.error("give --cluster-autoscaler or --karpenter, or both")
    for program in (*filter(None, programs.values()), "unshare", "ip"):
        if not shutil.which(program):
            parser.error(f"{program} is not a program that can be run")
    if options.karpenter and not (options.karpenter_source and definitions_in(options.karpenter_source)):
        parser.error(
            "--karpenter needs --karpenter-source, a folder with crds/karpenter.*.yaml somewhere in it"
        )
    if options.inside:
        print(orjson.dumps(_play(options.inside[0], options.inside[1], options)).decode())
        return
    for program in ("etcd", "kube-apiserver", "kubectl"):
        find_binary(program)  # installs it now, since the labs have no network
    runs = [
        (kind, name)
        for name in options.scenario or SCENARIOS["Karpenter"]
        for kind, program in programs.items()
        if program and name in SCENARIOS[kind]
    ]
    results = []
    with Progress(len(runs), "scenarios") as progress, ThreadPoolExecutor(options.jobs) as labs:
        for result in labs.map(lambda run: _play_isolated(run[0], run[1], arguments), runs):
            results.append(result)
            progress.advance()
    columns = (
        "Autoscaler",
        "Scenario",
        "Most nodes",
        "Nodes at the end",
        "Evictions",
        "Longest wait, s",
        "Result",
    )
    rows = [[*list(each.values())[:-1], "; ".join(each["failed"]) or "ok"] for each in results]
    report(
        {"scenarios": results}, [Table("Real autoscalers, on simulated nodes", columns, rows)], options.json
    )
    sys.exit(any(each["failed"] for each in results))


def _play_isolated(kind: str, name: str, arguments: list[str]) -> Json:
    command = [*_ISOLATED, sys.executable, "-m", "bench", "autoscalers", *arguments, "--inside", kind, name]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        unknown = dict.fromkeys(("mostNodes", "nodes", "evictions", "longestWait"))
        error = done.stderr.strip().rpartition("\n")[2]
        return {"autoscaler": kind, "scenario": name, **unknown, "failed": [f"did not run: {error}"]}
    return dict(orjson.loads(done.stdout))


def _play(kind: str, name: str, options: argparse.Namespace) -> Json:
    with Lab(logs=options.logs and options.logs / f"{kind}-{name}") as lab:
        site = (
            KarpenterSite(lab, options.karpenter, options.karpenter_source)
            if kind == "Karpenter"
            else ClusterAutoscalerSite(lab, options.cluster_autoscaler)
        )
        with closing(site):
            run = Watcher(site)
            expected = asyncio.run(SCENARIOS[kind][name](run))
            return {
                "autoscaler": kind,
                "scenario": name,
                "mostNodes": run.most_nodes,
                "nodes": len(site.nodes()),
                "evictions": run.evictions,
                "longestWait": round(run.longest_wait),
                "failed": [f"not so: {claim}" for claim, holds in expected.items() if not holds],
            }
