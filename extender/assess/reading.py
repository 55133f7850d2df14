"""Reads a cluster once. Every request to the API server is a list."""

import asyncio
from contextlib import suppress

from extender.assess.history import read_history
from extender.assess.inventory import Inventory
from extender.kube.client import KubeClient
from extender.kube.errors import ApiError, KubeError
from extender.kube.listing import NotAList
from extender.kube.watch import PAGE_SIZE
from extender.policy.document import Policy, UsageSource
from extender.runtime import Clock
from extender.state.fields import Malformed
from extender.usage.clashes import describe_clashes
from extender.usage.pollers import open_usage_reader, plausible_samples
from extender.usage.readings import NodeReadings, SourceError, UsageReader
from extender.wording import counted, listed

_PAGE_SECONDS = 60.0
_USAGE_SECONDS = 20.0
_NAMESPACES_AT_ONCE = 6


async def read_inventory(kube: KubeClient, policy: Policy, days: int, clock: Clock) -> Inventory:
    """Raises KubeError without the nodes or the pods. Whatever else is missing is one of its gaps."""
    inventory = Inventory(policy, clock.now())
    if await _list_each(kube, inventory, "namespaces"):
        inventory.gaps.append(
            "The namespaces' labels and defaults were not read. That needs the right to list namespaces."
        )
    if forbidden := await _list_each(kube, inventory, "nodes", "pods"):
        raise KubeError(f"this user needs the right to list {forbidden} in the whole cluster")
    if any(pod.info.claims for pod in inventory.evaluated_pods()):
        await _read_volumes(kube, inventory)
    if any(pod.info.template.other_requests for pod in inventory.evaluated_pods()):
        with suppress(KubeError):  # most clusters have no device classes
            await _list_each(kube, inventory, "deviceclasses")
    for resource in ("configmaps", "nodepools"):
        try:
            await _list(kube, inventory, resource)
        except (KubeError, NotAList) as error:
            inventory.knows_autoscalers &= isinstance(error, ApiError) and error.status == 404
    if inventory.cluster.nodes.known_count:
        await asyncio.gather(_read_usage(kube, inventory, clock), read_history(inventory, days, clock))
    return inventory


async def _list_each(kube: KubeClient, inventory: Inventory, *resources: str) -> str:
    """Returns the resources that the user may not list, so that one request for rights is enough."""
    forbidden = []
    for resource in resources:
        try:
            await _list(kube, inventory, resource)
        except NotAList as fault:
            raise KubeError(f"cannot list {resource}: {fault}") from None
        except ApiError as error:
            if error.status != 403:
                raise KubeError(f"cannot list {resource}: {error}") from None
            forbidden.append(resource)
    return " and ".join(forbidden)


async def _list(kube: KubeClient, inventory: Inventory, resource: str) -> None:
    sink, faults = inventory.sinks[resource], []
    params = {"limit": str(PAGE_SIZE), **sink.params}
    while True:
        page = await kube.listing(sink.path, params, _PAGE_SECONDS)
        for item in page:
            try:
                sink.upsert(item)
            except Malformed as fault:
                faults.append(fault)
        if not (token := (page.metadata or {}).get("continue")):
            break
        params["continue"] = token
    inventory.cluster.listed.add(resource)
    if faults:
        inventory.gaps.append(f"Left out {len(faults):,} of the {resource} as unreadable: {faults[0]}.")


async def _read_volumes(kube: KubeClient, inventory: Inventory) -> None:
    if forbidden := await _list_each(kube, inventory, "persistentvolumeclaims", "persistentvolumes"):
        inventory.knows_volumes = False
        inventory.gaps.append(
            f"Pods with volumes were not evaluated. That needs the right to list {forbidden}."
        )
    elif forbidden := await _list_each(kube, inventory, "storageclasses", "csinodes", "csidrivers"):
        inventory.gaps.append(
            f"The limits on volumes were not read. That needs the right to list {forbidden}."
        )


async def _read_usage(kube: KubeClient, inventory: Inventory, clock: Clock) -> None:
    """From the policy's source, or from the other if that measures no node."""
    policy = inventory.policy
    sources = list(UsageSource) if policy.prometheus else [UsageSource.METRICS_API]
    for source in sorted(sources, key=lambda each: each is not policy.utilization.source):
        usage = policy.utilization.model_copy(update={"source": source, "timeout": _USAGE_SECONDS})
        chosen = policy.model_copy(update={"utilization": usage})
        reader = open_usage_reader(chosen, kube, inventory.cluster.nodes, clock)
        try:
            if await _read_nodes(reader, inventory, clock):
                inventory.source = source
                await _read_pods(reader, inventory, clock)
                # A young pod counts on top of its node's sample, unless that is newer than the pod's own.
                with suppress(SourceError):
                    _record(await reader.read_nodes(), inventory, clock)
                return
        finally:
            await reader.close()


async def _read_nodes(reader: UsageReader, inventory: Inventory, clock: Clock) -> bool:
    try:
        readings = await reader.read_nodes()
    except SourceError as error:
        inventory.gaps.append(f"Node usage is missing: {error}.")
        return False
    _record(readings, inventory, clock)
    inventory.gaps += [f"Node usage is incomplete: {warning}." for warning in readings.warnings]
    inventory.gaps += describe_clashes(reader.clashes.get("", ()))
    if readings.unmatched:
        inventory.gaps.append(f"Some usage series match no node: {listed(readings.unmatched, 3)}.")
    stale_after = inventory.policy.utilization.stale_after
    if readings.samples and all(inventory.now - each.taken_at > stale_after for each in readings.samples):
        inventory.gaps.append(
            f"Every node's sample is over {stale_after:g}s old. Check the source and this machine's clock."
        )
    return bool(inventory.measured().any())


def _record(readings: NodeReadings, inventory: Inventory, clock: Clock) -> None:
    inventory.now = clock.now()
    for sample in readings.samples:
        inventory.cluster.nodes.record(sample, inventory.now)


async def _read_pods(reader: UsageReader, inventory: Inventory, clock: Clock) -> None:
    cluster, turns = inventory.cluster, asyncio.Semaphore(_NAMESPACES_AT_ONCE)
    unread = dict.fromkeys(sorted(cluster.pods_by_name), f"no answer within {_USAGE_SECONDS:g}s")

    async def read(namespace: str) -> None:
        async with turns:
            found = (await reader.read_pods([namespace]))[namespace]
        if isinstance(found, SourceError):
            unread[namespace] = str(found)
        else:
            cluster.record_pod_usage(namespace, plausible_samples(cluster, namespace, found), clock.now())
            del unread[namespace]

    with suppress(TimeoutError):
        await asyncio.wait_for(asyncio.gather(*map(read, list(unread))), _USAGE_SECONDS)
    if unread:
        inventory.gaps.append(
            f"Pod usage is missing in {counted(len(unread), 'namespace')} ({listed(unread, 3)}), "
            f"where pods count by their requests: {next(iter(unread.values()))}."
        )
    elif cluster.pods and not any(pod.usage for pod in cluster.pods.values()):
        inventory.gaps.append("No pod has a usage sample, so pods count by their requests.")
