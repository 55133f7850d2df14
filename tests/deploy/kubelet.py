"""Runs the chart's pods as local processes, with their own commands, files, tokens and liveness probes.

What differs from a container: paths and ports are moved, every listener is on loopback, the token comes in
a kubeconfig, and the programs are the lab's rather than the images'. An image with the tag `broken` cannot be
pulled. The lab calls every pod Ready, but one with the annotations in `PROBED` follows its readiness probes.
"""

import base64
import functools
import re
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress

import yaml

from extender.lab.binaries import find_binary
from extender.lab.client import path_of
from extender.lab.errors import LabApiError
from extender.lab.informer import Informer
from extender.lab.kubelets import MANUAL
from extender.lab.servers import ExtenderProcess
from tests.deploy.container import Container

_RENAME_HOST = "import os, socket, sys; socket.sethostname(sys.argv[1]); os.execvp(sys.argv[2], sys.argv[2:])"
_OWN_HOSTNAME = ("unshare", "--map-root-user", "--uts", sys.executable, "-I", "-S", "-c", _RENAME_HOST)
PROBED = {"podAnnotations": {MANUAL: "true"}}


@functools.cache
def own_hostnames_work():
    """Where user namespaces are forbidden, pods share the host's name, which must work too."""
    with suppress(OSError):
        return subprocess.run([*_OWN_HOSTNAME, "trial", "true"], capture_output=True).returncode == 0
    return False


class LocalPod:
    def __init__(self, kubelet, pod):
        self.name, self.spec = pod["metadata"]["name"], pod["spec"]
        self.ended = threading.Event()
        self.ports = {port: kubelet.lab.free_port() for port in (8888, 8889, 8890, 10259)}
        # The webhook keeps its port, which the API server takes from the rendered configuration.
        self.address = "127.1.{}.{}".format(*divmod(self.ports[8889], 256))
        self.root = kubelet.lab.new_path(self.name)
        self._kubelet, self._lab, self._metadata = kubelet, kubelet.lab, pod["metadata"]
        self._kubeconfig = None
        if self.spec.get("automountServiceAccountToken", True):
            token = self._lab.service_account_token(self.spec["serviceAccountName"], kubelet.namespace)
            self._kubeconfig = self._lab.kubeconfig_with(token)
        pulled = (entry for entry in self.spec["containers"] if not entry["image"].endswith(":broken"))
        self.containers = {entry["name"]: self._start(entry) for entry in pulled}

    @property
    def extender(self):
        return ExtenderProcess(self.containers["extender"].process, self.ports[8888], self.ports[8889])

    def end(self):
        self.ended.set()
        for container in self.containers.values():
            container.kill(signal.SIGTERM)

    def report_readiness(self):
        reported = None
        while not self.ended.wait(0.2):
            if (status := self._status()) != reported:
                self._write(reported := status)
        for container in self.containers.values():
            container.process.stop()
        with suppress(LabApiError):
            self._lab.api.delete("Pod", self.name, self._kubelet.namespace, grace=0)

    def report_exit(self):
        processes = [container.process for container in self.containers.values()]
        while any(process.returncode is None for process in processes):
            time.sleep(0.05)
        if len(processes) == len(self.spec["containers"]):
            self._write({"phase": "Failed" if any(each.returncode for each in processes) else "Succeeded"})

    def _status(self):
        names = [entry["name"] for entry in self.spec["containers"]]
        ready = all(
            name in self.containers and self.containers[name].passes("readinessProbe") for name in names
        )
        phase = "Running" if len(names) == len(self.containers) else "Pending"
        return {"phase": phase, "conditions": [{"type": "Ready", "status": str(ready)}]}

    def _write(self, status):
        with suppress(LabApiError):  # the pod may be gone
            path = f"{path_of('Pod', self.name, self._kubelet.namespace)}/status"
            self._lab.api.request("PATCH", path, {"status": status})

    def _start(self, entry):
        for mount in entry.get("volumeMounts", []):
            self._mount(mount)
        env = {
            variable["name"]: variable.get("value")
            or self._metadata[variable["valueFrom"]["fieldRef"]["fieldPath"].split(".")[1]]
            for variable in entry.get("env", [])
        }
        rename = [*_OWN_HOSTNAME, self.name] if self._kubelet.own_hostnames else []
        process = self._lab.start(f"{self.name}.{entry['name']}", [*rename, *self._command(entry)], env)
        return Container(process, entry, self.ports)

    def _command(self, entry):
        (program,), arguments = entry["command"], [self._moved(argument) for argument in entry["args"]]
        if program == "kube-scheduler":
            delegated = [
                f"--{job}-kubeconfig={self._kubeconfig}" for job in ("authentication", "authorization")
            ]
            return [find_binary(program), *arguments, "--bind-address=127.0.0.1", *delegated]
        if program == "kubectl":
            flags = f"--kubeconfig={self._kubeconfig}", f"--cache-dir={self.root}/cache"
            return [find_binary(program), *arguments, *flags]
        if program == "curl":
            replica = f"127.0.0.1:{self._kubelet.replicas()[0].ports[8889]}"
            *flags, url = entry["args"]
            return [program, *flags, "--noproxy", "*", url.replace(f"{self._kubelet.service}:8889", replica)]
        if arguments[0] == "serve" and not any(flag.startswith("--grpc-listen") for flag in arguments):
            arguments.append(f"--grpc-listen=127.0.0.1:{self.ports[8890]}")
        credentials = [f"--kubeconfig={self._kubeconfig}"] if self._kubeconfig else []
        return [f"{sys.prefix}/bin/{program}", *arguments, *credentials]

    def _moved(self, text):
        text = text.replace("--webhook-listen=0.0.0.0", f"--webhook-listen={self.address}")
        text = re.sub(r"(?<=[:=])\d+$", lambda port: str(self.ports.get(int(port[0]), port[0])), text)
        return text.replace("0.0.0.0", "127.0.0.1").replace("/etc/", f"{self.root}/etc/")

    def _mount(self, mount):
        (volume,) = (volume for volume in self.spec["volumes"] if volume["name"] == mount["name"])
        folder = self.root / mount["mountPath"].lstrip("/")
        folder.mkdir(parents=True)
        get = functools.partial(self._lab.api.get, namespace=self._kubelet.namespace)
        files = {}
        if "secret" in volume:
            data = get("Secret", volume["secret"]["secretName"])["data"]
            files = {name: base64.b64decode(content).decode() for name, content in data.items()}
        else:
            with suppress(*[LabApiError] if volume["configMap"].get("optional") else []):
                files = get("ConfigMap", volume["configMap"]["name"])["data"]
            if items := volume["configMap"].get("items"):
                files = {item["path"]: files[item["key"]] for item in items}
        for name, content in files.items():
            (folder / name).write_text(self._scheduler_config(content) if name == "config.yaml" else content)

    def _scheduler_config(self, text):
        config = yaml.safe_load(text)
        config["clientConnection"]["kubeconfig"] = str(self._kubeconfig)
        for extender in config.get("extenders", []):
            extender["urlPrefix"] = self._moved(extender["urlPrefix"])
        return yaml.safe_dump(config)


class Kubelet:
    """For one namespace. Without `run_replicas`, only the pods of hooks run."""

    def __init__(self, lab, namespace, service, *, run_replicas=True, own_hostnames=True):
        self.lab, self.namespace, self.service = lab, namespace, service
        self.own_hostnames = own_hostnames and own_hostnames_work()
        self.pods = {}
        self._run_replicas = run_replicas
        self._informer = Informer(lab.api, "Pod", self._sync)

    def close(self):
        self._informer.close()
        for pod in list(self.pods.values()):
            pod.end()

    def replicas(self, container="extender"):
        pods = list(self.pods.values())
        return [pod for pod in pods if container in pod.containers and not pod.ended.is_set()]

    def ran(self, container):
        """Every process, past or present, of the containers with this name."""
        pods = list(self.pods.values())
        return [pod.containers[container].process for pod in pods if container in pod.containers]

    def _sync(self, pod):
        metadata, is_hook = pod["metadata"], pod["spec"]["restartPolicy"] == "Never"
        if metadata["namespace"] != self.namespace or not (is_hook or self._run_replicas):
            return
        local, is_probed = self.pods.get(metadata["uid"]), MANUAL in metadata.get("annotations", {})
        if "deletionTimestamp" in metadata:
            if local and not local.ended.is_set():
                local.end()
        elif not local and (pod["status"]["phase"] == "Running" or (is_probed and "nodeName" in pod["spec"])):
            local = self.pods[metadata["uid"]] = LocalPod(self, pod)
            jobs = [functools.partial(each.supervise, local.ended) for each in local.containers.values()]
            for job in [local.report_exit] if is_hook else [*jobs, *[local.report_readiness] * is_probed]:
                threading.Thread(target=job, daemon=True).start()
