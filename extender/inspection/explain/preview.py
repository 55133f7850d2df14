"""What the verbs would answer, without the reservations and records that they make."""

import numpy as np

from extender.evaluation.demand import Verdict
from extender.evaluation.evaluator import Evaluator, Scores, Verdicts, passing
from extender.placement.placer import Placer, keep_one_zone
from extender.state.pods import Pod
from extender.state.table import Rows


def rule_verdicts(placer: Placer, evaluator: Evaluator, pod: Pod, rows: Rows) -> Verdicts:
    """Filter's verdicts; in Audit mode, those that it would enforce."""
    tracked = placer.cluster.pods.get(pod.info.uid)
    if tracked and tracked.is_binding and not placer.auditing:
        return np.where(rows == tracked.counted_row, Verdict.PASS, Verdict.BINDING_ELSEWHERE).astype(np.uint8)
    verdicts = evaluator.verdicts(rows)
    placer.move_reservations.steer(pod, evaluator.table, rows, verdicts)
    if not placer.auditing and passing(verdicts).any() and placer.must_choose_zone(pod):
        keep_one_zone(evaluator, rows, verdicts)
    return verdicts


def preview_filter(placer: Placer, pod: Pod, rows: Rows, now: float) -> Verdicts:
    if placer.auditing:
        return np.zeros(len(rows), np.uint8)
    with placer.evaluating(pod, now) as evaluator:
        return rule_verdicts(placer, evaluator, pod, rows)


def preview_scores(placer: Placer, pod: Pod, rows: Rows, now: float) -> Scores:
    with placer.evaluating(pod, now) as evaluator:
        return evaluator.scores(
            rows, np.zeros(len(rows), np.uint8) if placer.auditing else evaluator.verdicts(rows)
        )
