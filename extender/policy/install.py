"""The name by which an install marks what is its own."""

import hashlib

_LONGEST_INSTALL = 40  # so that it fits in a label's key, after a prefix


def install_of(scheduler_name: str) -> str:
    if len(scheduler_name) <= _LONGEST_INSTALL:
        return scheduler_name
    digest = hashlib.sha256(scheduler_name.encode()).hexdigest()[:8]
    return f"{scheduler_name[: _LONGEST_INSTALL - len(digest)]}{digest}"
