"""A real Kubernetes control plane on loopback. Only the kubelets and their usage are simulated."""

import secrets
import sys
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path

import yaml

from extender.lab.binaries import find_binary
from extender.lab.client import Client, Json, fetch, path_of
from extender.lab.credentials import make_certificate, write_kubeconfig
from extender.lab.informer import Informer
from extender.lab.kubelets import Kubelets
from extender.lab.metrics_api import METRICS_PATH, SERVICE_HOST, MetricsApi
from extender.lab.objects import SCHEDULER_NAME
from extender.lab.processes import Process
from extender.lab.servers import ExtenderProcess
from extender.lab.usage import Usage
from extender.lab.workspace import Workspace

# No node lifecycle controller: the simulated nodes send no heartbeats.
CONTROLLERS = (
    *("deployment", "replicaset", "statefulset", "daemonset", "job", "disruption", "garbagecollector"),
    *("namespace", "persistentvolume-binder", "pv-protection", "pvc-protection"),
)
_CLI = (sys.executable, "-m", "extender")


class Lab(Workspace):
    """`with Lab() as lab:` has etcd, the API server and the simulation running. The rest starts on demand."""

    def __init__(
        self,
        logs: Path | None = None,
        kubernetes: str | None = None,
        *,
        kubelets: bool = True,
        api_server_flags: Sequence[str] = (),
        usage: type[Usage] = Usage,
    ) -> None:
        """Without `kubelets` nothing here watches pods: they stay Pending, and usage is background alone."""
        super().__init__(logs)
        self._kubernetes = kubernetes
        self._has_kubelets = kubelets
        self._usage_type = usage
        self._api_server_flags = api_server_flags

    def _open(self) -> None:
        self.certificate = make_certificate(self.scratch / "serving", SERVICE_HOST)
        self.port = self.free_port()
        self.url = f"https://127.0.0.1:{self.port}"
        self.token, scheduler_token = secrets.token_urlsafe(), secrets.token_urlsafe()
        self.kubeconfig = write_kubeconfig(
            self.scratch / "kubeconfig", self.url, self.certificate, self.token
        )
        self.scheduler_kubeconfig = self.kubeconfig_with(scheduler_token)
        self.api = self._cleanup.enter_context(closing(Client(self.port, self.certificate.cert, self.token)))
        users = (
            f"{self.token},admin,admin,system:masters\n{scheduler_token},system:kube-scheduler,scheduler\n"
        )
        self._start_control_plane(self.write("tokens.csv", users))

        pods: Callable[[], list[Json]] = list
        if self._has_kubelets:
            pods = self._cleanup.enter_context(closing(Kubelets(self.api))).pods.items
        nodes = self._cleanup.enter_context(closing(Informer(self.api, "Node")))
        self.usage = self._usage_type(nodes.items, pods)
        self._cleanup.enter_context(closing(MetricsApi(self.usage, self.certificate))).register(self.api)
        self._wait_for_api(METRICS_PATH, path_of("Namespace", "default"))

    def _start_control_plane(self, tokens: Path) -> None:
        etcd, api_server = find_binary("etcd"), find_binary("kube-apiserver", self._kubernetes)
        port = self.etcd_port = self.free_port()
        clients, peers = f"http://127.0.0.1:{port}", f"http://127.0.0.1:{self.free_port()}"
        etcd_flags = [
            f"--data-dir={self.scratch / 'etcd'}",
            f"--listen-client-urls={clients}",
            f"--advertise-client-urls={clients}",
            f"--listen-peer-urls={peers}",
            f"--initial-advertise-peer-urls={peers}",
            f"--initial-cluster=default={peers}",
            "--unsafe-no-fsync",
            # Its only member elects itself after this many milliseconds; the default is a second.
            "--election-timeout=100",
            "--heartbeat-interval=20",
        ]
        self.etcd = self.start("etcd", [etcd, *etcd_flags])
        self.etcd.wait_until(lambda: fetch(port, "/health")[0] == 200)
        signer = make_certificate(self.scratch / "service-accounts")
        flags = [
            f"--etcd-servers={clients}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={self.port}",
            f"--tls-cert-file={self.certificate.cert}",
            f"--tls-private-key-file={self.certificate.key}",
            f"--token-auth-file={tokens}",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={signer.cert}",
            f"--service-account-signing-key-file={signer.key}",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--endpoint-reconciler-type=none",
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
            "--profiling=false",
            *self._api_server_flags,
        ]
        self.api_server = self.start("kube-apiserver", [api_server, *flags])
        self._wait_for_api("/readyz", path_of("Namespace", "kube-system"))

    def _wait_for_api(self, *paths: str) -> None:
        self.api_server.wait_until(lambda: all(map(self.api.answers, paths)))

    def stop_api_server(self) -> None:
        self.api_server.kill()

    def start_api_server(self) -> None:
        """After `stop_api_server`: the same port and the same data."""
        self.api_server.start()
        self._wait_for_api("/readyz", METRICS_PATH)

    def kubeconfig_with(self, token: str, server: str | None = None) -> Path:
        return write_kubeconfig(self.new_path("kubeconfig"), server or self.url, self.certificate, token)

    def service_account_token(self, name: str, namespace: str = "default") -> str:
        """For a ServiceAccount that exists. `kubeconfig_with` makes a kubeconfig of it."""
        path = f"{path_of('ServiceAccount', name, namespace)}/token"
        return str(self.api.request("POST", path, {"spec": {}})["status"]["token"])

    def kubectl(self, *arguments: str, stdin: str = "") -> str:
        flags = [f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self.scratch / 'kubectl'}"]
        return self.run([find_binary("kubectl", self._kubernetes), *flags, *arguments], stdin)

    def start_controllers(self, controllers: Sequence[str] = CONTROLLERS) -> Process:
        flags = [
            f"--kubeconfig={self.kubeconfig}",
            f"--controllers={','.join(controllers)}",
            "--leader-elect=false",
            "--secure-port=0",
            "--kube-api-qps=500",
            "--kube-api-burst=1000",
        ]
        name = "kube-controller-manager"
        return self.start(name, [find_binary(name, self._kubernetes), *flags])

    def start_extender(
        self, *flags: str, kubeconfig: Path | None = None, wait: bool = True, webhook: bool = False
    ) -> ExtenderProcess:
        """`slo-extender serve` on free ports, with `flags` added. A webhook has the lab's certificate."""
        port, admin_port, grpc = self.free_port(), self.free_port(), f"127.0.0.1:{self.free_port()}"
        command = [*_CLI, "serve", f"--kubeconfig={kubeconfig or self.kubeconfig}", f"--grpc-listen={grpc}"]
        command += [f"--listen=127.0.0.1:{port}", f"--admin-listen=127.0.0.1:{admin_port}"]
        webhook_url = ""
        if webhook:
            address, tls = f"127.0.0.1:{self.free_port()}", self.certificate
            command += [f"--webhook-listen={address}", f"--tls-cert={tls.cert}", f"--tls-key={tls.key}"]
            webhook_url = f"https://{address}/evictions"
        process = self.start("slo-extender", [*command, *flags])
        extender = ExtenderProcess(process, port, admin_port, grpc, webhook_url)
        if wait:
            extender.process.wait_until(extender.is_ready)
        return extender

    def scheduler_config(self, url: str, name: str = SCHEDULER_NAME, lease: str | None = None) -> Json:
        """What `slo-extender scheduler-config` prints for an extender at `url`."""
        # The built-in scheduler role may hold no lease but its own.
        kubeconfig = self.kubeconfig if lease else self.scheduler_kubeconfig
        flags = [f"--url={url}", f"--kubeconfig={kubeconfig}", f"--scheduler-name={name}"]
        election = f"--lease={lease}" if lease else "--no-leader-elect"
        return dict(yaml.safe_load(self.run([*_CLI, "scheduler-config", *flags, election])))

    def stock_scheduler_config(self, *profiles: Json) -> Json:
        """No extender. Without `profiles`, this is `default-scheduler` with its defaults."""
        return {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "clientConnection": {"kubeconfig": str(self.scheduler_kubeconfig)},
            "leaderElection": {"leaderElect": False},
            "profiles": list(profiles),
        }

    def start_scheduler(self, config: Json, *flags: str) -> Process:
        binary = find_binary("kube-scheduler", self._kubernetes)
        path = self.write("scheduler.yaml", config)
        return self.start("kube-scheduler", [binary, f"--config={path}", "--secure-port=0", *flags])
