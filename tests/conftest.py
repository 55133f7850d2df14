import asyncio
import os

import pytest
import uvloop

from extender.lab.cluster import Lab
from extender.lab.workspace import Workspace


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "core: placement tests that also run on the oldest supported Kubernetes"
    )
    config.addinivalue_line("markers", "shared_lab: this file's `lab` may hold what other files left in it")
    config.addinivalue_line("markers", "both_loops: runs on uvloop too, for code that drives transports")
    config.addinivalue_line("markers", "image: builds the image, which needs root; `make test-image` runs it")
    config.addinivalue_line("markers", "upgrade: runs the last release's code; `make test-upgrade` runs it")
    # The labs here are small, so Go's programs can trade memory for less time collecting garbage.
    os.environ.setdefault("GOGC", "400")


def pytest_asyncio_loop_factories(config, item):
    others = {"uvloop": uvloop.new_event_loop} if item.get_closest_marker("both_loops") else {}
    return {"asyncio": asyncio.new_event_loop} | others


@pytest.fixture(scope="session")
def shared_lab(tmp_path_factory):
    with Lab(logs=tmp_path_factory.mktemp("shared-lab")) as lab:
        yield lab


@pytest.fixture(scope="module")
def lab(request, tmp_path_factory):
    """A real etcd and API server, for the tests of one file."""
    if request.node.get_closest_marker("shared_lab"):
        lab = request.getfixturevalue("shared_lab")
        yield lab
        lab.usage.reset()
    else:
        with Lab(logs=tmp_path_factory.mktemp("lab")) as lab:
            yield lab


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed:
        for fixture in getattr(item, "funcargs", {}).values():
            if isinstance(fixture, Workspace):
                report.sections.append(("lab logs", fixture.log_tails()))
    return report
