"""Runs Python's cycle collector by the clock, because each collection holds the event loop.

By itself it goes by how much the heap has grown. A policy edit replaces objects one for one, so the young
generation would grow unseen, and it adds many that are no garbage, which would start a full collection.
"""

import asyncio
import ctypes
import gc
import platform

_YOUNG_SECONDS = 0.1
_FULL_SECONDS = 600
_TURN_SECONDS = 0.005
# More than a poll holds at once, so that its short-lived objects start no collection.
_OBJECTS_PER_COLLECTION = 20_000
_NEVER = 2**30
_MALLOC_OPTIONS = {-3: 2**19, -1: 2**20, -8: 1}  # M_MMAP_THRESHOLD, M_TRIM_THRESHOLD and M_ARENA_MAX


async def collect_garbage(ready: asyncio.Event) -> None:
    """Runs until it is cancelled."""
    if platform.libc_ver()[0] == "glibc":  # which would keep the memory of a list's pages for good
        for option, value in _MALLOC_OPTIONS.items():
            ctypes.CDLL(None).mallopt(option, value)
    usual = gc.get_threshold()
    gc.set_threshold(100 * _OBJECTS_PER_COLLECTION)  # nearly all that the first lists make is kept
    try:
        await ready.wait()
        gc.freeze()  # or each full collection would walk every pod
        gc.set_threshold(_OBJECTS_PER_COLLECTION, usual[1], _NEVER)
        while True:
            for _ in range(round(_FULL_SECONDS / _YOUNG_SECONDS)):
                await asyncio.sleep(_YOUNG_SECONDS - _TURN_SECONDS)
                await asyncio.sleep(_TURN_SECONDS)  # after a long step, whatever waited for it goes first
                gc.collect(1)
            gc.collect()
    finally:
        gc.set_threshold(*usual)
