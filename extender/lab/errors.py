"""What the lab raises."""

MISSING_EXTRA = "the lab needs its extra: pip install 'slo-extender[lab]'"


class LabError(Exception):
    """The lab could not do what was asked. The message is one line; log tails are in the notes."""


class LabApiError(LabError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status
