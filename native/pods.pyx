"""What is kept for each pod. Numbers and flags are C values, which halves their memory.

pods.pyi says what each field means.
"""

cimport cython
from libc.math cimport INFINITY, NAN, isnan

cdef extern from *:
    ctypedef bint flag "unsigned char"

_COMMON = (
    "namespace", "annotations", "controller", "template", "scheduler", "priority", "request", "claims",
    "nominated_node", "disruption", "scheduler_message", "first_refused_at", "over_limit",
)
_FLAGS = ("is_resize_deferred", "gated", "ready", "terminating", "finished", "unschedulable", "stuck")
FIELDS = (*_COMMON, *_FLAGS, *"uid name node replaces labels stage_since running_since ready_since".split())


cdef inline double packed(value) except? -1:
    return NAN if value is None else value


cdef inline object unpacked(double value):
    return None if isnan(value) else value


cdef inline double towards(double mean, double value, double share) noexcept:
    return mean if isnan(value) else value if isnan(mean) else mean + share * (value - mean)


@cython.final
cdef class Common:
    """A field that is kept in the tuple which replicas share."""

    cdef Py_ssize_t at

    def __cinit__(self, name):
        self.at = _COMMON.index(name)

    def __get__(self, PodInfo info not None, owner):
        return info.common[self.at]


@cython.no_gc
@cython.final
cdef class PodInfo:
    cdef readonly object uid, name, node, replaces, labels
    cdef tuple common
    cdef double staged, started, became_ready
    cdef readonly flag is_resize_deferred, gated, ready, terminating, finished, unschedulable, stuck
    namespace, annotations, controller, template, scheduler, priority, request = map(Common, _COMMON[:7])
    claims, nominated_node, disruption, scheduler_message = map(Common, _COMMON[7:11])
    first_refused_at, over_limit = map(Common, _COMMON[11:])

    def __cinit__(
        self, *, uid, namespace, name, labels, annotations, controller, template, scheduler, node,
        nominated_node, replaces, priority, request, bint is_resize_deferred, bint gated, claims, bint ready,
        bint terminating, disruption, bint finished, bint unschedulable, scheduler_message, bint stuck,
        stage_since, running_since, ready_since, first_refused_at, over_limit,
    ):
        self.uid, self.name, self.node, self.replaces, self.labels = uid, name, node, replaces, labels
        self.staged, self.started = packed(stage_since), packed(running_since)
        self.became_ready = packed(ready_since)
        self.is_resize_deferred, self.gated, self.ready, self.stuck = is_resize_deferred, gated, ready, stuck
        self.terminating, self.finished, self.unschedulable = terminating, finished, unschedulable
        self.common = (
            namespace, annotations, controller, template, scheduler, priority, request, claims,
            nominated_node, disruption, scheduler_message, first_refused_at, over_limit,
        )
        # Replicas share their labels, so the tuple that is kept there goes when the last of them does.
        if labels and type(labels) is not dict:
            if self.common == labels.common:
                self.common = labels.common
            labels.common = self.common

    @property
    def stage_since(self):
        return unpacked(self.staged)

    @property
    def running_since(self):
        return unpacked(self.started)

    @property
    def ready_since(self):
        return unpacked(self.became_ready)

    cdef tuple values(self):
        """In the order of FIELDS."""
        return self.common + (
            self.is_resize_deferred, self.gated, self.ready, self.terminating, self.finished,
            self.unschedulable, self.stuck, self.uid, self.name, self.node, self.replaces, self.labels,
            unpacked(self.staged), unpacked(self.started), unpacked(self.became_ready),
        )

    def __eq__(self, other):
        return self is other or (type(other) is PodInfo and self.values() == (<PodInfo>other).values())

    def __repr__(self):
        return f"PodInfo{self.values()}"

    def _replace(self, **changes):
        return PodInfo(**(dict(zip(FIELDS, self.values())) | changes))

    def share_names(self, PodInfo same not None):
        self.uid, self.name = same.uid, same.name if same.name == self.name else self.name

    def is_controlled_by(self, kind):
        return self.controller is not None and self.controller.kind == kind


@cython.final
cdef class Seldom:
    """A field that few pods have at a time. Those that have none of them hold no dict."""

    cdef object name, default

    def __cinit__(self, name, default):
        self.name, self.default = name, default

    def __get__(self, PodProgress pod not None, owner):
        return self.default if pod.seldom is None else pod.seldom.get(self.name, self.default)

    def __set__(self, PodProgress pod not None, value):
        fields = {} if pod.seldom is None else pod.seldom
        fields[self.name] = value
        if value == self.default:
            del fields[self.name]
        pod.seldom = fields or None


@cython.no_gc
cdef class PodProgress:
    cdef dict seldom
    resource_version, reservation = Seldom("resource_version", ""), Seldom("reservation", None)
    admitted_as, resize = Seldom("admitted_as", None), Seldom("resize", None)
    cdef public double usage_at, stage_since, pending_since, flight_until
    cdef double memory, started, became_ready
    cdef float cpu, usual_cpu, usual_memory
    cdef int zone
    cdef public flag ours, observed, is_future_replacement, watched, makes_room, is_counted, saw_binding
    cdef flag has_usage

    def __cinit__(self):
        self.flight_until, self.started, self.became_ready, self.zone = INFINITY, NAN, NAN, -1
        self.usual_cpu = self.usual_memory = NAN

    @property
    def usage(self):
        return (unpacked(self.cpu), unpacked(self.memory)) if self.has_usage else None

    @usage.setter
    def usage(self, usage):
        self.has_usage = usage is not None
        if self.has_usage:
            self.cpu, self.memory = packed(usage[0]), packed(usage[1])

    @property
    def usual_usage(self):
        return unpacked(self.usual_cpu), unpacked(self.usual_memory)

    def note_usage(self, usage, double taken_at, double memory_seconds):
        cdef double share = min(max(taken_at - self.usage_at, 0) / memory_seconds, 1)
        if self.has_usage:
            self.usual_cpu = towards(self.usual_cpu, self.cpu, share)
            self.usual_memory = towards(self.usual_memory, self.memory, share)
        self.usage, self.usage_at = usage, taken_at

    @property
    def started_at(self):
        return unpacked(self.started)

    @started_at.setter
    def started_at(self, value):
        self.started = packed(value)

    @property
    def ready_at(self):
        return unpacked(self.became_ready)

    @ready_at.setter
    def ready_at(self, value):
        self.became_ready = packed(value)

    @property
    def counted_zone(self):
        return None if self.zone < 0 else self.zone

    @counted_zone.setter
    def counted_zone(self, value):
        self.zone = -1 if value is None else value
