"""Child processes that keep a log and cannot outlive their parent."""

import os
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from extender.lab.errors import LabError
from extender.lab.waiting import wait_for

# Leads the children's process group. Its input closes when the parent ends, even by SIGKILL.
# It steps out of the group by forking, so that it lives to remove the scratch folder.
_WATCHDOG = """
import os, shutil, signal, sys, time
sys.stdin.read()
group = os.getpid()
if os.fork():
    signal.pause()
os.setsid()
os.killpg(group, signal.SIGKILL)
for _ in range(20):
    shutil.rmtree(sys.argv[1], ignore_errors=True)
    if not os.path.exists(sys.argv[1]):
        break
    time.sleep(0.1)
"""


class Process:
    def __init__(
        self, name: str, command: Sequence[str | Path], log: Path, group: int, env: Mapping[str, str]
    ) -> None:
        self.name = name
        self.command = [str(part) for part in command]
        self.log = log
        self._group = group
        self.env = {**os.environ, **env}
        self.start()

    def start(self) -> None:
        """Starts it again after `stop` or `kill`. The log goes on."""
        with self.log.open("ab") as log:
            try:
                self._child = subprocess.Popen(
                    self.command,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    env=self.env,
                    process_group=self._group,
                )
            except OSError as error:
                raise LabError(f"cannot start {self.command[0]}: {error.strerror}") from error

    @property
    def pid(self) -> int:
        return self._child.pid

    @property
    def returncode(self) -> int | None:
        return self._child.poll()

    def send_signal(self, number: signal.Signals) -> None:
        self._child.send_signal(number)

    def stop(self, grace: float = 10) -> int:
        """SIGTERM, then SIGKILL after `grace` seconds. Returns the exit status."""
        self._child.terminate()
        try:
            return self._child.wait(grace)
        except subprocess.TimeoutExpired:
            return self.kill()

    def kill(self) -> int:
        self._child.kill()
        return self._child.wait()

    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def tail(self, lines: int = 15) -> str:
        last = [line[:400] for line in self.output().splitlines()[-lines:]]
        return "\n".join([f"--- {self.name} ({self.log})", *last])

    def wait_until(self, ready: Callable[[], object], timeout: float = 120) -> None:
        """Fails at once if the process ends first."""

        def alive_and_ready() -> object:
            if self.returncode is not None:
                raise LabError(f"{self.name} ended with status {self.returncode}")
            return ready()

        try:
            wait_for(alive_and_ready, f"{self.name} to be ready", timeout)
        except LabError as error:
            error.add_note(self.tail())
            raise


class ProcessGroup:
    """Apart from the terminal's group, so Ctrl-C reaches only the parent, which then closes this."""

    def __init__(self, logs: Path, scratch: Path) -> None:
        self.processes: list[Process] = []
        self._logs = logs
        # A killed child cannot remove its own temporary files.
        self._env = {"TMPDIR": str(scratch)}
        self._watchdog = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _WATCHDOG, str(scratch)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )

    def start(
        self, name: str, command: Sequence[str | Path], env: Mapping[str, str] | None = None
    ) -> Process:
        namesakes = sum(process.name == name for process in self.processes)
        log = self._logs / (f"{name}.{namesakes + 1}.log" if namesakes else f"{name}.log")
        self.processes.append(Process(name, command, log, self._watchdog.pid, {**self._env, **(env or {})}))
        return self.processes[-1]

    def close(self) -> None:
        # Nothing here holds data worth a graceful stop, and the API server can take a minute over one.
        os.killpg(self._watchdog.pid, signal.SIGKILL)
        for process in self.processes:
            process.kill()
        self._watchdog.communicate()
