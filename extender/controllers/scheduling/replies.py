"""Writes the replies to filter and prioritize."""

from itertools import compress

import numpy as np
import orjson

from extender._native.wire import Names
from extender.controllers.scheduling.requests import ExtenderArgs
from extender.evaluation.demand import REASONS, Verdict
from extender.evaluation.evaluator import Scores, passing
from extender.placement.placer import Filtered
from extender.placement.steering import INSISTENT_SCORE
from extender.placement.waiting import SMALLEST_SAMPLE

_PASSED = tuple((b"", b"") if verdict.passes else None for verdict in Verdict)
_LISTED = (None, (b"", b""))
_REFUSED = tuple((b"", b":" + orjson.dumps(REASONS[each])) if each in REASONS else None for each in Verdict)
_KEPT_FREE = ((b"", b':"node(s) fit the placeholder, and are left to the pod that it stands for"'),)
_SCORED = tuple((b'{"Host":', b',"Score":%d}' % score) for score in range(INSISTENT_SCORE + 1))
# Unresolvable, because preempting on a node that only we refused never helps the scheduler.
_REFUSALS = b',"FailedAndUnresolvableNodes":{'


def filter_reply(offer: ExtenderArgs, result: Filtered) -> bytes:
    names, verdicts = offer.names, result.verdicts
    # The scheduler reads the reasons only when no node passes, and decoding hundreds would slow it.
    has_reasons = not result.passed or len(names) <= SMALLEST_SAMPLE
    ending = names.join(verdicts, _REFUSALS, _REFUSED, b"}}") if has_reasons else b"}"
    if offer.nodes is None:
        codes, forms = (verdicts, _PASSED) if result.shortlist is None else (result.shortlist, _LISTED)
        return names.join(codes, b'{"NodeNames":[', forms, b"]" + ending)
    kept = passing(verdicts) if result.shortlist is None else result.shortlist
    items = orjson.dumps(list(compress(offer.nodes, kept.tolist())))
    return b'{"Nodes":{"items":%b}%b' % (items, ending)


def placeholder_reply(offer: ExtenderArgs) -> bytes:
    """A placeholder only asks for a node. Were it bound, it would take the room that it asked for."""
    opening = b'{"NodeNames":[]' if offer.nodes is None else b'{"Nodes":{"items":[]}'
    return offer.names.join(np.zeros(len(offer.names), np.uint8), opening + _REFUSALS, _KEPT_FREE, b"}}")


def prioritize_reply(names: Names, scores: Scores) -> bytes:
    return names.join(scores, b"[", _SCORED, b"]")
