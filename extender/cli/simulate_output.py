"""Prints what `simulate` found, with what it replayed and what it left out."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import typer
from rich import box
from rich.console import Console
from rich.table import Column, Table

from extender.cli.terminal import Output, print_json, safe
from extender.replay.engine import SizedOutcome
from extender.replay.omissions import Amount, Omission
from extender.replay.scenario import MEASURED, Scenario
from extender.replay.trace import STEPS_PER_DAY, WorkloadKind
from extender.state.samples import CPU, MEMORY
from extender.wording import counted


class _Row(NamedTuple):
    policy: str
    nodes: int
    exposed: float
    unplaced: float
    moves: float


def print_results(
    curves: Mapping[str, Sequence[SizedOutcome]],
    scenario: Scenario,
    omissions: Sequence[Omission],
    output: Output,
) -> None:
    rows = [
        _Row(name, round(nodes), *(round(each, 4) for each in outcome[:3]))
        for points in zip(*curves.values(), strict=True)
        for name, (nodes, outcome) in zip(curves, points, strict=True)
    ]
    (_print_json if output is Output.JSON else _print_text)(rows, scenario, omissions)


def _demand(scenario: Scenario) -> Amount:
    return Amount.of(scenario.trace.demand()[MEASURED].sum(axis=1))


def _peak_memory(scenario: Scenario) -> float:
    return float(scenario.trace.demand(MEMORY)[MEASURED].sum(axis=1).max())


def _print_json(rows: Sequence[_Row], scenario: Scenario, omissions: Sequence[Omission]) -> None:
    """The output is a list of rows, so each carries what holds for all."""

    def amounts(amount: Amount | None) -> dict[str, float | None]:
        values = [round(each, 3) for each in amount] if amount else [None, None]
        return dict(zip(("peakCores", "coreHours"), values, strict=True))

    trace = scenario.trace
    replayed = {
        "days": trace.steps // STEPS_PER_DAY - 1,
        "zones": scenario.zones,
        "workloads": len(trace.names),
        "jobs": trace.kinds.count(WorkloadKind.JOB),
        "peakPods": int(trace.replicas[MEASURED].sum(axis=1).max()),
        **amounts(_demand(scenario)),
        "peakMemoryBytes": round(_peak_memory(scenario)) or None,
    }
    left_out = [
        {"reason": each.reason, "message": str(each), **amounts(each.amount), "workloads": each.workloads}
        for each in omissions
    ]
    print_json([row._asdict() | {"replayed": replayed, "leftOut": left_out} for row in rows])


def _print_text(rows: Sequence[_Row], scenario: Scenario, omissions: Sequence[Omission]) -> None:
    has_moves = any(row.moves for row in rows)
    headings = ["EXPOSED", "UNPLACED", "SUM", *["MOVES"] * has_moves]
    figures = (Column(name, justify="right") for name in headings)
    table = Table(
        Column("NODES", justify="right"), Column("POLICY", overflow="fold"), *figures, box=box.SIMPLE_HEAD
    )
    for name, nodes, exposed, unplaced, moves in rows:
        shares = (f"{each:.2f}%" for each in (exposed, unplaced, exposed + unplaced))
        table.add_row(str(nodes), safe(name), *shares, *[f"{moves:.3f}"] * has_moves)
    Console(markup=False, highlight=False, emoji=False).print(table)
    lines = [
        "A simulation. Shares of all CPU demand: on nodes above 80%, and with no node.",
        *["Moves are the rebalancer's evictions for each pod and day."] * has_moves,
        f"Replayed in {counted(scenario.zones, 'zone')}: {_demand(scenario)}.",
        *_shortfalls(scenario, {row.nodes for row in rows}),
        "",
        "Left out:",
        *(f"- {each}" for each in omissions),
    ]
    typer.echo("\n".join(map(safe, lines)))


def _shortfalls(scenario: Scenario, counts: set[int]) -> Iterator[str]:
    """A short peak is a small share of all demand, however far it passes what the nodes have."""
    peaks = ("CPU", CPU, _demand(scenario).peak_cores * 1000), ("memory", MEMORY, _peak_memory(scenario))
    for name, resource, peak in peaks:
        if short := [nodes for nodes in counts if nodes * scenario.node_size[resource] < peak]:
            yield f"The peak needs more {name} than there is on {counted(max(short), 'node')}."
