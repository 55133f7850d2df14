"""Follows each move to its end, keeps its room meanwhile, and judges whether it helped.

    stored --> evicted --> its pod is gone --> the replacement is Ready --> a new sample: did it help?
       |                                  \\--> MOVE_SECONDS pass: it failed
       +-- nothing shows an eviction: forgotten

All of this is read from the cluster, so a new leader goes on where the last one stopped.
"""

from collections.abc import Iterator
from typing import NamedTuple

from extender.controllers.rebalancing.rules.ledger import Cause, Ledger, Move, key_of, key_of_waiting
from extender.placement.placer import Placer
from extender.state.node_load import NodeLoad, Overload
from extender.state.pods import Pod
from extender.wording import duration

MOVE_SECONDS = 600.0
_EVICTION_SECONDS, _PLACEMENT_SECONDS = 30.0, 60.0
_MIN_SIGNAL_FALL = 0.1
_NOISE = 0.02  # of a node. A smaller rise is not new load
# How long room is kept once the evicted pod is gone. A waiting pod also needs the node's next sample.
KEPT_SECONDS = {Cause.HOT_NODE: 60.0, Cause.ZONE_CAP: 60.0, Cause.MAKE_ROOM: 300.0}


class FailedMove(NamedTuple):
    move: Move
    why: str


class Progress:
    def __init__(self, placer: Placer, node_load: NodeLoad) -> None:
        self._cluster, self._reservations, self._node_load = (
            placer.cluster,
            placer.move_reservations,
            node_load,
        )

    def advance(self, ledger: Ledger, now: float) -> list[FailedMove]:
        failures = [
            FailedMove(move, why) for move in list(ledger.moves) if (why := self._follow(ledger, move, now))
        ]
        failures += self._evaluate(ledger, now)
        ledger.forget_old(self._cluster.policy.rebalance, now)
        ledger.origins = {uid: node for uid, node in ledger.origins.items() if uid in self._cluster.pods}
        return failures

    def reserve(self, move: Move, now: float) -> None:
        if move.cause is Cause.MAKE_ROOM:
            self._note_making_room(move, True)
        gone_at = now if move.gone_at is None else move.gone_at
        until = min(gone_at + KEPT_SECONDS[move.cause], move.at + MOVE_SECONDS)
        pod = self._successor(move) or self._describe_replacement(move)
        self._reservations.release(self._future_replacement(move), now)
        if pod and now < until and (pod.is_pending or pod.is_future_replacement) and not pod.is_binding:
            node, source = (move.destination, move.source) if move.destination else (move.source, "")
            self._reservations.reserve(pod, node, until, source)

    def release(self, move: Move, now: float) -> None:
        for pod in (self._future_replacement(move), self._successor(move)):
            self._reservations.release(pod, now)
        if move.cause is Cause.MAKE_ROOM and not move.is_evicted:
            self._note_making_room(move, False)

    def _note_making_room(self, move: Move, makes_room: bool) -> None:
        """Otherwise the evicted pod's replacement would take the room back at once."""
        if pod := self._cluster.pods.get(move.uid):
            pod.makes_room = makes_room
        if makes_room:
            self._cluster.predecessors.forget(move.workload, move.uid)

    def _follow(self, ledger: Ledger, move: Move, now: float) -> str:
        old = self._cluster.pods.get(move.uid)
        move.is_evicted |= old is None or old.info.terminating
        if old is None and move.gone_at is None:
            move.gone_at = now
        if move.is_done:
            return ""
        successor, limits = self._successor(move), self._cluster.policy.rebalance
        is_released = old in self._cluster.released
        # Its workload was deleted or scaled in, or the room that was kept for it has gone.
        has_destination = (node := self._cluster.nodes.get(move.destination)) and node.info
        is_void = (
            old is None and successor is None and (move.surges or (move.destination and not has_destination))
        )
        if is_void or (not (move.is_evicted or is_released) and now - move.at >= _EVICTION_SECONDS):
            self.release(move, now)
            ledger.moves.remove(move)
            return ""
        if move.cause is Cause.MAKE_ROOM:
            move.is_done = successor is None or not successor.is_pending
            key, why = move.source, "the pod that it made room for is still Pending"
        else:
            move.is_done = (
                successor is not None and successor.info.ready and (move.is_evicted or not move.surges)
            )
            key, why = key_of(move.workload), f"its replacement is not Ready after {duration(MOVE_SECONDS)}"
            if successor and successor.info.ready and successor.info.node == move.source:
                move.is_done, why = False, "its replacement came back to the same node"
            elif successor and move.is_done:
                ledger.origins[successor.info.uid] = move.source
        has_failed = bool(
            move.destination and successor and successor.info.ready and successor.info.node == move.source
        )
        # The old pod still runs, so giving up costs nothing, and frees the room and the move's turn.
        if is_released and not move.is_evicted and now - move.at >= _PLACEMENT_SECONDS:
            if successor is None:
                has_failed, why = True, "its ReplicaSet has made no replacement"
            elif successor.is_pending and successor.info.unschedulable and not successor.is_binding:
                has_failed, why = True, "no node can take its replacement"
        if move.is_done:
            self.release(move, now)
        elif has_failed or now - move.at >= MOVE_SECONDS:
            self.release(move, now)
            ledger.moves.remove(move)
            if move.cause is Cause.MAKE_ROOM and successor:
                ledger.back_off(key_of_waiting(successor), limits, now)
            return f"{why}. The next try is in {duration(ledger.back_off(key, limits, now))} at the earliest"
        else:
            self.reserve(move, now)
        return ""

    def _evaluate(self, ledger: Ledger, now: float) -> Iterator[FailedMove]:
        """A node's moves are judged together, by the first sample that can no longer hold their pods."""
        for source in dict.fromkeys(move.source for move in ledger.moves):
            moves = [move for move in ledger.moves if move.source == source]
            if not all(move.is_done and self._has_settled(move, now) for move in moves):
                continue
            ledger.moves = [move for move in ledger.moves if move.source != source]
            for move in moves:
                ledger.backoffs.pop(key_of(move.workload), None)
            overload, first = self._node_load.overloads.get(source), moves[0]
            if first.cause is Cause.HOT_NODE and overload and _is_as_hot(overload, moves):
                seconds = ledger.back_off(source, self._cluster.policy.rebalance, now)
                yield FailedMove(
                    first, f"the node's load did not fall. It is left alone for {duration(seconds)}"
                )
            else:
                ledger.backoffs.pop(source, None)

    def _has_settled(self, move: Move, now: float) -> bool:
        node, warm_up = self._cluster.nodes.get(move.source), self._cluster.policy.utilization.warm_up
        if node is None or node.info is None or now - move.at >= 2 * MOVE_SECONDS + warm_up:
            return True
        sampled_at = self._cluster.nodes.table.sampled_at[:, node.row].min()
        return move.gone_at is not None and bool(sampled_at > move.gone_at + warm_up)

    def _successor(self, move: Move) -> Pod | None:
        """The pod that the room is for, once it exists."""
        if move.cause is Cause.MAKE_ROOM:
            return self._cluster.pods.get(move.waiting_uid)
        others = [
            pod
            for pod in self._cluster.pods_of(move.workload)
            if pod.info.uid != move.uid and not (pod.info.terminating or pod.is_future_replacement)
        ]
        if len(others) < move.replicas:
            return None
        return max(
            others,
            key=lambda pod: (
                pod.has_move_reservation,
                pod.replaces == move.uid,
                not pod.info.ready,
                pod.stage_since,
            ),
        )

    def _future_replacement(self, move: Move) -> Pod | None:
        return self._reservations.replacement(move.workload) if move.destination else None

    def _describe_replacement(self, move: Move) -> Pod | None:
        """After a failover the evicted pod may be gone, and then a sibling shows what is to come."""
        like = self._future_replacement(move) or self._cluster.pods.get(move.uid)
        like = like if like and like.workload else next(iter(self._cluster.pods_of(move.workload)), None)
        if like is None or not move.destination:
            return None
        new = self._reservations.future_replacement(move.workload, like.info, move.pod)
        new.expected = new.expected._replace(estimate=move.estimate, unstated_estimate=move.estimate)
        return new


def _is_as_hot(overload: Overload, moves: list[Move]) -> bool:
    first = moves[0]
    if first.signal is not None:
        return overload.signal is not None and overload.signal.value > (1 - _MIN_SIGNAL_FALL) * first.signal
    # Load that rose is new load. Load that stayed was not the pods', or another pod took it up.
    margin = sum(move.relief for move in moves) / 4
    return overload.resource == first.resource and -margin < overload.share - first.load < max(margin, _NOISE)
