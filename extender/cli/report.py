"""`slo-extender report`."""

from enum import StrEnum
from typing import Annotated

import typer

from extender._proto.report_pb2 import GetReportRequest
from extender.cli.arguments import fail
from extender.cli.remote import remote
from extender.cli.report_text import markdown_lines, text_lines
from extender.cli.terminal import as_json, print_json
from extender.client.connection import connected
from extender.client.target import Target
from extender.policy.amounts import parse_delay

_MAX_SECONDS = 30 * 86_400
_MAX_ROWS = 1000


class ReportFormat(StrEnum):
    TEXT = "text"
    MARKDOWN = "markdown"
    JSON = "json"


@remote
async def report(
    target: Target,
    since: Annotated[
        str, typer.Option(metavar="TIME", help="How far back, up to 30d. Whole UTC days are counted.")
    ] = "7d",
    show_all: Annotated[
        bool, typer.Option("--all", help="List up to 1,000 rows in a table, not 50. JSON always does.")
    ] = False,
    output: Annotated[
        ReportFormat, typer.Option("--output", "-o", case_sensitive=False, help="The format.")
    ] = ReportFormat.TEXT,
) -> None:
    """Show what happened to each namespace and workload, and what Enforce has changed."""

    request = GetReportRequest(
        since_seconds=seconds_back(since),
        max_rows=_MAX_ROWS if show_all or output is ReportFormat.JSON else 0,
    )
    async with connected(target) as stub:
        response = await stub.GetReport(request, timeout=target.timeout)
    if output is ReportFormat.JSON:
        print_json(as_json(response))
    else:
        typer.echo("\n".join((markdown_lines if output is ReportFormat.MARKDOWN else text_lines)(response)))


def seconds_back(written: str) -> int:
    try:
        seconds = parse_delay(written)
    except ValueError:
        seconds = 0
    if not 1 <= seconds <= _MAX_SECONDS:
        fail(f"--since takes a time of up to 30 days, such as 7d or 36h, not {written!r}")
    return int(seconds)
