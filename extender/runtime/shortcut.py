"""Serves the small, plain requests that kube-scheduler sends, and hands any other connection to aiohttp.

aiohttp's objects for a request cost more than the verb itself, three times for each pod. Nothing is refused
here: whatever is unusual, large or slow goes to aiohttp from its first byte, and meets the limits there.
"""

import asyncio
import logging
import re
from collections.abc import Awaitable, Callable, Mapping
from http import HTTPStatus
from typing import cast

log = logging.getLogger(__name__)

Reply = tuple[int, bytes]  # the status and the body
# Takes a request's body. It gives the reply itself where it can, which saves a task.
Answer = Callable[[bytes], Reply | Awaitable[Reply]]

SWEEP_SECONDS = 0.5
MAX_BODY_BYTES = 64 * 2**10

# None of these bears on where a request ends, or on how it is answered.
_HARMLESS = rb"(?:(?:Host|User-Agent|Content-Type|Accept|Accept-Encoding): [ -~]{1,200}+\r\n){0,5}+"
_REQUEST = re.compile(
    rb"POST (/[a-z]++) HTTP/1\.1\r\n%bContent-Length: ([0-9]{1,6})\r\n%b\r\n" % (_HARMLESS, _HARMLESS)
)
_REPLIES = {
    int(status): b"HTTP/1.1 %d %b\r\nContent-Type: application/json\r\nContent-Length: %%d\r\n\r\n%%b"
    % (status, status.phrase.encode())
    for status in HTTPStatus
}


class Shortcut:
    """The connections of one port that have not been handed over."""

    def __init__(
        self, answers: Mapping[str, Answer], fall_back: Callable[[], asyncio.Protocol], idle_seconds: float
    ) -> None:
        self.answers = {path.encode(): answer for path, answer in answers.items()}
        self.fall_back = fall_back
        self.connections: set[_Connection] = set()
        self.is_closing = False
        self.loop = asyncio.get_running_loop()
        self.swept_at = self.loop.time()
        self._idle_seconds = idle_seconds
        self._timer = self.loop.call_later(SWEEP_SECONDS, self._sweep)

    def accept(self) -> asyncio.Protocol:
        return _Connection(self)

    async def close(self, seconds: float) -> None:
        """Gives the answers under way that long to finish."""
        self.is_closing = True
        self._timer.cancel()
        for connection in list(self.connections):
            if not connection.task:
                connection.transport.close()
        if tasks := [connection.task for connection in self.connections if connection.task]:
            await asyncio.wait(tasks, timeout=seconds)
        for task in tasks:
            task.cancel()
        for connection in list(self.connections):
            connection.transport.close()

    def _sweep(self) -> None:
        """One timer for all: in a burst, most connections live for one bind."""
        last, self.swept_at = self.swept_at, self.loop.time()
        self._timer = self.loop.call_later(SWEEP_SECONDS, self._sweep)
        for connection in list(self.connections):
            if connection.task or connection.is_blocked:
                continue
            if connection.unread and connection.stirred_at < last:
                connection.hand_over()
            elif self.swept_at - connection.stirred_at > self._idle_seconds:
                connection.transport.close()


class _Connection(asyncio.Protocol):
    __slots__ = ("_shortcut", "is_blocked", "stirred_at", "task", "transport", "unread")

    def __init__(self, shortcut: Shortcut) -> None:
        self._shortcut = shortcut
        self.unread = b""
        self.task: asyncio.Task[None] | None = None  # of an answer that had to wait
        self.is_blocked = False  # the client is not reading its replies
        self.stirred_at = shortcut.swept_at  # the last sweep before its latest request began

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._shortcut.connections.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._forget()

    def pause_writing(self) -> None:
        self.is_blocked = True

    def resume_writing(self) -> None:
        self.is_blocked = False
        self._shortcut.loop.call_soon(self._resume)

    def data_received(self, data: bytes) -> None:
        if not self.unread:
            self.stirred_at = self._shortcut.swept_at
        self.unread += data
        if self.task or self.is_blocked:
            self.transport.pause_reading()
        else:
            self._go_on()

    def hand_over(self) -> None:
        self._shortcut.connections.discard(self)
        successor = self._shortcut.fall_back()
        self.transport.set_protocol(successor)
        self.transport.resume_reading()
        successor.connection_made(self.transport)
        unread, self.unread = self.unread, b""
        successor.data_received(unread)

    def _go_on(self) -> None:
        """Takes the requests that have arrived whole, until one must wait."""
        answers = self._shortcut.answers
        while self.unread and not (self.task or self.is_blocked):
            head = _REQUEST.match(self.unread)
            if not head or head[1] not in answers or (length := int(head[2])) > MAX_BODY_BYTES:
                self.hand_over()
                return
            end = head.end() + length
            if end > len(self.unread):
                return
            body, self.unread = self.unread[end - length : end], self.unread[end:]
            self._begin(answers[head[1]], body)

    def _begin(self, answer: Answer, body: bytes) -> None:
        try:
            reply = answer(body)
        except Exception:
            reply = _failure()
        if isinstance(reply, tuple):
            self._send(*reply)
        else:
            self.task = self._shortcut.loop.create_task(self._finish(reply))

    async def _finish(self, pending: Awaitable[Reply]) -> None:
        try:
            self._send(*await pending)
        except Exception:
            self._send(*_failure())
        except asyncio.CancelledError:
            self.transport.close()
            raise
        finally:
            self.task = None
            self._resume()

    def _send(self, status: int, body: bytes) -> None:
        if not self.transport.is_closing():
            self.transport.write(_REPLIES[status] % (len(body), body))

    def _resume(self) -> None:
        if self.transport.is_closing():
            self._forget()
        elif self._shortcut.is_closing and self.task is None:
            self.transport.close()
        elif self.unread:
            self.transport.resume_reading()
            self._go_on()

    def _forget(self) -> None:
        if self.task is None:  # a bind goes on without its caller, and closing must wait for it
            self._shortcut.connections.discard(self)


def _failure() -> Reply:
    log.exception("a verb failed")
    return 500, b'{"Error":"slo-extender: an internal error, which is in its log"}'
