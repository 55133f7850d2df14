"""`slo-extender untaint`."""

import asyncio
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from extender.cli.arguments import check_scheduler_name, fail
from extender.controllers.autoscaling.rules.annotations import unmarking
from extender.controllers.autoscaling.scale_up import delete_placeholder
from extender.controllers.hot_nodes.rules import TAINT_KEY, taint_of
from extender.controllers.hot_nodes.taints import has_taint, remove_taint
from extender.controllers.rebalancing.writes import put_back
from extender.kube.client import KubeClient, connect
from extender.kube.errors import ApiError, KubeError
from extender.kube.kubeconfig import Kubeconfig
from extender.kube.nodes import edit_node, list_nodes
from extender.kube.paths import object_path
from extender.policy.install import install_of
from extender.policy.pod_keys import PLACEHOLDER_KEY, RELEASED_KEY


def untaint(
    kubeconfig: Annotated[Path | None, typer.Option(help="Without it, the pod's service account.")] = None,
    scheduler_name: Annotated[
        str | None, typer.Option(help="Only what the install with this scheduler name has left.")
    ] = None,
    namespace: Annotated[
        str | None, typer.Option(help="Look for placeholder pods only in this namespace.")
    ] = None,
) -> None:
    """Remove the extender's marks from nodes and its placeholder pods, and put released pods back."""
    if scheduler_name is not None:
        check_scheduler_name(scheduler_name)
    if faults := asyncio.run(_remove_all(kubeconfig, scheduler_name, namespace)):
        fail(". ".join(faults))


async def _remove_all(
    kubeconfig: Path | None, scheduler_name: str | None, namespace: str | None
) -> list[str]:
    """One object that fails does not keep the others. Returns what went wrong."""
    try:
        async with connect(kubeconfig and Kubeconfig.of_user(kubeconfig, None)) as kube:
            # The placeholders go first, since Karpenter's would fit the present nodes without their labels.
            faults = await _remove_placeholders(kube, scheduler_name, namespace)
            faults += await _put_pods_back(kube, scheduler_name)
            return faults + await _clear_nodes(kube, scheduler_name)
    except KubeError as error:
        return [str(error)]


async def _remove_placeholders(
    kube: KubeClient, scheduler_name: str | None, namespace: str | None
) -> list[str]:
    selector = f"{PLACEHOLDER_KEY}={install_of(scheduler_name)}" if scheduler_name else PLACEHOLDER_KEY
    path = object_path("pods", namespace) if namespace else "/api/v1/pods"
    try:
        pods = (await kube.request("GET", path, params={"labelSelector": selector}))["items"]
    except ApiError as error:
        if error.status != 403 or namespace:
            return [f"cannot look for placeholders: {error}"]
        typer.echo("did not look for placeholders: may not list pods in all namespaces", err=True)
        return []
    refusals = []
    for metadata in (pod["metadata"] for pod in pods):
        try:
            await delete_placeholder(kube, metadata["namespace"], metadata["name"], metadata["uid"])
        except ApiError as error:
            refusals.append(f"{metadata['name']}: {error}")
        else:
            typer.echo(f"pod/{metadata['name']} deleted")
    return [f"{len(refusals)} placeholder(s) remain; {refusals[0]}"] if refusals else []


async def _put_pods_back(kube: KubeClient, scheduler_name: str | None) -> list[str]:
    selector = f"{RELEASED_KEY}={install_of(scheduler_name)}" if scheduler_name else RELEASED_KEY
    try:
        pods = (await kube.request("GET", "/api/v1/pods", params={"labelSelector": selector}))["items"]
    except ApiError as error:
        if error.status != 403:
            return [f"cannot look for released pods: {error}"]
        typer.echo("did not look for released pods: may not list pods in all namespaces", err=True)
        return []
    refusals = []
    for metadata in (pod["metadata"] for pod in pods if "deletionTimestamp" not in pod["metadata"]):
        try:
            typer.echo(
                f"pod/{metadata['name']} {await put_back(kube, metadata['namespace'], metadata['name'])}"
            )
        except ApiError as error:
            refusals += [f"{metadata['name']}: {error}"] if error.status != 404 else []
    return [f"{len(refusals)} released pod(s) remain; {refusals[0]}"] if refusals else []


async def _clear_nodes(kube: KubeClient, scheduler_name: str | None) -> list[str]:
    value = taint_of(scheduler_name).value if scheduler_name else None
    unmark = partial(unmarking, install=scheduler_name and install_of(scheduler_name))
    tainted, marked = [], []
    async for node in list_nodes(kube):
        tainted += [node["metadata"]["name"]] if has_taint(node, TAINT_KEY, value) else []
        marked += [node["metadata"]["name"]] if unmark(node) else []
    if not tainted:
        typer.echo("no node has the taint")
    faults = []
    for names, clear, done, what in (
        (tainted, partial(remove_taint, key=TAINT_KEY, value=value), "untainted", "the taint"),
        (marked, partial(edit_node, patch_for=unmark), "released", "the autoscaler's annotation or label"),
    ):
        refusals = []
        for name in names:
            try:
                await clear(kube, name)
            except ApiError as error:
                refusals.append(f"{name}: {error}")
            else:
                typer.echo(f"node/{name} {done}")
        faults += [f"{len(refusals)} node(s) keep {what}; {refusals[0]}"] if refusals else []
    return faults
