"""The second act's table: a line for each moment, read from the API server and the extender's metrics."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from rich.text import Text

from extender.lab.client import Client
from extender.lab.demo import checkout
from extender.lab.metrics_api import METRICS_PATH
from extender.lab.servers import ExtenderProcess


@dataclass(frozen=True)
class Moment:
    title: str
    strategy: str  # the one that placed the running pods
    replicas: Counter[str]
    hottest: float
    p99: float
    budget: float
    attainment: float
    target: float


def observe(api: Client, extender: ExtenderProcess, title: str, strategy: str) -> Moment:
    loads = checkout.loads_of(api.request("GET", f"{METRICS_PATH}/nodes")["items"])
    return Moment(
        title=title,
        strategy=strategy,
        replicas=checkout.replicas_per_node(api.items("Pod", checkout.NAMESPACE)),
        hottest=max(loads.values()),
        p99=extender.metric("slo_extender_slo_latency_seconds", slo=checkout.SERVICE),
        budget=extender.metric("slo_extender_slo_error_budget_remaining", slo=checkout.SERVICE),
        attainment=extender.metric("slo_extender_slo_attainment", slo=checkout.SERVICE, strategy=strategy),
        target=extender.metric("slo_extender_attainment_target"),
    )


def timeline(moments: Sequence[Moment]) -> Text:
    figures = "".join(f"{heading:>7}  " for heading in ("Hottest", "P99*", "Budget*"))
    lines = [Text(f"{_words('', 'Strategy', 'Pods on each node')}{figures}Attainment", "bold")]
    for each in moments:
        pods = " ".join(str(each.replicas[node] or ".") for node in checkout.NODES)
        line = Text.assemble(
            _words(each.title, each.strategy, pods),
            _figure(f"{each.hottest:7.0%}", 100 * each.hottest > checkout.CEILING),
            _figure(f"{1000 * each.p99:5.0f}ms", 1000 * each.p99 > checkout.P99_MS),
            _figure(f"{each.budget:7.0%}", 100 * each.budget <= checkout.PROTECT_AT),
            _figure(f"{each.attainment:10.3f}", each.attainment < each.target),
        )
        line.rstrip()
        lines.append(line)
    return Text("\n", no_wrap=True, overflow="crop").join(lines)


def _words(title: str, strategy: str, pods: str) -> str:
    return f"{title:<11}{strategy:<9}{pods:<20}"


def _figure(figure: str, is_bad: bool) -> Text:
    return Text(f"{figure} !", "bold red") if is_bad else Text(f"{figure}  ", "green")
