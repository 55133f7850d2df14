"""Reads `workload,day,resource,request,t000..t287`, clean or as a spreadsheet saves it."""

import csv
import gzip
import json
import math
import re
import sys
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import numpy as np
from bs4.dammit import UnicodeDammit

from extender.policy.suggest import printable
from extender.replay.trace import STEPS_PER_DAY, Recording, TraceError, WorkloadKind
from extender.state.samples import CPU, MEMORY

_SAMPLES = [f"t{step:03}" for step in range(STEPS_PER_DAY)]
_NEEDED = ("workload", "day", "resource", *_SAMPLES)
_RESOURCES = {"cpu": CPU, "mem": MEMORY, "memory": MEMORY, "replicas": None}
_KINDS = {"job": WorkloadKind.JOB, "cronjob": WorkloadKind.JOB, "daemonset": WorkloadKind.DAEMON_SET}
_UNITS = (1, 2**20)  # the file has millicores and MiB
_DELIMITERS = ",;\t|"
_MISSING = {"", "-", "na", "n/a", "#n/a", "nan", "null", "none"}
_LINE = re.compile(r"[^\r\n]++(?:\r\n?|\n)?|\r\n?|\n")
_GROUPING = re.compile("[ \u00a0\u202f'\u2019](?=[0-9]{3})")
_EITHER_WAY = re.compile(r"[1-9][0-9]{0,2}[.,][0-9]{3}")
_WITH_MARK = {
    ".": re.compile(
        r"\+?(?:[1-9][0-9]{0,2}(?:,[0-9]{2,3})*,[0-9]{3}|[0-9]*)(?:\.[0-9]*)?(?:[eE][-+]?[0-9]+)?"
    ),
    ",": re.compile(r"\+?(?:[1-9][0-9]{0,2}(?:\.[0-9]{3})+|[0-9]*)(?:,[0-9]*)?(?:[eE][-+]?[0-9]+)?"),
}
MAX_BYTES = 128 * 2**20
_MAX_LINES, _LONGEST_LINE, _MAX_TITLE_LINES = 1_000_000, 2**16, 1000
_MAX_AMOUNT = 1e9
_MAX_REPLICAS = 10_000

_Row = tuple[int, list[str]]  # a line number and its cells


def read_csv(path: Path, decimal_mark: str | None = None) -> dict[str, Recording]:
    """Each workload's recording, in the file's order. Raises TraceError."""
    try:
        return _read(_text_of(path), decimal_mark)
    except (TraceError, csv.Error) as error:
        raise TraceError(f"{path}: {error}") from None


def _text_of(path: Path) -> str:
    try:
        with path.open("rb") as stream:
            data = (gzip.GzipFile(fileobj=stream) if stream.peek(2).startswith(b"\x1f\x8b") else stream).read(
                MAX_BYTES + 1
            )
    except (OSError, EOFError, zlib.error) as error:
        raise TraceError(f"cannot read it: {getattr(error, 'strerror', None) or error}") from None
    if len(data) > MAX_BYTES:
        raise TraceError(f"it is over {MAX_BYTES >> 20} MiB once unpacked; give fewer workloads or days")
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise TraceError("this is a workbook or an archive; save the sheet as CSV")
    return UnicodeDammit(data, [json.detect_encoding(data), "windows-1252"]).unicode_markup or ""


def _lines(text: str) -> Iterator[str]:
    for number, line in enumerate(_LINE.finditer(text), 1):
        if number > _MAX_LINES or line.end() - line.start() > _LONGEST_LINE:
            raise TraceError(
                f"line {number}: the limits are {_MAX_LINES:,} lines of {_LONGEST_LINE:,} characters"
            )
        yield line[0].rstrip("\r\n") + "\n"


def _rows(text: str, delimiter: str) -> Iterator[_Row]:
    reader = csv.reader(_lines(text), delimiter=delimiter, skipinitialspace=True)
    for cells in reader:
        stripped = [sys.intern(cell.strip()) for cell in cells]  # most values recur
        if any(stripped):
            yield reader.line_num, stripped


def _table(text: str) -> tuple[list[str], Iterator[_Row]]:
    """The header and the rows under it. Titles above it are passed over."""
    for delimiter in sorted(_DELIMITERS, key=text[:100_000].count, reverse=True):
        rows = _rows(text.rstrip("\x1a"), delimiter)
        for _, cells in islice(rows, _MAX_TITLE_LINES):
            header = [cell.lower() for cell in cells]
            if "workload" in header and len(header) > 1:
                return header, (row for row in rows if row[1] != cells and not row[1][0].startswith("#"))
    raise TraceError("there is no header; it must read workload,day,resource,request,t000,...,t287")


@dataclass
class _Numbers:
    """Reads numbers with the decimal mark that the file's own cells show."""

    mark: str | None
    _known: dict[str, float] = field(default_factory=dict)

    def learn_mark(self, cells: set[str]) -> None:
        for cell in sorted(_GROUPING.sub("", cell) for cell in cells if not cell.isdecimal()):
            fitting = [mark for mark, form in _WITH_MARK.items() if form.fullmatch(cell)]
            if self.mark is None and len(fitting) == 1:
                self.mark = fitting[0]

    def read(self, cell: str, line: int, column: str) -> float:
        if cell not in self._known:
            self._known[cell] = self._parse(cell, f'line {line}, {column}: "{printable(cell, 30)}"')
        return self._known[cell]

    def _parse(self, cell: str, where: str) -> float:
        if cell.lower() in _MISSING:
            return math.nan
        cell = _GROUPING.sub("", cell)
        if self.mark is None and _EITHER_WAY.fullmatch(cell):
            raise TraceError(f"{where} may be thousands or a fraction; give --decimal-mark . or ,")
        mark = self.mark or "."
        if not _WITH_MARK[mark].fullmatch(cell) or not cell.lstrip("+.,")[:1].isdecimal():
            raise TraceError(f'{where} is not a number from 0 up, with "{mark}" as its decimal mark')
        value = float(cell.replace("," if mark == "." else ".", "").replace(",", "."))
        if value > _MAX_AMOUNT:
            raise TraceError(f"{where} is too large; amounts are millicores and MiB")
        return value


def _read(text: str, decimal_mark: str | None) -> dict[str, Recording]:
    header, unchecked = _table(text)
    for name in (*_NEEDED, "request", "replicas"):
        if header.count(name) > 1 or (name in _NEEDED and name not in header):
            raise TraceError(f"the header must have one column called {name}")
    at = {name: index for index, name in enumerate(header)}
    numeric = [name for name in ("day", "request", "replicas", *_SAMPLES) if name in at]
    last_needed = max(at[name] for name in _NEEDED)
    width = max(at.get(name, 0) for name in (*_NEEDED, *numeric, "kind")) + 1
    rows = []
    for line, cells in unchecked:
        if len(cells) <= last_needed or any(cells[len(header) :]):
            raise TraceError(f"line {line} has {len(cells)} cells, but the header has {len(header)}")
        rows.append((line, cells + [""] * (width - len(cells))))
    numbers, places = _Numbers(decimal_mark), [at[name] for name in numeric]
    numbers.learn_mark({cells[place] for _, cells in rows for place in places})

    recordings: dict[str, Recording] = {}
    for line, cells in rows:
        name, kind = cells[at["workload"]], cells[at["resource"]]
        if not name:
            raise TraceError(f"line {line} names no workload")
        if kind.lower() not in _RESOURCES:
            raise TraceError(
                f'line {line}: the resource is "{printable(kind, 30)}", not cpu, mem or replicas'
            )
        values = {column: numbers.read(cells[at[column]], line, column) for column in numeric}
        recording = recordings.setdefault(name, Recording())
        if "kind" in at:
            recording.kind = _KINDS.get(cells[at["kind"]].lower(), recording.kind)
        _add(recording, _RESOURCES[kind.lower()], values, line)
    if not recordings:
        raise TraceError("there are no rows under the header")
    return recordings


def _add(recording: Recording, resource: int | None, values: dict[str, float], line: int) -> None:
    """`resource` is None for a row that counts pods."""
    day, request, replicas = (values.get(name, math.nan) for name in ("day", "request", "replicas"))
    if not day.is_integer():
        raise TraceError(f"line {line}: the day must be a whole number")
    if not math.isnan(replicas):
        if not replicas.is_integer() or not 1 <= replicas <= _MAX_REPLICAS:
            raise TraceError(f"line {line}: replicas must be a whole number from 1 to {_MAX_REPLICAS}")
        recording.replicas[int(day)] = max(recording.replicas.get(int(day), 0), int(replicas))
    by_day = recording.counts if resource is None else recording.days[resource]
    if int(day) in by_day:
        raise TraceError(f"line {line} repeats an earlier line's workload, day and resource")
    samples = np.array([values[name] for name in _SAMPLES])
    if resource is None and (is_wrong := (samples % 1 > 0) | (samples > _MAX_REPLICAS)).any():
        column = _SAMPLES[is_wrong.argmax()]
        raise TraceError(f"line {line}, {column}: replicas must be a whole number from 0 to {_MAX_REPLICAS}")
    if not np.isnan(samples).all():
        by_day[int(day)] = samples if resource is None else samples * _UNITS[resource]
    if resource is not None and not math.isnan(request):
        recording.requests[resource] = max(recording.requests[resource] or 0, request * _UNITS[resource])
