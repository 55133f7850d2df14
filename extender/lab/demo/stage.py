"""What the acts share: the lab with the scenario's cluster in it, and the terminal."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field

from rich.console import Console
from rich.text import Text

from extender.lab.cluster import Lab
from extender.lab.servers import ExtenderProcess


@dataclass
class DemoCluster:
    lab: Lab
    console: Console
    extender: ExtenderProcess | None = None
    cleanup: ExitStack = field(default_factory=ExitStack)  # closed before the lab

    def start_extender(self) -> ExtenderProcess:
        """With its scheduler. All acts share the one."""
        if self.extender is None:
            lab = self.lab
            extender = lab.start_extender("--policy-configmap=default/slo-policy", wait=False, webhook=True)
            config = lab.scheduler_config(extender.url)
            extender.process.wait_until(extender.is_ready)
            lab.start_scheduler(config)
            self.extender = extender
        return self.extender

    @contextmanager
    def step(self, title: str) -> Iterator[None]:
        """A spinner while the block runs, then a line with the time that it took."""
        started = time.monotonic()
        with self.console.status(title, spinner="line") if self.console.is_terminal else nullcontext():
            yield
        self.console.print(Text.assemble((f"{time.monotonic() - started:5.1f} s  ", "dim"), title))

    def say(self, paragraph: str | Text) -> None:
        self.console.print()
        self.console.print(paragraph, width=min(self.console.width, 100))
