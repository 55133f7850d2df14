"""Bindings wait for a batch only in a burst."""

import asyncio

import pytest

from extender.controllers.scheduling.batches import Batches
from tests.support.servers import eventually


@pytest.fixture
async def timers(monkeypatch):
    """The timers that were set, which run only when the test calls them."""
    due = []
    monkeypatch.setattr(asyncio.get_running_loop(), "call_later", lambda _, *call: due.append(call))
    yield due
    monkeypatch.undo()


async def test_writes_that_follow_one_another_never_wait(timers):
    batches = Batches(has_backlog=lambda: True)
    for _ in range(10):
        async with batches.writing():
            await asyncio.sleep(0)
    assert not timers


async def test_writes_that_overlap_go_together_until_a_batch_is_small(timers):
    batches, written = Batches(has_backlog=lambda: True), []

    async def write(number):
        async with batches.writing():
            written.append(number)
            await asyncio.sleep(0)

    async def written_before_the_timer(numbers):
        written.clear()
        writes = asyncio.gather(*map(write, numbers))
        for _ in range(5):
            await asyncio.sleep(0)
        early = list(written)
        release, batch = timers.pop()
        release(batch)
        await writes
        assert written == numbers
        return early

    assert await written_before_the_timer([1, 2, 3, 4, 5]) == [1]
    assert await written_before_the_timer([6]) == []
    await write(7)
    assert not timers


async def test_the_last_pod_takes_its_batch_along_and_leaves_the_next_burst_its_own_timer(timers):
    to_come, written, may_end = [1, 2, 3, 4, 5], [], asyncio.Event()
    batches = Batches(has_backlog=lambda: bool(to_come))

    async def write(number):
        to_come.remove(number)
        async with batches.writing():
            written.append(number)
            await may_end.wait()

    async def settled():
        for _ in range(5):
            await asyncio.sleep(0)
        return sorted(written)

    writes = [asyncio.create_task(write(number)) for number in (1, 2, 3, 4)]
    assert await settled() == [1]
    writes.append(asyncio.create_task(write(5)))
    assert await settled() == [1, 2, 3, 4, 5]

    to_come += [6, 7]
    writes.append(asyncio.create_task(write(6)))
    await settled()
    for (release, batch), last in zip(list(timers), (5, 6), strict=True):
        release(batch)
        assert (await settled())[-1] == last
    may_end.set()
    await asyncio.gather(*writes)


@pytest.mark.parametrize(("queue_seconds", "at_once"), [(3600, 16), (0, 60)])
async def test_a_burst_takes_turns_until_slow_writes_have_held_it_up(monkeypatch, queue_seconds, at_once):
    monkeypatch.setattr("extender.controllers.scheduling.batches._LONGEST_QUEUE_SECONDS", queue_seconds)
    batches = Batches(has_backlog=lambda: False)

    async def write(begun, may_end):
        async with batches.writing():
            begun.append(True)
            await may_end.wait()

    async def begun_before_any_ends():
        begun, may_end = [], asyncio.Event()
        writes = asyncio.gather(*(write(begun, may_end) for _ in range(60)))
        await eventually(lambda: len(begun) >= at_once)
        early = len(begun)
        may_end.set()
        await writes
        assert len(begun) == 60
        return early

    assert [await begun_before_any_ends(), await begun_before_any_ends()] == [at_once] * 2
