"""Puts each move, and each that could not be made, into an Event and the action log."""

from dataclasses import dataclass

from extender.controllers.rebalancing.rules.ledger import Cause, Move
from extender.controllers.rebalancing.rules.progress import FailedMove
from extender.kube.actions import ActionRecorder
from extender.kube.errors import KubeError
from extender.kube.events import Reference
from extender.runtime import Clock
from extender.state.actions import Action
from extender.state.node_info import NodeInfo
from extender.state.node_load import Overload

_REASONS = {Cause.HOT_NODE: "Rebalanced", Cause.ZONE_CAP: "Rebalanced", Cause.MAKE_ROOM: "MadeRoom"}
_REFUSED, _FAILED, _STAYS_HOT = "EvictionRefused", "MoveDidNotHelp", "NodeStaysHot"


@dataclass(eq=False)
class MoveRecorder:
    _actions: ActionRecorder
    _clock: Clock

    def __post_init__(self) -> None:
        self._actions.declare(*_REASONS.values(), _REFUSED, _FAILED, _STAYS_HOT)

    def evicted(self, move: Move, *, dry_run: bool = False) -> None:
        why = move.why
        room = f" Room for its replacement is kept on {move.destination}." if move.destination else ""
        message = f"Evicted {move.pod} from {move.source}, because {why}."
        message += " Its replacement was Ready first." if move.surges else room
        if dry_run:
            to = f" for {move.destination}" if move.destination else ""
            message = f"{move.pod} would leave {move.source}{to}, because {why}."
        self._record(move, _REASONS[move.cause], message, dry_run)

    def refused(self, move: Move, error: KubeError) -> None:
        self._record(move, _REFUSED, f"Could not evict {move.pod} from {move.source}: {error}")

    def failed(self, failure: FailedMove) -> None:
        move = failure.move
        done = "was evicted from" if move.is_evicted else "stays on"
        self._record(
            move,
            _FAILED,
            f"{move.pod} {done} {move.source}, {'but' if move.is_evicted else 'since'} {failure.why}.",
        )

    def stays_hot(self, node: NodeInfo, overload: Overload, why: str) -> None:
        """Once for each time that the node becomes hot."""
        about: Reference = {"apiVersion": "v1", "kind": "Node", "name": node.name, "uid": node.uid}
        message = f"{node.name} has {overload.in_words()}. {why}"
        action = Action(at=self._clock.now(), reason=_STAYS_HOT, message=message, node=node.name)
        self._actions.record(about, action, f"{overload.since:.0f}")

    def _record(self, move: Move, reason: str, message: str, dry_run: bool = False) -> None:
        namespace = move.workload.namespace
        about: Reference = {
            "apiVersion": "v1",
            "kind": "Pod",
            "namespace": namespace,
            "name": move.pod,
            "uid": move.uid,
        }
        action = Action(
            at=self._clock.now(),
            reason=reason,
            message=message,
            dry_run=dry_run,
            namespace=namespace,
            pod=move.pod,
            workload=move.workload,
            node=move.source,
        )
        self._actions.record(about, action, "" if dry_run else str(move.at))
