"""`slo-extender scheduler-config`."""

from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

import typer
import yaml

from extender.cli.arguments import DEFAULT_SCHEDULER_NAME, check_scheduler_name, fail, split_object_name

# They score by requests and always spread, so they would fight Binpack and blunt Spread. The filter of
# NodeResourcesFit stays on.
DISABLED_SCORERS = ("NodeResourcesFit", "NodeResourcesBalancedAllocation")


def scheduler_configuration(
    url: str, scheduler_name: str, kubeconfig: Path | None, lease: tuple[str, str] | None
) -> dict[str, Any]:
    election: dict[str, Any] = {"leaderElect": lease is not None}
    if lease:
        # A standby looks at the lease every 1 to 2.2 retry periods, and needs two looks to take over.
        election |= {"resourceNamespace": lease[0], "resourceName": lease[1], "retryPeriod": "500ms"}
    # The default of 50 requests a second would cap throughput.
    connection: dict[str, Any] = {"qps": 500, "burst": 1000}
    if kubeconfig:
        connection["kubeconfig"] = str(kubeconfig.absolute())
    disabled = [{"name": name} for name in DISABLED_SCORERS]
    # Were it ignorable, the default binder would bind the pods that we refuse.
    endpoint = {"urlPrefix": url, "ignorable": False, "httpTimeout": "15s"}
    return {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": connection,
        "leaderElection": election,
        "profiles": [
            {
                "schedulerName": scheduler_name,
                "plugins": {
                    "preScore": {"disabled": list(map(dict, disabled))},
                    "score": {"disabled": disabled},
                },
            }
        ],
        "extenders": [
            {
                **endpoint,
                "filterVerb": "filter",
                "prioritizeVerb": "prioritize",
                "preemptVerb": "preempt",
                # Up to 100 points, under the 200 and 300 that the pod's own soft rules carry.
                "weight": 1,
                "nodeCacheCapable": True,
            },
            # Each entry has its own connections. If bind took filter's, the next pod would wait for one.
            {**endpoint, "bindVerb": "bind"},
        ],
    }


def scheduler_config(
    url: Annotated[str, typer.Option(help="Where the scheduler reaches the extender's --listen.")],
    kubeconfig: Annotated[
        Path | None, typer.Option(help="The scheduler's kubeconfig. Without it, its service account.")
    ] = None,
    scheduler_name: Annotated[
        str, typer.Option(help="What pods put in schedulerName.")
    ] = DEFAULT_SCHEDULER_NAME,
    lease: Annotated[
        str | None,
        typer.Option(metavar="NS/NAME", help="The lease.", show_default="kube-system/SCHEDULER_NAME"),
    ] = None,
    leader_elect: Annotated[bool, typer.Option(help="Turn it off only for a single replica.")] = True,
) -> None:
    """Print the KubeSchedulerConfiguration that puts a stock kube-scheduler in front of the extender."""
    check_scheduler_name(scheduler_name)
    lease_name = split_object_name("--lease", lease or f"kube-system/{scheduler_name}")
    configuration = scheduler_configuration(
        _check_url(url), scheduler_name, kubeconfig, lease_name if leader_elect else None
    )
    typer.echo(yaml.safe_dump(configuration, sort_keys=False), nl=False)


def _check_url(written: str) -> str:
    url = written.strip().rstrip("/")
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or parts.query or parts.fragment:
        fail("--url takes an address such as http://127.0.0.1:8888")
    return url
