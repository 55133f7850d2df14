"""The `slo-extender` command."""

import os
import sys
from collections.abc import Iterable
from importlib import import_module
from typing import Annotated

import typer

from extender import __version__

COMMANDS = (
    *(
        "assess",
        "explain",
        "status",
        "report",
        "incidents",
        "what_if",
        "rebalance",
        "doctor",
        "serve",
        "scheduler_config",
    ),
    *("validate", "simulate", "schema", "untaint", "demo"),
)


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"slo-extender {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Place Kubernetes pods by real load, zone caps and SLOs."""


def application(commands: Iterable[str] = COMMANDS) -> typer.Typer:
    # Typer's own tracebacks print local variables, which can hold credentials.
    app = typer.Typer(
        callback=_root, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
    )
    for name in commands:
        app.command()(getattr(import_module(f"extender.cli.{name}"), name))
    return app


def main(name: str = "slo-extender") -> None:
    # gRPC's C core would write its own lines between ours, and its fork handlers slow every subprocess.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # no array here is large enough to gain from more
    # Only the command that is asked for is imported, so that it starts quickly.
    asked = [command for command in COMMANDS if sys.argv[1:2] == [command.replace("_", "-")]]
    application(asked or (() if "--version" in sys.argv else COMMANDS))(prog_name=name)


def kubectl_plugin() -> None:
    main("kubectl slo")
