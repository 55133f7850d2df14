"""`python -m bench NAME [options]`."""

import importlib
import sys

from extender.lab.errors import LabError

BENCHMARKS = {
    "latency": "a payment service's latency on real processes, as each scheduler places them",
    "verbs": "filter and prioritize: the kernels beside plain Python",
    "placement": "how much work runs on overloaded nodes, replayed from a trace",
    "incidents": "how often an incident names the right neighbour, simulated from a trace",
    "throughput": "pods a second through the real scheduler, beside the stock one",
    "scale": "start-up, memory and latency at 5,000 nodes and 150,000 pods",
    "reload": "how long an edit of the policy, or a discovered SLO, holds the scheduling loop",
    "careless": "what one team's extreme pods and SLO objects cost, and whether the memory returns",
    "status": "what building the status costs the scheduling loop",
    "report": "what keeping and building the report costs the scheduling loop",
    "rebalance": "how long planning moves holds the scheduling loop",
    "agreement": "whether the simulator passes the same nodes as the real kube-scheduler",
    "fit": "what a question to the simulator costs, with and without spread rules",
    "what_if": "how long the answer for a lost zone takes, and holds the scheduling loop",
    "autoscalers": "scale-up and scale-down with the real Cluster Autoscaler and Karpenter",
    "chaos": "bursts and churn under faults, with an independent checker",
}


def main() -> None:
    name = sys.argv[1] if len(sys.argv) > 1 else ""
    if name not in BENCHMARKS:
        listing = "".join(f"\n  {each:<13}{meaning}" for each, meaning in BENCHMARKS.items())
        print(f"usage: python -m bench NAME [--help]\n{listing}")
        sys.exit(0 if name in ("-h", "--help") else 2)
    try:
        importlib.import_module(f"bench.{name}").main(sys.argv[2:])
    except LabError as error:
        sys.exit("\n".join([*getattr(error, "__notes__", ()), f"error: {error}"]))
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
