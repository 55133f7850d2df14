"""Adds a pod to its node's row, or takes it off. Each placement does so several times."""

from libc.stdint cimport int32_t

cdef double MAX_SWING = 1e6  # so that sums of squares stay exact
cdef double MAX_OVERCOMMIT = 4


cpdef double swing_of(forecast, double estimate) except -1:
    """How far a pod's usage moves in a day. With no forecast, all of it may."""
    if forecast is None:
        return min(estimate, MAX_SWING)
    cdef bytes packed = forecast.packed
    cdef const float* hours = <const float*><const char*>packed
    cdef double lowest = MAX_SWING, highest = 0
    cdef size_t hour
    for hour in range(len(packed) // sizeof(float)):
        lowest, highest = min(lowest, hours[hour]), max(highest, hours[hour])
    return min(highest, MAX_SWING) - lowest


cdef class Totals:
    """Writable views of a NodeTable's sums. `sign` is 1 or -1."""

    cdef double[:, ::1] in_flight, starting, estimated, non_zero_requested, requested, forecast_now
    cdef double[::1] squared_swings
    cdef const double[:, ::1] allocatable
    cdef int32_t[::1] pods, workload_pods
    cdef int32_t[:, ::1] forecast_pods
    cdef double[:, :, ::1] forecast

    def __cinit__(self, table):
        self.in_flight = table.in_flight
        self.starting = table.starting
        self.requested = table.requested
        self.pods = table.pods
        self.workload_pods = table.workload_pods
        self.estimated = table.estimated
        self.squared_swings = table.squared_swings
        self.allocatable = table.allocatable
        self.non_zero_requested = table.non_zero_requested
        self.forecast_now = table.forecast_now
        self.forecast_pods = table.forecast_pods
        self.forecast = table.forecast

    cdef int check(self, int resource, Py_ssize_t row) except -1:
        if not (0 <= resource < 2 and 0 <= row < self.estimated.shape[1]):
            raise IndexError(f"resource {resource} of row {row} is outside the node table")
        return 0

    def count(self, Py_ssize_t row, estimate, request, requested, forecasts, bint is_workload, int sign):
        cdef int resource
        self.check(0, row)
        self.pods[row] += sign
        self.workload_pods[row] += sign * is_workload
        cdef double swing = swing_of(forecasts[0], estimate[0])
        self.squared_swings[row] += sign * swing * swing
        for resource in range(2):
            self.requested[resource, row] += sign * <double>requested[resource]
            self.estimated[resource, row] += sign * <double>estimate[resource]
            self.non_zero_requested[resource, row] += sign * <double>request[resource]
            forecast = forecasts[resource]
            if forecast is not None:
                self.count_forecast(resource, row, forecast.packed, forecast.present, sign)

    def volatility(self):
        """The variance of CPU usage for each millicore of work. A node's size bounds its part in that."""
        cdef double variance = 0, work = 0, size
        cdef Py_ssize_t row
        for row in range(self.squared_swings.shape[0]):
            size = self.allocatable[0, row]
            variance += min(self.squared_swings[row], size * size)
            work += min(self.estimated[0, row], MAX_OVERCOMMIT * size)
        return variance / max(work, 1)

    def count_in_flight(self, int resource, Py_ssize_t row, tuple flight, int sign):
        self.check(resource, row)
        self.in_flight[resource, row] += sign * <double>flight[0]
        self.starting[resource, row] += sign * <double>flight[1]
        self.forecast_now[resource, row] += sign * <double>flight[2]

    cdef count_forecast(self, int resource, Py_ssize_t row, bytes packed, double forecast_now, int sign):
        cdef const float* hours = <const float*><const char*>packed
        cdef Py_ssize_t hour
        if len(packed) != self.forecast.shape[2] * sizeof(float):
            raise ValueError("a pod's forecast must cover a day")
        self.forecast_pods[resource, row] += sign
        self.forecast_now[resource, row] += sign * forecast_now
        for hour in range(self.forecast.shape[2]):
            self.forecast[row, resource, hour] += sign * hours[hour]
