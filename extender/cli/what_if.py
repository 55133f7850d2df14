"""`slo-extender what-if`."""

from collections.abc import Iterator, Sequence
from typing import Annotated

import typer

from extender._proto.what_if_pb2 import LeftPod, WhatIfRequest, WhatIfResponse
from extender.cli.arguments import fail
from extender.cli.remote import remote
from extender.cli.terminal import Output, OutputOption, as_json, print_json, safe
from extender.cli.validate import read_policy
from extender.client.connection import connected
from extender.client.target import Target
from extender.inspection.health.checks import describe_hpa_over_cap
from extender.wording import counted

_MAX_LINES = 20


@remote
async def what_if(
    target: Target,
    drain: Annotated[list[str] | None, typer.Option(metavar="NODE", help="Repeatable.")] = None,
    lose_zone: Annotated[list[str] | None, typer.Option(metavar="ZONE", help="Repeatable.")] = None,
    policy: Annotated[str | None, typer.Option(metavar="FILE", help="The policy to try.")] = None,
    check: Annotated[bool, typer.Option("--check", help="Exit with 1 if a pod would be left.")] = False,
    output: OutputOption = Output.TEXT,
) -> None:
    """Say what would follow from a drain, the loss of a zone or another policy. It changes nothing."""

    if drain is None and lose_zone is None and policy is None:
        fail("give --drain NODE, --lose-zone ZONE or --policy FILE")
    nodes = [name.removeprefix("node/") for name in _split(drain)]
    text = None if policy is None else read_policy(policy)[0]
    async with connected(target) as stub:
        request = WhatIfRequest(drain=nodes, lose_zones=_split(lose_zone), policy=text)
        answer = await stub.WhatIf(request, timeout=target.timeout)
    if output is Output.JSON:
        print_json(as_json(answer))
    else:
        typer.echo("\n".join(map(safe, _lines(answer))))
    if check and answer.pending_count:
        raise typer.Exit(1)


def _split(values: list[str] | None) -> list[str]:
    return [name for value in values or () for name in value.replace(",", " ").split()]


def _lines(answer: WhatIfResponse) -> Iterator[str]:
    left = counted(answer.pending_count, "pod") if answer.pending_count else "No pod"
    yield f"{left} would be left without a node, and {answer.placed:,} would get another."
    yield from _section("Left without a node", _pods(answer.pending), answer.pending_count)
    yield from _section("Gone for good", _pods(answer.lost))
    hot = [
        f"{each.node}: {each.resource} from {each.before:.0f}% to {each.after:.0f}%, "
        f"and {each.peak:.0f}% at its peak, against {each.ceiling:g}%."
        for each in answer.over_ceiling
    ]
    yield from _section("Over their ceiling", hot)
    budgets = [
        f"The PodDisruptionBudget {each.namespace}/{each.name} allows {each.allowed} of "
        f"{counted(each.evictions, 'eviction')} now."
        for each in answer.disruption_budgets
    ]
    yield from _section("These would slow the drain", _pods(answer.held) + budgets)
    yield from _section(
        "Caps that an HPA would outgrow", list(map(describe_hpa_over_cap, answer.hpas_over_caps))
    )
    yield from _section("Notes", answer.gaps)


def _pods(pods: Sequence[LeftPod]) -> list[str]:
    return [f"{each.namespace}/{each.name}: {each.reason}" for each in pods]


def _section(title: str, lines: Sequence[str], count: int = 0) -> Iterator[str]:
    if lines:
        yield from ("", f"{title}:", *(f"  {line}" for line in lines[:_MAX_LINES]))
    if (rest := (count or len(lines)) - _MAX_LINES) > 0:
        yield f"  And {rest:,} more; see -o json."
