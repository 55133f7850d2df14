"""Sorts the nodes into groups by the first rule that refuses them."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from extender._proto import decision_pb2
from extender._proto import explain_pb2 as pb
from extender.evaluation.demand import Verdict
from extender.evaluation.evaluator import passing
from extender.inspection.explain.screening import Screening
from extender.inspection.explain.survey import Survey
from extender.simulation.diagnosis import Reason
from extender.simulation.messages import describe_on_node, describe_reason


class NodeGroup(NamedTuple):
    block: Reason | None  # None for nodes that the stock filters leave
    verdict: Verdict | None  # the extender's, for those nodes
    indices: list[int]  # the best or the nearest first
    alone: int  # how many no other rule refuses


def sort_into_groups(screening: Screening, survey: Survey) -> Iterator[NodeGroup]:
    verdicts = survey.verdicts[survey.offered]
    for verdict in map(Verdict, np.flatnonzero(np.bincount(verdicts)).tolist()):
        indices = survey.best_first(survey.offered[verdicts == verdict])
        yield NodeGroup(None, verdict, indices, 0 if verdict.passes else len(indices))
    is_alone = (survey.block_counts == 1) & (passing(survey.verdicts) | (not survey.is_enforced))
    for block, members in sorted(screening.groups.items(), key=lambda item: -len(item[1])):
        if block is not None:
            positions = np.array(members, np.intp)
            alone = is_alone[positions]
            indices = survey.best_first(positions[alone]) + survey.best_first(positions[~alone])
            yield NodeGroup(block, None, indices, int(alone.sum()))


def group_message(
    group: NodeGroup, screening: Screening, survey: Survey, max_details: int, detailed: Collection[str]
) -> pb.NodeGroup:
    names = screening.names
    message = pb.NodeGroup(
        summary=describe_reason(group.block)
        if group.block
        else survey.describe(group.verdict or Verdict.PASS),
        node_names=[names[index] for index in group.indices],
        refused_by_this_alone=group.alone,
    )
    if group.block:
        message.cause = pb.Cause.Value(f"CAUSE_{group.block.filter.name}")
    elif group.verdict is not None:
        message.cause = pb.CAUSE_NONE if group.verdict.passes else pb.CAUSE_EXTENDER
        message.verdict = decision_pb2.Verdict.Value(f"VERDICT_{group.verdict.name}")
        message.advisory = not (group.verdict.passes or survey.is_enforced)
    shown = (
        [index for index in group.indices if names[index] in detailed]
        if detailed
        else group.indices[:max_details]
    )
    for index in shown:
        node = screening.nodes[index]
        zone = node.info.labels.get(survey.policy.zone_label, "")
        faults = [line for reason in node.blocks for line in describe_on_node(reason, node.info)]
        pool = survey.cluster.settings_on(survey.pod, names[index]).node_pool
        survey.fill(message.details.add(name=names[index], zone=zone, faults=faults, node_pool=pool), index)
    return message
