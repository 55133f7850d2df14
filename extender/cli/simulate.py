"""`slo-extender simulate`."""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from pydantic import ValidationError
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from extender.cli.arguments import fail
from extender.cli.simulate_output import print_results
from extender.cli.terminal import Output, OutputOption, safe
from extender.cli.validate import policy_in
from extender.policy.document import Policy, Prometheus, Queries
from extender.quantity import parse_bytes, parse_millicores
from extender.replay.chart import draw
from extender.replay.comparison import (
    check_sizes,
    compare,
    latest_days,
    node_counts,
    unmatched_slos,
    zone_count,
)
from extender.replay.csv_trace import read_csv
from extender.replay.omissions import RecordedPods, omissions_of
from extender.replay.prometheus_trace import QUERIES_PER_DAY, read_prometheus
from extender.replay.scenario import FIRST_STEP, MEASURED, Scenario
from extender.replay.trace import Trace, TraceError

_DEFAULT = "default"
_SECONDS_BETWEEN_LINES = 10


def simulate(
    policies: Annotated[
        list[str],
        typer.Argument(
            metavar="POLICY...", help="Policy files, or the word default. One is compared with the default."
        ),
    ],
    csv: Annotated[Path | None, typer.Option(metavar="FILE", help="The history, gzipped or not.")] = None,
    prometheus: Annotated[
        str | None, typer.Option(metavar="URL", help="Read the history here.", show_default="the policy's")
    ] = None,
    days: Annotated[int, typer.Option(min=2, max=31, help="The last days; the first is only learned.")] = 3,
    nodes: Annotated[
        list[int] | None,
        typer.Option(min=1, max=20_000, help="A node count; repeat it.", show_default="tight to roomy"),
    ] = None,
    node_cpu: Annotated[str, typer.Option(help="Each node's allocatable CPU.")] = "32",
    node_memory: Annotated[str, typer.Option(help="Each node's allocatable memory.")] = "128Gi",
    zones: Annotated[
        int | None,
        typer.Option(min=1, max=100, help="How many zones share the nodes.", show_default="the history's"),
    ] = None,
    replicas: Annotated[int, typer.Option(min=1, max=10_000, help="Where the history gives none.")] = 1,
    seeds: Annotated[int, typer.Option(min=1, help="How many random schedules of rollouts to average.")] = 1,
    decimal_mark: Annotated[
        str | None, typer.Option(help="A point or a comma, if the CSV is unclear.")
    ] = None,
    chart: Annotated[Path, typer.Option(metavar="FILE", help="The SVG to write.")] = Path("simulate.svg"),
    output: OutputOption = Output.TEXT,
) -> None:
    """Replay your own usage history under two or more policies, before you change one."""

    if csv and prometheus:
        fail("give --csv or --prometheus, not both")
    if decimal_mark not in (None, ".", ","):
        fail(f"--decimal-mark takes . or , and not {decimal_mark!r}")
    if chart.suffix.lower() != ".svg" or chart.is_dir() or not chart.parent.is_dir():
        fail(f"--chart takes a file that ends in .svg, in a folder that exists, not {str(chart)!r}")
    names = ([_DEFAULT] if len(set(policies)) == 1 else []) + policies
    loaded = {name: Policy() if name == _DEFAULT else policy_in(name) for name in names}
    if len(loaded) < 2:
        fail("give a policy file to compare with the default")
    size = _node_size(node_cpu, node_memory)
    try:
        history = (
            RecordedPods(read_csv(csv, decimal_mark)) if csv else _ask_prometheus(prometheus, loaded, days)
        )
        span = latest_days(history.recordings, days)
        trace = Trace.of(history.recordings, span, replicas)
        too_large = check_sizes(trace, size)
    except TraceError as error:
        fail(safe(str(error)))
    _describe(trace, span)
    zones, assumed = zone_count(zones or history.zones, loaded.values())
    counts = sorted(set(nodes)) if nodes else node_counts(trace, size, zones)
    scenarios = [Scenario.of(trace, size, seed, zones) for seed in range(seeds)]
    with _progress(len(loaded) * len(counts) * seeds * (trace.steps - FIRST_STEP)) as advance:
        curves = compare(scenarios, loaded, counts, advance)
    omissions = [*too_large, *assumed, *unmatched_slos(trace, loaded)]
    omissions += omissions_of(history, trace, span, replicas)
    print_results(curves, scenarios[0], omissions, output)
    try:
        chart.write_text(draw("Simulated exposure under each policy", curves), "utf-8")
    except OSError as error:
        fail(f"cannot write {chart}: {error.strerror}")
    typer.echo(f"Wrote {chart}", err=True)


def _node_size(cpu: str, memory: str) -> tuple[int, int]:

    def read(flag: str, written: str, parse: Callable[[str], int], least: int, example: str) -> int:
        try:
            amount = parse(written.strip())
        except ValueError:
            amount = 0
        if not least <= amount < 2**53:
            fail(f"{flag} takes a quantity such as {example}, not {written!r}")
        return amount

    return (
        read("--node-cpu", cpu, parse_millicores, 100, "32 or 3920m"),
        read("--node-memory", memory, parse_bytes, 2**27, "128Gi"),
    )


def _ask_prometheus(url: str | None, policies: dict[str, Policy], days: int) -> RecordedPods:

    sources = [(each.prometheus, each.utilization.queries) for each in policies.values() if each.prometheus]
    zone_label = next(each.zone_label for name, each in policies.items() if name != _DEFAULT)
    if url:
        try:
            matchers = sources[0][0].matchers if sources else {}
            given = Prometheus.model_validate({"url": url, "timeout": "1m", "matchers": matchers})
        except ValidationError:
            fail("--prometheus takes an address such as http://127.0.0.1:9090, with no credentials in it")
        # A policy's credentials go only to the server that it names.
        sources = [each for each in sources if each[0].url == given.url] or [
            (given, sources[0][1] if sources else Queries())
        ]
    if not sources:
        fail("name the history: --csv FILE, --prometheus URL, or a policy with prometheus.url")
    with _progress(days * QUERIES_PER_DAY) as advance:
        on_query = partial(advance, "reading history")
        return asyncio.run(read_prometheus(*sources[0], zone_label, days, time.time(), on_query))


def _describe(trace: Trace, span: range) -> None:
    totals = trace.replicas[MEASURED].sum(axis=1)
    pods = " to ".join(map(str, sorted({totals.min(), totals.max()})))
    typer.echo(
        f"Replaying {len(trace.names)} workloads ({pods} pods) over {len(span)} days; "
        "the first is only learned.",
        err=True,
    )


@contextmanager
def _progress(total: int) -> Iterator[Callable[[str], None]]:
    """A bar on a terminal, else a line now and then."""

    console = Console(stderr=True)
    columns = (
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
        TextColumn("{task.description}", markup=False),
    )
    bar = Progress(*columns, console=console, transient=True)
    task, next_line = bar.add_task("", total=total), 0.0

    def advance(doing: str) -> None:
        nonlocal next_line
        bar.update(task, advance=1, description=safe(doing))
        if not console.is_terminal and time.monotonic() >= next_line:
            next_line = time.monotonic() + _SECONDS_BETWEEN_LINES
            typer.echo(f"{bar.tasks[0].percentage:3.0f}% {safe(doing)}", err=True)

    if console.is_terminal:
        with bar:
            yield advance
    else:
        yield advance
