"""Room that the rebalancer keeps on a node, and how the pod that it is kept for gets there.

A replacement does not exist before the eviction, so an expected pod holds its room meanwhile. The first new
pod of the workload to be filtered takes that room over.
"""

import numpy as np

from extender.evaluation.demand import SYSTEM_CRITICAL_PRIORITY, Verdict
from extender.evaluation.evaluator import Verdicts, passing
from extender.placement.steering import is_ours_to_steer
from extender.simulation.simulator import lacks_room
from extender.state.cluster import Cluster
from extender.state.pod_info import PodInfo
from extender.state.pods import Pod, WorkloadKey
from extender.state.reservations import Reservations
from extender.state.table import NodeTable, Rows


def _expected_uid(workload: WorkloadKey) -> str:
    return "/".join(("expected", *workload))


class KeptRoom:
    def __init__(self, cluster: Cluster, reservations: Reservations) -> None:
        self._cluster, self._reservations = cluster, reservations
        self._holders: set[str] = set()  # UIDs; some may have lost their room since

    def holders(self) -> list[Pod]:
        found = [pod for uid in self._holders if (pod := self._cluster.pods.get(uid)) and pod.has_kept_room]
        self._holders = {pod.info.uid for pod in found}
        return found

    def keep(self, pod: Pod, node: str, until: float, source: str = "") -> None:
        self._reservations.keep(pod, node, until, source)
        self._holders.add(pod.info.uid)

    def expected(self, workload: WorkloadKey) -> Pod | None:
        return self._cluster.pods.get(_expected_uid(workload))

    def expect(self, workload: WorkloadKey, like: PodInfo, name: str) -> Pod:
        """A pod like this one as its controller would make it. It counts once room is kept for it."""
        new = like._replace(
            uid=_expected_uid(workload),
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
        pod.is_expected = True
        return pod

    def release(self, pod: Pod | None, now: float) -> None:
        if pod and pod.has_kept_room:
            self._reservations.release(pod.info.uid, now)

    def hand_over(self, pod: Pod, now: float) -> None:
        """Give a pod that is about to be filtered the room that is kept for its workload."""
        expected = self._holders and pod.workload and self.expected(pod.workload)
        if not (expected and (room := expected.reservation) and pod.ours and not pod.has_kept_room):
            return
        tracked = self._cluster.pods.get(pod.info.uid)
        is_other = pod.info.is_controlled_by("StatefulSet") and pod.info.name != expected.info.name
        if not is_other and (tracked is None or tracked.is_pending):
            self.release(expected, now)
            self.keep(pod, room.node, room.until, room.source)

    def steer(self, pod: Pod, table: NodeTable, rows: Rows, verdicts: Verdicts) -> None:
        """Changes the verdicts. The table must not count the pod."""
        if not self._holders:
            return
        row_of, holders = self._cluster.nodes.row_of, self.holders()
        own = next((each.reservation for each in holders if each.info.uid == pod.info.uid), None)
        # kube-scheduler knows nothing of the requests that are kept, so its own filter lets others have them.
        if pod.info.priority < SYSTEM_CRITICAL_PRIORITY and pod.ours:
            kept = [each.counted_row for each in holders if each.reservation is not own]
            is_taken = np.isin(rows, np.array(kept)) & lacks_room(pod.info, table)[rows]
            verdicts[is_taken & passing(verdicts)] = Verdict.ROOM_KEPT
        if own is None:
            return
        passes, is_wanted = passing(verdicts), rows != row_of.get(own.source, -2)
        if is_ours_to_steer(self._cluster, pod) and passes[is_own := rows == row_of.get(own.node, -2)].any():
            is_wanted = is_own
        if passes[is_wanted].any():
            verdicts[passes & ~is_wanted] = Verdict.ROOM_KEPT
