"""Hands decisions to the readers of WatchDecisions, and never waits for one."""

import asyncio
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from grpc import StatusCode

from extender.inspection.rpc.refusals import RpcError
from extender.state.decisions import Decision, DecisionLog

MAX_READERS = 32
MAX_UNREAD = 5_000


class Reader:
    def __init__(self, namespace: str) -> None:
        self._namespace = namespace
        self._unread: deque[Decision] = deque()
        self._room = MAX_UNREAD
        self._news = asyncio.Event()
        self._ending: RpcError | None = None

    def wants(self, decision: Decision) -> bool:
        return self._namespace in ("", decision.namespace)

    def start_with(self, backlog: list[Decision]) -> None:
        self._unread.extend(backlog)
        self._room += len(backlog)

    def offer(self, decision: Decision) -> None:
        if self._ending or not self.wants(decision):
            return
        if len(self._unread) >= self._room:
            why = f"this reader fell {MAX_UNREAD} decisions behind and was dropped; watch again"
            self.end(RpcError(StatusCode.RESOURCE_EXHAUSTED, why))
        else:
            # A copy, because the log's own may gain its violation before it is sent.
            self._unread.append(replace(decision))
            self._news.set()

    def end(self, why: RpcError) -> None:
        self._ending = why
        self._unread.clear()
        self._news.set()

    async def next(self) -> Decision:
        while not self._unread:
            if self._ending:
                raise self._ending
            self._news.clear()
            await self._news.wait()
        return self._unread.popleft()


class Readers:
    def __init__(self, log: DecisionLog) -> None:
        self._log = log
        self._readers: set[Reader] = set()
        self._announce, log.announce = log.announce, self._offer  # the report listens too

    @contextmanager
    def open(self, namespace: str, backlog: int) -> Iterator[Reader]:
        if len(self._readers) >= MAX_READERS:
            raise RpcError(StatusCode.RESOURCE_EXHAUSTED, f"{MAX_READERS} watches are open already")
        reader = Reader(namespace)
        if backlog:
            reader.start_with(list(filter(reader.wants, self._log.entries))[-backlog:])
        self._readers.add(reader)
        try:
            yield reader
        finally:
            self._readers.remove(reader)

    def _offer(self, decision: Decision) -> None:
        self._announce(decision)
        for reader in self._readers:
            reader.offer(decision)

    def close(self) -> None:
        for reader in self._readers:
            reader.end(RpcError(StatusCode.UNAVAILABLE, "the extender is stopping"))
