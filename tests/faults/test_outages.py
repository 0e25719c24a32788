"""Outages by the clock, on default settings. AGENTBENCH_TEST_OUTAGE sets their length in real seconds.

Without it, a run that has no containers skips its waits, and so can be given a long outage.
"""

import os
import time

import pytest

from tests.faults import worlds
from tests.faults.service import Case, Service

SECONDS = float(os.environ.get("AGENTBENCH_TEST_OUTAGE", 6))


@pytest.mark.parametrize(
    ("kind", "part"),
    [
        (worlds.AndroidWorld, "model"),
        (worlds.AndroidWorld, "phone"),
        pytest.param(worlds.AndroidBench, "model", marks=pytest.mark.docker),
        pytest.param(worlds.Harbor, "model", marks=pytest.mark.docker),
        pytest.param(worlds.Harbor, "engine", marks=pytest.mark.docker),
    ],
)
def test_an_outage_costs_no_repeated_step(kind, part, request, project, scripted):
    world, now, seconds = kind(request), time.monotonic, SECONDS
    service = Service(world, [Case(part, 1, solves=True)])
    if kind is worlds.AndroidWorld and "AGENTBENCH_TEST_OUTAGE" not in os.environ:
        now = service.now = world.phone.now = project.skip_waits()
        seconds = 120
    world.faults["model"] = lambda: setattr(service, "down_until", now() + seconds)
    world.faults["phone"] = lambda: setattr(world.phone, "away_until", now() + seconds)
    world.faults["engine"] = lambda: request.getfixturevalue("relay").cut(seconds)
    _, args = world.lay(1)
    run = project.pytest(*args, *scripted(service).flags, "--bench-out=run", timeout=SECONDS + 300)
    (result,) = project.results().values()
    assert (result["correct"], result["reruns"], list(service.answered.values())) == (True, 0, [1, 1, 1]), run
    assert "Waiting for" in run.text
