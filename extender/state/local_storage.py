"""Tells scratch space from what may be the only copy of some data. See docs/guides/rebalancing.md."""

import re
from functools import lru_cache

from extender.state.fields import Json, other_amounts, section, sections, text

_SMALL_BYTES = 128 * 2**20
# The volumes that Istio, Linkerd, Consul, Dapr, Vault, OpenTelemetry, Datadog and Dynatrace inject.
_INJECTED = re.compile(
    r"istio-(data|envoy|certs)|workload-(socket|certs)|credential-socket|linkerd-(proxy|identity)-.*"
    r"|consul-connect-inject-data|dapr-.*socket|vault-secrets.*|home-(init|sidecar)"
    r"|(opentelemetry|datadog)-auto-instrumentation.*|oneagent-(bin|share)"
)
_TEMPORARY_WORDS = frozenset(
    {
        "tmp",
        "temp",
        "cache",
        "run",
        "shm",
        "log",
        "logs",
        "etc",
        "conf",
        "config",
        "configs",
        "bin",
        "plugins",
        "working",
    }
)
_DATA_WORDS = frozenset({"data", "datadir", "pgdata", "db", "database", "storage", "store", "uploads", "wal"})
_VOLUME, _MOUNT = "Pod.spec.volumes[]", "Pod.spec.containers[].volumeMounts[]"


def local_storage(spec: Json, volumes: list[Json]) -> str:
    """Returns the kind of volume whose data a move could lose, or nothing."""
    on_disk = set()
    for volume in volumes:
        if "hostPath" in volume:
            return "a hostPath volume"
        if "emptyDir" in volume and not _is_scratch_anywhere(volume):
            on_disk.add(text(volume, "name", _VOLUME))
    if not on_disk:
        return ""
    has_claim, unmounted = any(map(_is_writable_claim, volumes)), set(on_disk)
    for key in ("containers", "initContainers"):
        for container in sections(spec, key, "Pod.spec"):
            keeps_running = key == "containers" or container.get("restartPolicy")
            is_locked = bool(section(container, "securityContext", "Pod.spec").get("readOnlyRootFilesystem"))
            for mount in sections(container, "volumeMounts", "Pod.spec.containers[]"):
                name, path = text(mount, "name", _MOUNT), text(mount, "mountPath", _MOUNT)[:256]
                unmounted.discard(name)
                is_written = name in on_disk and keeps_running and not mount.get("readOnly")
                if is_written and not _is_scratch_at(path, name[:64], has_claim, is_locked):
                    return "an emptyDir volume that may hold data"
    return "an emptyDir volume that may hold data" if unmounted else ""


def _is_writable_claim(volume: Json) -> bool:
    claim = section(volume, "persistentVolumeClaim", _VOLUME)
    return bool(claim) and not claim.get("readOnly")


def _is_scratch_anywhere(volume: Json) -> bool:
    settings = section(volume, "emptyDir", _VOLUME)
    if settings.get("medium") or _INJECTED.fullmatch(text(volume, "name", _VOLUME)):
        return True
    limit = settings.get("sizeLimit") and other_amounts({"": {"": settings["sizeLimit"]}}, "", _VOLUME)[""]
    return bool(limit and limit <= _SMALL_BYTES)


@lru_cache(1024)
def _is_scratch_at(path: str, name: str, has_claim: bool, has_read_only_root: bool) -> bool:
    words = re.findall("[a-z]+", path.lower())
    if words and words[-1] in ("tmp", "temp", "cache"):
        return True
    # Many images keep their database in /config or /app/config, and Kafka calls its data logs.
    is_data = re.search("^/var/lib/|^(/[^/]+)?/config/?$|(kafka|combined)-logs", path)
    if is_data or _DATA_WORDS.intersection((*words, *re.findall("[a-z]+", name))):
        return False
    if _TEMPORARY_WORDS.intersection(words):
        return True
    # A read-only image needs a home that it can write to. Whoever gave the pod a claim put its data there.
    return bool(has_read_only_root and re.fullmatch("/home/[^/]+/?", path)) if "home" in words else has_claim
