"""A payment service's latency, measured on real processes that real schedulers have placed.

Each node is a CPU cgroup, so this needs the right to make them.
A trial takes two minutes.
"""

import argparse
import signal
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from bench.common import Progress, Spread, Table, argument_parser, positive, report
from bench.latency import scenario
from bench.latency.cgroups import own_cgroup
from bench.latency.chart import draw
from bench.latency.client import Latency
from bench.latency.incident import Named, name_the_neighbour
from bench.latency.move import Moved, move_the_only_replica
from bench.latency.trial import CONTENDERS, REBALANCING, STOCK, Trial, in_lab, run_trial

_STAGES = ("As placed", "After each neighbour's rollout", "After a neighbour surges")
_CONTROL = "Control: requests equal usage"
_PARTS = ("move", "incident", "stages", "control")

Trials = Mapping[str, Sequence[Trial]]  # by contender, one for each seed


@dataclass(frozen=True)
class Result:
    overall: Latency  # of all the seeds' requests together
    p99_ms: Spread  # of the seeds
    p99_share_of_stock: Spread  # each seed is divided by the same seed's
    seeds: list[Latency]
    hottest_payment_node: list[float]  # by seed
    unplaced_pods: int
    evictions: int


def main(argv: Sequence[str]) -> None:
    options = _parse(argv)
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)  # so that the cgroups are removed
    found: dict[str, object] = {}
    tables: list[Table] = []
    with own_cgroup() as parent:
        if "move" in options.part:
            moved = in_lab(
                parent, REBALANCING, 1, options.logs and options.logs / "move", move_the_only_replica
            )
            found["move"] = moved._asdict()
            tables.append(Table("A service's only replica is moved under load", Moved._fields, [list(moved)]))
        if "incident" in options.part:
            named = in_lab(parent, None, 1, options.logs and options.logs / "incident", name_the_neighbour)
            found["incident"] = named._asdict()
            tables.append(Table("One of two neighbours surges", Named._fields, [list(named)]))
    results = _run_trials(options)
    report(results | found, [*_tables(results), *tables], options.json)
    if options.chart:
        p99s = {
            title: {name: each.p99_ms.median for name, each in row.items()} for title, row in results.items()
        }
        options.chart.write_text(draw(p99s, 1000 * scenario.OBJECTIVE_SECONDS), "utf-8")


def _run_trials(options: argparse.Namespace) -> dict[str, dict[str, Result]]:
    names = [name for name in CONTENDERS if name not in options.without]
    runs = [(name, False) for name in names if "stages" in options.part]
    runs += [(name, True) for name in names if name != REBALANCING and "control" in options.part]
    if not runs:
        return {}
    trials: dict[bool, dict[str, list[Trial]]] = {False: {}, True: {}}
    with own_cgroup() as parent, Progress(options.seeds * len(runs)) as progress:
        for seed in range(options.first_seed, options.first_seed + options.seeds):
            # Each goes first in turn, so that a drift of the machine favours nobody.
            first = seed % len(runs)
            for name, is_control in runs[first:] + runs[:first]:
                title = f"seed {seed}, {name}{', control' * is_control}"
                progress.show(title)
                logs = options.logs and options.logs / title.replace(",", "").replace(" ", "-")
                trial = run_trial(parent, name, seed, options.seconds, is_control, logs)
                trials[is_control].setdefault(name, []).append(trial)
                progress.advance()
    results = {title: _results(trials[False], stage) for stage, title in enumerate(_STAGES)}
    results[_CONTROL] = _results(trials[True], 0)
    return {title: each for title, each in results.items() if each}


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = argument_parser("latency", __doc__)
    parser.add_argument("--seeds", type=positive, default=12, help="how many draws of the neighbours (12)")
    parser.add_argument("--first-seed", type=positive, default=1, help="to hold out other draws (1)")
    parser.add_argument("--seconds", type=positive, default=20, help="for each measured stretch (20)")
    parser.add_argument("--part", nargs="+", choices=_PARTS, default=_PARTS, help="run only these")
    parser.add_argument("--without", nargs="+", choices=CONTENDERS[1:], default=(), help="leave these out")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="write the P99s as SVG")
    parser.add_argument("--logs", type=Path, metavar="FOLDER", help="keep every process's log here")
    options = parser.parse_args(argv)
    if options.chart and not options.chart.parent.is_dir():
        parser.error(f"--chart: there is no folder {options.chart.parent}")
    return options


def _results(trials: Trials, stage: int) -> dict[str, Result]:
    taken = {
        name: [(each.placed, each.rolled_out, each.surged)[stage] for each in trials[name]] for name in trials
    }
    seeds = {name: list(map(Latency.of, taken[name])) for name in trials}
    p99s = {name: [each.p99_ms for each in seeds[name]] for name in trials}
    return {
        name: Result(
            overall=Latency.of([seconds for stretch in taken[name] for seconds in stretch]),
            p99_ms=Spread.of(p99s[name]),
            p99_share_of_stock=Spread.of_ratios(p99s[name], p99s[STOCK]),
            seeds=seeds[name],
            hottest_payment_node=[each.hottest_payment_nodes[stage] for each in trials[name]],
            unplaced_pods=sum(each.unplaced_pods for each in trials[name]),
            evictions=sum(each.evictions for each in trials[name]),
        )
        for name in CONTENDERS
        if name in trials
    }


def _tables(results: Mapping[str, Mapping[str, Result]]) -> Iterator[Table]:
    columns = ["", "P50, ms", "P99, ms", f"within {1000 * scenario.OBJECTIVE_SECONDS:.0f} ms", "failed"]
    columns += [
        "median P99, ms",
        "P99 by seed",
        "share of stock, by seed",
        "pods unplaced",
        "evictions in the trials",
    ]
    for title, by_name in results.items():
        rows = [
            [
                *(name, f"{each.overall.p50_ms:.0f}", f"{each.overall.p99_ms:.0f}"),
                *(f"{each.overall.within_objective:.1%}", each.overall.failed),
                f"{each.p99_ms.median:.0f}",
                " ".join(f"{seed.p99_ms:.0f}" for seed in each.seeds),
                *(each.p99_share_of_stock, each.unplaced_pods, each.evictions),
            ]
            for name, each in by_name.items()
        ]
        yield Table(title, columns, rows)
