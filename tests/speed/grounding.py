"""Grounding runs beside the bare request loop."""

import contextlib

from tests.speed.installing import python_with_us
from tests.speed.measuring import PYTEST, measured, medians
from tests.support.servers import RIG, RigServer, make_grounding_data

CONCURRENCY, IDEAL_SECONDS = 32, 18
NO_CACHE = {"PYTHONDONTWRITEBYTECODE": "1"}
IDLE_TESTS = """
import pytest

@pytest.mark.parametrize("number", range(564))
def test_nothing(number):
    pass
"""


def rows(folder, repeats):
    small, large = folder / "564", folder / "5640"
    make_grounding_data(small)
    make_grounding_data(large, "--records=5640")
    (idle := folder / "test_idle.py").write_text(IDLE_TESTS)
    python, cached = python_with_us(folder / "installed"), python_with_us(folder / "cached")
    uncompiled = python_with_us(folder / "uncompiled", "--no-compile")
    with serving(small) as server, serving(small, "--latency=1") as slow, serving(large) as large_server:
        ours(cached, small, server, "423/564", env={})  # warms the caches
        found = medians(
            repeats,
            floor=lambda: measured(python, RIG / "floor.py", small / "osworld_g", f"{server.url}/v1", env=NO_CACHE),
            small=lambda: ours(python, small, server, "423/564"),
            idle=lambda: measured(python, "-m", "pytest", idle, says="564 passed", env=NO_CACHE),
            cached=lambda: ours(cached, small, server, "423/564", env={}),
            uncompiled=lambda: ours(uncompiled, small, server, "423/564"),
            slow=lambda: ours(python, small, slow, "423/564"),
            large=lambda: ours(python, large, large_server, "4230/5640"),
        )
        cpu, floor = found["small"]["cpu_s"], found["floor"]["cpu_s"] + found["idle"]["cpu_s"]
        yield "564 records: CPU s, against the bare request loop plus 564 empty tests", cpu, floor, 1.5
        yield "The same, where pytest may cache bytecode", found["cached"]["cpu_s"], floor, None
        yield "The same, with no bytecode for this package", found["uncompiled"]["cpu_s"], floor, None
        yield "564 tests that do nothing: CPU s", found["idle"]["cpu_s"], None, None
        yield "564 records: peak MiB", found["small"]["peak_rss_mib"], None, 300
        yield "564 records, 1 s latency: wall s, against the ideal", found["slow"]["wall_s"], IDEAL_SECONDS, 1.2
        yield "5,640 records: CPU s, against 564", found["large"]["cpu_s"], cpu, 11
        yield "5,640 records: peak MiB", found["large"]["peak_rss_mib"], None, 400


def large_screenshot_rows(folder, repeats):
    """Every screenshot is decoded and resized, and all are asked for at once. Only the memory is judged."""
    make_grounding_data(folder, "--records=64", "--images=64", "--size=4k")
    options = f"--bench-data={folder}", "--bench-param=agent_profile=claude", "--bench-concurrency=64"
    with serving(folder, "--latency=1") as server:
        command = *PYTEST, "--bench=osworld-g", *server.flags, *options
        found = medians(repeats, run=lambda: measured(*command, expect=(0, 1), says="/64"))
    yield "64 resized 4K screenshots, concurrency 64: peak MiB", found["run"]["peak_rss_mib"], None, 700


def serving(data, *options):
    return contextlib.closing(RigServer("model", "--data", data / "osworld_g", *options))


def ours(python, data, server, score, env=NO_CACHE):
    options = f"--bench-data={data}", "--bench-param=agent_profile=qwen3vl", f"--bench-concurrency={CONCURRENCY}"
    return measured(
        python, "-m", "pytest", "--bench=osworld-g", *server.flags, *options, expect=(1,), says=score, env=env
    )
