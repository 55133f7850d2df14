"""What one `fit` costs in a large cluster held in memory, where a third of the pods have spread rules."""

import argparse
import gc
import statistics
import time

from bench import synthetic
from bench.common import positive
from bench.status import idle_extender
from extender.simulation.simulator import Simulator
from extender.state.pod_info import read_pod

_WORKLOADS_ASKED = 300


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench fit", description=__doc__)
    for flag, default in {"--nodes": 5000, "--pods": 150_000}.items():
        parser.add_argument(flag, type=positive, default=default, help=f"default: {default}")
    options = parser.parse_args(arguments)
    cluster = idle_extender(options.nodes, options.pods, with_rules=True).placer.cluster
    gc.freeze()  # as `serve` does
    seconds: dict[str, list[float]] = {}
    for number in range(0, options.pods, synthetic.REPLICAS)[:_WORKLOADS_ASKED]:
        info = read_pod(synthetic.with_rules(synthetic.pod(number), number))
        pod, rules = cluster.describe(info._replace(uid="one more")), info.template.rules
        kind = "spread" if rules.spread else "anti-affinity" if rules.anti_affinity else "no rules"
        started = time.process_time()
        Simulator(cluster).fit(pod, time.time())
        seconds.setdefault(kind, []).append(time.process_time() - started)
    started = time.process_time()
    Simulator(cluster).fork()
    forked, plain = time.process_time() - started, statistics.median(seconds["no rules"])
    print(f"{options.nodes:,} nodes, {options.pods:,} bound pods. Median CPU time of one fit:")
    for kind, each in seconds.items():
        median = statistics.median(each)
        print(f"  {kind}: {1000 * median:.2f} ms, {median / plain:.2f} times that of a pod with no rules")
    print(f"A fork takes {1000 * forked:.1f} ms.")
