"""Simulated kubelets: a bound pod runs at once, and a deleted one takes its whole grace period to end."""

import threading
import time

from extender.lab.client import Client, Json, path_of
from extender.lab.errors import LabApiError
from extender.lab.informer import Informer
from extender.quantity import format_time, parse_time

# An annotation for a pod whose status its creator writes.
MANUAL = "lab.slo-extender.io/manual-status"
_CONDITIONS = ("PodScheduled", "PodReadyToStartContainers", "Initialized", "ContainersReady", "Ready")
# The pod is gone, or has changed and will be seen again.
_OVERTAKEN = (404, 409)


class Kubelets:
    def __init__(self, api: Client) -> None:
        self._api = api
        self._endings: dict[str, threading.Timer] = {}
        self.pods = Informer(api, "Pod", self._sync)

    def close(self) -> None:
        self.pods.close()
        for timer in list(self._endings.values()):
            timer.cancel()

    def _sync(self, pod: Json) -> None:
        metadata = pod["metadata"]
        if not pod["spec"].get("nodeName"):
            return
        path = path_of("Pod", metadata["name"], metadata["namespace"])
        if "deletionTimestamp" in metadata:
            if metadata.get("deletionGracePeriodSeconds"):
                self._end_in(parse_time(metadata["deletionTimestamp"]) - time.time(), path, metadata["uid"])
        elif pod["status"]["phase"] == "Pending" and MANUAL not in metadata.get("annotations", {}):
            guard = {"resourceVersion": metadata["resourceVersion"]}
            # In the cache at once: no sample taken after its start time may leave the pod out,
            # however far the watch lags. If the write is overtaken, the next event replaces this.
            status = _running(pod)
            pod["status"] |= status
            try:
                self._api.request("PATCH", f"{path}/status", {"metadata": guard, "status": status})
            except LabApiError as error:
                if error.status not in _OVERTAKEN:
                    raise

    def _end_in(self, seconds: float, path: str, uid: str) -> None:
        if earlier := self._endings.get(uid):
            earlier.cancel()
        timer = self._endings[uid] = threading.Timer(seconds, self._end, (path, uid))
        timer.daemon = True
        timer.start()

    def _end(self, path: str, uid: str) -> None:
        self._endings.pop(uid, None)
        try:
            self._api.request("DELETE", path, {"gracePeriodSeconds": 0, "preconditions": {"uid": uid}})
        except LabApiError as error:
            # Without an answer the watch has broken too, and the next list brings the pod back here.
            if error.status not in (0, *_OVERTAKEN):
                raise


def _running(pod: Json) -> Json:
    now = format_time(time.time())

    def container_status(container: Json, runs: bool) -> Json:
        finished = {"exitCode": 0, "reason": "Completed", "startedAt": now, "finishedAt": now}
        return {
            "name": container["name"],
            "image": container["image"],
            "imageID": container["image"],
            "ready": True,
            "started": runs,
            "restartCount": 0,
            "state": {"running": {"startedAt": now}} if runs else {"terminated": finished},
        }

    return {
        "phase": "Running",
        "startTime": now,
        "conditions": [{"type": name, "status": "True", "lastTransitionTime": now} for name in _CONDITIONS],
        "containerStatuses": [container_status(container, True) for container in pod["spec"]["containers"]],
        "initContainerStatuses": [
            container_status(container, container.get("restartPolicy") == "Always")
            for container in pod["spec"].get("initContainers", [])
        ],
    }
