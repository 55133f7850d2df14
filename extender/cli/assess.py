"""`slo-extender assess`."""

import asyncio
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from pydantic import ValidationError
from pydantic.alias_generators import to_camel

from extender.assess.assessment import assess_inventory
from extender.assess.inventory import Inventory
from extender.assess.reading import read_inventory
from extender.assess.starter import written
from extender.cli.arguments import fail
from extender.cli.assess_text import next_steps, print_assessment
from extender.cli.terminal import print_json, safe
from extender.cli.validate import policy_in
from extender.client.access import cluster_access
from extender.client.target import ClientError, Target
from extender.policy.document import Policy, Prometheus
from extender.runtime import Clock

_DEFAULT_DAYS = 3


class AssessFormat(StrEnum):
    TEXT = "text"
    JSON = "json"
    POLICY = "policy"
    VALUES = "values"


def assess(
    kubeconfig: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Without it, $KUBECONFIG or ~/.kube/config.")
    ] = None,
    context: Annotated[str | None, typer.Option(metavar="NAME", help="The kubeconfig's context.")] = None,
    policy: Annotated[
        str | None, typer.Option(metavar="FILE", help="The policy to try.", show_default="the default policy")
    ] = None,
    prometheus: Annotated[
        str | None, typer.Option(metavar="URL", help="Read the last days here.", show_default="the policy's")
    ] = None,
    days: Annotated[
        int | None, typer.Option(min=1, max=31, help="How many days.", show_default=str(_DEFAULT_DAYS))
    ] = None,
    output: Annotated[
        AssessFormat,
        typer.Option(
            "--output", "-o", case_sensitive=False, help="policy and values print only the starter policy."
        ),
    ] = AssessFormat.TEXT,
) -> None:
    """Say whether the extender would help this cluster. It only reads, and needs nothing installed."""
    tried = _with_prometheus(Policy() if policy is None else policy_in(policy), prometheus)
    if days and not tried.prometheus:
        fail("--days needs --prometheus URL, or a policy with prometheus.url")
    try:
        inventory = asyncio.run(_read(Target(kubeconfig=kubeconfig, context=context), tried, days))
    except ClientError as error:
        fail(safe(str(error).removesuffix(" or --server HOST:PORT")))  # a flag of other commands
    assessment = assess_inventory(inventory)
    if output is AssessFormat.TEXT:
        print_assessment(assessment)
    elif output is AssessFormat.JSON:
        print_json(asdict(assessment, dict_factory=lambda pairs: {to_camel(k): value for k, value in pairs}))
    else:
        starter = assessment.starter_policy
        for line in (assessment.summary, *assessment.gaps, *next_steps(assessment)):
            typer.echo(safe(line), err=True)
        typer.echo(written({"policy": starter} if output is AssessFormat.VALUES else starter))


def _with_prometheus(policy: Policy, url: str | None) -> Policy:
    """A policy's credentials go only to the server that it names."""
    if url is None:
        return policy
    try:
        given = Prometheus(url=url, matchers=policy.prometheus.matchers if policy.prometheus else {})
    except ValidationError:
        fail("--prometheus takes an address such as http://127.0.0.1:9090, with no credentials in it")
    is_the_policys = policy.prometheus and policy.prometheus.url == given.url
    return policy if is_the_policys else policy.model_copy(update={"prometheus": given})


async def _read(target: Target, policy: Policy, days: int | None) -> Inventory:
    async with cluster_access(target) as access:
        return await read_inventory(access.kube, policy, days or _DEFAULT_DAYS, Clock())
