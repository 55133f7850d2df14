from collections.abc import Iterable

HOURS_KEPT: int  # a week, and the hour that has begun

class ProfileFigures:
    hour: int  # the last that has a place, since 1970
    hours_seen: int
    changed_in: int  # the hour in which the request last changed
    hours_at_request: int
    startup: int  # the most that starting pods used
    startup_in: int  # in which hour
    usual_peak: float  # the 95th percentile of the last two days' peaks or of the week's, whichever is higher
    latest: float
    is_measured: bool  # `latest` is a reading of its own pods
    drift: float  # how far usage may move from the forecast's `present`
    def peak(self, age: int) -> float: ...  # NaN for an hour with no reading
    def packed_peaks(self) -> bytes: ...  # a float32 for each hour, the oldest first
    def copy_peaks(self, other: ProfileFigures) -> None: ...
    def forget_peaks(self) -> None: ...
    def advance(self, hour: int) -> bool: ...
    def raise_peaks(self, hours: Iterable[tuple[int, float]]) -> int: ...  # the newest hour that was usable
    def rank_peaks(self) -> None: ...
