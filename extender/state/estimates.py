"""Learns from running pods how much a workload's next pod will use, and when."""

import math
from collections import Counter, OrderedDict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import takewhile
from operator import le

from extender.fair_share import excess
from extender.policy.resolve import PodPolicy
from extender.state.fields import Amounts, shared
from extender.state.lifecycle import MAX_FLIGHT_SECONDS
from extender.state.pod_info import PodInfo
from extender.state.pods import Expected, Pod, ProfileKey, WorkloadKey, recurs, request_or_default
from extender.state.profiles import (
    HOURS_KEPT,
    NO_FORECASTS,
    OUTLIER_RATIO,
    RECENT_HOURS,
    STARTUP_SECONDS,
    Forecasts,
    Profile,
    high_percentile,
    without_outlier,
)
from extender.state.samples import CPU, MEMORY, RESOURCES

SMALLEST_ESTIMATE: Amounts = (10, 16 * 2**20)
MAX_PROFILES = 25_000
MAX_ONE_OFF_PROFILES = 5_000  # counted apart, so that they push out no other
MAX_PROFILES_PER_WORKLOAD = 8
# How long the last reading of pods that are gone still says what their like would use.
RECENT_SECONDS = 3600.0
_NOTHING: Amounts = (0, 0)

Usage = tuple[float | None, float | None]
_guessed = lru_cache(maxsize=1024)(Expected)  # so that replicas share one


@dataclass(slots=True)
class _Learned:
    profiles: tuple[Profile, Profile]
    observed_at: float = 0.0
    is_running: bool = False
    # The last answer of `of` with its question. Replicas ask the same, and then share one answer.
    cached: tuple[object, Expected] | None = None
    forecasts: Forecasts = NO_FORECASTS
    highest: Amounts = _NOTHING  # of any one pod after its warm-up
    # The last pod that completed too soon to be measured: its key, what it used and when it went.
    completed: tuple[ProfileKey, Usage, float] | None = None


class Estimates:
    def __init__(self) -> None:
        # Each has the longest idle first.
        self._recurring: OrderedDict[ProfileKey, _Learned] = OrderedDict()
        self._one_off: OrderedDict[ProfileKey, _Learned] = OrderedDict()
        self._provisional: OrderedDict[ProfileKey, _Learned] = OrderedDict()
        self._keys: dict[WorkloadKey, tuple[ProfileKey, ...]] = {}  # the newest first

    def __len__(self) -> int:
        """The number of workloads."""
        return len(self._keys)

    def profile_keys(self) -> list[ProfileKey]:
        """Those that are most worth keeping come last."""
        return [*self._one_off, *self._recurring]

    def profiles_of(self, key: ProfileKey | None) -> tuple[Profile, Profile] | None:
        """The key's own profiles, or else those that serve as its guess."""
        learned = key and (self._find(key) or self._nearest(key))
        return learned.profiles if learned else None

    def own_profiles(self, key: ProfileKey) -> tuple[Profile, Profile] | None:
        learned = self._find(key)
        return learned.profiles if learned else None

    def last_usage(self, key: ProfileKey, now: float) -> Usage:
        """What the key's own pods were last measured to use, if that is recent."""
        learned = self._find(key)
        if learned is None or now - learned.observed_at > RECENT_SECONDS:
            return None, None
        cpu, memory = (each.latest if each.is_measured else None for each in learned.profiles)
        return cpu, memory

    def highest_usage(self, key: ProfileKey) -> Amounts:
        """The most that one of the key's own pods is known to have used."""
        learned = self._find(key)
        if learned is None:
            return _NOTHING
        cpu, memory = (
            max(highest, each.level if each.inherited is None else 0)
            for highest, each in zip(learned.highest, learned.profiles, strict=True)
        )
        return cpu, memory

    def ran_before(self, key: ProfileKey, other: ProfileKey) -> bool:
        """Whether pods of the key's revision were seen before any of the other's."""
        revisions = [(each.revision, each.images) for each in reversed(self._keys.get(key.workload, ()))]
        mine, theirs = (key.revision, key.images), (other.revision, other.images)
        return mine in revisions and theirs in revisions and revisions.index(mine) < revisions.index(theirs)

    def note_gone(self, key: ProfileKey, pod: Pod, now: float) -> None:
        info = pod.info
        has_completed = (
            info.template.runs_to_completion and pod.started_at and not (info.terminating or info.disruption)
        )
        if (
            has_completed
            and not _is_warm(pod, pod.usage_at)
            and (learned := self._find(key) or self._nearest(key))
        ):
            cpu, memory = (
                max(used or 0, least) for used, least in zip(pod.usage or (0, 0), pod.request, strict=True)
            )
            learned.completed = key, (cpu, memory), now

    def completed_usage(self, key: ProfileKey, now: float) -> Usage:
        """What stands for a reading where the key's pods complete before their warm-up is over."""
        learned = self._find(key) or self._nearest(key)
        if learned and learned.completed:
            other, usage, went_at = learned.completed
            if other == key and now - went_at <= STARTUP_SECONDS:
                return usage
        return None, None

    def of(self, key: ProfileKey | None, info: PodInfo, settings: PodPolicy, is_checked: bool) -> Expected:
        """`is_checked` says whether the ceiling is applied to the pod."""
        own = self._find(key) if key else None
        learned = own or (self._nearest(key) if key else None)
        if learned is None:
            return _guessed(*_bounded(request_or_default(info.request), _NOTHING, info, settings, is_checked))
        question = shared((info.request, info.template.limit, settings.estimate, is_checked, learned is own))
        if learned.cached is None or learned.cached[0] != question:
            learned.cached = question, _expected(learned, learned is own, info, settings, is_checked)
        return learned.cached[1]

    def learn(self, key: ProfileKey, pods: Sequence[Pod], now: float) -> None:
        """Take one poll's readings of the key's running pods.

        Young pods leave no history, since their usage may be that of starting. While the key has none of its
        own, the oldest of them stand in for it.
        """
        steady = [pod for pod in pods if _is_steady(pod, now)]
        young = [pod for pod in pods if not _is_steady(pod, now)] if len(steady) < len(pods) else []
        newest = max(pods, key=lambda pod: pod.stage_since)
        nearest = None if self._find(key) else self._nearest(key)
        learned = self._touch(key, now, recurs(newest.info))
        if nearest:
            learned.profiles = nearest.profiles[CPU].successor(), nearest.profiles[MEMORY].successor()
        learned.is_running = True
        warm = [*steady, *(pod for pod in young if _is_warm(pod, now))]
        cpu, memory = (math.ceil(max([learned.highest[each], *_readings(warm, each)])) for each in RESOURCES)
        learned.highest = cpu, memory
        for resource, profile, request in zip(RESOURCES, learned.profiles, newest.request, strict=True):
            has_history = profile.hours_seen and profile.inherited is None
            if values := _readings(steady, resource):
                if len(values) == 1 and (others := _readings(young, resource)):
                    values = [min(values[0], max(OUTLIER_RATIO * max(others), request))]
                profile.observe(without_outlier(values, request), now, request)
            elif not has_history and (values := _readings(_oldest(young, now), resource)):
                profile.observe_provisionally(high_percentile(without_outlier(values, request)), request)
            if values := _readings(young, resource):
                profile.observe_startup(high_percentile(values), now)
        self._provisional.pop(key, None)
        if not all(profile.hours_seen for profile in learned.profiles):
            self._provisional[key] = learned

    def note_stopped(self, key: ProfileKey) -> None:
        """Call it when the key's last running pod is gone."""
        if learned := self._find(key):
            learned.is_running, learned.cached = False, None

    def observe(self, key: ProfileKey, resource: int, used: float, now: float, request: int) -> None:
        """Take one reading of a steady pod that is not in the cluster."""
        self._touch(key, now).profiles[resource].observe((used,), now, request)

    def fill(
        self, key: ProfileKey, resource: int, hours: Iterable[tuple[int, float]], now: float, request: int
    ) -> None:
        self._touch(key, now, key not in self._one_off).profiles[resource].fill(hours, now, request)

    def expire(self, now: float) -> set[WorkloadKey]:
        """Forget what has not run for long, and the longest idle of too many. Returns what changed."""
        changed = set()
        for kept, limit, seconds in (
            (self._recurring, MAX_PROFILES, HOURS_KEPT * 3600),
            (self._one_off, MAX_ONE_OFF_PROFILES, RECENT_HOURS * 3600),
            (self._provisional, len(self._provisional), RECENT_SECONDS),
        ):
            for key in _outdated(kept, limit, now - seconds):
                learned = kept.pop(key)
                for profile in learned.profiles:
                    profile.latest *= bool(profile.hours_seen)
                learned.cached = None
                changed.add(key.workload)
                if kept is not self._provisional:
                    self._forget(key)
        return changed

    def _find(self, key: ProfileKey) -> _Learned | None:
        return self._recurring.get(key) or self._one_off.get(key)

    def _nearest(self, key: ProfileKey) -> _Learned | None:
        """What was learned of the workload's most similar pods, and among equals of those that ran last."""
        # With no revision label, a far smaller pod has another role, as a driver has beside its executors.
        largest = [math.inf if key.revision else step + 2 for step in key.size]
        found = [
            (other.revision == key.revision if key.revision else other.size == key.size, learned)
            for other in self._keys.get(key.workload, ())
            if all(map(le, other.size, largest)) and (learned := self._find(other))
        ]
        return max(found, key=lambda each: (each[0], each[1].observed_at))[1] if found else None

    def _touch(self, key: ProfileKey, now: float, is_recurring: bool = True) -> _Learned:
        learned = self._recurring.pop(key, None) or self._one_off.pop(key, None)
        if learned is None:
            learned, others = _Learned((Profile(), Profile())), self._keys.get(key.workload, ())
            if len(others) >= MAX_PROFILES_PER_WORKLOAD:
                ages = {other: found.observed_at for other in others if (found := self._find(other))}
                self._forget(min(reversed(ages), key=ages.__getitem__))
            self._keys[key.workload] = key, *self._keys.get(key.workload, ())
        (self._recurring if is_recurring else self._one_off)[key] = learned
        learned.observed_at, learned.cached = now, None
        return learned

    def _forget(self, key: ProfileKey) -> None:
        for kept in (self._recurring, self._one_off, self._provisional):
            kept.pop(key, None)
        if others := tuple(other for other in self._keys.pop(key.workload) if other != key):
            self._keys[key.workload] = others


def _outdated(kept: OrderedDict[ProfileKey, _Learned], limit: int, idle_since: float) -> list[ProfileKey]:
    found = list(takewhile(lambda key: kept[key].observed_at <= idle_since, kept))
    if len(kept) - len(found) > limit:
        rest = list(kept)[len(found) :]
        too_many = excess(Counter(key.workload.namespace for key in rest), limit)
        for key in rest:
            if too_many.get(key.workload.namespace):
                too_many[key.workload.namespace] -= 1
                found.append(key)
    return found


def _expected(
    learned: _Learned, is_own: bool, info: PodInfo, settings: PodPolicy, is_checked: bool
) -> Expected:
    (cpu, memory), request = learned.profiles, request_or_default(info.request)
    used_cpu, used_memory = (
        each.level if is_own and each.inherited is None else math.ceil(each.latest) * learned.is_running
        for each in learned.profiles
    )
    of_cpu, of_memory = (
        None if each.is_refuted or (stated is not None and stated >= used) else each.forecast
        for each, stated, used in zip(
            learned.profiles, settings.estimate, (used_cpu, used_memory), strict=True
        )
    )
    if learned.forecasts[CPU] is not of_cpu or learned.forecasts[MEMORY] is not of_memory:
        learned.forecasts = of_cpu, of_memory
    estimate = (
        cpu.estimate(request[CPU], SMALLEST_ESTIMATE[CPU]),
        memory.estimate(request[MEMORY], SMALLEST_ESTIMATE[MEMORY]),
    )
    return Expected(
        *_bounded(estimate, (used_cpu, used_memory), info, settings, is_checked),
        learned.forecasts,
        _bounded((cpu.startup, memory.startup), _NOTHING, info, settings, is_checked)[1],
        is_own,
    )


def _bounded(
    amounts: Amounts, used: Amounts, info: PodInfo, settings: PodPolicy, is_checked: bool
) -> tuple[Amounts, Amounts]:
    """A stated estimate takes the place of `amounts`, but never hides `used`. Nothing is over the limit.

    The second figure is the same, except that a stated estimate does not raise it.
    """
    (cpu, memory), (own_cpu, own_memory), (max_cpu, max_memory) = (
        amounts,
        settings.estimate,
        info.template.limit,
    )
    if not is_checked:  # nothing refuses it, so a slip such as 500 for 500m would close nodes to all others
        max_cpu, max_memory = min(cpu, max_cpu or cpu), min(memory, max_memory or memory)
    cpu = cpu if own_cpu is None else max(own_cpu, used[CPU])
    memory = memory if own_memory is None else max(own_memory, used[MEMORY])
    estimate = min(cpu, max_cpu or cpu), min(memory, max_memory or memory)
    unstated = min(estimate[CPU], amounts[CPU]), min(estimate[MEMORY], amounts[MEMORY])
    return estimate, estimate if unstated == estimate else unstated


def current_usage(pods: Iterable[Pod], request: Amounts, fresh_since: float) -> Usage:
    """What those of the pods use that have a fresh reading from after their warm-up."""
    warm = [pod for pod in pods if pod.usage_at >= fresh_since and _is_warm(pod, pod.usage_at)]
    cpu, memory = (
        high_percentile(without_outlier(values, request[resource])) if values else None
        for resource, values in enumerate(_readings(warm, each) for each in RESOURCES)
    )
    return cpu, memory


def _is_warm(pod: Pod, now: float) -> bool:
    started_at = pod.started_at or now
    if pod.info.template.runs_to_completion:
        return now >= started_at + pod.settings.warm_up
    if not pod.info.ready:
        return now >= started_at + MAX_FLIGHT_SECONDS  # some pods are never meant to be Ready
    return now >= max(pod.ready_at or now, started_at) + pod.settings.warm_up


def _is_steady(pod: Pod, now: float) -> bool:
    """A Job's pod is all work and no start-up, and may be gone within minutes."""
    is_old = pod.info.template.runs_to_completion or now >= (pod.started_at or now) + STARTUP_SECONDS
    return is_old and _is_warm(pod, now)


def _oldest(pods: Sequence[Pod], now: float) -> list[Pod]:
    ages = {pod: now - (pod.started_at or now) for pod in pods if _is_warm(pod, now)}
    half = max(ages.values(), default=0) / 2
    return [pod for pod, age in ages.items() if age >= half]


def _readings(pods: Sequence[Pod], resource: int) -> list[float]:
    return [used for pod in pods if pod.usage and (used := pod.usage[resource]) is not None]
