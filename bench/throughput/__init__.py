"""Pods a second through the real kube-scheduler, with each contender in turn on the same cluster."""

import argparse
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

from bench.common import Progress, Spread, Table, argument_parser, positive, report
from bench.throughput import quiet
from bench.throughput.cluster import GROUP_SIZE, SOFT_RULES, Cluster
from bench.throughput.contenders import CONTENDERS, Contest, Round
from extender.lab.cluster import Lab

_DEFAULT_CONTENDERS = ["stock", "plain", "no-work", "ours"]
_BASELINES = ("stock", "no-work")

_Round = TypeVar("_Round")
_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Result:
    pods_per_second: Spread
    share_of: dict[str, Spread]  # by baseline; each round is divided by the same round's
    binds_refused: float  # a share of all bind calls
    groups_over_cap: Spread
    pods_on_hot_nodes: Spread
    cpu_ms_per_pod: dict[str, float]  # by process; the median
    rounds: Sequence[Round]


def main(argv: Sequence[str]) -> None:
    options = _parse(argv)
    if options.quiet:
        delays = _measure(options, Contest.run_one_by_one, quiet.Delay.of)
        report({"pods": options.pods, "nodes": delays}, quiet.tables(delays), options.json)
    else:
        results = _measure(options, Contest.run, partial(_result, pods=options.pods))
        report({"pods": options.pods, "nodes": results}, _tables(results, options.pods), options.json)


def _measure(
    options: argparse.Namespace,
    run: Callable[[Contest, str], _Round],
    sum_up: Callable[[str, Mapping[str, Sequence[_Round]]], _Result],
) -> dict[int, dict[str, _Result]]:
    sizes, names = sorted(set(options.nodes)), list(dict.fromkeys(options.contenders))
    results = {}
    with (
        Progress(len(sizes) * options.rounds * len(names)) as progress,
        Lab(options.logs, kubelets=False) as lab,
    ):
        progress.show(f"creating {options.pods} pods")
        has_deployments = bool(options.deployments or options.soft_rule)
        cluster = Cluster(lab, options.pods, has_deployments=has_deployments, soft_rule=options.soft_rule)
        contest = Contest(lab, cluster, options.policy)
        for size in sizes:
            progress.show(f"creating {size} nodes")
            cluster.grow_to(size)
            rounds: dict[str, list[_Round]] = {name: [] for name in names}
            for number in range(options.rounds):
                # Each goes first in turn, so that a drift within a round favours nobody.
                first = number % len(names)
                for name in names[first:] + names[:first]:
                    progress.show(f"{size} nodes, round {number + 1}: {name}")
                    rounds[name].append(run(contest, name))
                    progress.advance()
            results[size] = {name: sum_up(name, rounds) for name in names}
    return results


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = argument_parser("throughput", __doc__)
    parser.add_argument(
        "--nodes", type=positive, nargs="+", default=[500, 5000], metavar="N", help="sizes (500 5000)"
    )
    parser.add_argument("--pods", type=positive, default=1500, help="pending at the start of a round (1500)")
    parser.add_argument("--rounds", type=positive, default=4, help="for each size and contender (4)")
    parser.add_argument(
        "--contenders",
        nargs="+",
        choices=CONTENDERS,
        default=_DEFAULT_CONTENDERS,
        metavar="NAME",
        help="; ".join(f"{name}: {meaning}" for name, meaning in CONTENDERS.items())
        + f" ({' '.join(_DEFAULT_CONTENDERS)})",
    )
    parser.add_argument("--deployments", action="store_true", help="each group of pods has a ReplicaSet")
    parser.add_argument(
        "--soft-rule",
        choices=SOFT_RULES,
        help="Deployments with a preferred anti-affinity by node, or a ScheduleAnyway constraint by zone",
    )
    parser.add_argument("--quiet", action="store_true", help="create the pods one at a time, and time each")
    parser.add_argument("--policy", type=Path, metavar="FILE", help="for ours (the defaults)")
    parser.add_argument("--logs", type=Path, metavar="FOLDER", help="keep every process's log here")
    options = parser.parse_args(argv)
    if options.pods < GROUP_SIZE:
        parser.error(f"--pods must be at least {GROUP_SIZE}, which is one group")
    if min(options.nodes) < (fewest := Cluster.fewest_nodes(options.pods)):
        parser.error(f"{options.pods} pods need --nodes of at least {fewest}")
    if options.policy and not options.policy.is_file():
        parser.error(f"--policy: {options.policy} is not a file")
    return options


def _result(name: str, rounds: Mapping[str, Sequence[Round]], pods: int) -> Result:
    def rates(contender: str) -> list[float]:
        return [each.pods_per_second for each in rounds[contender]]

    own = rounds[name]
    refused = sum(each.binds_refused for each in own)
    return Result(
        pods_per_second=Spread.of(rates(name)),
        share_of={base: Spread.of_ratios(rates(name), rates(base)) for base in _BASELINES if base in rounds},
        binds_refused=refused / (refused + pods * len(own)),
        groups_over_cap=Spread.of(each.groups_over_cap for each in own),
        pods_on_hot_nodes=Spread.of(each.pods_on_hot_nodes for each in own),
        cpu_ms_per_pod={
            process: statistics.median(each.cpu_ms_per_pod[process] for each in own)
            for process in own[0].cpu_ms_per_pod
        },
        rounds=own,
    )


def _tables(results: Mapping[int, Mapping[str, Result]], pods: int) -> Iterator[Table]:
    for size, by_name in results.items():
        shares = [f"share of {base}" for base in _BASELINES if base in by_name]
        columns = ["", "pods a second", *shares, "binds refused", "groups over cap", "pods on hot nodes"]
        rows = [
            [
                *(name, f"{each.pods_per_second:.0f}", *each.share_of.values(), f"{each.binds_refused:.2%}"),
                *(f"{each.groups_over_cap.median:g}", f"{each.pods_on_hot_nodes.median:g}"),
            ]
            for name, each in by_name.items()
        ]
        yield Table(f"{pods} pods on {size} nodes: median (range)", columns, rows)
        costs = {name: each.cpu_ms_per_pod for name, each in by_name.items()}
        if processes := max(costs.values(), key=len):
            rows = [
                [name, *(f"{cost[each]:.2f}" if each in cost else "" for each in processes)]
                for name, cost in costs.items()
            ]
            yield Table("Milliseconds of CPU a pod", ["", *processes], rows)
