"""`slo-extender doctor`."""

import typer

from extender.cli.remote import remote
from extender.cli.terminal import Output, OutputOption, print_json, safe
from extender.client.checks.examination import examine
from extender.client.target import Target
from extender.inspection.health.finding import Result

_JSON_KEYS = ("check", "result", "message", "mend")
_COLOURS = {"ok": "green", "warn": "yellow", "fail": "red"}


@remote
async def doctor(target: Target, output: OutputOption = Output.TEXT) -> None:
    """Check an install, and say how to fix each problem. Exits with 1 if a check fails."""

    findings = await examine(target)
    if output is Output.JSON:
        print_json({"findings": [dict(zip(_JSON_KEYS, each, strict=True)) for each in findings]})
    else:
        width = max(len(finding.check) for finding in findings)
        for check, result, message, fix in findings:
            label = typer.style(f"{result:<4}", fg=_COLOURS.get(result))
            typer.echo(f"{label}  {check:<{width}}  {safe(message)}")
            if fix:
                typer.echo(f"{'':<{width + 8}}{safe(fix)}")
    if any(finding.result is Result.FAIL for finding in findings):
        raise typer.Exit(1)
