"""Sends the Bindings of a burst in batches.

One at a time, each costs etcd a commit of its own, and wakes the API server and every watcher.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

LONGEST_DELAY_SECONDS = 0.1
_SMALLEST_WORTH_IT = 4
# Each write at once needs a connection, whose TLS handshake costs both ends as much as several writes.
_USUAL_CONCURRENCY = 16
# After this long a write goes beside the others, so that a slow API server builds no queue.
_LONGEST_QUEUE_SECONDS = 1.0


class Batches:
    """Writes wait only once they overlap, and while batches fill.

    `has_backlog` says whether any pod is still to come. The last one takes its batch along at once.
    """

    def __init__(self, has_backlog: Callable[[], bool]) -> None:
        self._has_backlog = has_backlog
        self._next: asyncio.Event | None = None
        self._gathered = 0
        self._writing = 0
        self._slots = asyncio.Semaphore(_USUAL_CONCURRENCY)

    @asynccontextmanager
    async def writing(self) -> AsyncIterator[None]:
        """Check the lease inside, since the wait may outlast a handover."""
        if not self._has_backlog():
            self._release()
        elif self._next is None and self._writing:
            self._open()
        if self._next is not None:
            self._gathered += 1
            await self._next.wait()
        self._writing += 1
        has_slot = False
        try:
            has_slot = await self._take_slot()
            yield
        finally:
            self._writing -= 1
            if has_slot:
                self._slots.release()

    async def _take_slot(self) -> bool:
        if not self._slots.locked():  # spares most writes a timer
            return await self._slots.acquire()
        try:
            async with asyncio.timeout(_LONGEST_QUEUE_SECONDS):
                return await self._slots.acquire()
        except TimeoutError:
            return False

    def _open(self) -> None:
        self._next, self._gathered = asyncio.Event(), 0
        asyncio.get_running_loop().call_later(LONGEST_DELAY_SECONDS, self._on_timer, self._next)

    def _release(self) -> None:
        if self._next is not None:
            self._next.set()
            self._next = None

    def _on_timer(self, batch: asyncio.Event) -> None:
        if batch is not self._next:  # the last pod took it along
            return
        self._release()
        if self._gathered >= _SMALLEST_WORTH_IT:
            self._open()
