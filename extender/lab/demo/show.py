"""Sets the stage and plays the acts."""

import shlex
import signal
import sysconfig
from contextlib import ExitStack, suppress

from rich.console import Console

from extender.lab.binaries import find_binary
from extender.lab.cluster import Lab
from extender.lab.demo import feedback, placement, rebalancing, scenario
from extender.lab.demo.stage import DemoCluster
from extender.lab.errors import LabError

_ACTS = (placement, feedback, rebalancing)


def run_demo(console: Console, keep: bool, only_act: int | None = None) -> None:
    if only_act and only_act > len(_ACTS):
        raise LabError(f"the demo has no act {only_act}; its last is act {len(_ACTS)}")
    acts = (_ACTS[only_act - 1],) if only_act else _ACTS
    needed = [program for act in acts for program in act.PROGRAMS]
    # Before any spinner, as a first use draws progress bars.
    for program in ("etcd", "kube-apiserver", *needed, *(["kubectl"] if keep else [])):
        find_binary(program)
    stage = DemoCluster(Lab(), console)
    with ExitStack() as running:
        with stage.step("Start a Kubernetes control plane on loopback"):
            lab = running.enter_context(stage.lab)
            running.enter_context(stage.cleanup)
            lab.start_controllers()
            for manifest in scenario.cluster():
                lab.api.create(manifest)
        for act in acts:
            act.play(stage)
        if keep:
            _stay_up(stage, _commands_to_try(stage, placement in acts))


def _commands_to_try(stage: DemoCluster, has_payments: bool) -> list[str]:
    folders = dict.fromkeys(map(str, (find_binary("kubectl").parent, sysconfig.get_path("scripts"))))
    commands = [
        f"export KUBECONFIG={shlex.quote(str(stage.lab.kubeconfig))}",
        f'export PATH={shlex.quote(":".join(folders))}:"$PATH"',
        "kubectl top nodes",
        "kubectl get pods -A -o wide",
    ]
    if not stage.extender:
        return commands
    # The lab's extender holds no lease, so the kubeconfig does not lead to it.
    server, namespace = f"--server {stage.extender.grpc}", f"-n {scenario.NAMESPACE}"
    commands.append(f"slo-extender status {server}")
    if has_payments:
        pending = f"kubectl get pods {namespace} --field-selector status.phase=Pending -o name"
        commands += [
            f"kubectl scale deploy/{scenario.SERVICE} {namespace} --replicas {scenario.REPLICAS + 1}",
            f"slo-extender explain $({pending}) {namespace} {server}",
            f"kubectl get events {namespace} --field-selector reason=PlacementRefused",
        ]
    return [*commands, "kubectl edit configmap slo-policy"]


def _stay_up(stage: DemoCluster, commands: list[str]) -> None:
    with suppress(KeyboardInterrupt):
        if stage.extender:
            stage.say(f"The status page is at http://127.0.0.1:{stage.extender.admin_port}/")
        stage.say("The lab stays up until you press Ctrl-C. In another terminal:\n")
        stage.console.print("\n".join(f"  {command}" for command in commands), soft_wrap=True)
        while True:
            signal.pause()
