"""The first act: three real schedulers place the same service on the same cluster."""

from rich.text import Text

from extender.lab.demo import scenario
from extender.lab.demo.comparison import Round, comparison, legend
from extender.lab.demo.stage import DemoCluster
from extender.lab.demo.survey import NodeView, survey
from extender.lab.objects import SCHEDULER_NAME
from extender.lab.waiting import wait_for

PROGRAMS = ("kube-scheduler",)
_MOST_ALLOCATED = {
    "schedulerName": "most-allocated",
    "pluginConfig": [{"name": "NodeResourcesFit", "args": {"scoringStrategy": {"type": "MostAllocated"}}}],
}
_DEFAULTS = {"schedulerName": "default-scheduler"}


def play(stage: DemoCluster) -> None:
    stage.say(
        Text.assemble(
            (f"A payment service with a P99 of {scenario.P99} needs headroom. ", "bold"),
            f"Its {scenario.REPLICAS} replicas of {scenario.REPLICA_CPU} must stay off nodes over "
            f"{scenario.CEILING}% CPU, with at most {scenario.ZONE_CAP} in a zone. "
            "Some nodes run far hotter than their requests say.\n",
        )
    )
    lab = stage.lab
    before = wait_for(lambda: survey(lab.api), "the cluster's metrics")
    with stage.step("Place it with the stock scheduler, MostAllocated"):
        lab.start_scheduler(lab.stock_scheduler_config(_MOST_ALLOCATED, _DEFAULTS))
        packed = _place(stage, "most-allocated")
        _remove(stage)
    with stage.step("Place it with the stock scheduler, defaults"):
        spread = _place(stage, "default-scheduler")
        _remove(stage)
    with stage.step("Place it with the stock scheduler asking slo-extender"):
        # Started only now, so that it has learned nothing from the earlier rounds.
        extender = stage.start_extender()
        ours = _place(stage, SCHEDULER_NAME)

    rounds = [Round("Stock", "MostAllocated", packed), Round("Stock", "defaults", spread)]
    rounds.append(Round("slo-extender", f"ceiling {scenario.CEILING}%, cap {scenario.ZONE_CAP}", ours))
    stage.console.print()
    stage.console.print(comparison(before, rounds, stage.console))
    stage.say(legend(stage.console))
    filters, binds = (
        extender.metric("slo_extender_verb_duration_seconds_count", verb=verb) for verb in ("filter", "bind")
    )
    stage.say(
        "The stock scheduler sees requests, not load, and by default only prefers even zones. "
        f"The extender answered {filters:.0f} filter and {binds:.0f} bind calls."
    )
    stage.say(
        Text.assemble(
            ("Real: ", "bold"),
            "etcd, kube-apiserver, kube-controller-manager, kube-scheduler and the extender. "
            "Every figure in the table is read from the API server.\n",
            ("Simulated: ", "bold"),
            "the kubelets and their CPU usage. No container runs, so latency is not measured.",
        )
    )


def _place(stage: DemoCluster, scheduler: str) -> list[NodeView]:
    api = stage.lab.api
    api.create(scenario.service(scheduler))

    def all_running() -> list[NodeView] | None:
        nodes = survey(api)
        return nodes if nodes and sum(node.replicas for node in nodes) == scenario.REPLICAS else None

    return wait_for(all_running, f"{scheduler} to place {scenario.REPLICAS} replicas")


def _remove(stage: DemoCluster) -> None:
    api = stage.lab.api
    api.delete("Deployment", scenario.SERVICE, scenario.NAMESPACE)

    def all_gone() -> bool:
        nodes = survey(api)
        return nodes is not None and not any(node.replicas for node in nodes)

    wait_for(all_gone, "the replicas to be deleted")
