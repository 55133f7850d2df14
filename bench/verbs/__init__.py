"""Filter plus prioritize for one pod: in process beside plain Python, and over HTTP beside an idle handler.

In process both verbs get every name. Over HTTP prioritize gets those that filter passed.
"""

import asyncio
import os
import signal
import statistics
import sys
import time
from collections.abc import Awaitable, Sequence
from contextlib import closing
from dataclasses import dataclass

import orjson

from bench.common import Progress, Spread, Table, argument_parser, positive, report
from bench.connection import Connection, offer_body
from bench.verbs.baseline import PlainVerbs
from bench.verbs.prepared import PodKind, offers, prepared_placer, unbinding_verbs
from extender.lab.client import fetch
from extender.lab.servers import ServerProcess
from extender.lab.workspace import Workspace

_PODS_PER_ROUND_IN_PROCESS = 3


@dataclass(frozen=True)
class Comparison:
    names: int
    pod: PodKind
    ours_us: Spread
    other_us: Spread
    ratio: Spread


def main(argv: list[str]) -> None:
    parser = argument_parser("verbs", __doc__)
    parser.add_argument("--names", type=positive, nargs="+", default=[500, 5000])
    parser.add_argument("--rounds", type=positive, default=15)
    arguments = parser.parse_args(argv)
    inside: list[Comparison] = []
    outside: list[Comparison] = []
    with Progress(3 * len(arguments.names) * arguments.rounds) as progress:
        for names in arguments.names:
            progress.show(f"{names} names, in process")
            inside.append(asyncio.run(_in_process(names, arguments.rounds, progress)))
            progress.show(f"{names} names, over HTTP")
            outside += _over_http(names, arguments.rounds, progress)
    tables = [
        _table("In process, with the same answers", "Python", "Python / ours", inside),
        _table("Over HTTP", "idle handler", "ours / idle", outside),
    ]
    report({"in_process": inside, "over_http": outside}, tables, arguments.json)


def _table(title: str, other: str, ratio: str, results: Sequence[Comparison]) -> Table:
    rows = [
        [each.names, each.pod, f"{each.ours_us:.0f}", f"{each.other_us:.0f}", each.ratio] for each in results
    ]
    return Table(title, ["names", "pod", "ours, µs", f"{other}, µs", ratio], rows)


def _median_us(seconds: Sequence[float]) -> float:
    return 1e6 * statistics.median(seconds)


async def _in_process(names: int, rounds: int, progress: Progress) -> Comparison:
    kind = PodKind.CHOOSY  # the baseline makes no shortlist
    placer, bodies = prepared_placer(names), offers(names, kind)
    verbs, plain = unbinding_verbs(placer), PlainVerbs(placer.cluster)
    ours, theirs = [], []
    for body in bodies[-2:]:  # to warm up
        await _ready(verbs.filter(body))
    for _ in range(rounds):
        our_times, their_times = [], []
        for body in bodies[:_PODS_PER_ROUND_IN_PROCESS]:
            started = time.perf_counter()
            expected = plain.filter(body, time.time()), plain.prioritize(body, time.time())
            between = time.perf_counter()
            answers = await _ready(verbs.filter(body)), await _ready(verbs.prioritize(body))
            placer.count_guess(time.time())  # as the next filter would, with no bind between
            our_times.append(time.perf_counter() - between)
            their_times.append(between - started)
            placer.reservations.release(orjson.loads(body)["Pod"]["metadata"]["uid"], time.time())
            _check_same(answers, expected)
        ours.append(_median_us(our_times))
        theirs.append(_median_us(their_times))
        progress.advance()
    return Comparison(names, kind, Spread.of(ours), Spread.of(theirs), Spread.of_ratios(theirs, ours))


async def _ready(answer: bytes | Awaitable[bytes]) -> bytes:
    return answer if isinstance(answer, bytes) else await answer


def _check_same(answers: tuple[bytes, bytes], expected: tuple[bytes, bytes]) -> None:
    passed, scores = map(orjson.loads, answers)
    expected_passed, expected_scores = map(orjson.loads, expected)
    if passed["NodeNames"] != expected_passed["NodeNames"] or scores != expected_scores:
        raise RuntimeError("the kernels and the Python baseline gave different answers")
    if not passed["NodeNames"]:
        raise RuntimeError("no node passed, so nothing was scored")


def _over_http(names: int, rounds: int, progress: Progress) -> list[Comparison]:
    with Workspace() as workspace:
        ours, other = (_start_server(workspace, kind, names) for kind in ("ours", "idle"))
        with closing(Connection(ours.port)) as product, closing(Connection(other.port)) as idle:
            return [
                _compare(ours.process.pid, product, idle, names, kind, rounds, progress) for kind in PodKind
            ]


def _compare(
    pid: int,
    product: Connection,
    idle: Connection,
    names: int,
    kind: PodKind,
    rounds: int,
    progress: Progress,
) -> Comparison:
    bodies = [(body, _follow_up(body, product.call("filter", body)[1])) for body in offers(names, kind)]
    ours, theirs = [], []
    for _ in range(rounds):
        os.kill(pid, signal.SIGUSR1)  # forgets the last round's reservations
        ours.append(_time_pods(product, bodies))
        theirs.append(_time_pods(idle, bodies))
        progress.advance()
    return Comparison(names, kind, Spread.of(ours), Spread.of(theirs), Spread.of_ratios(ours, theirs))


def _follow_up(body: bytes, reply: bytes) -> bytes:
    return offer_body(orjson.loads(body)["Pod"], orjson.loads(reply)["NodeNames"])


def _time_pods(connection: Connection, bodies: Sequence[tuple[bytes, bytes]]) -> float:
    call = connection.call
    return _median_us([call("filter", offer)[0] + call("prioritize", passed)[0] for offer, passed in bodies])


def _start_server(workspace: Workspace, kind: str, names: int) -> ServerProcess:
    port = workspace.free_port()
    process = workspace.start(kind, [sys.executable, "-m", "bench.verbs.server", kind, str(port), str(names)])
    process.wait_until(lambda: fetch(port, "/filter")[0] == 405, timeout=600)
    return ServerProcess(process, port)
