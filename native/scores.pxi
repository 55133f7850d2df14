# Part of kernels.pyx: ranks the nodes that pass.

from libc.math cimport NAN, fabs, isnan, sqrt
from libc.string cimport memset

cdef enum:  # the values of evaluation.demand.Scorer
    SPREAD, BINPACK, LEAST_REQUESTED, MOST_REQUESTED, STOCK

cdef extern from *:
    """
    #if defined(__x86_64__) && defined(__GLIBC__) && defined(__GNUC__) && !defined(__clang__)
    #define TWICE_BUILT __attribute__((target_clones("avx2", "default"))) void
    #else
    #define TWICE_BUILT void
    #endif
    """
    # Built with AVX2 and without; the loader picks the one that the CPU can run.
    ctypedef void twice_built "TWICE_BUILT"

cdef double NARROWEST_SPAN = 0.25, IDLE_USE = 0.1


cdef struct Day:  # the pod's use of one resource
    double usage[HOURS]
    double weights[HOURS]  # they add up to 1
    double idleness  # how far it is placed by its request and not by load
    bint is_forecast


cdef int read_day(forecast, double estimate, double request, Day* day) except -1:
    cdef bytes packed = b"" if forecast is None else forecast.packed
    cdef const float* hours = <const float*><const char*>packed
    cdef double total = 0
    cdef int hour
    day.is_forecast = forecast is not None
    if day.is_forecast and len(packed) != HOURS * sizeof(float):
        raise ValueError("a pod's forecast must cover a day")
    for hour in range(HOURS):
        day.usage[hour] = hours[hour] if day.is_forecast else estimate
        total += day.usage[hour] + 1
    for hour in range(HOURS):
        day.weights[hour] = (day.usage[hour] + 1) / total
    day.idleness = IDLE_USE * request / (IDLE_USE * request + total / HOURS) if day.is_forecast else 0
    return 0


cdef struct Batch:  # nodes whose days are worked out together, for one resource
    int count
    const double* others[BATCH]
    double not_forecast[BATCH]
    double level[BATCH]  # the load that the node counts as
    double peak[BATCH]


# The next two are written for the compiler to vectorise. It may not reorder a sum, so each keeps four
# partial sums, and both builds give the same bits. The roots come last, where none waits for another.
cdef twice_built weigh_risks(Batch* batch, const Day* pod) noexcept nogil:
    cdef Day day = pod[0]
    cdef double terms[HOURS]
    cdef double sums[BATCH][4]
    cdef double load
    cdef int node, i
    for node in range(batch.count):
        for i in range(HOURS):
            load = batch.others[node][i] + day.usage[i] + batch.not_forecast[node]
            load *= load
            load *= load
            terms[i] = day.weights[i] * (load * load)
        for i in range(4):
            sums[node][i] = every_fourth(terms + i)
    for node in range(batch.count):
        load = (sums[node][0] + sums[node][1]) + (sums[node][2] + sums[node][3])
        batch.level[node] = sqrt(sqrt(sqrt(load)))


cdef twice_built find_peaks(Batch* batch, const Day* pod) noexcept nogil:
    cdef Day day = pod[0]
    cdef double loads[HOURS]
    cdef double sums[BATCH][4]
    cdef double peaks[BATCH][4]
    cdef int node, i
    for node in range(batch.count):
        for i in range(HOURS):
            loads[i] = batch.others[node][i] + day.usage[i]
        for i in range(4):
            sums[node][i] = every_fourth(loads + i)
            peaks[node][i] = max(
                loads[i], loads[i + 4], loads[i + 8], loads[i + 12], loads[i + 16], loads[i + 20]
            )
    for node in range(batch.count):
        batch.level[node] = (sums[node][0] + sums[node][1] + sums[node][2] + sums[node][3]) / HOURS
        batch.level[node] += batch.not_forecast[node]
        batch.peak[node] = max(peaks[node][0], peaks[node][1], peaks[node][2], peaks[node][3])


cdef inline double every_fourth(const double* hours) noexcept nogil:
    return (hours[0] + hours[4]) + (hours[8] + hours[12]) + (hours[16] + hours[20])


cdef inline double weight_factor(Columns table, const Need* need, int32_t row) noexcept nogil:
    """How much fuller the node counts as, because its work weighs more than the pod's."""
    cdef double mean = 1 + table.weighted[row] / max(table.estimated[0, row], 1)
    cdef double ratio = (8 * mean + need.risk_weight) / (9 * need.risk_weight)
    if ratio <= 1:
        return 1
    return 1 + (sqrt(sqrt(ratio)) - 1) * min(need.weighted_size / table.allocatable[0, row], 1.0)


cdef void score_by_load(
    Columns table, const Need* need, const Day* days, bint packs, const int32_t* rows, int count, double* out
) noexcept nogil:
    """For at most BATCH known nodes."""
    cdef Batch batch
    cdef double shares[2][BATCH]
    cdef double peaks[BATCH]
    cdef double excess[BATCH]
    cdef double factors[BATCH]
    cdef int places[BATCH]
    cdef double load, ceiling, fullness
    cdef int resource, i, at, row
    memset(excess, 0, sizeof(excess))
    for i in range(count):
        factors[i] = weight_factor(table, need, rows[i]) if need.risk_weight else 1
    for resource in range(2):
        at = 0
        for i in range(count):
            row = rows[i]
            load = load_of(table, need, resource, row) + (0 if packs else table.starting[resource, row])
            load += 0 if resource else table.exclusive[row]
            shares[resource][i] = load + need.estimate[resource]
            # Without these, the filter has already held the present load to the ceiling.
            peaks[i] = shares[resource][i] if factors[i] > 1 or table.exclusive[row] else 0
            if days[resource].is_forecast or table.forecast_pods[resource, row]:
                batch.others[at] = &table.forecast[row, resource, 0]
                batch.not_forecast[at] = load - min(table.forecast_now[resource, row], load)
                places[at] = i
                at += 1
        batch.count = at
        if packs:
            find_peaks(&batch, &days[resource])
        else:
            weigh_risks(&batch, &days[resource])
        for at in range(batch.count):
            i = places[at]
            shares[resource][i] = batch.level[at]
            if packs:
                peaks[i] = batch.peak[at] + batch.not_forecast[at]
            else:
                load = table.non_zero_requested[resource, rows[i]] + need.request[resource]
                shares[resource][i] += days[resource].idleness * (load - batch.level[at])
        for i in range(count):
            shares[resource][i] /= table.allocatable[resource, rows[i]]
            if packs:
                # Any more would cram packed pods onto the other nodes.
                load = sqrt(sqrt(sqrt(factors[i]))) * peaks[i] / table.allocatable[resource, rows[i]]
                ceiling = min(need.ceiling[resource], table.ceiling[resource, rows[i]])
                excess[i] = max(excess[i], load - ceiling)
    for i in range(count):
        fullness = 0.75 * max(shares[0][i], shares[1][i]) + 0.25 * min(shares[0][i], shares[1][i])
        out[i] = -excess[i] if excess[i] > TOLERANCE else fullness if packs else -fullness * factors[i]


cdef inline double score_by_requests(Columns table, const Need* need, int scorer, int32_t row) noexcept nogil:
    cdef double cpu = table.non_zero_requested[0, row] + need.request[0]
    cdef double memory = table.non_zero_requested[1, row] + need.request[1]
    cpu, memory = min(cpu / table.allocatable[0, row], 1.0), min(memory / table.allocatable[1, row], 1.0)
    if scorer == STOCK:
        return -(cpu + memory) / 2 - fabs(cpu - memory) / 2
    return (cpu + memory) / 2 if scorer == MOST_REQUESTED else -(cpu + memory) / 2


cdef struct Range:
    double low, high


cdef inline void widen(Range* bounds, double value) noexcept nogil:
    bounds.low = min(bounds.low, value)
    bounds.high = max(bounds.high, value)


cdef void penalise(double* siblings, Py_ssize_t count, Range bounds, double weight) noexcept nogil:
    """Turns counts into what they cost: nothing for the lowest, and `weight` for the highest."""
    cdef double span = max(bounds.high - bounds.low, 1.0)
    cdef Py_ssize_t i
    for i in range(count):
        siblings[i] = 0.0 - weight * ((siblings[i] - bounds.low) / span)


def score_parts(
    Columns table not None,
    demand,
    const int32_t[::1] rows not None,
    const uint8_t[::1] verdicts not None,
    double[:, ::1] parts not None,
):
    """Each node's raw score by the strategy, by its zone's siblings and by its own. NaN unless it passes."""
    cdef Need need = read_need(demand)
    cdef int scorer = demand.scorer
    cdef const int32_t[::1] in_zone = demand.siblings_per_zone
    cdef Range zones = Range(INFINITY, -INFINITY), nodes = zones
    cdef Py_ssize_t i
    cdef int32_t row, at, count = 0
    cdef int32_t waiting[BATCH]
    cdef Py_ssize_t places[BATCH]
    cdef double raw_scores[BATCH]
    cdef Day days[2]
    if verdicts.shape[0] != rows.shape[0] or parts.shape[0] != 3:
        raise ValueError("there must be one verdict and three parts for each row")
    table.check(rows, parts.shape[1], in_zone.shape[0])
    for i in range(2):
        read_day(demand.forecasts[i], need.estimate[i], need.request[i], &days[i])
    table.mark_siblings(demand.siblings_per_row)

    for i in range(rows.shape[0]):
        row = rows[i]
        if verdicts[i] <= RELAXED and is_known(table, row):
            parts[1, i], parts[2, i] = in_zone[table.zone[row]], table.siblings[row]
            widen(&zones, parts[1, i])
            widen(&nodes, parts[2, i])
            waiting[count], places[count] = row, i
            count += 1
        else:
            parts[0, i] = parts[1, i] = parts[2, i] = NAN
        if count == BATCH or i == rows.shape[0] - 1:
            if scorer == SPREAD or scorer == BINPACK:
                score_by_load(table, &need, days, scorer == BINPACK, waiting, count, raw_scores)
            else:
                for at in range(count):
                    raw_scores[at] = score_by_requests(table, &need, scorer, waiting[at])
            for at in range(count):
                parts[0, places[at]] = raw_scores[at]
            count = 0
    if rows.shape[0]:
        penalise(&parts[1, 0], rows.shape[0], zones, demand.zone_weight)
        penalise(&parts[2, 0], rows.shape[0], nodes, demand.node_weight)


def rank(demand, const double[:, ::1] parts not None, uint8_t[::1] scores not None):
    """Score the nodes that pass from 1 to 10, and the others 0. Only the best get 10."""
    cdef Range raw_score = Range(INFINITY, -INFINITY)
    cdef double span, gap
    cdef Py_ssize_t i
    if parts.shape[0] != 3 or parts.shape[1] != scores.shape[0]:
        raise ValueError("there must be three parts for each score")
    for i in range(scores.shape[0]):
        if not isnan(parts[0, i]):
            widen(&raw_score, parts[0, i] + parts[1, i] + parts[2, i])
    span = 1.0 if demand.scorer == STOCK else max(raw_score.high - raw_score.low, NARROWEST_SPAN)
    for i in range(scores.shape[0]):
        gap = raw_score.high - (parts[0, i] + parts[1, i] + parts[2, i])
        if isnan(gap):
            scores[i] = 0
        else:
            # The quotient is never negative, so the cast rounds it down. Rounding error must not decide.
            scores[i] = 10 if gap <= TOLERANCE else max(9 - <int>(9 * gap / span + TOLERANCE), 1)
