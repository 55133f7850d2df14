"""Puts each move, and each that could not be made, into an Event and the action log."""

from dataclasses import dataclass

from extender.controllers.rebalancing.rules.ledger import Cause, Move
from extender.controllers.rebalancing.rules.progress import FailedMove
from extender.kube.actions import ActionRecorder
from extender.kube.errors import KubeError
from extender.kube.events import Reference
from extender.runtime import Clock
from extender.state.actions import Action

_REASONS = {Cause.HOT_NODE: "Rebalanced", Cause.ZONE_CAP: "Rebalanced", Cause.MAKE_ROOM: "MadeRoom"}
_REFUSED, _FAILED = "EvictionRefused", "MoveDidNotHelp"


@dataclass(eq=False)
class MoveRecorder:
    _actions: ActionRecorder
    _clock: Clock

    def __post_init__(self) -> None:
        self._actions.declare(*_REASONS.values(), _REFUSED, _FAILED)

    def evicted(self, move: Move, why: str, *, dry_run: bool = False) -> None:
        room = f" Room for its replacement is kept on {move.destination}." if move.destination else ""
        message = f"Evicted {move.pod} from {move.source}, because {why}.{room}"
        if dry_run:
            to = f" for {move.destination}" if move.destination else ""
            message = f"{move.pod} would leave {move.source}{to}, because {why}."
        self._record(move, _REASONS[move.cause], message, dry_run)

    def refused(self, move: Move, error: KubeError) -> None:
        self._record(move, _REFUSED, f"Could not evict {move.pod} from {move.source}: {error}")

    def failed(self, failure: FailedMove) -> None:
        move = failure.move
        self._record(move, _FAILED, f"{move.pod} was evicted from {move.source}, but {failure.why}.")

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
        self._actions.record(about, action)
