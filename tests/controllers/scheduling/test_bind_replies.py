"""Replies to a burst of binds go out one for each filter call, and none waits for long."""

import asyncio

import pytest

from extender.controllers.scheduling import bind_replies
from extender.controllers.scheduling.bind_replies import BOUND, BindReplies

FAILED = b'{"Error":"refused"}'


@pytest.fixture
def no_time_limit(monkeypatch):
    monkeypatch.setattr(bind_replies, "LONGEST_DELAY_SECONDS", 3600)


async def run_what_is_ready():
    for _ in range(5):
        await asyncio.sleep(0)


async def finish_together(replies, bodies):
    writes = [asyncio.get_running_loop().create_future() for _ in bodies]
    tasks = [asyncio.create_task(replies.paced(write)) for write in writes]
    await run_what_is_ready()
    for write, body in zip(writes, bodies, strict=True):
        write.set_result((200, body))
    await run_what_is_ready()
    return tasks


async def test_as_many_binds_as_the_scheduler_keeps_connections_are_answered_at_once(no_time_limit):
    assert [task.done() for task in await finish_together(BindReplies(), [BOUND] * 2)] == [True, True]


async def test_each_filter_call_releases_one_success_and_a_failure_never_waits(no_time_limit):
    tasks = await finish_together(replies := BindReplies(), [BOUND, BOUND, FAILED, BOUND])
    assert [task.done() for task in tasks] == [False, False, True, False]
    replies.release_oldest()
    await run_what_is_ready()
    assert [task.done() for task in tasks] == [True, False, True, False]
    tasks[1].cancel()
    replies.release_oldest()
    replies.release_oldest()
    assert await tasks[3] == (200, BOUND)


async def test_the_end_of_a_burst_is_answered_with_no_more_filter_calls():
    tasks = await finish_together(BindReplies(), [BOUND] * 30)
    assert await asyncio.gather(*tasks) == [(200, BOUND)] * 30
