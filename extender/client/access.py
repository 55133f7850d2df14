"""The API server, reached with the user's own credentials."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

from extender.client.target import ClientError, Target
from extender.kube.client import KubeClient, connect
from extender.kube.errors import KubeConfigError, KubeError
from extender.kube.kubeconfig import Context, Kubeconfig


@dataclass(frozen=True)
class ClusterAccess:
    target: Target
    context: Context
    kube: KubeClient

    async def get(self, path: str, params: Mapping[str, str] | None = None) -> Any:
        """Raises KubeError."""
        return await self.kube.request("GET", path, params=params, timeout=self.target.timeout)


@asynccontextmanager
async def cluster_access(target: Target) -> AsyncIterator[ClusterAccess]:
    """A KubeError that leaves the block becomes a ClientError."""
    try:
        kubeconfig = Kubeconfig.of_user(target.kubeconfig, target.context)
        context = kubeconfig.read()
        async with connect(kubeconfig) as kube:
            yield ClusterAccess(target, context, kube)
    except KubeConfigError as error:
        raise ClientError(str(error)) from None
    except KubeError as error:
        raise ClientError(f"context {context.name}: {error}") from None


def default_namespace(target: Target) -> str:
    """The context's. With --server no kubeconfig is needed."""
    try:
        return Kubeconfig.of_user(target.kubeconfig, target.context).read().namespace
    except KubeConfigError as error:
        if target.server and not (target.kubeconfig or target.context):
            return "default"
        raise ClientError(str(error)) from None
