"""What the pods of a Pyrra object may be called. Its name is that of one objective, such as cart-errors."""

import re

from extender.policy.names import WORD
from extender.state.fields import Json

# The labels that Prometheus and exporters fill with a workload's name, the surest first.
_LABELS = (
    "app_kubernetes_io_name",
    "app",
    "deployment",
    "workload",
    "service",
    "job",
    "container",
    "component",
)
# Any other word may be part of another service's name, as in payments-db.
_OBJECTIVE_WORDS = re.compile(
    "api|http|grpc|rpc|requests?|responses?|errors?|latency|availability|success|uptime|slo"
)
_MATCHER = re.compile(r'[{,]\s*(\w{1,40})\s*=~?\s*"([^"]{1,130})"')
_LONGEST_METRIC, _MAX_WORDS = 2000, 6


def aliases_of(name: str, obj: Json) -> tuple[str, ...]:
    """Returns the values of its indicator's labels, then its name up to each word about the objective."""
    found = [
        pair for metric in _metrics(obj.get("spec"), 4) for pair in _MATCHER.findall(metric[:_LONGEST_METRIC])
    ]
    # The job of a PodMonitor is NAMESPACE/NAME.
    values = [value.rpartition("/")[2] for label in _LABELS for key, value in found[:50] if key == label]
    words = name.split("-")[:_MAX_WORDS]
    values += (
        "-".join(words[:count])
        for count in range(len(words) - 1, 0, -1)
        if _OBJECTIVE_WORDS.fullmatch(words[count])
    )
    return tuple(each for each in dict.fromkeys(values) if each != name and re.fullmatch(WORD, each))[
        : 2 * _MAX_WORDS
    ]


def _metrics(part: object, depth: int) -> list[str]:
    """Every kind of indicator has its selectors under `metric`."""
    if not (isinstance(part, dict) and depth):
        return []
    own = [part["metric"]] if isinstance(part.get("metric"), str) else []
    return own + [metric for each in list(part.values())[:10] for metric in _metrics(each, depth - 1)]
