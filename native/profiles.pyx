"""A profile's numbers as C values, with a week of hourly peaks in two bytes each.

profiles.pyi says what each field means.
"""

from libc.math cimport NAN, ceil
from libc.stdint cimport uint16_t
from libc.string cimport memcpy, memset

cdef enum:
    KEPT = 169, RECENT = 48
    HIGHEST = 10  # the 95th percentile of a week is among so many
    MISSING = 0, ZERO = 1
    EXACT = 10_000, STEPS = 3600  # above that, each power of ten has so many

cdef double PERCENTILE = 0.95
cdef double[15] STEP = [25.0, 25e1, 25e2, 25e3, 25e4, 25e5, 25e6, 25e7, 25e8, 25e9, 25e10, 25e11, 25e12,
                        25e13, 25e14]
HOURS_KEPT = KEPT


cdef inline uint16_t encode(double amount) noexcept:
    """Decimal, so that a checkpoint's three digits are kept exactly. Others are within 0.13%."""
    cdef int decade = 0
    if amount < EXACT:
        return ZERO + <int>(amount + 0.5)
    while amount >= 4000 * STEP[decade]:
        decade += 1
    return ZERO + EXACT + STEPS * decade + <int>(amount / STEP[decade] + 0.5) - 400


cdef inline float decode(uint16_t code) noexcept:
    cdef unsigned int above = code - ZERO - EXACT
    if code < ZERO + EXACT:
        return NAN if code == MISSING else code - ZERO
    return (400 + above % STEPS) * STEP[above // STEPS]


cdef class ProfileFigures:
    cdef public double usual_peak, latest, drift
    cdef public long long startup
    cdef public int hour, hours_seen, changed_in, hours_at_request, startup_in
    cdef public bint is_measured
    cdef uint16_t codes[KEPT]  # a ring that ends at `hour`

    cdef inline uint16_t* code_of(self, long long age) noexcept:
        return &self.codes[(self.hour - age + KEPT) % KEPT]

    def peak(self, int age):
        return decode(self.code_of(age % KEPT)[0])

    def packed_peaks(self):
        cdef float peaks[KEPT]
        cdef int age
        for age in range(KEPT):
            peaks[KEPT - 1 - age] = decode(self.code_of(age)[0])
        return (<char*>peaks)[:sizeof(peaks)]

    def copy_peaks(self, ProfileFigures other not None):
        memcpy(self.codes, other.codes, sizeof(self.codes))

    def forget_peaks(self):
        memset(self.codes, MISSING, sizeof(self.codes))
        self.hour = self.hours_seen = 0

    def advance(self, int hour):
        cdef int age, skipped = hour - self.hour
        self.hour = max(hour, self.hour)
        for age in range(min(skipped, KEPT)):
            self.code_of(age)[0] = MISSING
        return skipped > 0

    def raise_peaks(self, hours):
        cdef long long number, newest = 0
        cdef double peak
        cdef bint has_risen = False
        for number, peak in hours:
            if 0 <= self.hour - number < KEPT and 0 <= peak < 2.0 ** 62:
                newest = max(newest, number)
                if encode(peak) > self.code_of(self.hour - number)[0]:
                    self.code_of(self.hour - number)[0], has_risen = encode(peak), True
        if has_risen:
            self.rank_peaks()
        return newest

    cpdef rank_peaks(self):
        cdef int age
        self.hours_seen = self.hours_at_request = 0
        for age in range(KEPT):
            if self.code_of(age)[0] != MISSING:
                self.hours_seen += 1
                self.hours_at_request += self.hour - age > self.changed_in
        self.usual_peak = decode(max(self.high_percentile(RECENT), self.high_percentile(KEPT)))

    cdef uint16_t high_percentile(self, int hours) noexcept:
        """Keeps the few highest in order, which is quicker than a sort."""
        cdef uint16_t highest[HIGHEST]
        cdef uint16_t code
        cdef int age, at, seen = 0
        memset(highest, MISSING, sizeof(highest))
        for age in range(hours):
            code, at = self.code_of(age)[0], HIGHEST - 1
            seen += code != MISSING
            while at > 0 and highest[at - 1] < code:
                highest[at] = highest[at - 1]
                at -= 1
            highest[at] = code
        return highest[seen - <int>ceil(PERCENTILE * seen)] if seen else ZERO
