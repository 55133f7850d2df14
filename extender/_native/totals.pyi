def swing_of(forecast: object, estimate: float) -> float: ...

class Totals:
    def __init__(self, table: object) -> None: ...
    def count(
        self,
        row: int,
        estimate: tuple[int, int],
        request: tuple[int, int],
        requested: tuple[int, int],
        forecasts: tuple[object, object],
        is_workload: bool,
        sign: int,
    ) -> None: ...
    def count_in_flight(self, resource: int, row: int, flight: tuple[int, int, int], sign: int) -> None: ...
