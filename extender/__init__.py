"""A Kubernetes scheduler extender that places pods by real load, zone caps and SLOs.

Every module in this package is internal and may change in any release. The stable interfaces are the
command line, the HTTP routes, the metrics, the policy document and the pod labels and annotations.
"""

__version__ = "0.3.0"
__all__ = ["__version__"]
