import os
import re
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

from extender.lab import objects
from extender.lab.binaries import find_binary
from extender.lab.client import Client
from extender.lab.errors import LabApiError, LabError
from extender.lab.metrics_api import METRICS_PATH
from extender.lab.waiting import wait_for
from extender.lab.workspace import Workspace


def node_cpu(lab):
    items = lab.api.request("GET", f"{METRICS_PATH}/nodes")["items"]
    return {item["metadata"]["name"]: int(item["usage"]["cpu"].removesuffix("n")) // 10**6 for item in items}


def phases(lab, app):
    return [pod["status"]["phase"] for pod in lab.api.items("Pod", labels=f"app={app}")]


def test_a_deployment_is_scheduled_runs_and_shows_in_kubectl_top(lab):
    started = [lab.start_controllers(), lab.start_scheduler(lab.stock_scheduler_config())]
    lab.usage.set_background("top", cpu=0.25)
    lab.api.create(objects.node("top", "a"))
    web = objects.pod("web", uses={"cpu": "500m"}, scheduler="default-scheduler")
    lab.api.create(objects.deployment(web, 2))

    wait_for(lambda: lab.api.get("Deployment", "web", "default")["status"].get("readyReplicas") == 2)
    wait_for(lambda: node_cpu(lab)["top"] == 2000)
    assert lab.kubectl("top", "node", "top", "--no-headers").split()[:3] == ["top", "2000m", "50%"]
    assert lab.kubectl("top", "pods", "--no-headers").split()[1::3] == ["500m", "500m"]
    for process in started:
        process.kill()


def test_a_deleted_pod_lasts_for_its_grace_period(lab):
    lab.api.create(objects.pod("slow", nodeName="any", grace=3))
    wait_for(lambda: phases(lab, "slow") == ["Running"])
    deleted = time.time()
    lab.api.delete("Pod", "slow", "default")
    wait_for(lambda: not phases(lab, "slow"))
    assert time.time() - deleted > 2  # Kubernetes keeps whole seconds


def test_usage_can_be_changed_frozen_hidden_and_broken(lab):
    lab.api.create(objects.node("knobs"))
    lab.api.create(objects.pod("busy", cpu="300m", nodeName="knobs"))
    wait_for(lambda: node_cpu(lab).get("knobs") == 300)

    lab.usage.freeze()
    lab.usage.set_app("default", "busy", cpu="2")
    assert node_cpu(lab)["knobs"] == 300
    lab.usage.thaw()
    assert node_cpu(lab)["knobs"] == 2000

    lab.usage.timestamp = 86400
    assert lab.api.request("GET", f"{METRICS_PATH}/nodes/knobs")["timestamp"] == "1970-01-02T00:00:00Z"
    lab.usage.absent.add("knobs")
    assert "knobs" not in node_cpu(lab)
    lab.usage.reset()
    lab.usage.fault = "empty"
    assert node_cpu(lab) == {}
    lab.usage.fault = "error"
    with pytest.raises(LabApiError, match="500"):
        node_cpu(lab)
    lab.usage.reset()


def test_a_service_account_has_only_the_rights_it_was_given(lab):
    lab.api.create({"kind": "ServiceAccount", "metadata": {"name": "nobody", "namespace": "default"}})
    api = Client(lab.port, lab.certificate.cert, lab.service_account_token("nobody"))
    with pytest.raises(LabApiError, match=r"403 .*serviceaccount:default:nobody"):
        api.items("Pod")
    api.close()


def test_the_data_and_the_kubelets_outlast_an_api_server_restart(lab):
    lab.api.create(objects.node("lasting"))
    lab.stop_api_server()
    assert not lab.api.answers("/readyz")
    lab.start_api_server()
    lab.api.create(objects.pod("later", cpu="700m", nodeName="lasting"))
    wait_for(lambda: node_cpu(lab).get("lasting") == 700)


def test_a_workspace_takes_its_processes_and_files_with_it():
    with Workspace() as workspace:
        prometheus = workspace.start_prometheus({})
        assert prometheus.query("vector(7)")[0]["value"][1] == "7"
    assert prometheus.process.returncode is not None
    assert not workspace.scratch.exists()


def test_a_process_that_fails_to_start_is_reported_with_its_log(tmp_path):
    with (
        pytest.raises(LabError, match="prometheus ended with status") as failure,
        Workspace(tmp_path) as space,
    ):
        space.start_prometheus("no_such_key: 1")
    assert "no_such_key" in failure.value.__notes__[0]
    assert "no_such_key" in (tmp_path / "prometheus.log").read_text()


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL], ids=lambda ending: ending.name)
def test_nothing_outlives_the_parent(ending):
    script = """
import time
from extender.lab.workspace import Workspace
with Workspace() as workspace:
    print(workspace.start("sleeper", ["sleep", "120"]).pid, workspace.scratch, flush=True)
    time.sleep(120)
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True) as parent:
        pid, scratch = parent.stdout.readline().strip().split(maxsplit=1)
        assert is_running(pid)
        parent.send_signal(ending)
    wait_for(lambda: not is_running(pid) and not Path(scratch).exists())


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.delenv("SLO_EXTENDER_LAB_BIN", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "slo-extender" / "lab"


def test_an_interrupted_install_is_redone_once_by_concurrent_processes(empty_cache):
    leftover = empty_cache / "grpcurl-1.9.3" / "bin" / "grpcurl"
    leftover.parent.mkdir(parents=True)
    leftover.write_text("half a program")
    command = [sys.executable, "-c", "from extender.lab.binaries import find_binary; find_binary('grpcurl')"]
    racers = [subprocess.Popen(command, stderr=subprocess.PIPE, text=True) for _ in range(2)]
    said = "".join(racer.communicate()[1] for racer in racers)

    assert [racer.returncode for racer in racers] == [0, 0], said
    assert said.count("Installing grpcurl") == 1
    assert subprocess.run([find_binary("grpcurl"), "-version"], capture_output=True).returncode == 0


def test_an_install_draws_a_progress_bar_on_a_terminal(empty_cache, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    screen, terminal = os.openpty()
    command = [sys.executable, "-c", "from extender.lab.binaries import find_binary; find_binary('grpcurl')"]
    drawn = b""
    with subprocess.Popen(command, stderr=terminal) as installer:
        os.close(terminal)
        with os.fdopen(screen, "rb", buffering=0) as output, suppress(OSError):  # EIO is a terminal's end
            while chunk := output.read(4096):
                drawn += chunk
    assert installer.returncode == 0
    assert re.search(rb"Installing grpcurl[^\r\n]*100%", drawn), drawn


def test_without_a_network_the_error_says_what_to_do(empty_cache, monkeypatch):
    with Workspace() as workspace:
        for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("HTTPS_PROXY", f"http://127.0.0.1:{workspace.free_port()}")
        with pytest.raises(
            LabError, match=r"^cannot install etcd .* Check the network.*SLO_EXTENDER_LAB_BIN"
        ):
            find_binary("etcd")


def test_without_the_extra_the_error_names_it(empty_cache, monkeypatch):
    monkeypatch.setitem(sys.modules, "rattler", None)
    with pytest.raises(LabError, match=r"slo-extender\[lab\]"):
        find_binary("etcd")


def test_an_unknown_version_lists_the_known_ones(empty_cache, monkeypatch):
    monkeypatch.setenv("SLO_EXTENDER_LAB_KUBERNETES", "1.3")
    with pytest.raises(LabError, match=r"1\.34 and 1\.30"):
        find_binary("kube-apiserver")


def test_a_folder_of_programs_replaces_the_download(tmp_path, monkeypatch):
    monkeypatch.setenv("SLO_EXTENDER_LAB_BIN", str(tmp_path))
    (tmp_path / "etcd").touch(mode=0o755)
    assert find_binary("etcd") == tmp_path / "etcd"
    with pytest.raises(LabError, match="kubectl is not a program"):
        find_binary("kubectl")
