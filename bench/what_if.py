"""What it costs to answer for the loss of a zone, in a large cluster held in memory."""

import argparse
import asyncio
import resource
import time

from bench import synthetic
from bench.common import positive
from bench.status import _turns, idle_extender
from extender._proto.what_if_pb2 import WhatIfRequest
from extender.runtime.garbage import collect_garbage


async def _measure(nodes: int, pods: int) -> None:
    started = time.process_time()
    extender = idle_extender(nodes, pods, with_rules=True)
    reading, before = time.process_time() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    ready = asyncio.Event()
    collector = asyncio.create_task(collect_garbage(ready))  # as `serve` does
    ready.set()
    await asyncio.sleep(0)
    async with _turns() as turns:
        answer = await extender.what_if.answer(WhatIfRequest(lose_zones=synthetic.ZONES[:1]))
    collector.cancel()
    grown = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    print(f"{nodes:,} nodes, {pods:,} pods: {answer.placed:,} placed, {answer.pending_count:,} left.")
    print(
        f"It took {sum(turns):.1f} s of CPU, {sum(turns) / reading:.2f} times as long as making the cluster."
    )
    print(f"The longest turn of the loop was {1000 * max(turns):.1f} ms.")
    print(f"Peak memory grew by {grown // 1024} MB.")


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench what_if", description=__doc__)
    for flag, default in {"--nodes": 5000, "--pods": 150_000}.items():
        parser.add_argument(flag, type=positive, default=default, help=f"default: {default}")
    options = parser.parse_args(arguments)
    asyncio.run(_measure(options.nodes, options.pods))
