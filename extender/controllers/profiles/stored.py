"""Keeps the usage profiles in ConfigMaps, each of which holds a share of the workloads.

Format 2: `binaryData.profiles` is zlib over lines of JSON, one for each revision and size of a workload:
[namespace, kind, name, [CPU request, memory request], CPU history, memory history, the rest of its key].
A history is [the last hour's number since 1970, hourly peaks from the oldest to that one, or null].
It has up to a week of them.
Format 1 has two days, lacks the last item, and may have a line for each set of requests that a workload had.
"""

import math
import zlib
from collections.abc import Iterable
from contextlib import suppress

import numpy as np
import orjson

from extender.runtime import paced
from extender.state.cluster import Cluster
from extender.state.fields import Amounts, shared
from extender.state.pods import ProfileKey, WorkloadKey
from extender.state.profiles import HOURS_A_DAY, HOURS_KEPT, RECENT_HOURS, Profile, hour_of
from extender.state.samples import RESOURCES
from extender.usage.plausibility import most_plausible

FORMATS = ("2", "1")
SHARDS = 8
_MAX_BYTES = 900_000  # a ConfigMap holds 1 MiB, and the compressor keeps some back
_MAX_INFLATED_BYTES = 32 << 20


class CorruptCheckpoint(Exception):
    pass


def shard_of(workload: WorkloadKey) -> int:
    return zlib.crc32(f"{workload.namespace}/{workload.name}".encode()) % SHARDS


def bytes_of(key: ProfileKey) -> int:
    """About what its line takes once it is packed."""
    return 400 + len(key.workload.kind) + len(key.workload.name) + len(key.revision)


def _history_of(profile: Profile) -> list[object]:
    peaks = profile.peaks.astype(float)
    # Rounded up to three digits, which compress well. JSON has null for NaN.
    unit = 10 ** np.floor(np.log10(np.fmax(peaks, 100)) - 2)
    # Earlier days are in steps of at most 5% of the usual peak, or a week would not fit.
    step = max(profile.usual_peak / 20, 1)
    tens = 10 ** math.floor(math.log10(step))
    unit[:-RECENT_HOURS] = tens * max(each for each in (1, 2, 5) if each * tens <= step)
    return [
        profile.hour,
        (np.ceil(peaks / unit - 1e-4) * unit + 0.0)[np.isnan(peaks).argmin() :],
    ]


async def encode(cluster: Cluster, keys: Iterable[ProfileKey]) -> bytes:
    """As many of the profiles as fit, from the first."""
    compressor, packed = zlib.compressobj(4), bytearray()
    async for key in paced(keys):
        profiles = cluster.estimates.own_profiles(key)
        if profiles and any(each.hours_seen and each.inherited is None for each in profiles):
            # Until its request has stood for a day, 0 makes the next process start that day again.
            requests = [
                each.request if each.is_established or not each.changed_in else 0 for each in profiles
            ]
            options = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_APPEND_NEWLINE
            line = [*key.workload, [each or 0 for each in requests], *map(_history_of, profiles), key[1:]]
            packed += compressor.compress(orjson.dumps(line, option=options))
            if len(packed) > _MAX_BYTES:
                break
    return bytes(packed + compressor.flush())


async def restore(cluster: Cluster, packed: bytes, now: float) -> None:
    """Adds a checkpoint to what is known. Raises Corrupt after taking all that it could."""
    try:
        lines = zlib.decompressobj().decompress(packed, _MAX_INFLATED_BYTES).splitlines()
    except zlib.error as error:
        raise CorruptCheckpoint(f"it cannot be unpacked: {error}") from None
    unreadable, largest = 0, cluster.nodes.largest_capacity()
    shift = _hours_to_shift(lines[0], hour_of(now)) if lines else 0
    async for line in paced(lines):
        try:
            key, requests, histories = _read_line(line, hour_of(now), shift, largest)
        except (ValueError, TypeError, OverflowError):
            unreadable += 1
            continue
        # A history with no revision belongs to the pods that run now, or else to whichever come next.
        known = cluster.profile_keys(key.workload)
        for owner in [each for each in known if key in (each, ProfileKey(key.workload))] or [key]:
            for resource, hours in zip(RESOURCES, histories, strict=True):
                if hours:
                    cluster.estimates.fill(owner, resource, hours, now, requests[resource])
        cluster.refresh_estimates([key.workload])
    if unreadable:
        raise CorruptCheckpoint(f"{unreadable} of its {len(lines)} workloads cannot be read")


def _hours_to_shift(newest_line: bytes, hour: int) -> int:
    """A checkpoint from the future or from long ago is moved by whole days, since a clock may have jumped."""
    with suppress(ValueError, TypeError, OverflowError, LookupError):
        age = hour - max(int(last) for last, _ in orjson.loads(newest_line)[4:6])
        return 0 if -1 <= age < HOURS_KEPT else age - age % HOURS_A_DAY
    return 0


def _read_line(
    line: bytes, hour: int, shift: int, largest_node: Amounts
) -> tuple[ProfileKey, Amounts, list[list[tuple[int, float]]]]:
    namespace, kind, name, (cpu, memory), of_cpu, of_memory, *rest = orjson.loads(line)
    requests = shared((int(cpu), int(memory)))
    limits = [most_plausible(each, largest_node, request=requests[each]) for each in RESOURCES]
    histories = [
        [
            (number, float(peak))
            for number, peak in enumerate(peaks, int(last) + shift + 1 - len(peaks))
            if peak is not None and 0 <= hour - number < HOURS_KEPT and 0 <= peak <= limit
        ]
        for limit, (last, peaks) in zip(limits, (of_cpu, of_memory), strict=True)
    ]
    key = ProfileKey(shared(WorkloadKey(str(namespace), str(kind), str(name))))
    for revision, images, (cpu_size, memory_size), has_own_estimate in rest:
        size = int(cpu_size), int(memory_size)
        key = ProfileKey(key.workload, str(revision), int(images), size, bool(has_own_estimate))
    return shared(key), requests, histories
