"""Turns what can go wrong in a call into its status code."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from grpc import StatusCode
from grpc.aio import ServicerContext

from extender.kube.errors import KubeError
from extender.state.fields import Malformed
from extender.wording import one_line

log = logging.getLogger(__name__)

Context = ServicerContext[Any, Any]

# For a caller that sets no deadline. One that does has its call cancelled by gRPC.
LONGEST_CALL_SECONDS = 60.0


class RpcError(Exception):
    def __init__(self, code: StatusCode, message: str) -> None:
        super().__init__(message)
        self.code = code


@asynccontextmanager
async def answering(context: Context, seconds: float | None = LONGEST_CALL_SECONDS) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(seconds):
            yield
    except RpcError as refusal:
        await context.abort(refusal.code, one_line(refusal))
    except Malformed as fault:
        await context.abort(StatusCode.INVALID_ARGUMENT, one_line(fault))
    except KubeError as error:
        await context.abort(StatusCode.UNAVAILABLE, f"the extender cannot read the cluster: {error}")
    except TimeoutError:
        await context.abort(StatusCode.DEADLINE_EXCEEDED, f"no answer within the server's {seconds}s")
    except Exception:
        log.exception("a gRPC call failed")
        await context.abort(StatusCode.INTERNAL, "the extender failed on this call; its log has the details")
