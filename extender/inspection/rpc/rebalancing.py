"""The rebalancer's plan as a message."""

from extender._proto import rebalance_pb2 as pb
from extender.controllers.rebalancing.controller import Rebalancer
from extender.controllers.rebalancing.rules.eligibility import evicts
from extender.controllers.rebalancing.rules.ledger import Move
from extender.state.node_load import NodeLoad

_MAX_HOT_NODES = 100


async def plan_message(rebalancer: Rebalancer, node_load: NodeLoad) -> pb.PlanRebalanceResponse:
    plan = await rebalancer.preview()
    hot = [each for node, each in node_load.overloads.items() if node in plan.unhelped]
    return pb.PlanRebalanceResponse(
        evicts=evicts(plan.cluster.policy),
        moves=[_move(move, move.why) for step in plan.steps for move in step.moves],
        under_way=[_move(move) for move in plan.ledger.moves if not move.is_done],
        hot_nodes=[
            pb.HotNode(node=each.node, load=each.in_words(), why=plan.unhelped[each.node])
            for each in sorted(hot, key=lambda each: each.ceiling - each.share)[:_MAX_HOT_NODES]
        ],
    )


def _move(move: Move, why: str = "") -> pb.Move:
    namespace, kind, name = move.workload
    return pb.Move(
        namespace=namespace,
        pod=move.pod,
        workload=f"{kind}/{name}",
        source=move.source,
        destination=move.destination,
        cause=move.cause,
        why=why,
        surges=move.surges,
    )
