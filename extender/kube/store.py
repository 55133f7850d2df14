"""What must outlive a process, as sections of one ConfigMap. See docs/reference/stored-state.md."""

import asyncio
import gzip
import logging
import math
import zlib
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from pydantic import TypeAdapter

from extender.kube.client import KubeClient
from extender.kube.configmap import MAX_BYTES, StoredConfigMap
from extender.kube.errors import ApiError, KubeError
from extender.kube.paths import ObjectName, object_path
from extender.kube.watch import watch_object
from extender.runtime import Clock, Controller, Metrics, Problems, Retry, Stage
from extender.state.fields import Json
from extender.wording import one_line

log = logging.getLogger(__name__)
T = TypeVar("T")

# etcd stores the whole ConfigMap again at each write, so a larger one is written less often.
BYTES_PER_SECOND = 800
_METADATA_BYTES = 800
_MAX_GAP_SECONDS = 120.0
_MIN_GAP_SECONDS = 0.2
_MAX_PLAIN_BYTES = 4096  # a larger section is compressed
_READ_SECONDS = 2.0
# kube-scheduler gives its lease up as soon as it is told to stop, so the last write comes after that.
_HANDOVER_SECONDS = 2.0

_PROBLEMS = {
    "read": "cannot read the status ConfigMap; going on without what it holds",
    "write": "cannot write the status ConfigMap; a restart would lose the latest status",
    "corrupt": "a section of the status ConfigMap cannot be understood, and is ignored",
    "newer_format": "the status ConfigMap has a format that this release does not know; it is left alone",
    "too_large": "a section is too large for the status ConfigMap, and was not stored",
}


@dataclass(eq=False)
class StoredSection(Generic[T]):
    """One controller's part of the status ConfigMap.

    The store calls `dump` when it writes, and `load` with what another process wrote. Unless the section is
    `shared`, only the leader writes it, and the leader overwrites what others put there.
    """

    name: str
    shape: type[T]
    dump: Callable[[], T | None]
    load: Callable[[T], None]
    shared: bool = False

    def __post_init__(self) -> None:
        self.value: T | None = None  # as it is stored
        self.is_unsaved = self.is_urgent = False
        self.on_unsaved: Callable[[], None] = lambda: None
        self.known: list[bytes | None] = [None]  # the stored JSON, then that of a write in doubt
        self._adapter = TypeAdapter(self.shape)

    def save(self, *, at_once: bool = False) -> None:
        if not self.is_unsaved or at_once > self.is_urgent:
            self.is_unsaved, self.is_urgent = True, at_once
            self.on_unsaved()

    def encode(self, value: T | None) -> bytes | None:
        return None if value is None else self._adapter.dump_json(value, by_alias=True)

    def decode(self, content: bytes | None) -> T | None:
        return self._adapter.validate_json(content) if content else None

    def entries(self, content: bytes | None) -> dict[str, str | bytes | None]:
        if content and len(content) > _MAX_PLAIN_BYTES:
            return {self.name: None, f"{self.name}.gz": gzip.compress(content, 4, mtime=0)}
        return {self.name: content.decode() if content else None, f"{self.name}.gz": None}

    def content(self, entries: Mapping[str, str | bytes]) -> bytes | None:
        found = entries.get(self.name) or entries.get(f"{self.name}.gz")
        return found.encode() if isinstance(found, str) else found and gzip.decompress(found)


class Store(Controller):
    """The status ConfigMap. No problem with it is fatal: each is logged and counted."""

    name = "store"
    starts_at = Stage.STARTED

    def __init__(
        self,
        kube: KubeClient,
        name: ObjectName,
        metrics: Metrics,
        clock: Clock,
        is_leader: Callable[[], bool],
    ) -> None:
        self.config_map = StoredConfigMap(kube, name)
        self.was_read = False  # nothing is written before, and the first `load` must add to what is known
        self._clock = clock
        self._is_leader = is_leader
        self._sections: list[StoredSection[Any]] = []
        self._own_versions: deque[str | None] = deque(maxlen=100)  # the watch may show them late
        self._written_at = self._handing_over_until = -math.inf
        self._has_led = False  # and no other process has written the leader's sections since
        self._patient_until = clock.monotonic() + _READ_SECONDS
        self._conflicts = 0
        self._writing = asyncio.Lock()
        self._problems = Problems(
            log,
            metrics,
            "status_store_faults",
            "Faults in reading or writing the status ConfigMap.",
            _PROBLEMS,
        )
        self._watch = watch_object(kube, object_path("configmaps", *name), self.take, self._note_read_error)

    def add(self, section: StoredSection[T]) -> StoredSection[T]:
        section.on_unsaved = self.wake
        self._sections.append(section)
        return section

    async def run(self) -> None:
        await self._watch.run()

    def waiting_for(self) -> str | None:
        return None if self.was_read or self._clock.monotonic() >= self._patient_until else "the status"

    async def take_over(self) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(
                self._watch.catch_up(), _READ_SECONDS if self.was_read else _MIN_GAP_SECONDS
            )

    def leadership_changed(self, is_leader: bool) -> None:
        self._has_led |= is_leader
        self._handing_over_until = math.inf if is_leader else self._clock.monotonic() + _HANDOVER_SECONDS
        self.wake()

    async def reconcile(self) -> float | Retry | None:
        if not (unsaved := self._unsaved()):
            return None
        gap = min((self._size({}) + _METADATA_BYTES) / BYTES_PER_SECOND, _MAX_GAP_SECONDS)
        is_urgent = any(each.is_urgent for each in unsaved) or not self._is_leader()
        due_at = self._written_at + (_MIN_GAP_SECONDS if is_urgent else gap)
        if (wait := due_at - self._clock.monotonic()) > 0:
            return wait
        async with self._writing:
            return None if await self._write() else Retry(10)

    async def stop(self) -> None:
        async with self._writing:
            if not await self._write() and self._conflicts:
                await self._write()

    def take(self, obj: Json | None) -> None:
        if obj and obj["metadata"]["resourceVersion"] in self._own_versions:
            return
        self.config_map.take(obj)
        if found := self.config_map.unknown_format:
            self._report("newer_format", format=found)
        else:
            changed = [each for each in self._sections if self._read(each)]
            overrules = self.was_read and self._is_leader()
            if not overrules and any(not each.shared for each in changed):
                self._has_led = False
                # What a former leader had not saved gives way to its successor's.
                changed += [each for each in self._sections if each.is_unsaved and each not in changed]
            for section in changed:
                if section.value is not None and (section.shared or not overrules):
                    self._load(section)
                elif not section.shared:
                    section.save()
        if not self.was_read:
            self.was_read = True
            self.wake()

    def _read(self, section: StoredSection[Any]) -> bool:
        """Whether another process changed it."""
        try:
            content = section.content(self.config_map.entries)
            known, section.known = section.known, [content]
            if content != known[0]:
                section.value = section.decode(content)
            return content not in known
        except (ValueError, OSError, EOFError, zlib.error) as error:
            section.value = None
            self._report("corrupt", section=section.name, error=one_line(error, 200))
            return True

    def _load(self, section: StoredSection[Any]) -> None:
        section.is_unsaved &= section.shared or not self.was_read
        try:
            section.load(section.value)
        except Exception as error:  # one section's trouble must not keep the others from theirs
            self._report("corrupt", section=section.name, error=one_line(repr(error), 200))

    def _unsaved(self) -> list[StoredSection[Any]]:
        is_leader = self._is_leader() or (
            self._has_led and self._clock.monotonic() < self._handing_over_until
        )
        return [
            each
            for each in self._sections
            if self.was_read and each.is_unsaved and (each.shared or is_leader)
        ]

    def _size(self, changes: Mapping[str, str | bytes | None]) -> int:
        return sum(len(value) for value in {**self.config_map.entries, **changes}.values() if value)

    async def _write(self) -> bool:
        urgency = {each: each.is_urgent for each in self._unsaved()}
        entries: dict[str, str | bytes | None] = {}
        sent: dict[StoredSection[Any], tuple[Any, bytes | None]] = {}
        for section in urgency:
            section.is_unsaved = section.is_urgent = False
            if found := self.config_map.unknown_format:
                self._report("newer_format", format=found, unsaved=section.name)
                continue
            try:
                content = section.encode(value := section.dump())
            except Exception as error:
                self._report("write", section=section.name, error=one_line(repr(error), 200))
                continue
            if self._size(entries | (own := section.entries(content))) > MAX_BYTES:
                self._report("too_large", section=section.name)
                value, content, own = None, None, section.entries(None)  # an older value would mislead
            entries |= own
            section.known[1:], sent[section] = [content], (value, content)
        if not sent:
            return True
        try:
            has_written = await self.config_map.write(entries)
        except KubeError as error:
            for section in sent:
                section.is_unsaved, section.is_urgent = True, section.is_urgent or urgency[section]
            await self._note_write_error(error)
            return False
        self._conflicts = 0
        for section, (value, content) in sent.items():
            section.value, section.known = value, [content]
        if has_written:
            self._own_versions.append(self.config_map.version)
            self._written_at = self._clock.monotonic()
        return True

    async def _note_write_error(self, error: KubeError) -> None:
        is_conflict = isinstance(error, ApiError) and error.status in (404, 409)
        self._conflicts += is_conflict
        # A 404 that lasts means that the namespace is missing.
        if not is_conflict or self._conflicts > 3:
            self._report("write", error=str(error))
        if is_conflict:
            await self.take_over()

    def _note_read_error(self, error: KubeError | None) -> None:
        if error:
            self._report("read", error=str(error))
            if isinstance(error, ApiError) and error.status == 403:
                self._patient_until = 0

    def _report(self, problem: str, **fields: object) -> None:
        self._problems.report(problem, configmap="/".join(self.config_map.name), **fields)
