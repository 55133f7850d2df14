"""Puts the answer together, in short steps between which the caller may let other work run."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from extender._proto import explain_pb2 as pb
from extender._proto.decision_pb2 import Percents
from extender._proto.explain_pb2 import Advice, ExplainResponse
from extender.evaluation.live import rows_of
from extender.inspection.explain import cautions
from extender.inspection.explain.fixes import fixes_for
from extender.inspection.explain.groups import group_message, sort_into_groups
from extender.inspection.explain.screening import Screening
from extender.inspection.explain.subject import Subject
from extender.inspection.explain.survey import Loads, Survey
from extender.placement.placer import Placer
from extender.placement.preemption_attempts import awaits_victims
from extender.policy.discovered import source_of
from extender.policy.resolve import PodPolicy
from extender.policy.suggest import nearest
from extender.simulation.tolerations import seconds_allowed
from extender.state.fields import sections
from extender.state.namespaces import DEFAULT_SCHEDULER
from extender.state.node_info import NO_EXECUTE
from extender.state.pods import Expected, Pod
from extender.state.samples import RESOURCE_NAMES
from extender.wording import as_yaml, counted, duration, listed

_CAUSES_IN_SUMMARY = 3
_ADOPTED = "Its namespace has opted in, so the webhook gives this pod to slo-extender's scheduler."


class Explanation:
    def __init__(self, placer: Placer, subject: Subject, max_details: int, detailed: frozenset[str]) -> None:
        self._placer = placer
        self._cluster = placer.cluster
        if not (subject.is_live or subject.info.node) and placer.cluster.would_adopt(subject.info):
            info = subject.info._replace(scheduler=placer.cluster.scheduler_name)
            subject = replace(subject, info=info, remarks=(*subject.remarks, _ADOPTED))
        self._subject = subject
        self._max_details = max_details
        self._detailed = detailed
        self.response = ExplainResponse(
            kind=subject.kind,
            namespace=subject.info.namespace,
            name=subject.name,
            scheduler_message=subject.scheduler_message,
        )

    def write(self, now: float) -> Iterator[None]:
        subject, response, info = self._subject, self.response, self._subject.info
        if not subject.is_live:  # the claims that a manifest lacks may well be applied with it
            known = self._cluster.volumes.claims
            info = info._replace(
                claims=tuple(name for name in info.claims if (info.namespace, name) in known)
            )
        pod = self._cluster.describe(info)
        self._simulator = self._placer.simulator_for(info, now).fork()
        self._screening = Screening(info.template.rules, self._simulator.filter(pod))
        yield
        nodes = self._simulator.snapshot.table.nodes.infos
        for _, row, node in sorted((node.name, row, node) for row, node in enumerate(nodes) if node):
            self._screening.add(row, node)
            yield
        response.settings.CopyFrom(_settings_of(pod, self._cluster.settings_on(pod, info.node)))
        if subject.info.node:
            self._explain_bound(pod, now)
        else:
            yield from self._explain_unbound(pod, now)
        response.warnings.extend(Advice(text=text) for text in (*subject.remarks, *pod.settings.errors))
        fixed = "\n".join(fix.text for fix in response.mends)
        for caution in cautions.taint_cautions(subject, self._screening):
            if caution.text.partition(". ")[0] not in fixed:
                response.warnings.append(caution)
            yield
        response.warnings.extend(cautions.replica_cautions(subject, pod, self._screening, self._cluster))

    def _explain_bound(self, pod: Pod, now: float) -> None:
        subject, response, name = self._subject, self.response, self._subject.info.node
        response.state, response.node.name = ExplainResponse.STATE_BOUND, name
        if subject.is_live:
            response.summary = f"{subject.title} {'ran' if pod.info.finished else 'is'} on the node {name}."
        elif subject.was_saved:
            response.summary = (
                f"{subject.title} was on the node {name} when it was saved. Give its name instead of -f to "
                "see why, or remove nodeName to see where a copy would go."
            )
        else:
            response.summary = (
                f"{subject.title} is pinned to {name} by nodeName, which bypasses every scheduler."
            )
        if not pod.ours and subject.is_live:
            response.warnings.append(self._scheduler_advice())
        node = self._cluster.nodes.get(name)
        if node is None or node.info is None:
            response.warnings.add(text=f"There is no node named {name}.")
            return
        response.node.zone = node.info.labels.get(self._cluster.policy.zone_label, "")
        response.node.node_pool = response.settings.node_pool
        # An onlooker of no size, so that the node's totals include the pod once.
        onlooker = self._cluster.describe(pod.info._replace(uid=""))
        onlooker.expected, onlooker.profile_key = Expected((0, 0), (0, 0)), None
        with self._placer.evaluating(onlooker, now) as evaluator:
            Loads(evaluator, rows_of(self._cluster, [name]), now).fill(response.node, 0)
        for taint in node.info.taints:
            seconds = seconds_allowed(pod.info.template.rules.tolerations, taint)
            if taint.effect == NO_EXECUTE and seconds is not None and not pod.info.finished:
                when = f"{duration(seconds)} after it was set (tolerationSeconds)" if seconds else "at once"
                response.warnings.add(text=f"Its node's taint {taint} evicts the pod {when}.")

    def _explain_unbound(self, pod: Pod, now: float) -> Iterator[None]:
        response, screening = self.response, self._screening
        yield
        survey = Survey(self._placer, self._simulator, pod, screening, now)
        yield
        response.node_names.extend([screening.names[index] for index in survey.best_first(survey.feasible)])
        response.not_modelled.extend(cautions.not_modelled(self._subject, pod, screening))
        if pod.group:
            response.zones.extend(
                pb.ZoneCount(zone=zone, pods=count) for zone, count in survey.siblings.items()
            )
        if survey.zone_cap is not None:
            response.settings.max_pods_per_zone = min(survey.zone_cap, np.iinfo(np.uint32).max)
        if survey.waited is not None:
            response.settings.waited_seconds = round(survey.waited, 1)
        groups = []
        for group in sort_into_groups(screening, survey):
            groups.append(group)
            response.groups.append(group_message(group, screening, survey, self._max_details, self._detailed))
            yield
        self._sum_up(pod)
        if not response.node_names:
            for fix in fixes_for(groups, screening, survey):
                response.mends.append(fix)
                yield

    def _sum_up(self, pod: Pod) -> None:
        subject, response, info = self._subject, self.response, self._subject.info
        opening = f"{subject.title} {'is' if subject.is_live else 'would be'} Pending"
        if not pod.ours and info.scheduler != DEFAULT_SCHEDULER:
            response.state = ExplainResponse.STATE_OTHER_SCHEDULER
            response.summary = (
                f'{opening} until a scheduler named "{info.scheduler}" takes it; '
                f"this install's is {self._cluster.scheduler_name}."
            )
            response.mends.append(self._scheduler_advice())
            return
        if hold := self._why_held():
            response.state, response.summary = ExplainResponse.STATE_HELD, f"{opening}: {hold[0]}."
            response.mends.add(text=hold[1])
        elif response.node_names:
            response.state, response.summary = ExplainResponse.STATE_FITS, self._describe_fit()
        else:
            response.state, response.summary = (
                ExplainResponse.STATE_NO_NODE,
                f"{opening}: {self._describe_refusal()}.",
            )
        if not pod.ours:
            response.warnings.append(self._scheduler_advice())
        elif self._placer.auditing:
            mode = self._cluster.policy.mode
            response.warnings.add(text=f"The policy is in {mode} mode: slo-extender refuses no node.")
        if info.nominated_node:
            awaited = "for others to leave it" if awaits_victims(self._cluster, info) else "to be bound there"
            response.warnings.add(
                text=f"The pod is nominated for {info.nominated_node}, and waits {awaited}."
            )

    def _why_held(self) -> tuple[str, str] | None:
        """The cause and its fix."""
        subject, info = self._subject, self._subject.info
        if subject.is_live and (info.terminating or info.finished):
            return "it is being deleted or has ended", "Create it again: no scheduler tries such a pod."
        if gates := [
            str(gate.get("name")) for gate in sections(subject.spec, "schedulingGates", subject.spec_path)
        ]:
            return (
                f"it has the scheduling gate {listed(gates)}",
                "Have the controller that set the gate remove it.",
            )
        known = self._cluster.volumes.claims
        if subject.is_live and (
            missing := [name for name in info.claims if (info.namespace, name) not in known]
        ):
            return (
                f"the PersistentVolumeClaim {listed(missing)} does not exist",
                "Create the claim, or correct its name.",
            )
        return None

    def _describe_fit(self) -> str:
        subject, names = self._subject, self.response.node_names
        some = f"{len(names):,} of {counted(len(self._screening.nodes), 'node')}"
        if subject.scheduler_message:
            unknown = listed(self.response.not_modelled)
            other = f", or what is not modelled refuses them ({unknown})" if unknown else ""
            return (
                f"{subject.title} is Pending, though explain finds room on {some}. The scheduler "
                f"has yet to try again{other}: see its message."
            )
        if subject.is_live:
            return f"{subject.title} fits on {some}, and waits for {subject.info.scheduler} to try it."
        return f"{subject.title} fits on {some}."

    def _describe_refusal(self) -> str:
        groups = self.response.groups
        if not groups:
            return "the cluster has no nodes"
        causes = [f"{len(group.node_names):,}: {group.summary}" for group in groups[:_CAUSES_IN_SUMMARY]]
        if rest := sum(len(group.node_names) for group in groups[_CAUSES_IN_SUMMARY:]):
            causes.append(f"{rest:,}: other causes")
        return f"0 of {counted(len(self._screening.nodes), 'node')} can take it ({'; '.join(causes)})"

    def _scheduler_advice(self) -> Advice:
        ours, theirs = self._cluster.scheduler_name, self._subject.info.scheduler
        if self._cluster.describe(self._subject.info).observed:
            return Advice(text="The policy is in Observe mode: the default scheduler places this pod.")
        if self._cluster.would_adopt(self._subject.info):
            return Advice(
                text="The default scheduler has this pod, because it was made before its namespace opted in "
                "or while slo-extender could not place it. Its replacement is adopted."
            )
        if theirs == DEFAULT_SCHEDULER:
            text = f"schedulerName is missing or {DEFAULT_SCHEDULER}, so slo-extender's rules do not apply."
        elif nearest(theirs, [ours], cutoff=0.8):
            text = f'schedulerName is "{theirs}"; did you mean {ours}?'
        else:
            text = f'schedulerName is "{theirs}", so slo-extender\'s rules do not apply.'
        home = "a new pod's spec" if self._subject.is_live else self._subject.spec_path
        return Advice(
            text=f"{text} To use this install, put this in {home}:", example=as_yaml({"schedulerName": ours})
        )


def _settings_of(pod: Pod, settings: PodPolicy) -> pb.PodSettings:
    return pb.PodSettings(
        scheduler_name=pod.info.scheduler,
        class_name=settings.class_name,
        slo=settings.slo.name if settings.slo else "",
        slo_source=source_of(settings.slo) if settings.slo else "",
        strategy=settings.strategy.value,
        canary=settings.canary,
        node_pool=settings.node_pool,
        ceiling=Percents(
            **{
                name: round(100 * each, 2)
                for name, each in zip(RESOURCE_NAMES, settings.ceiling, strict=True)
            }
        ),
        request=pb.Quantities(cpu_millicores=pod.info.request[0], memory_bytes=pod.info.request[1]),
        estimate=pb.Quantities(cpu_millicores=pod.estimate[0], memory_bytes=pod.estimate[1]),
        estimate_is_learned=pod.estimate != pod.request,
        relax_after_seconds=None if settings.relax_after == math.inf else settings.relax_after,
    )
