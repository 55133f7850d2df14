"""`slo-extender incidents`."""

from typing import Annotated

import typer

from extender._proto.incident_pb2 import ListIncidentsRequest
from extender.cli.incident_text import incident_lines
from extender.cli.remote import remote
from extender.cli.report import seconds_back
from extender.cli.terminal import Output, OutputOption, as_json, print_json, safe
from extender.client.connection import connected
from extender.client.target import Target


@remote
async def incidents(
    target: Target,
    slo: Annotated[str, typer.Argument(metavar="[SLO]", help="As status names it.", show_default=False)] = "",
    since: Annotated[str, typer.Option(metavar="TIME", help="How far back, up to 30d.")] = "24h",
    output: OutputOption = Output.TEXT,
) -> None:
    """Show when SLOs were missed, and which neighbor caused it, if any did."""

    request = ListIncidentsRequest(slo=slo, since_seconds=seconds_back(since))
    async with connected(target) as stub:
        response = await stub.ListIncidents(request, timeout=target.timeout)
    if output is Output.JSON:
        print_json({"incidents": [{"end": None} | as_json(each) for each in response.incidents]})
    else:
        lines = [line for each in response.incidents for line in incident_lines(each)]
        none = f"No incident{f' of the SLO {slo}' * bool(slo)} is on record for the last {since}."
        typer.echo("\n".join(map(safe, lines or [none])))
