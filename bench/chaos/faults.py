"""The faults. Each begins, lasts a while, and puts things back."""

import random
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

from bench.chaos import world
from bench.chaos.checker.history import History, Period
from bench.chaos.checker.rules import SCHEDULER_NAME
from bench.chaos.relays import Tampering
from bench.chaos.replica import LEASE_SECONDS, Replica
from bench.etcd import Etcd
from extender.lab.client import Json, path_of
from extender.lab.cluster import Lab
from extender.lab.errors import LabApiError, LabError
from extender.lab.waiting import wait_for

_CLUSTER = ("pods", "nodes", "persistentvolumeclaims", "persistentvolumes")
_EVERYTHING = (*_CLUSTER, "leases", "configmaps")
# Past the time after which the extender asks about a Binding that its watch has not shown.
_LONG_STALL_SECONDS = 18
_BINDINGS_SPOILED = 20
_BINDS_IN_A_BYPASS = 30
_NOT_READY = {"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}


class Faults:
    def __init__(
        self, lab: Lab, replicas: Sequence[Replica], tampering: Tampering, history: History, seed: int
    ) -> None:
        self._lab, self._replicas, self._tampering, self._history = lab, replicas, tampering, history
        self._random = random.Random(f"faults {seed}")
        # Faults overlap, unless they need the same thing.
        self._processes, self._watches, self._bindings, self._usage, self._policy = (
            threading.Lock() for _ in range(5)
        )
        self._webhook, self._zones = threading.Lock(), threading.Lock()
        self.stopping = threading.Event()

    def kill_extender(self, variant: str) -> None:
        with self._leader() as leader:
            leader.extender.process.kill()

    def kill_scheduler(self, variant: str) -> None:
        with self._leader() as leader:
            leader.scheduler.kill()

    def fail_over(self, variant: str) -> None:
        with self._leader() as leader:
            (standby,) = (replica for replica in self._replicas if replica is not leader)
            ending = {"killed": signal.SIGKILL, "stopped": signal.SIGTERM, "frozen": signal.SIGSTOP}[variant]
            for process in leader.processes:
                process.send_signal(ending)
            since = time.time()
            self._wait(lambda: standby.verbs.called_at > since, 5 * LEASE_SECONDS)
            self._tampering.hits["takeovers by the standby"] += standby.verbs.called_at > since
            for process in leader.processes:
                if variant == "frozen":
                    # It wakes in the belief that it still leads.
                    self.stopping.wait(0.5)
                    process.send_signal(signal.SIGCONT)
                else:
                    process.stop()

    def restart_api_server(self, variant: str) -> None:
        with self._processes:
            self._lab.stop_api_server()
            self._lab.start_api_server()

    def bypass(self, variant: str) -> None:
        """As the chart does, but for the Job that tidies up: the extenders must do that when they return."""
        with self._processes, ExitStack() as in_hand:
            for replica in self._replicas:
                in_hand.enter_context(replica.in_hand)
                for process in reversed(replica.processes):
                    process.stop()
            self._history.bypasses.append(period := Period(self._revision()))
            stock = self._lab.start_scheduler(
                self._lab.stock_scheduler_config({"schedulerName": SCHEDULER_NAME})
            )
            placed = len(self._history.binds)
            self._wait(lambda: len(self._history.binds) >= placed + _BINDS_IN_A_BYPASS, 30)
            stock.stop()
            self.stopping.wait(1)  # for its last Bindings to land
            period.until = self._revision()
            self._tampering.hits["pods placed in a bypass"] += len(self._history.binds) - placed
            for replica in self._replicas:
                replica.restart()

    def lose_zone(self, zone: str) -> None:
        """Its pods stay, as they do until the node controller gives up on them."""

        def set_ready(is_ready: bool) -> None:
            status = {"conditions": [{"type": "Ready", "status": str(is_ready)}]}
            for name in names:
                self._lab.api.patch(
                    "Node", name, None, {"spec": {"taints": None if is_ready else [_NOT_READY]}}
                )
                self._lab.api.request("PATCH", f"{path_of('Node', name)}/status", {"status": status})
            self._lab.usage.absent = set() if is_ready else set(names)

        def all_report(is_down: bool) -> bool:
            with suppress(LabError):
                extenders = [replica.extender for replica in self._replicas]
                return all(each.metric("slo_extender_zone_down") == is_down for each in extenders)
            return False

        names = [node.name for node in self._history.nodes.values() if node.zone == zone]
        with self._zones:
            self._history.outages.append(period := Period(self._revision()))
            self._insist(partial(set_ready, False), "a zone's outage")
            self._wait(partial(all_report, True), 60, pause=0.25)
            self._tampering.hits["zone outages that both replicas reported"] += all_report(True)
            self.stopping.wait(4)
            self._insist(partial(set_ready, True), "a zone's recovery")
            self._wait(partial(all_report, False), 60, pause=0.25)
            period.until = self._revision()

    def break_webhook(self, variant: str) -> None:
        with self._webhook:
            hits, effect = self._tampering.hits, "webhook calls held up or refused"
            before, self._tampering.webhook = hits[effect], variant
            self._wait(lambda: hits[effect] > before, 30)
            self.stopping.wait(2)
            self._tampering.webhook = ""

    def compact(self, variant: str) -> None:
        """Events that were held back are lost, so the extender must work them out from a new list."""
        with self._stalling(_CLUSTER):
            self.stopping.wait(2)
            # The history has read this far. The API server may have compacted further by itself.
            with suppress(LabError):
                Etcd(self._lab.etcd_port).compact(self._history.revision)
            self._tampering.expiries += 1

    def stall(self, variant: str) -> None:
        with self._stalling({"everything": _EVERYTHING, "volumes": _CLUSTER[2:]}.get(variant, ["pods"])):
            self.stopping.wait(_LONG_STALL_SECONDS if variant == "pods, long" else 4)

    def throttle_binds(self, variant: str) -> None:
        self._spoil_bindings(["429"] if variant == "all" else ["429", ""])

    def lose_bind_replies(self, variant: str) -> None:
        self._spoil_bindings(["reply lost", "request lost", "429"] if variant == "mixed" else [variant])

    def hang_usage(self, variant: str) -> None:
        with self._usage:
            self._tampering.usage_hangs = variant != "500"
            self._lab.usage.fault = "error" if variant == "500" else None
            self.stopping.wait(12 if variant == "past the timeout" else 6)
            self._tampering.usage_hangs, self._lab.usage.fault = False, None

    def falsify_usage(self, variant: str) -> None:
        with self._usage:
            hits, effect = self._tampering.hits, "usage polls falsified"
            before, self._tampering.lie = hits[effect], partial(_lie, variant, time.time())
            self._wait(lambda: hits[effect] > before, 120)  # the API server may be down
            self.stopping.wait(6)
            self._tampering.lie = None

    def spoil_policy(self, variant: str) -> None:
        """Each bad text would lift the caps and the ceilings, were any of it applied."""
        loose = {"classes": {"critical": {"maxUtilization": {"cpu": "99%"}}}}
        texts: dict[str, Json | str] = {
            "unknown key": loose | {"slo": []},
            "bad value": loose | {"relaxLimit": {"cpu": "750m"}},
            "broken YAML": "classes: {critical: [",
        }
        with self._policy:
            self.write_policy(texts.get(variant))
            self._tampering.hits["bad policies"] += 1
            self.stopping.wait(4)
            self.write_policy(world.policy())

    def write_policy(self, document: Json | str | None) -> None:
        api, namespace = self._lab.api, world.OWN_NAMESPACE

        def write() -> None:
            exists = bool(api.items("ConfigMap", namespace, fields="metadata.name=slo-policy"))
            if document is None:
                if exists:
                    api.delete("ConfigMap", "slo-policy", namespace)
            elif exists:
                api.patch("ConfigMap", "slo-policy", namespace, world.policy_config_map(document))
            else:
                api.create(world.policy_config_map(document))

        self._insist(write, "a policy")

    def _insist(self, write: Callable[[], None], what: str) -> None:
        def written() -> bool:
            try:
                write()
            except LabApiError:
                return self.stopping.is_set()
            return True

        wait_for(written, f"the API server to take {what}", 120)

    @contextmanager
    def _leader(self) -> Iterator[Replica]:
        """Gives the replica that is placing pods, in the middle of its work, and restarts it afterwards."""
        with self._processes:
            placed = len(self._history.binds)
            self._wait(lambda: len(self._history.binds) > placed, 30)
            leader = max(self._replicas, key=lambda replica: replica.verbs.called_at)
            with leader.in_hand:
                yield leader
                leader.restart()

    @contextmanager
    def _stalling(self, resources: Sequence[str]) -> Iterator[None]:
        with self._watches:
            self._tampering.stalled = resources
            yield
            self._tampering.stalled = ()

    def _spoil_bindings(self, fates: Sequence[str]) -> None:
        drawn: list[str] = []

        def draw() -> str:
            drawn.append(self._random.choice(fates))
            return drawn[-1]

        with self._bindings:
            self._tampering.bind = draw
            self._wait(lambda: len(drawn) >= _BINDINGS_SPOILED, 30)
            self.stopping.wait(2)
            self._tampering.bind = str

    def _revision(self) -> int:
        return Etcd(self._lab.etcd_port).revision()

    def _wait(self, condition: Callable[[], bool], seconds: float, pause: float = 0.01) -> None:
        deadline = time.monotonic() + seconds
        while not condition() and time.monotonic() < deadline and not self.stopping.wait(pause):
            pass


def _lie(variant: str, began_at: float, listing: Json) -> None:
    if variant == "no items":
        listing["items"] = []
    moments = {"old timestamps": began_at - 600, "future timestamps": began_at + 3600}
    for index, item in enumerate(listing["items"]):
        if variant in moments:
            item["timestamp"] = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(moments[variant]))
        elif variant == "no numbers":
            item["usage"] = dict.fromkeys(item["usage"], ("NaN", "-1", "")[index % 3])
        elif index % 2:
            item["usage"]["cpu"] = {"too low": "500m", "too high": "9"}[variant]
