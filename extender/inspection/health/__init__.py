"""Whether a running extender is well, for `doctor` and the status page."""
