"""A channel to the extender, whose failures are one line each."""

import re
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

import grpc
from grpc import StatusCode

from extender._proto.extender_pb2_grpc import ExtenderStub
from extender.client.access import ClusterAccess, cluster_access
from extender.client.forward import forwarding
from extender.client.install import Install, find_install, grpc_port
from extender.client.target import ClientError, Target
from extender.runtime.addresses import DEFAULT_GRPC
from extender.runtime.secrets import SecretFileError, read_authority, read_identity

if TYPE_CHECKING:
    from extender._proto.extender_pb2_grpc import ExtenderAsyncStub

_LARGEST_REPLY = 64 * 2**20
_OUR_REFUSALS = (StatusCode.NOT_FOUND, StatusCode.INVALID_ARGUMENT, StatusCode.FAILED_PRECONDITION)
# gRPC's own words, and ours for them.
_CAUSES = {
    r"refused": "connection refused",
    r"resolv|DNS|lookup": "its name does not resolve",
    r"Peer name|Hostname Verification": "its certificate is for another name; give --tls-server-name",
    r"CERTIFICATE_VERIFY_FAILED": "its certificate is not trusted; give --tls-ca",
    r"WRONG_VERSION_NUMBER": "it does not speak TLS",
    r"http1|HTTP/1": "that is an HTTP port; give the address of --grpc-listen",
}


@asynccontextmanager
async def connected(target: Target) -> AsyncIterator["ExtenderAsyncStub"]:
    """Give each call `timeout=target.timeout`. A failed call that leaves the block becomes a ClientError."""
    if target.server:
        async with _channel(target, target.server, f"the extender at {target.server}") as stub:
            yield stub
        return

    async with cluster_access(target) as access, connected_to(access, await find_install(access)) as stub:
        yield stub


@asynccontextmanager
async def connected_to(access: ClusterAccess, install: Install) -> AsyncIterator["ExtenderAsyncStub"]:
    if install.is_bypassed:
        raise ClientError(
            "the install is in bypass, so no extender runs; helm upgrade with bypass=false ends it"
        )
    if install.runs_here:
        where = f"the extender at {DEFAULT_GRPC} (this host holds the lease; --server names another address)"
        async with _channel(access.target, str(DEFAULT_GRPC), where) as stub:
            yield stub
        return
    pod = install.pod_to_ask()
    namespace, name, port = pod["metadata"]["namespace"], pod["metadata"]["name"], grpc_port(pod)
    where = f"the extender on port {port} of the pod {namespace}/{name}"
    async with (
        forwarding(access, namespace, name, port) as tunnel,
        _channel(access.target, tunnel.address, where, lambda: tunnel.fault) as stub,
    ):
        yield stub


@asynccontextmanager
async def _channel(
    target: Target, address: str, where: str, known_fault: Callable[[], str] = str
) -> AsyncIterator["ExtenderAsyncStub"]:
    options: list[tuple[str, int | str]] = [("grpc.max_receive_message_length", _LARGEST_REPLY)]
    if address.startswith(("127.0.0.1:", "[::1]:", "localhost:")):
        options.append(("grpc.enable_http_proxy", 0))
    if target.tls_server_name:
        options.append(("grpc.ssl_target_name_override", target.tls_server_name))
    # With the scheme, a host named unix or xds is still a host.
    uri = f"dns:///{address}"
    channel = (
        grpc.aio.secure_channel(uri, _credentials(target), options)
        if target.tls
        else grpc.aio.insecure_channel(uri, options)
    )
    async with channel:
        try:
            yield ExtenderStub(channel)
        except grpc.aio.AioRpcError as error:
            fault = known_fault()
            raise ClientError(
                f"cannot reach {where}: {fault}" if fault else _describe(error, target, where)
            ) from None


def _credentials(target: Target) -> grpc.ChannelCredentials:
    try:
        authority = read_authority(target.tls_ca) if target.tls_ca else None
        identity = (
            read_identity(target.tls_cert, target.tls_key) if target.tls_cert and target.tls_key else ()
        )
    except SecretFileError as error:
        raise ClientError(str(error)) from None
    return grpc.ssl_channel_credentials(authority, *identity)


def _describe(error: grpc.aio.AioRpcError, target: Target, where: str) -> str:
    code, details = error.code(), error.details() or ""
    if code in _OUR_REFUSALS or details.startswith("the extender "):
        return details
    if code is StatusCode.DEADLINE_EXCEEDED:
        return f"{where} gave no answer in {target.timeout:g}s; --timeout sets the wait"
    if code is StatusCode.UNIMPLEMENTED:
        return f"{where} does not know this call: it is an older release, or another service"
    if code is not StatusCode.UNAVAILABLE:
        return f"{where} answered {code.name}: {details}"
    for pattern, cause in _CAUSES.items():
        if re.search(pattern, details):
            return f"cannot reach {where}: {cause}"
    if not re.search(r"closed|reset|ALERT|[Ee]nd of TCP|Broken pipe|[Hh]andshake", details):
        return f"cannot reach {where}: {details}"
    fix = (
        "it may need --tls-cert and --tls-key from its client CA"
        if target.tls
        else "if it serves TLS, give --tls-ca"
    )
    return f"cannot reach {where}: it closed the connection; {fix}"
