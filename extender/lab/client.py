"""A small synchronous JSON client for the lab's API server."""

import http.client
import ssl
from collections.abc import Mapping
from pathlib import Path
from queue import Empty, LifoQueue
from typing import Any
from urllib.parse import urlencode

import orjson

from extender.lab.errors import LabApiError

Json = dict[str, Any]

_GROUPS = {
    "apps/v1": "Deployment ReplicaSet StatefulSet DaemonSet",
    "batch/v1": "Job",
    "policy/v1": "PodDisruptionBudget",
    "coordination.k8s.io/v1": "Lease",
    "storage.k8s.io/v1": "StorageClass CSINode CSIDriver",
    "scheduling.k8s.io/v1": "PriorityClass",
    "apiregistration.k8s.io/v1": "APIService",
    "admissionregistration.k8s.io/v1": "MutatingWebhookConfiguration ValidatingWebhookConfiguration",
    "rbac.authorization.k8s.io/v1": "Role RoleBinding ClusterRole ClusterRoleBinding",
}
_API_VERSIONS = {kind: version for version, kinds in _GROUPS.items() for kind in kinds.split()}
HTTP_CLIENT_ERRORS = (OSError, http.client.HTTPException)


def path_of(kind: str, name: str | None = None, namespace: str | None = None) -> str:
    """Without a namespace: a cluster-wide object, or a list over all namespaces."""
    root = f"/apis/{_API_VERSIONS[kind]}" if kind in _API_VERSIONS else "/api/v1"
    plural = kind.lower() + ("es" if kind.endswith("s") else "s")
    return "/".join(
        [root, *(["namespaces", namespace] if namespace else []), plural, *([name] if name else [])]
    )


def fetch(port: int, path: str, body: bytes | None = None) -> tuple[int, bytes]:
    """Plain HTTP to a loopback port, past any proxy setting. The status is 0 when nothing answers."""
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
    try:
        connection.request(
            "GET" if body is None else "POST", path, body, {"Content-Type": "application/json"}
        )
        response = connection.getresponse()
        return response.status, response.read()
    except HTTP_CLIENT_ERRORS:
        return 0, b""
    finally:
        connection.close()


class Client:
    """Safe to share between threads. A reply other than 2xx raises ApiError."""

    def __init__(self, port: int, ca_file: Path, token: str) -> None:
        self.headers = {"Authorization": f"Bearer {token}", "Accept": "application/json"}
        self._port = port
        self._tls = ssl.create_default_context(cafile=ca_file)
        self._idle: LifoQueue[http.client.HTTPSConnection] = LifoQueue()

    def connect(self, timeout: float | None = 60) -> http.client.HTTPSConnection:
        return http.client.HTTPSConnection("127.0.0.1", self._port, context=self._tls, timeout=timeout)

    def request(self, method: str, path: str, body: object = None) -> Json:
        """A PATCH is a JSON merge patch. A reply that is not JSON comes back as its `message`."""
        content_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {**self.headers, "Content-Type": content_type}
        while True:
            try:
                connection, reused = self._idle.get_nowait(), True
            except Empty:
                connection, reused = self.connect(), False
            try:
                connection.request(method, path, None if body is None else orjson.dumps(body), headers)
                response = connection.getresponse()
                data = response.read()
                break
            except HTTP_CLIENT_ERRORS as error:
                connection.close()
                # The server may have closed an idle connection, or been restarted.
                if not reused or isinstance(error, TimeoutError):
                    raise LabApiError(
                        0, f"{method} {path}: the API server did not answer: {error}"
                    ) from error
        self._idle.put(connection)
        reply: Json = orjson.loads(data) if data.startswith(b"{") else {"message": data.decode().strip()}
        if response.status >= 300:
            raise LabApiError(response.status, f"{method} {path}: {response.status} {reply.get('message')}")
        return reply

    def answers(self, path: str) -> bool:
        try:
            self.request("GET", path)
        except LabApiError:
            return False
        return True

    def create(self, manifest: Json) -> Json:
        kind = manifest["kind"]
        path = path_of(kind, namespace=manifest["metadata"].get("namespace"))
        return self.request("POST", path, {"apiVersion": _API_VERSIONS.get(kind, "v1"), **manifest})

    def get(self, kind: str, name: str, namespace: str | None = None) -> Json:
        return self.request("GET", path_of(kind, name, namespace))

    def items(
        self, kind: str, namespace: str | None = None, *, labels: str = "", fields: str = ""
    ) -> list[Json]:
        query = urlencode({"labelSelector": labels, "fieldSelector": fields})
        return list(self.request("GET", f"{path_of(kind, namespace=namespace)}?{query}")["items"])

    def patch(self, kind: str, name: str, namespace: str | None, changes: Mapping[str, Any]) -> Json:
        return self.request("PATCH", path_of(kind, name, namespace), changes)

    def delete(
        self, kind: str, name: str | None = None, namespace: str | None = None, *, grace: int | None = None
    ) -> None:
        """Without a name, deletes all of that kind."""
        options = None if grace is None else {"gracePeriodSeconds": grace}
        self.request("DELETE", path_of(kind, name, namespace), options)

    def evict(self, name: str, namespace: str) -> None:
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        self.request("POST", f"{path_of('Pod', name, namespace)}/eviction", eviction)

    def close(self) -> None:
        while not self._idle.empty():
            self._idle.get_nowait().close()
