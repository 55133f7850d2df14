"""An explanation as text: the answer, its fixes, then the numbers behind it."""

import shutil
import sys
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import typer

from extender._proto import decision_pb2
from extender._proto import explain_pb2 as pb
from extender._proto.explain_pb2 import ExplainResponse
from extender.cli.actions import action_line
from extender.cli.terminal import safe
from extender.wording import counted, duration, listed, quantity, share

_COLOURS = {ExplainResponse.STATE_FITS: "green", ExplainResponse.STATE_BOUND: "green"}
_LOAD_COLUMNS = ("MEASURED", "IN FLIGHT", "THIS POD", "TOTAL", "CEILING", "AGE")
_TEXT_COLUMNS = ("NODE", "ZONE", "POOL", "", " ")
_LONGEST_LINE = 10_000


class Line(NamedTuple):
    text: str = ""
    prefix: str = "  "
    wraps: bool = True
    bold: bool = False
    colour: str | None = None


def print_explanations(answers: Sequence[ExplainResponse]) -> None:
    # Unwrapped in a pipe, so that a sentence can be searched for.
    width = max(shutil.get_terminal_size().columns, 40) if sys.stdout.isatty() else None
    for position, answer in enumerate(answers):
        if position:
            typer.echo(f"\n{'-' * 40}\n")
        for line in _lines(answer):
            text = safe(line.text, _LONGEST_LINE)
            if width and line.wraps:
                wrapper = textwrap.TextWrapper(width, line.prefix, " " * len(line.prefix))
                wrapper.break_long_words = wrapper.break_on_hyphens = False
                text = wrapper.fill(text)
            else:
                text = (line.prefix + text).rstrip()
            typer.secho(text, fg=line.colour, bold=line.bold or None)


def _lines(answer: ExplainResponse) -> Iterator[Line]:
    yield Line(answer.summary, "", bold=True, colour=_COLOURS.get(answer.state, "red"))
    yield from _section("What would change it", _advice(answer.mends))
    yield from _section("Warnings", _advice(answer.warnings), "yellow")
    if answer.state == ExplainResponse.STATE_BOUND:
        yield from _section("The decision", _decision(answer))
        yield from _section("Its node now", _table([answer.node], is_bound=True))
    for group in answer.groups:
        advisory = " (not enforced)" if group.advisory else ""
        yield from _section(
            f"{counted(len(group.node_names), 'node')}: {group.summary}{advisory}", _group(group)
        )
    yield from _section("Recent actions", (Line(action_line(each), "  - ") for each in answer.actions))
    yield from _section("The pod", _settings(answer))
    if answer.not_modelled:
        rules = f"The scheduler also applies: {'; '.join(answer.not_modelled)}."
        yield from _section("Not modelled here", [Line(rules)])
    if answer.scheduler_message:
        yield from _section("The scheduler's own message", [Line(answer.scheduler_message)])


def _section(title: str, lines: Iterable[Line], colour: str | None = None) -> list[Line]:
    body = list(lines)
    return [Line(), Line(title, "", bold=True, colour=colour), *body] if body else []


def _advice(advice: Iterable[pb.Advice]) -> Iterator[Line]:
    for each in advice:
        yield Line(each.text, "  - ")
        yield from (Line(line, " " * 6, wraps=False, colour="cyan") for line in each.example.splitlines())


def _percents(pair: decision_pb2.Percents) -> str:
    return f"cpu {share(pair.cpu)}, memory {share(pair.memory)}"


def _quantities(pair: pb.Quantities) -> str:
    return f"cpu {quantity('cpu', pair.cpu_millicores)}, memory {quantity('memory', pair.memory_bytes)}"


def _settings(answer: ExplainResponse) -> Iterator[Line]:
    settings = answer.settings
    slo = f", SLO {settings.slo}" if settings.slo else ""
    yield Line(
        f"{settings.class_name}{slo}, {settings.strategy}{', canary' * settings.canary}", "  class     "
    )
    if settings.node_pool:
        yield Line(settings.node_pool, "  node pool ")
    if settings.slo_source:
        yield Line(settings.slo_source, "  SLO from  ")
    yield Line(_quantities(settings.request), "  requests  ")
    if settings.estimate != settings.request:
        source = "learned from its workload" if settings.estimate_is_learned else "a default for no request"
        yield Line(f"{_quantities(settings.estimate)} ({source})", "  estimate  ")
    relaxes = settings.HasField("relax_after_seconds")
    relaxing = f"relaxed after {duration(settings.relax_after_seconds)}" if relaxes else "never relaxed"
    waited = f"; first refused {duration(settings.waited_seconds)} ago" * settings.HasField("waited_seconds")
    yield Line(f"{_percents(settings.ceiling)}; {relaxing}{waited}", "  ceiling   ")
    cap = f"; the cap is {settings.max_pods_per_zone} a zone" * settings.HasField("max_pods_per_zone")
    if answer.zones and (cap or any(zone.pods for zone in answer.zones)):
        yield Line(
            listed([f"{zone.zone} has {zone.pods}" for zone in answer.zones], 12) + cap, "  siblings  "
        )


def _decision(answer: ExplainResponse) -> Iterator[Line]:
    decision = answer.decision
    if not answer.HasField("decision"):
        yield Line("None is on record: this process did not place the pod, or has placed many since.")
        return
    placed = f"{decision.at.ToDatetime():%Y-%m-%d %H:%M:%S} UTC"
    yield Line(f"{placed} by {decision.strategy}, policy {decision.policy_version}", "  placed      ")
    if decision.HasField("projected"):
        load = f"{_percents(decision.projected)} with the pod; ceiling {_percents(decision.ceiling)}"
        yield Line(load, "  load        ")
    if decision.verdict == decision_pb2.VERDICT_RELAXED:
        yield Line("the ceiling was relaxed, after relaxAfter or for a drain", "  verdict     ")
    elif decision.verdict != decision_pb2.VERDICT_PASS:
        rule = decision_pb2.Verdict.Name(decision.verdict).removeprefix("VERDICT_").lower().replace("_", " ")
        yield Line(f"Audit mode let it in; Enforce would have refused the node ({rule})", "  verdict     ")
    if decision.ranking:
        chosen, *others = decision.ranking
        is_overruled = any(other.score > chosen.score for other in others)
        why = "; the scheduler's own scorers outweighed a better one" * is_overruled
        yield Line(f"{chosen.score} of 10{why}", "  score       ")
        yield Line(", ".join(f"{each.node} ({each.score})" for each in others) or "none", "  runners-up  ")
    else:
        yield Line("none on record: only one node was left, or an earlier leader placed it", "  runners-up  ")
    if decision.HasField("violation"):
        yield Line(decision.violation.detail, "  violated    ", colour="red")


def _group(group: pb.NodeGroup) -> Iterator[Line]:
    if group.cause in (pb.CAUSE_NONE, pb.CAUSE_EXTENDER):
        yield from _table(group.details)
    else:
        width = max((len(node.name) for node in group.details), default=0)
        for node in group.details:
            faults = [fault for fault in node.faults if fault != group.summary]
            also = "also " if faults and len(faults) < len(node.faults) else ""
            yield Line(f"{node.name:{width}}  {also}{'; '.join(faults)}".rstrip())
    shown = {node.name for node in group.details}
    if rest := [name for name in group.node_names if name not in shown]:
        yield Line(f"and {len(rest):,} more" if shown else listed(rest, 3))


def _load_cells(load: pb.Load) -> list[str]:
    age = duration(load.sample_age_seconds) if load.HasField("sample_age_seconds") else "none"
    return [
        "~" * load.stale + share(load.base),
        *map(share, (load.in_flight, load.this_pod, load.total)),
        "*" * load.ceiling_is_a_neighbours + share(load.ceiling),
        age,
    ]


def _table(nodes: Iterable[pb.NodeDetail], *, is_bound: bool = False) -> Iterator[Line]:
    rows: list[dict[str, str]] = []
    notes: dict[str, None] = {}
    for node in nodes:
        first = {"NODE": safe(node.name), "ZONE": safe(node.zone) or "-"}
        if node.node_pool:
            first["POOL"] = safe(node.node_pool)
        if node.HasField("score"):
            parts = (node.score.strategy, node.score.zone_siblings, node.score.node_siblings)
            first |= {"SCORE": str(node.score.value), " ": "({:.1f} {:+.1f} {:+.1f})".format(*parts)}
            notes[
                "The score ranks the sum of (strategy, siblings in the zone, siblings on the node), in %."
            ] = None
        if node.exemption:
            notes[f"{node.name} passes over its ceiling: {node.exemption}."] = None
        if not node.HasField("cpu"):
            rows += [] if is_bound else [first]
            continue
        for resource, load, start in (("cpu", node.cpu, first), ("memory", node.memory, {})):
            rows.append(start | {"": resource} | dict(zip(_LOAD_COLUMNS, _load_cells(load), strict=True)))
            if load.stale:
                notes["~ an estimate: there is no fresh sample."] = None
            if load.ceiling_is_a_neighbours:
                notes["* held down by a pod already on the node."] = None
    titles = [
        title
        for title in ("NODE", "ZONE", "POOL", "", *_LOAD_COLUMNS, "SCORE", " ")
        if any(title in row for row in rows)
    ]
    if is_bound and rows:
        titles.remove("THIS POD")
    widths = {title: max(len(title), *(len(row.get(title, "")) for row in rows)) for title in titles}
    for row in [{title: title for title in titles}, *rows] if rows else ():
        cells = (
            f"{row.get(title, ''):{'<' if title in _TEXT_COLUMNS else '>'}{widths[title]}}"
            for title in titles
        )
        yield Line("  ".join(cells), wraps=False)
    yield from map(Line, notes)
