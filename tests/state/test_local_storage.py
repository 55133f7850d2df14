"""Which emptyDir volumes pin a pod."""

import pytest

from tests.support.world import pod

CLAIM = {"name": "disk", "persistentVolumeClaim": {"claimName": "disk"}}


def is_pinned(path, name="volume", settings=None, *, others=(), mount=None, key="containers", **container):
    mounts = [{"name": name, "mountPath": path, **(mount or {})}] if path else []
    containers = {key: [{"name": "app", "volumeMounts": mounts, **container}]}
    volumes = [{"name": name, "emptyDir": settings or {}}, *others]
    return bool(pod("p", volumes=volumes, **containers).template.local_storage)


@pytest.mark.parametrize(
    "path",
    ["/tmp", "/var/cache/nginx", "/var/run", "/var/log/app", "/app/conf", "/data/tmp", "/var/app_cache"],
)
def test_a_temporary_path_is_scratch(path):
    assert not is_pinned(path)


@pytest.mark.parametrize(
    "path",
    [
        "/data",
        "/var/lib/mysql",
        "/tmp/data",
        "/data/logs",
        "/app/config",
        "/tmp/kafka-logs",
        "/srv",
        "/home/user",
        "/",
        None,
    ],
)
def test_any_other_may_hold_data(path):
    assert is_pinned(path)


def test_a_volume_is_scratch_if_it_is_injected_small_in_memory_or_never_written_while_the_pod_runs():
    assert not is_pinned("/var/lib/istio/data", "istio-data")
    assert [is_pinned("/srv", settings={"sizeLimit": size}) for size in ("128Mi", "129Mi", "0")] == [
        False,
        True,
        True,
    ]
    assert not is_pinned("/srv", settings={"medium": "Memory"})
    assert not is_pinned("/srv", mount={"readOnly": True})
    assert not is_pinned("/srv", key="initContainers")
    assert is_pinned("/srv", key="initContainers", restartPolicy="Always")


def test_a_claim_or_a_read_only_image_excuses_a_volume_unless_it_is_plainly_for_data():
    locked = {"securityContext": {"readOnlyRootFilesystem": True}}
    assert not is_pinned("/shared", others=[CLAIM]) and not is_pinned("/home/app", **locked)
    assert is_pinned("/data", others=[CLAIM]) and is_pinned("/app", "app-data", others=[CLAIM])
    assert is_pinned("/srv", **locked) and is_pinned("/home/node/.n8n", **locked)
    assert is_pinned("/var/jenkins_home", others=[CLAIM]) and is_pinned("/etc/app", "kuma-data")
