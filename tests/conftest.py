import contextlib
import gc
import os
from pathlib import Path

import pytest

from tests.support.cluster import cluster as cluster
from tests.support.docker import docker as docker
from tests.support.project import ROOT, Project
from tests.support.relay import Relay
from tests.support.servers import RigServer, Scripted
from tests.support.slow import IN_FULL


def pytest_configure():
    # pytest also loads this file for `pytest --bench` in a clone, where the test extras may be absent.
    with contextlib.suppress(ImportError):
        from hypothesis import HealthCheck, settings

        quiet = {"database": None, "deadline": None, "suppress_health_check": list(HealthCheck)}
        settings.register_profile("seeded", derandomize=True, max_examples=150, **quiet)
        settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The providers' SDKs make very many objects that stay. Without this, each full garbage collection visits them."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_collection_modifyitems(items):
    """Tests with containers take longest, so none may be left to start last. A module's fixture is made only once."""
    for item in items:
        if item.get_closest_marker("slow") and not IN_FULL:
            item.add_marker(pytest.mark.opt_in)
            item.add_marker(pytest.mark.skip(reason="set AGENTBENCH_TEST_SLOW to run it"))
        if any(found[-1].scope == "module" for found in item._fixtureinfo.name2fixturedefs.values()):
            item.add_marker(pytest.mark.xdist_group(item.path.stem))
    items.sort(key=lambda item: not (item.get_closest_marker("docker") or item.get_closest_marker("cluster")))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """CI sets the variable, so that a missing engine, cluster, server, browser or LaTeX cannot pass for green."""
    report = yield
    marks = {mark.name for mark in item.iter_markers()}
    if report.skipped and os.environ.get("AGENTBENCH_TEST_ALL") and "opt_in" not in marks:
        reason = report.longrepr[2]
        if "docker:" in reason or (
            marks & {"docker", "cluster", "model_server", "browser", "latex"} and "third-party data" not in reason
        ):
            report.outcome, report.longrepr = "failed", f"This test may not be skipped here. {reason}"
    return report


@pytest.fixture
def project(tmp_path_factory):
    """An empty folder in which to run the commands."""
    with contextlib.closing(Project(tmp_path_factory.mktemp("project"), tmp_path_factory.mktemp("logs"))) as made:
        yield made


@pytest.fixture
def rig():
    """`rig("model", "--latency", 1)` starts one of the rig's servers. A device gets a small screen, for speed."""

    def start(kind, *options):
        defaults = ["--shrink=4"] if kind == "device" else []
        return stack.enter_context(contextlib.closing(RigServer(kind, *defaults, *options)))

    with contextlib.ExitStack() as stack:
        yield start


@pytest.fixture
def scripted():
    """`scripted(script)` starts a server that answers with `script(request)`."""
    with contextlib.ExitStack() as stack:
        yield lambda script: stack.enter_context(contextlib.closing(Scripted(script)))


@pytest.fixture(scope="session")
def third_party():
    """`third_party("osworld_g")` is a folder of data that this repository may not hold; skips if it is absent."""

    def find(name):
        folder = Path(os.environ.get("AGENTBENCH_TEST_DATA", ROOT.parent / "shared" / "data"), name)
        if not folder.exists():
            pytest.skip(f"third-party data: set AGENTBENCH_TEST_DATA to a folder that holds {name}")
        return folder

    return find


@pytest.fixture
def relay(docker, project):
    """The project's commands reach the engine through it."""
    with contextlib.closing(Relay()) as made:
        project.env |= made.env
        yield made


class FakeTime:
    """Time that passes only when somebody sleeps, and then at once."""

    def __init__(self):
        self.seconds = 0.0

    def now(self):
        return self.seconds

    def sleep(self, seconds):
        self.seconds += seconds


@pytest.fixture
def fake_time(monkeypatch):
    monkeypatch.setattr("pytest_agentbench.core.clock.source", source := FakeTime())
    return source
