"""Hands the scheduler its connections back one at a time, as it needs them.

It keeps two idle connections and closes any more. So after a batch of binds is answered at once, each of the
next batch would cost both sides a new connection.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable

from extender.runtime.shortcut import Reply

BOUND = b"{}"
LONGEST_DELAY_SECONDS = 0.2
_IDLE_CONNECTIONS = 2  # the default of Go's HTTP client


class BindReplies:
    """Only the news of a success waits. The pod is bound by then, and its kubelet knows."""

    def __init__(self) -> None:
        self._open = 0
        self._held: deque[asyncio.Future[None]] = deque()

    async def paced(self, pending: Awaitable[Reply]) -> Reply:
        self._open += 1
        try:
            reply = await pending
            if self._open > _IDLE_CONNECTIONS and reply[1] == BOUND:
                loop = asyncio.get_running_loop()
                self._held.append(turn := loop.create_future())
                timer = loop.call_later(LONGEST_DELAY_SECONDS, self.release_oldest)
                await turn
                timer.cancel()
            return reply
        finally:
            self._open -= 1

    def release_oldest(self) -> None:
        if self._held and not (turn := self._held.popleft()).cancelled():
            turn.set_result(None)
