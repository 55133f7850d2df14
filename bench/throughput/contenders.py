"""One round: new processes for one contender, timed from the first bind to the last."""

import os
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from bench.throughput.cluster import Cluster
from extender.lab.client import Json, fetch
from extender.lab.cluster import Lab
from extender.lab.errors import LabError
from extender.lab.objects import SCHEDULER_NAME
from extender.lab.processes import Process
from extender.lab.servers import ExtenderProcess, ServerProcess

CONTENDERS = {
    "stock": "kube-scheduler alone",
    "plain": "an extender in plain Python, which scores every node and does not bind",
    "no-work": "an extender that passes every node, scores none and binds",
    "no-work-16": "the same, but it passes 16 nodes",
    "ours": "slo-extender",
}
_ACCOUNT = "extender"
_QUIET_SECONDS = 0.02
_NO_CLIENT_LIMIT = {"qps": 10_000, "burst": 10_000}


@dataclass(frozen=True)
class Round:
    pods_per_second: float
    binds_refused: int
    groups_over_cap: int
    pods_on_hot_nodes: int
    cpu_ms_per_pod: dict[str, float]


class Contest:
    def __init__(self, lab: Lab, cluster: Cluster, policy: Path | None) -> None:
        self._lab, self._cluster = lab, cluster
        self._flags = [f"--policy={policy}"] if policy else []
        # The rivals get it too, so that only the extender differs.
        self._shipped_config = lab.scheduler_config("http://127.0.0.1:8888")
        # An admin's requests would skip the API server's fairness queue, in which the scheduler's wait.
        account = {"name": _ACCOUNT, "namespace": "default"}
        lab.api.create({"kind": "ServiceAccount", "metadata": account})
        lab.api.create(
            {
                "kind": "ClusterRoleBinding",
                "metadata": {"name": _ACCOUNT},
                "subjects": [{"kind": "ServiceAccount", **account}],
                "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"},
            }
        )

    def run(self, name: str) -> Round:
        cluster = self._cluster
        cluster.reset()
        with self._running(name) as (processes, extender):
            binds = cluster.binds()
            next(binds)
            began, cpu_before = time.perf_counter(), _cpu_seconds(processes)
            timed = sum(1 for _ in binds)
            seconds, cpu_after = time.perf_counter() - began, _cpu_seconds(processes)

            refused = 0.0
            if isinstance(extender, ExtenderProcess):
                refused = extender.metric("slo_extender_binds_total", result="refused")
        cpu = {each: 1000 * (cpu_after[each] - cpu_before[each]) / timed for each in cpu_after}
        return Round(timed / seconds, int(refused), *cluster.survey(), cpu)

    def run_one_by_one(self, name: str) -> list[float]:
        """The milliseconds from the request that creates each pod to the watch event that shows it bound."""
        self._cluster.reset(is_empty=True)
        taken = []
        with self._running(name):
            binds = self._cluster.binds()
            for number in range(self._cluster.pods):
                time.sleep(_QUIET_SECONDS)
                began = time.perf_counter()
                self._cluster.create_pod(number)
                next(binds)
                taken.append(1000 * (time.perf_counter() - began))
        return taken[1:]  # the first waited for the scheduler to start

    @contextmanager
    def _running(self, name: str) -> Iterator[tuple[dict[str, Process], ServerProcess | None]]:
        lab = self._lab
        with ExitStack() as cleanup:
            processes = {"etcd": lab.etcd, "API server": lab.api_server}
            extender = None if name == "stock" else self._start_extender(name)
            if extender:
                cleanup.callback(extender.process.kill)
            processes["scheduler"] = lab.start_scheduler(self._config(name, extender))
            cleanup.callback(processes["scheduler"].kill)
            yield processes | ({"extender": extender.process} if extender else {}), extender

    def _start_extender(self, name: str) -> ServerProcess:
        lab, nodes = self._lab, self._cluster.nodes
        kubeconfig = lab.kubeconfig_with(lab.service_account_token(_ACCOUNT))
        if name == "ours":
            ours = lab.start_extender(*self._flags, kubeconfig=kubeconfig)
            if (sampled := ours.metric("slo_extender_nodes", state="fresh")) != nodes:
                raise LabError(f"the extender was ready with samples of {sampled:g} of {nodes} nodes")
            return ours
        port = lab.free_port()
        arguments = map(str, (name, port, nodes, kubeconfig))
        process = lab.start(name, [sys.executable, "-m", "bench.throughput.rivals", *arguments])
        process.wait_until(lambda: fetch(port, "/")[0])
        return ServerProcess(process, port)

    def _config(self, name: str, extender: ServerProcess | None) -> Json:
        if extender is None:
            config = self._lab.stock_scheduler_config({"schedulerName": SCHEDULER_NAME})
        else:
            entries = [entry | {"urlPrefix": extender.url} for entry in self._shipped_config["extenders"]]
            if name == "plain":
                entries = [entry | {"bindVerb": ""} for entry in entries]
            config = self._shipped_config | {"extenders": entries}
        return config | {"clientConnection": config["clientConnection"] | _NO_CLIENT_LIMIT}


def _cpu_seconds(processes: Mapping[str, Process]) -> dict[str, float]:
    """User and system time so far. Empty where there is no /proc."""
    if sys.platform != "linux":
        return {}
    seconds = {}
    for name, process in processes.items():
        fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
        seconds[name] = (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
    return seconds
