"""`slo-extender rebalance`."""

from collections.abc import Iterator

import typer

from extender._proto.rebalance_pb2 import Move, PlanRebalanceRequest, PlanRebalanceResponse
from extender.cli.remote import remote
from extender.cli.terminal import Output, OutputOption, as_json, print_json, safe
from extender.client.connection import connected
from extender.client.target import Target
from extender.wording import counted


@remote
async def rebalance(target: Target, output: OutputOption = Output.TEXT) -> None:
    """Print the moves that the rebalancer would make now. It changes nothing."""

    async with connected(target) as stub:
        plan = await stub.PlanRebalance(PlanRebalanceRequest(), timeout=target.timeout)
    if output is Output.JSON:
        print_json(as_json(plan))
    else:
        typer.echo("\n".join(map(safe, _lines(plan))))


def _lines(plan: PlanRebalanceResponse) -> Iterator[str]:
    yield (
        f"{counted(len(plan.moves), 'pod')} would be evicted now:"
        if plan.moves
        else "No pod would be evicted now."
    )
    for move in plan.moves:
        yield f"  {_route(move)}, because {move.why}.{' Its replacement would start first.' * move.surges}"
    if plan.under_way:
        yield from ("", "Under way:", *(f"  {_route(move)}" for move in plan.under_way))
    if plan.hot_nodes:
        yield from ("", "Hot nodes that are left alone:")
        yield from (f"  {each.node} has {each.load}. {each.why}" for each in plan.hot_nodes)
    if not plan.evicts:
        yield from (
            "",
            "Nothing is evicted unless the mode is Enforce, rebalance.enabled is true and dryRun is false.",
        )


def _route(move: Move) -> str:
    return f"{move.namespace}/{move.pod} from {move.source}" + (
        f" to {move.destination}" if move.destination else ""
    )
