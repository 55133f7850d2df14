"""Bursts and churn on the lab under seeded faults, evaluated by an independent checker."""

import os
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path

from bench.chaos.run import API_SERVER_FLAGS, Outcome, Run
from bench.chaos.schedule import KINDS, draw_schedule
from bench.common import Progress, Table, argument_parser, positive, report
from extender.lab.cluster import Lab

_INVARIANTS = {
    "history": "the history has no gap",
    "cap": "no bind took a group over its cap",
    "ceiling": "no pod was bound over its ceiling",
    "replacement": "no pod claimed a predecessor that it may not replace",
    "placed": "every pod that can be placed is placed",
    "eviction": "no pod was evicted without a destination, or past a PDB or a rate limit",
    "placeholder": "no placeholder was bound, and there were never too many",
    "adoption": "the webhook refused no pod, and left none unadopted without a warning",
    "leak": "no reservation, placeholder, released pod, label or annotation is left behind",
    "memory": "memory grows no faster than its bounded logs",
    "crash": "no extender crashed or logged an exception",
}
_SHOWN_OF_EACH = 5


def main(argv: Sequence[str]) -> None:
    parser = argument_parser("chaos", __doc__)
    parser.add_argument("--placements", type=positive, default=10_000, help="at least this many (10000)")
    parser.add_argument("--faults", type=positive, default=50, help=f"{len(KINDS)} is one of each kind (50)")
    parser.add_argument(
        "--kinds",
        nargs="+",
        choices=KINDS,
        default=list(KINDS),
        metavar="KIND",
        help=f"of {', '.join(KINDS)}",
    )
    parser.add_argument("--seed", type=int, default=1, help="of the faults, pods and loads (1)")
    parser.add_argument("--logs", type=Path, metavar="FOLDER", help="keep every process's log here")
    options = parser.parse_args(argv)
    schedule = draw_schedule(options.placements, options.faults, options.seed, options.kinds)
    # The cluster is small, so Go's programs can trade memory for a shorter run.
    os.environ.setdefault("GOGC", "400")
    with (
        Progress(options.placements) as progress,
        Lab(options.logs, api_server_flags=API_SERVER_FLAGS) as lab,
        ExitStack() as cleanup,
    ):
        progress.show("starting two replicas")
        outcome = Run(lab, cleanup, options.seed, progress).carry_out(options.placements, schedule)
    result = asdict(outcome) | {
        "seed": options.seed,
        "schedule": [fault._asdict() for fault in schedule],
        "bytes_per_placement": {name: each._asdict() for name, each in outcome.bytes_per_placement.items()},
        "findings": [finding._asdict() for finding in outcome.findings],
    }
    report(result, _tables(outcome, options.seed), options.json)
    if outcome.findings:
        sys.exit(1)


def _tables(outcome: Outcome, seed: int) -> Iterator[Table]:
    yield Table("Faults", ["kind", "times"], list(outcome.faults.items()))
    yield Table("What the faults did", ["effect", "times"], list(outcome.effects.items()))
    yield Table("How hard the rules were pressed", ["case", "times"], list(outcome.exercised.items()))
    growth = [
        (name, *("too few placements to say" if each is None else f"{each:.0f}" for each in phases))
        for name, phases in outcome.bytes_per_placement.items()
    ]
    yield Table(
        "Bytes of memory a placement", ["extender", "while its logs fill", "once they are full"], growth
    )
    found = Counter(finding.invariant for finding in outcome.findings)
    counts: dict[str, int | str] = {**dict.fromkeys(_INVARIANTS, 0), **found}
    skipped = [] if outcome.is_complete else ["placed", "leak"]
    if any(each.filling is None for each in outcome.bytes_per_placement.values()):
        skipped.append("memory")
    counts |= {name: "not evaluated" for name in skipped if not found[name]}
    title = f"{outcome.placements} placements in {outcome.seconds:.0f} s, seed {seed}"
    rows = [(_INVARIANTS.get(name, name), count) for name, count in counts.items()]
    yield Table(title, ["invariant", "findings"], rows)
    if outcome.findings:
        of_each = ([each for each in outcome.findings if each.invariant == name] for name in found)
        first = [finding for findings in of_each for finding in findings[:_SHOWN_OF_EACH]]
        yield Table("The first findings", ["invariant", "detail"], first)
