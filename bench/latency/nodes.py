"""Nodes that run their pods: each node is a cgroup with a quota, and each pod a process in it."""

import asyncio
import json
import sys
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn, cast

from bench.latency import container, scenario
from bench.latency.cgroups import Cgroup
from bench.latency.usage import CgroupUsage, Meter
from extender.lab import objects
from extender.lab.client import Json, path_of
from extender.lab.cluster import Lab
from extender.lab.errors import LabError
from extender.lab.informer import Informer
from extender.lab.kubelets import MANUAL
from extender.lab.processes import Process
from extender.quantity import parse_millicores

_SYNC_SECONDS = 0.2
_ZONES = 3


@dataclass
class _Running:
    process: Process
    cleanup: ExitStack
    port: int | None
    has_started: bool = False


class Nodes:
    def __init__(self, lab: Lab, parent: Cgroup, seed: int) -> None:
        self.ports: list[int] = []  # of the payment pods that take requests, as a Service would list them
        self._lab, self._seed, self._meters = lab, seed, cast(CgroupUsage, lab.usage).meters
        self._parent, self._cleanup = parent, ExitStack()
        self._cgroups: dict[str, Cgroup] = {}
        self._running: dict[str, _Running] = {}

    def __enter__(self) -> "Nodes":
        with ExitStack() as cleanup:
            for number, name in enumerate(scenario.NODES):
                cgroup = cleanup.enter_context(self._parent.child(name, has_children=True))
                cgroup.limit(scenario.NODE_MILLICORES)
                self._cgroups[name], self._meters[name] = cgroup, Meter(cgroup)
                size = f"{scenario.NODE_MILLICORES}m"
                self._lab.api.create(objects.node(name, f"zone-{number % _ZONES}", cpu=size))
            self.pods = cleanup.enter_context(closing(Informer(self._lab.api, "Pod")))
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        for each in self._running.values():
            self._cleanup.push(each.cleanup)
        self._cleanup.close()

    def set_demand(self, workload: str, millicores: int) -> None:
        """For each of its pods, now and later."""
        written = self._lab.write("demand", str(millicores))
        written.replace(self._demand_file(workload))

    def millicores(self, node: str) -> float | None:
        return self._meters[node].millicores

    async def run(self) -> NoReturn:
        while True:
            self._sync({pod["metadata"]["name"]: pod for pod in self.pods.items()})
            for meter in self._meters.values():
                meter.read()
            await asyncio.sleep(_SYNC_SECONDS)

    def _sync(self, pods: dict[str, Json]) -> None:
        for name in self._running.keys() - pods.keys():
            self._running.pop(name).cleanup.close()
        for name, pod in pods.items():
            if name not in self._running and pod["spec"].get("nodeName"):
                self._running[name] = self._start(pod)
        for name, each in self._running.items():
            if each.process.returncode is not None:
                raise LabError(f"the process of {name} ended: {each.process.tail(3)}")
            if not each.has_started and each.process.output().startswith("started"):
                each.has_started = True
                self._report_ready(pods[name]["metadata"])
        self.ports = [
            each.port
            for name, each in self._running.items()
            if each.port and each.has_started and "deletionTimestamp" not in pods[name]["metadata"]
        ]

    def _report_ready(self, metadata: Json) -> None:
        if MANUAL in metadata.get("annotations", {}):
            status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
            path = path_of("Pod", metadata["name"], metadata["namespace"])
            self._lab.api.request("PATCH", f"{path}/status", {"status": status})

    def _start(self, pod: Json) -> _Running:
        name, workload = pod["metadata"]["name"], pod["metadata"]["labels"]["app"]
        with ExitStack() as cleanup:
            cgroup = cleanup.enter_context(self._cgroups[pod["spec"]["nodeName"]].child(name))
            cgroup.weigh(parse_millicores(pod["spec"]["containers"][0]["resources"]["requests"]["cpu"]))
            self._meters[name] = Meter(cgroup)
            cleanup.callback(self._meters.pop, name)
            settings: Json = {"cgroups": list(map(str, cgroup.folders))}
            if workload == scenario.PAYMENTS:
                settings["port"] = self._lab.free_port()
            else:
                replica = sum(each.name == workload for each in self._lab.processes)
                settings["seed"] = f"{self._seed}/{workload}/{replica}"
                settings["demand"] = str(self._demand_file(workload))
            command = [sys.executable, "-I", "-S", container.__file__, json.dumps(settings)]
            process = self._lab.start(workload, command)
            cleanup.callback(process.kill)
            return _Running(process, cleanup.pop_all(), settings.get("port"))

    def _demand_file(self, workload: str) -> Path:
        return self._lab.scratch / f"{workload}.demand"
