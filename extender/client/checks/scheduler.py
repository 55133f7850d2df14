"""What a pod's spec says of its kube-scheduler."""

import re
from typing import NamedTuple

from extender.client.install import flag_values
from extender.state.fields import Json

_CONTAINER = "kube-scheduler"


class SchedulerSetup(NamedTuple):
    image: str
    emulated: int | None  # the minor version in --emulated-version
    feature_gates: dict[str, bool]

    @property
    def tag(self) -> str:
        return self.image.partition("@")[0].rpartition("/")[2].partition(":")[2]

    @property
    def minor(self) -> int | None:
        """The version that it behaves as."""
        return self.emulated or minor_of(self.tag)


def minor_of(version: str) -> int | None:
    match = re.match(r"v?1\.([0-9]{1,4})\b", version)
    return int(match[1]) if match else None


def scheduler_in(pod_spec: Json) -> SchedulerSetup | None:
    def entries(flag: str) -> list[str]:
        """Both flags take lists, may be repeated, and may name the component."""
        written = ",".join(flag_values(pod_spec, _CONTAINER, flag)).replace(" ", "")
        return [re.sub("^kube[:=]", "", entry) for entry in written.split(",")]

    image = next((each["image"] for each in pod_spec["containers"] if each["name"] == _CONTAINER), None)
    if image is None:
        return None
    gates = (entry.partition("=") for entry in entries("--feature-gates") if entry)
    return SchedulerSetup(
        image,
        minor_of(entries("--emulated-version")[-1]),
        {gate: value.lower() in ("true", "t", "1") for gate, _, value in gates},
    )
