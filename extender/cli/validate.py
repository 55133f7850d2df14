"""`slo-extender validate`."""

import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

from extender.cli.arguments import fail
from extender.policy.advice import policy_warnings
from extender.policy.document import Policy
from extender.policy.load import PolicyError, load_policy
from extender.policy.reader import MAX_BYTES
from extender.policy.suggest import printable
from extender.wording import counted


def policy_in(file: str) -> Policy:
    return read_policy(file)[1]


def read_policy(file: str) -> tuple[bytes, Policy]:
    """Ends the command if the policy cannot be read."""
    try:
        with nullcontext(sys.stdin.buffer) if file == "-" else Path(file).open("rb") as stream:
            text = stream.read(MAX_BYTES + 1)  # enough for the loader to refuse it
        return text, load_policy(text)
    except OSError as error:
        fail(f"cannot read the policy file {_name_of(file)}: {error.strerror}")
    except PolicyError as error:
        fail(f"{_name_of(file)} is not a valid policy:" + "".join(f"\n  {each}" for each in error.errors))


def _name_of(file: str) -> str:
    return "standard input" if file == "-" else printable(file, 1000)


def validate(
    file: Annotated[str, typer.Argument(metavar="FILE", help="The policy file, or - for standard input.")],
) -> None:
    """Check a policy, and list each error with its key and how to fix it."""
    policy = policy_in(file)
    for warning in policy_warnings(policy):
        typer.echo(f"warning: {warning}", err=True)
    typer.echo(
        f"{_name_of(file)} is valid: mode {policy.mode}, {len(policy.classes)} classes, "
        f"{counted(len(policy.slos), 'SLO')}, usage from {policy.utilization.source}, "
        f"version {policy.version}"
    )
