"""Watches the pods' controllers, from the moment that a plan or a released pod first needs them."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from extender.controllers.rebalancing.rules.owners import PATHS, Owners, read_owner
from extender.kube.client import KubeClient
from extender.kube.errors import KubeError
from extender.kube.watch import Watch
from extender.runtime import Controller
from extender.state.fields import Json


@dataclass
class _OwnerSink:
    owners: Owners
    kind: str
    on_listed: Callable[[], None]

    def upsert(self, obj: Json) -> None:
        self.delete(obj)
        if found := read_owner(self.kind, obj):
            self.owners.by_kind[self.kind][obj["metadata"]["namespace"], obj["metadata"]["name"]] = found

    def delete(self, obj: Json) -> None:
        self.owners.by_kind[self.kind].pop((obj["metadata"]["namespace"], obj["metadata"]["name"]), None)

    def retain(self, uids: set[str]) -> None:
        known = self.owners.by_kind[self.kind]
        self.owners.by_kind[self.kind] = {key: each for key, each in known.items() if each.uid in uids}
        self.owners.unread.discard(self.kind)
        self.on_listed()


class OwnerInformer(Controller):
    name = "owners"

    def __init__(self, kube: KubeClient) -> None:
        self.owners = Owners()
        self.owners.unread.update(PATHS)
        self._is_wanted, self._was_read = asyncio.Event(), asyncio.Event()
        self._watches = {
            kind: Watch(kube, path, _OwnerSink(self.owners, kind, self._note), on_error=self._note)
            for kind, path in PATHS.items()
        }

    def start(self) -> bool:
        """Returns whether each kind has been listed, or has failed."""
        self._is_wanted.set()
        return self._was_read.is_set()

    async def wait_until_read(self) -> None:
        self.start()
        await self._was_read.wait()

    def _note(self, error: KubeError | None = None) -> None:
        if all(kind not in self.owners.unread or watch.restarts for kind, watch in self._watches.items()):
            self._was_read.set()

    async def run(self) -> None:
        await self._is_wanted.wait()
        async with asyncio.TaskGroup() as tasks:
            for watch in self._watches.values():
                tasks.create_task(watch.run())
