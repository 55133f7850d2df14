"""Reservations: pods that count on a node before the watch shows them there.

    filter or prioritize          bind                   the watch shows the pod bound, or gone
    ------------------> LIKELY  ------->  BINDING  -------------------------------------------> ends
                        VOLUME               |
                          |                  +-- the API server refused the Binding ----------> ends
                          |                  +-- overdue: the binder reads the pod. Unbound
                          |                      or gone: ends. Bound, or no answer: it stays.
                          +-- filtered again, overdue, or the pod is gone --------------------> ends

WOKEN keeps the room that a pod was woken for from the pods behind it, and ends as LIKELY does.
MOVE outlasts a refusal. It ends when the pod's bind begins, or by time.
BINDING never ends by time alone: behind a stalled watch it is the only record that the pod is there.
"""

from extender.state.cluster import Cluster
from extender.state.pods import Pod, Reservation, ReservationKind

RESERVATION_SECONDS = {
    ReservationKind.WOKEN: 10.0,  # kube-scheduler's longest back-off
    ReservationKind.LIKELY: 2.0,
    ReservationKind.VOLUME: 610.0,  # kube-scheduler waits 600 s for a volume, and gives up silently
    ReservationKind.BINDING: 15.0,  # well past the deadline that the binder gives the API server
}


class Reservations:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

    def __len__(self) -> int:
        return len(self._cluster.reserved)

    def reserve(self, pod: Pod, kind: ReservationKind, node: str, now: float) -> None:
        self.replace(pod, Reservation(kind, node, now + RESERVATION_SECONDS[kind]))

    def replace(self, pod: Pod, reservation: Reservation) -> None:
        """The pod need not be tracked yet."""
        if (tracked := self._cluster.pods.get(pod.info.uid)) is None:
            # No event would end the reservation of a pod that is gone.
            is_gone = pod.info.uid in self._cluster.deleted_with_claims
            if not (is_gone and reservation.kind is ReservationKind.VOLUME):
                pod.reservation = reservation
                self._cluster.track(pod)
        elif not tracked.info.node:
            self._cluster.set_reservation(tracked, reservation)

    def release(self, uid: str, now: float) -> None:
        pod = self._cluster.pods.get(uid)
        if pod is None or pod.reservation is None:
            return
        if pod.watched:
            self._cluster.set_reservation(pod, None)
        else:
            self._cluster.remove_pod(uid, now)

    def expire(self, now: float) -> list[Pod]:
        """End overdue guesses. Returns the overdue bindings, which only the API server can settle."""
        overdue = [pod for pod in self._cluster.reserved if pod.reservation and pod.reservation.until <= now]
        bindings = [pod for pod in overdue if pod.is_binding]
        for pod in overdue:
            if not pod.is_binding:
                self.release(pod.info.uid, now)
        return bindings
