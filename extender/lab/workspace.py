"""Folders, ports and processes that are all given up together. Prometheus needs no more than this."""

import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from types import TracebackType
from typing import Self

import yaml
from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.registry import Collector

from extender.lab.binaries import find_binary
from extender.lab.client import Json
from extender.lab.errors import LabError
from extender.lab.ports import Ports
from extender.lab.processes import Process, ProcessGroup
from extender.lab.servers import PrometheusProcess


class Workspace:
    """Logs go to the folder `logs`. Without one they are kept only when an exception ends the block."""

    def __init__(self, logs: Path | None = None) -> None:
        self._given_logs = logs
        self._cleanup = ExitStack()
        self._ports = Ports()
        self._serial = count(1)

    def __enter__(self) -> Self:
        self.scratch = Path(tempfile.mkdtemp(prefix="slo-extender-lab-"))
        self._cleanup.callback(shutil.rmtree, self.scratch, ignore_errors=True)
        self._cleanup.callback(self._ports.release)
        self.logs = self._given_logs or self.scratch / "logs"
        self.logs.mkdir(parents=True, exist_ok=True)
        self._group = ProcessGroup(self.logs, self.scratch)
        self._cleanup.callback(self._group.close)
        try:
            self._open()
        except BaseException as error:
            self.__exit__(type(error), error, error.__traceback__)
            raise
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        with self._cleanup:
            if isinstance(error, Exception) and self._group.processes:
                if not getattr(error, "__notes__", None):
                    error.add_note(self.log_tails(5))
                kept = self._given_logs or shutil.copytree(
                    self.logs, tempfile.mkdtemp(prefix="slo-extender-logs-"), dirs_exist_ok=True
                )
                error.add_note(f"The logs are in {kept}")

    def _open(self) -> None:
        """Where a subclass starts what it always needs."""

    @property
    def processes(self) -> list[Process]:
        return list(self._group.processes)

    def log_tails(self, lines: int = 15) -> str:
        return "\n".join(process.tail(lines) for process in self.processes)

    def free_port(self) -> int:
        return self._ports.claim()

    def new_path(self, name: str) -> Path:
        """An unused path in the scratch folder."""
        return self.scratch / f"{next(self._serial)}-{name}"

    def write(self, name: str, content: str | Json) -> Path:
        path = self.new_path(name)
        path.write_text(content if isinstance(content, str) else yaml.safe_dump(content))
        return path

    def start(
        self, name: str, command: Sequence[str | Path], env: Mapping[str, str] | None = None
    ) -> Process:
        return self._group.start(name, command, env)

    def run(self, command: Sequence[str | Path], stdin: str = "", timeout: float = 120) -> str:
        """Runs a command to its end and returns what it printed. Raises LabError if it fails."""
        name = Path(command[0]).name
        try:
            done = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=timeout)
        except subprocess.TimeoutExpired:
            raise LabError(f"{name} did not end within {timeout:g} s") from None
        if done.returncode:
            raise LabError(
                f"{name} ended with status {done.returncode}: {' '.join(done.stderr.split())[-600:]}"
            )
        return done.stdout

    def scrape(self, collector: Collector) -> PrometheusProcess:
        """Starts a Prometheus that reads the collector twice a second."""
        registry, port = CollectorRegistry(), self.free_port()
        registry.register(collector)
        exporter, _ = start_http_server(port, "127.0.0.1", registry)
        self._cleanup.callback(exporter.server_close)
        self._cleanup.callback(exporter.shutdown)
        targets = [{"targets": [f"127.0.0.1:{port}"]}]
        job = {"job_name": "lab", "scrape_interval": "500ms", "static_configs": targets}
        return self.start_prometheus({"scrape_configs": [job]})

    def start_prometheus(self, config: str | Json, *flags: str, wait: bool = True) -> PrometheusProcess:
        """With TLS or passwords in `flags`, pass `wait=False` and wait in your own way."""
        port = self.free_port()
        command: list[str | Path] = [
            find_binary("prometheus"),
            f"--config.file={self.write('prometheus.yaml', config)}",
            f"--storage.tsdb.path={self.new_path('prometheus')}",
            f"--web.listen-address=127.0.0.1:{port}",
            *flags,
        ]
        prometheus = PrometheusProcess(self.start("prometheus", command), port)
        if wait:
            prometheus.process.wait_until(prometheus.is_ready)
        return prometheus
