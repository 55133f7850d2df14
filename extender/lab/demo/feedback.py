"""The second act: a load peak defeats Binpack, and the extender draws the consequences.

The act moves the load and does what an operator would. Every verdict is the extender's own.
"""

import math
import re
import textwrap
import time
from contextlib import closing

import yaml
from rich.text import Text

from extender.lab import objects
from extender.lab.binaries import find_binary
from extender.lab.demo import checkout
from extender.lab.demo.checkout import NAMESPACE, REPLICAS, SERVICE
from extender.lab.demo.stage import DemoCluster
from extender.lab.demo.timeline import Moment, observe, timeline
from extender.lab.demo.traffic import HOURS_PER_SECOND, PERIOD_DAYS, Traffic, p99
from extender.lab.informer import Informer
from extender.lab.processes import Process
from extender.lab.waiting import wait_for

PROGRAMS = ("kubectl", "prometheus")
# A violation takes two samples, and the first poll may have begun before the change.
_POLLS_TO_JUDGE = 3
_INDENT = " " * 9


def play(stage: DemoCluster) -> None:
    stage.say(
        Text.assemble(
            ("Packing saves nodes until the peak comes. ", "bold"),
            f"{REPLICAS} replicas of {SERVICE} are packed under a ceiling of {checkout.CEILING}%, with a P99 "
            f"objective of {checkout.P99_MS}ms. In a sale each uses {checkout.PEAK_CPU} in place of "
            f"{checkout.QUIET_CPU}.\n",
        )
    )
    with stage.step("Add a node pool, Prometheus and the eviction webhook"):
        act = _Act(stage)
    with stage.step(f"Place {SERVICE} with Binpack"):
        act.deploy()
        moments = [act.observe("Quiet", "Binpack")]
    with stage.step(f"A sale, until the error budget is down to {checkout.PROTECT_AT}%"):
        sale, sale_seconds = act.first_sale()
        moments.append(sale)
    _quote(stage, "A pod's Event", act.event(NAMESPACE, "PlacementViolated", ""))
    _quote(stage, "The policy's Event", act.event("default", "StrategySwitched", f"SLO {SERVICE}"))

    node = sale.replicas.most_common(1)[0][0]
    with stage.step(f"kubectl drain {node}"):
        drain, refusal = act.start_drain(node)
        moments.append(act.observe("Drain held", "Binpack"))
    _quote(stage, "kubectl", refusal)
    with stage.step("kubectl rollout restart, which also lets the drain end"):
        stage.lab.kubectl("rollout", "restart", f"deployment/{SERVICE}", f"--namespace={NAMESPACE}")
        act.wait_for_rollout()
        moments.append(act.observe("Rolled out", "Spread"))
    with stage.step("The same sale again, for as long"):
        moments.append(act.second_sale(sale_seconds))
        wait_for(lambda: drain.returncode == 0, "the drain to end")
        stage.lab.api.patch("Node", node, None, {"spec": {"unschedulable": None}})

    stage.console.print()
    stage.console.print(timeline(moments))
    stage.say(
        Text.assemble(
            "Attainment is that of the decisions made with the line's strategy. ",
            ("!", "bold red"),
            " misses its objective.\n",
            ("* A model, not a measurement: ", "bold"),
            "each pod is a queue as busy as its node, slow requests spend a "
            f"{PERIOD_DAYS}-day budget, and a second stands for {HOURS_PER_SECOND} hours. The extender "
            "reads both from a real Prometheus. The placements, the switch and the held drain are real.",
        )
    )


class _Act:
    def __init__(self, stage: DemoCluster) -> None:
        lab = self._lab = stage.lab
        self._pods = stage.cleanup.enter_context(closing(Informer(lab.api, "Pod")))
        self._traffic = Traffic(self._loads, checkout.P99_MS / 1000)
        prometheus_url = lab.scrape(self._traffic).url
        for node in checkout.NODES:
            lab.usage.set_background(node, cpu=checkout.BACKGROUND)
        for manifest in (objects.namespace(NAMESPACE), *checkout.pool()):
            lab.api.create(manifest)
        policy = yaml.safe_load(lab.api.get("ConfigMap", "slo-policy", "default")["data"]["policy.yaml"])
        text = yaml.safe_dump(checkout.added_to(policy, prometheus_url), sort_keys=False)
        lab.api.patch("ConfigMap", "slo-policy", "default", {"data": {"policy.yaml": text}})

        extender = self._extender = stage.start_extender()
        lab.api.create(checkout.webhook(extender.webhook_url, lab.certificate.ca_bundle))
        wait_for(lambda: self._gauge("error_budget_known"), "the extender to read the budget")
        wait_for(lambda: not extender.metric("slo_extender_nodes", state="unsampled"), "the pool's metrics")

    def observe(self, title: str, strategy: str) -> Moment:
        """Once the extender has read the present latency, and has had the samples to evaluate it."""
        polls = self._polls() + _POLLS_TO_JUDGE
        wait_for(lambda: self._polls() >= polls and self._has_read_latency(), "the extender's next samples")
        return observe(self._lab.api, self._extender, title, strategy)

    def deploy(self) -> None:
        """Between two samples, as at the usual interval. One in the middle would count pods twice."""
        usage = self._lab.usage
        usage.freeze()
        usage.timestamp = time.time()
        self._lab.api.create(checkout.service())
        self.wait_for_rollout()
        usage.thaw()
        usage.timestamp = None

    def first_sale(self) -> tuple[Moment, float]:
        started = time.monotonic()
        self._use(checkout.PEAK_CPU)
        wait_for(lambda: self._extender.metric("slo_extender_strategy_switched"), "the switch to Spread")
        wait_for(self._has_read_latency, "the extender to read the latency")
        wait_for(lambda: 100 * self._traffic.budget() <= checkout.PROTECT_AT, "the budget to be spent")
        moment = observe(self._lab.api, self._extender, "Sale", "Binpack")
        self._use(checkout.QUIET_CPU)
        return moment, time.monotonic() - started

    def second_sale(self, seconds: float) -> Moment:
        ends = time.monotonic() + seconds
        self._use(checkout.PEAK_CPU)
        time.sleep(max(seconds - _POLLS_TO_JUDGE, 0))
        moment = self.observe("Same sale", "Spread")
        time.sleep(max(ends - time.monotonic(), 0))
        self._use(checkout.QUIET_CPU)
        return moment

    def start_drain(self, node: str) -> tuple[Process, str]:
        """Returns kubectl, which is still trying, and the first refusal that it printed."""
        lab = self._lab
        wait_for(lambda: self._gauge("protected"), "the extender to read the low budget")
        flags = [f"--kubeconfig={lab.kubeconfig}", f"--cache-dir={lab.scratch / 'kubectl'}"]
        drain = lab.start("kubectl", [find_binary("kubectl"), "drain", node, *flags])
        refusal = wait_for(lambda: re.search(r"\(will retry.*(?=\n)", drain.output()), "a refused eviction")
        return drain, refusal[0]

    def wait_for_rollout(self) -> None:
        def is_done() -> bool:
            deployment = self._lab.api.get("Deployment", SERVICE, NAMESPACE)
            status = deployment["status"]
            counts = {status.get(key) for key in ("replicas", "updatedReplicas", "readyReplicas")}
            return (
                counts == {REPLICAS} and status["observedGeneration"] == deployment["metadata"]["generation"]
            )

        wait_for(is_done, f"{REPLICAS} replicas of {SERVICE} to run")

    def event(self, namespace: str, reason: str, start: str) -> str:
        def found() -> str | None:
            events = self._lab.api.items("Event", namespace, fields=f"reason={reason}")
            return next((each["message"] for each in events if each["message"].startswith(start)), None)

        return wait_for(found, f"a {reason} Event")

    def _use(self, cpu: str) -> None:
        self._lab.usage.set_app(NAMESPACE, SERVICE, cpu=cpu)
        self._traffic.budget()  # the new burn rate starts now, not at the next scrape

    def _loads(self) -> list[float]:
        return checkout.loads_per_replica(self._pods.items(), self._lab.usage)

    def _has_read_latency(self) -> bool:
        loads = self._loads()
        return bool(loads) and math.isclose(self._gauge("latency_seconds"), p99(loads))

    def _gauge(self, name: str) -> float:
        return self._extender.metric(f"slo_extender_slo_{name}", slo=SERVICE)

    def _polls(self) -> float:
        return self._extender.metric("slo_extender_source_polls_total", source="nodes", result="ok")


def _quote(stage: DemoCluster, source: str, words: str) -> None:
    width = min(stage.console.width, 100) - len(_INDENT)
    quoted = textwrap.fill(f"{source}: {words}", max(width, 1), break_on_hyphens=False)
    stage.console.print(textwrap.indent(quoted, _INDENT), style="cyan")
