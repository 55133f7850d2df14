"""Open-loop load: a request is sent when it is due, however slow the earlier ones are."""

import asyncio
import random
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

import aiohttp
import numpy as np

from bench.latency import scenario

TIMEOUT_SECONDS = 5.0


class Request(NamedTuple):
    due: float  # seconds after the load began
    seconds: float  # counted from when it was due; the timeout if it failed


@dataclass(frozen=True)
class Latency:
    requests: int
    p50_ms: float
    p99_ms: float
    within_objective: float  # a share of the requests
    failed: int

    @classmethod
    def of(cls, seconds: Sequence[float]) -> "Latency":
        taken = np.array(seconds)
        p50, p99 = (1000 * np.quantile(taken, [0.5, 0.99])).tolist()
        within = float(np.mean(taken <= scenario.OBJECTIVE_SECONDS))
        return cls(len(taken), p50, p99, within, int(np.sum(taken >= TIMEOUT_SECONDS)))


async def send_load(
    ports: Callable[[], Sequence[int]],
    seconds: float,
    seed: int,
    rate: float = scenario.REQUESTS_PER_SECOND,
    on_done: Callable[[Request], None] = lambda request: None,
) -> list[Request]:
    """Poisson arrivals, sent to the ports on loopback in turn."""
    loop, draws = asyncio.get_running_loop(), random.Random(seed)
    done: list[Request] = []
    began, due = loop.time(), 0.0

    async def send(number: int, due: float) -> None:
        taken = TIMEOUT_SECONDS
        with suppress(aiohttp.ClientError, TimeoutError):
            if ready := ports():
                async with asyncio.timeout_at(began + due + TIMEOUT_SECONDS):
                    await session.post(f"http://127.0.0.1:{ready[number % len(ready)]}/payments")
                taken = loop.time() - began - due
        done.append(Request(due, taken))
        on_done(done[-1])

    connector = aiohttp.TCPConnector(limit=0, force_close=True)
    async with (
        aiohttp.ClientSession(connector=connector, raise_for_status=True) as session,
        asyncio.TaskGroup() as tasks,
    ):
        for number in count():
            if (due := due + draws.expovariate(rate)) > seconds:
                break
            await asyncio.sleep(began + due - loop.time())
            tasks.create_task(send(number, due))
    return sorted(done)
