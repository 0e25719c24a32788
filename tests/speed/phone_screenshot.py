"""One 1080x2400 screenshot from AndroidWorld's own server, by its own route and through our extension."""

import contextlib
import os
import statistics
import time
from pathlib import Path

from pytest_agentbench.devices.client import DeviceClient
from tests.benchmarks.androidworld.support import serving_upstream


def rows(_, repeats):
    if not os.environ.get("AGENTBENCH_TEST_ANDROID_WORLD"):
        print("| A screenshot: set AGENTBENCH_TEST_ANDROID_WORLD to measure it | | | | |")
        return
    with serving_upstream() as url:
        extended, plain = (cost(url, repeats, plain=plain) for plain in (False, True))
    yield "A screenshot, server and client: CPU s, against AndroidWorld's own route", extended, plain, 1 / 50


def cost(url, repeats, *, plain):
    """With the PNG that a model is sent."""
    with contextlib.closing(DeviceClient(url, plain=plain)) as client:
        client.health()
        seconds = []
        for _ in range(repeats):
            before = cpu_seconds()
            assert client.screenshot().png
            seconds.append(cpu_seconds() - before)
    return statistics.median(seconds)


def cpu_seconds():
    """Of this process and of its only child, the server."""
    (child,) = Path(f"/proc/self/task/{os.getpid()}/children").read_text().split()
    user, system = Path(f"/proc/{child}/stat").read_text().rpartition(")")[2].split()[11:13]
    return time.process_time() + (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")
