"""Filter and score over the node table. bench/reference.py states the same rules in Python."""

from libc.math cimport INFINITY
from libc.stdint cimport int32_t, uint8_t

import numpy as np

cdef enum:  # the values of evaluation.demand.Verdict
    PASS, RELAXED, UNKNOWN_NODE, NO_ZONE, ZONE_CAP, STALE, CEILING, NODE_SIGNAL = 10

cdef enum:
    HOURS = 24, BATCH = 64

cdef double TOLERANCE = 1e-9, LARGE_POD_MARGIN = 0.10, IDLE_SHARE = 0.15


cdef class Columns:
    """Views of a NodeTable's arrays, taken once so that no call pays for them."""

    cdef const double[:, ::1] allocatable, measured, sampled_at, in_flight, estimated, non_zero_requested
    cdef const double[:, ::1] ceiling, forecast_now, starting, departed
    cdef const double[::1] signal_over_at, signals_at, weighted, exclusive
    cdef const int32_t[::1] strict_pods, zone
    cdef const int32_t[:, ::1] forecast_pods
    cdef const double[:, :, ::1] forecast
    cdef int32_t[::1] siblings  # of the last pod that was scored
    cdef list rows_with_siblings

    def __cinit__(self, table):
        self.allocatable = table.allocatable
        self.measured = table.measured
        self.departed = table.departed
        self.sampled_at = table.sampled_at
        self.signal_over_at = table.signal_over_at
        self.signals_at = table.signals_at
        self.weighted = table.weighted
        self.exclusive = table.exclusive
        self.in_flight = table.in_flight
        self.starting = table.starting
        self.estimated = table.estimated
        self.non_zero_requested = table.non_zero_requested
        self.ceiling = table.ceiling
        self.strict_pods = table.strict_pods
        self.zone = table.zone
        self.forecast_pods = table.forecast_pods
        self.forecast_now = table.forecast_now
        self.forecast = table.forecast
        if self.forecast.shape[2] != HOURS:
            raise ValueError("a node's forecast must cover a day")
        self.siblings, self.rows_with_siblings = np.zeros(self.zone.shape[0], np.int32), []

    cdef int mark_siblings(self, dict per_row) except -1:
        cdef int32_t row, count
        for row in self.rows_with_siblings:
            self.siblings[row] = 0
        self.rows_with_siblings = []
        for row, count in per_row.items():
            if 0 <= row < self.siblings.shape[0]:
                self.rows_with_siblings.append(row)
                self.siblings[row] = count
        return 0

    cdef int check(self, const int32_t[::1] rows, Py_ssize_t outputs, Py_ssize_t zones) except -1:
        cdef Py_ssize_t i
        if outputs != rows.shape[0]:
            raise ValueError("there must be one output for each row")
        for i in range(rows.shape[0]):
            if rows[i] >= self.zone.shape[0]:
                raise IndexError(f"row {rows[i]} is outside the node table")
            if rows[i] >= 0 and not 0 <= self.zone[rows[i]] < zones:
                raise IndexError(f"row {rows[i]} is in a zone that the demand does not cover")
        return 0


cdef struct Need:
    double estimate[2]
    double request[2]
    double ceiling[2]
    double relax_limit[2]
    double fresh_since, risk_weight, weighted_size
    bint reject_stale, exempt, may_relax, by_request, is_replacement


cdef Need read_need(demand) except *:
    cdef Need need
    need.estimate[0], need.estimate[1] = demand.estimate
    need.request[0], need.request[1] = demand.request
    need.ceiling[0], need.ceiling[1] = demand.ceiling
    need.relax_limit[0], need.relax_limit[1] = demand.relax_limit
    need.fresh_since = demand.fresh_since
    need.risk_weight = demand.risk_weight
    need.weighted_size = demand.weighted_size
    need.reject_stale = demand.reject_stale
    need.exempt = demand.exempt
    need.may_relax = demand.may_relax
    need.by_request = demand.by_request
    need.is_replacement = demand.is_replacement
    return need


cdef inline bint is_known(Columns table, int32_t row) noexcept nogil:
    return row >= 0 and table.allocatable[0, row] > 0 and table.allocatable[1, row] > 0


cdef inline double load_of(Columns table, const Need* need, int resource, int32_t row) noexcept nogil:
    cdef double load = table.measured[resource, row] + table.in_flight[resource, row]
    if need.is_replacement:
        load -= min(table.departed[resource, row], table.measured[resource, row])
    if table.sampled_at[resource, row] < need.fresh_since:
        if need.by_request:
            return max(load, min(table.estimated[resource, row], table.non_zero_requested[resource, row]))
        return max(load, table.estimated[resource, row])
    return load


cdef inline double projected(Columns table, const Need* need, int resource, int32_t row) noexcept nogil:
    return (load_of(table, need, resource, row) + need.estimate[resource]) / table.allocatable[resource, row]


cdef inline bint fits(Columns table, const Need* need, int resource, int32_t row) noexcept nogil:
    cdef double size = table.allocatable[resource, row]
    cdef double ceiling = min(need.ceiling[resource], table.ceiling[resource, row])
    if projected(table, need, resource, row) <= ceiling + TOLERANCE:
        return True
    return (
        need.estimate[resource] / size >= ceiling - LARGE_POD_MARGIN - TOLERANCE
        and load_of(table, need, resource, row) / size < IDLE_SHARE
    )


cdef inline uint8_t refusal_of(Columns table, const Need* need, int32_t row) noexcept nogil:
    """Why the node is refused, if it is. A signal comes first, since no room that is made would clear it."""
    return NODE_SIGNAL if row >= 0 and table.signal_over_at[row] >= need.fresh_since else CEILING


cdef inline uint8_t filter_by_load(Columns table, const Need* need, int32_t row) noexcept nogil:
    cdef uint8_t refusal = refusal_of(table, need, row)
    if need.exempt:
        return PASS
    if need.reject_stale and (
        min(table.sampled_at[0, row], table.sampled_at[1, row], table.signals_at[row]) < need.fresh_since
    ):
        return STALE
    if refusal == CEILING and fits(table, need, 0, row) and fits(table, need, 1, row):
        return PASS
    if (
        need.may_relax
        and table.strict_pods[row] == 0
        and projected(table, need, 0, row) <= need.relax_limit[0] + TOLERANCE
        and projected(table, need, 1, row) <= need.relax_limit[1] + TOLERANCE
    ):
        return RELAXED
    return refusal


def filter_rows(
    Columns table not None, demand, const int32_t[::1] rows not None, uint8_t[::1] verdicts not None
):
    """Give each row its own verdict. A negative row is a node that is not in the table."""
    cdef Need need = read_need(demand)
    cdef const uint8_t[::1] zone_verdicts = demand.zone_verdicts
    cdef bint needs_no_data = need.exempt and not any(demand.zone_verdicts)
    cdef Py_ssize_t i
    cdef int32_t row
    table.check(rows, verdicts.shape[0], zone_verdicts.shape[0])
    for i in range(rows.shape[0]):
        row = rows[i]
        if not is_known(table, row):
            verdicts[i] = PASS if needs_no_data else UNKNOWN_NODE
        elif zone_verdicts[table.zone[row]] != PASS:
            verdicts[i] = zone_verdicts[table.zone[row]]
        else:
            verdicts[i] = filter_by_load(table, &need, row)


def project(Columns table not None, demand, const int32_t[::1] rows not None, double[:, ::1] shares not None):
    """The share of each node's CPU and memory in use with the pod on it; infinite for an unknown node."""
    cdef Need need = read_need(demand)
    cdef Py_ssize_t i
    cdef int resource
    if shares.shape[0] != 2:
        raise ValueError("shares must have a line for CPU and one for memory")
    table.check(rows, shares.shape[1], len(demand.zone_verdicts))
    for resource in range(2):
        for i in range(rows.shape[0]):
            if is_known(table, rows[i]):
                shares[resource, i] = projected(table, &need, resource, rows[i])
            else:
                shares[resource, i] = INFINITY


include "scores.pxi"
