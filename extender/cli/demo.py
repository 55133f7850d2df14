"""`slo-extender demo`."""

import signal
from importlib.util import find_spec
from typing import Annotated

import typer
from rich.console import Console


def demo(
    keep: Annotated[
        bool, typer.Option("--keep", help="Leave the lab up until Ctrl-C, and print its kubeconfig.")
    ] = False,
    act: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, help="Play one act: 1 placement, 2 the SLO loop, 3 an incident."),
    ] = None,
) -> None:
    """Compare placements with and without the extender, on a real control plane on this machine."""
    if find_spec("extender.lab") is None:
        typer.echo("error: the image has no lab; run `make demo` in a clone of the repository", err=True)
        raise typer.Exit(1)
    from extender.lab.demo.show import run_demo
    from extender.lab.errors import LabError

    received = signal.SIGINT.value

    def interrupt(number: int, _: object) -> None:
        nonlocal received
        received = number
        raise KeyboardInterrupt

    for ending in (signal.SIGINT, signal.SIGTERM):
        signal.signal(ending, interrupt)
    try:
        run_demo(Console(highlight=False, markup=False), keep, act)
    except LabError as error:
        typer.echo("\n".join([*getattr(error, "__notes__", []), f"error: {error}"]), err=True)
        raise typer.Exit(1) from None
    except KeyboardInterrupt:
        raise typer.Exit(128 + received) from None
