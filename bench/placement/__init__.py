"""On the same nodes and the same recorded load, how much of the work runs on an overloaded node?

This is a simulation. slo-extender is the product's own code with the default policy; the other
schedulers are re-implemented from their published rules.
"""

import argparse
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

import orjson

from bench.common import Progress, Table, argument_parser, positive, report
from bench.placement.baselines import baselines
from bench.placement.sizing import nodes_at, nodes_needed
from bench.placement.workloads import scenario_of, with_classes
from extender.policy.document import Policy
from extender.policy.rebalance import Rebalance
from extender.replay.chart import draw
from extender.replay.csv_trace import read_csv
from extender.replay.engine import ReplayStage, Scheduler, SizedOutcome, replay
from extender.replay.product import ProductScheduler
from extender.replay.scenario import Scenario
from extender.replay.trace import TraceError

OURS, STOCK = "slo-extender", "least-allocated"
Contenders = Mapping[str, Mapping[str, Callable[[ReplayStage], Scheduler]]]  # by policy, then by setting
Results = dict[str, tuple[str, SizedOutcome]]  # by policy: its best setting, and the mean over the seeds


def contenders(*, rebalance: bool = False, classes: bool = False) -> Contenders:
    ours = partial(ProductScheduler, policy=Policy(rebalance=Rebalance(enabled=rebalance)))
    return {OURS: {"": ours}, **baselines(rebalance=rebalance, classes=classes)}


def _fill(text: str) -> float:
    try:
        if 0.05 <= float(text) <= 2:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a share such as 0.7")


def _whole(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 0 up")
    return int(text)


def _parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = argument_parser("placement", __doc__)
    parser.add_argument("--trace", type=Path, required=True, help="a CSV file, gzipped or not")
    parser.add_argument(
        "--fill", type=_fill, nargs="+", default=[0.7], help="how full the usual peak makes the nodes"
    )
    parser.add_argument("--seeds", type=positive, default=3, help="how many runs to average")
    parser.add_argument("--first-seed", type=_whole, default=0, help="to hold out other draws")
    parser.add_argument("--first-day", type=_whole, default=1, help="to hold out other days")
    parser.add_argument("--shuffle", action="store_true", help="deploy in random order, not the file's")
    parser.add_argument("--rebalance", action="store_true", help="give each policy its own rebalancer")
    parser.add_argument("--classes", action="store_true", help="draw a class for each workload")
    parser.add_argument("--chart", type=Path, help="write exposure against node count, as SVG")
    options = parser.parse_args(arguments)
    if options.chart and not options.chart.parent.is_dir():
        parser.error(f"--chart: there is no folder {options.chart.parent}")
    return options


def _measure(policies: Contenders, scenarios: Sequence[Scenario], fill: float, progress: Progress) -> Results:
    results = {}
    for name, settings in policies.items():
        means = {}
        for setting, start in settings.items():
            runs = []
            for scenario in scenarios:
                progress.show(f"fill {fill:g}, {name}, seed {scenario.seed}")
                nodes = nodes_at(scenario, fill)
                runs.append(SizedOutcome(nodes, replay(scenario, nodes, start)))
                progress.advance()
            means[setting] = SizedOutcome.mean_of(runs)
        setting, (size, best) = min(means.items(), key=lambda each: each[1].outcome.total)
        # Another setting may be the best for critical work.
        critical = min(each.outcome.critical for each in means.values())
        results[name] = setting, SizedOutcome(size, best._replace(critical=critical))
    return results


def _as_json(results: Results, left_out: set[str]) -> dict[str, object]:
    return {
        name: {key: round(value, 4) for key, value in outcome._asdict().items() if key not in left_out}
        | {"nodes": round(nodes, 2)}
        for name, (_, (nodes, outcome)) in results.items()
    }


def _table(fill: float, results: Results, with_classes: bool) -> Table:
    rows = [
        (
            _label(name),
            setting,
            f"{nodes:.1f}",
            *(f"{each:.2f}" for each in (*outcome[:2], outcome.total, outcome.moves)),
            *[f"{outcome.critical:.2f}"] * with_classes,
        )
        for name, (setting, (nodes, outcome)) in results.items()
    ]
    columns = (
        "policy",
        "setting",
        "nodes",
        "exposed %",
        "unplaced %",
        "sum %",
        "moves",
        *["critical %"] * with_classes,
    )
    return Table(f"Simulated placement at fill {fill:g}", columns, rows)


def _label(name: str) -> str:
    return name if name == OURS else f"{name} (re-implemented)"


def _savings(fills: Sequence[float], curves: Mapping[str, Sequence[SizedOutcome]]) -> Table:
    rows = []
    for fill, (nodes, outcome) in zip(fills, curves[STOCK], strict=True):
        ours = nodes_needed(curves[OURS], outcome.total)
        needed = ("more than tried", "") if ours is None else (f"{ours:.1f}", f"{1 - ours / nodes:.0%}")
        rows.append((f"{fill:g}", f"{outcome.total:.2f}", f"{nodes:.1f}", *needed))
    columns = ("fill", "sum %", STOCK, OURS, "fewer")
    return Table("Nodes for the stock scheduler's exposure, within the fills tried", columns, rows)


def main(arguments: Sequence[str]) -> None:
    options = _parse(arguments)
    try:
        recordings = read_csv(options.trace)
        seeds = range(options.first_seed, options.first_seed + options.seeds)
        scenarios = [scenario_of(recordings, seed, options.first_day, options.shuffle) for seed in seeds]
    except TraceError as error:
        sys.exit(f"error: {error}")
    fills = sorted(set(options.fill))
    scenarios = list(map(with_classes, scenarios)) if options.classes else scenarios
    policies = contenders(rebalance=options.rebalance, classes=options.classes)
    with Progress(len(fills) * len(scenarios) * sum(map(len, policies.values()))) as progress:
        by_fill = {fill: _measure(policies, scenarios, fill, progress) for fill in fills}
    curves = {name: [results[name][1] for results in by_fill.values()] for name in policies}
    if options.json:
        left_out = {
            key for key, is_on in (("moves", options.rebalance), ("critical", options.classes)) if not is_on
        }
        found = {f"{fill:g}": _as_json(results, left_out) for fill, results in by_fill.items()}
        print(
            orjson.dumps(found if len(found) > 1 else found.popitem()[1], option=orjson.OPT_INDENT_2).decode()
        )
    else:
        tables = [_table(fill, results, options.classes) for fill, results in by_fill.items()]
        report({}, [*tables, _savings(fills, curves)] if len(fills) > 1 else tables, as_json=False)
    if options.chart:
        title = f"Simulated placement on {options.trace.name.partition('.')[0]}"
        options.chart.write_text(draw(title, {_label(name): each for name, each in curves.items()}), "utf-8")
