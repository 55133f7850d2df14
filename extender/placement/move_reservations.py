"""The rebalancer's reservations, and how the pod that each is made for gets there.

A replacement does not exist before the eviction, so a pod that stands for it has the reservation. The first
new pod of the workload to be filtered takes that over.
"""

import numpy as np

from extender.evaluation.demand import SYSTEM_CRITICAL_PRIORITY, Verdict
from extender.evaluation.evaluator import Verdicts, passing
from extender.placement.steering import is_ours_to_steer
from extender.simulation.simulator import lacks_room
from extender.state.cluster import Cluster
from extender.state.pod_info import PodInfo
from extender.state.pods import Pod, Reservation, ReservationKind, WorkloadKey
from extender.state.reservations import Reservations
from extender.state.table import NodeTable, Rows


def _replacement_uid(workload: WorkloadKey) -> str:
    return "/".join(("expected", *workload))


class MoveReservations:
    def __init__(self, cluster: Cluster, reservations: Reservations) -> None:
        self._cluster, self._reservations = cluster, reservations
        self._uids: set[str] = set()  # UIDs; some may have lost their room since

    def reserved_pods(self) -> list[Pod]:
        found = [
            pod for uid in self._uids if (pod := self._cluster.pods.get(uid)) and pod.has_move_reservation
        ]
        self._uids = {pod.info.uid for pod in found}
        return found

    def reserve(self, pod: Pod, node: str, until: float, source: str = "") -> None:
        self._reservations.replace(pod, Reservation(ReservationKind.MOVE, node, until, source))
        self._uids.add(pod.info.uid)

    def replacement(self, workload: WorkloadKey) -> Pod | None:
        return self._cluster.pods.get(_replacement_uid(workload))

    def future_replacement(self, workload: WorkloadKey, like: PodInfo, name: str) -> Pod:
        """A pod like this one as its controller would make it. It counts once room is kept for it."""
        new = like._replace(
            uid=_replacement_uid(workload),
            name=name,
            scheduler=self._cluster.scheduler_name,
            node="",
            ready=False,
            terminating=False,
            disruption="",
            running_since=None,
            ready_since=None,
        )
        pod = self._cluster.describe(new)
        pod.is_future_replacement = True
        return pod

    def release(self, pod: Pod | None, now: float) -> None:
        if pod and pod.has_move_reservation:
            self._reservations.release(pod.info.uid, now)

    def hand_over(self, pod: Pod, now: float) -> None:
        """Give a pod that is about to be filtered the room that is kept for its workload."""
        replacement = self._uids and pod.workload and self.replacement(pod.workload)
        if not (
            replacement and (room := replacement.reservation) and pod.ours and not pod.has_move_reservation
        ):
            return
        tracked = self._cluster.pods.get(pod.info.uid)
        is_other = pod.info.is_controlled_by("StatefulSet") and pod.info.name != replacement.info.name
        if not is_other and (tracked is None or tracked.is_pending):
            self.release(replacement, now)
            self.reserve(pod, room.node, room.until, room.source)

    def steer(self, pod: Pod, table: NodeTable, rows: Rows, verdicts: Verdicts) -> None:
        """Changes the verdicts. The table must not count the pod."""
        if not self._uids:
            return
        row_of, reserved_pods = self._cluster.nodes.row_of, self.reserved_pods()
        own = next((each.reservation for each in reserved_pods if each.info.uid == pod.info.uid), None)
        # kube-scheduler knows nothing of the requests that are kept, so its own filter lets others have them.
        if pod.info.priority < SYSTEM_CRITICAL_PRIORITY and pod.ours:
            kept = [each.counted_row for each in reserved_pods if each.reservation is not own]
            is_taken = np.isin(rows, np.array(kept)) & lacks_room(pod.info, table)[rows]
            verdicts[is_taken & passing(verdicts)] = Verdict.ROOM_KEPT
        if own is None:
            return
        passes, is_wanted = passing(verdicts), rows != row_of.get(own.source, -2)
        if is_ours_to_steer(self._cluster, pod) and passes[is_own := rows == row_of.get(own.node, -2)].any():
            is_wanted = is_own
        if passes[is_wanted].any():
            verdicts[passes & ~is_wanted] = Verdict.ROOM_KEPT
