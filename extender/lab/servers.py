"""Handles on the servers that a lab starts on demand."""

from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode

import orjson
from prometheus_client.parser import text_string_to_metric_families

from extender.lab.client import Json, fetch
from extender.lab.errors import LabError
from extender.lab.processes import Process


@dataclass(frozen=True)
class ServerProcess:
    process: Process
    port: int

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"


@dataclass(frozen=True)
class ExtenderProcess(ServerProcess):
    admin_port: int
    grpc: str = ""  # HOST:PORT
    webhook_url: str = ""

    def is_ready(self) -> bool:
        return fetch(self.admin_port, "/readyz")[0] == 200

    def restart(self) -> None:
        """As after a crash: nothing is handed over."""
        self.process.kill()
        self.process.start()
        self.process.wait_until(self.is_ready)

    def call(self, verb: str, arguments: Json) -> tuple[int, Any]:
        """The status and the decoded reply."""
        status, body = fetch(self.port, f"/{verb}", orjson.dumps(arguments))
        return status, orjson.loads(body) if body.startswith((b"{", b"[")) else body.decode()

    def metric(self, name: str, **labels: str) -> float:
        """The sum of the series that have these labels; 0 if there is none."""
        status, body = fetch(self.admin_port, "/metrics")
        if status != 200:
            raise LabError(f"the extender's /metrics gave {status or 'no answer'}")
        lines = "\n".join(line for line in body.decode().splitlines() if line.startswith(name))
        return sum(
            sample.value
            for family in text_string_to_metric_families(lines)
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        )

    def log_records(self) -> list[Json]:
        whole_lines = self.process.output().split("\n")[:-1]
        return [orjson.loads(line) for line in whole_lines if line.startswith("{")]


@dataclass(frozen=True)
class PrometheusProcess(ServerProcess):
    def is_ready(self) -> bool:
        return fetch(self.port, "/-/ready")[0] == 200

    def query(self, promql: str) -> list[Json]:
        status, body = fetch(self.port, f"/api/v1/query?{urlencode({'query': promql})}")
        if status != 200:
            raise LabError(f"Prometheus gave {status or 'no answer'} for {promql}: {body.decode()}")
        return list(orjson.loads(body)["data"]["result"])
