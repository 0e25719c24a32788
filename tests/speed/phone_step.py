"""One AndroidWorld step on a 36 MB screenshot, and collecting the 232 tasks. The servers' CPU is not counted."""

import contextlib
import subprocess
import sys

from tests.speed.measuring import PYTEST, measured, medians
from tests.support.servers import RigServer

SHORT, LONG = 1, 21  # steps; the difference between the two runs leaves out start-up and reports
PLAIN_PARSE = """
import json, sys, time, httpx, numpy
body = httpx.get(sys.argv[1] + "/screenshot?wait_to_stabilize=false", trust_env=False, timeout=60).content
started = time.process_time()
numpy.asarray(json.loads(body)["pixels"], dtype=numpy.uint8)
print(time.process_time() - started)
"""


def rows(_, repeats):
    found = medians(
        repeats,
        short=lambda: episode(SHORT),
        long=lambda: episode(LONG),
        plain=plain_parse,
        collect=lambda: measured(*PYTEST, "--bench=androidworld", "--collect-only", says="232 tests collected"),
        empty=lambda: measured(*PYTEST, expect=(5,)),
    )
    step = (found["long"]["cpu_s"] - found["short"]["cpu_s"]) / (LONG - SHORT)
    yield "AndroidWorld step: CPU s, against `json.loads` and `numpy.asarray`", step, found["plain"]["cpu_s"], 1 / 8
    yield "AndroidWorld worker: peak MiB", found["long"]["peak_rss_mib"], None, 250
    yield "Collecting 232 tasks: CPU s, against an empty run", found["collect"]["cpu_s"], found["empty"]["cpu_s"], 3


def plain_parse():
    with contextlib.closing(RigServer("device")) as device:
        return {"cpu_s": float(subprocess.check_output([sys.executable, "-c", PLAIN_PARSE, device.url]))}


def episode(steps):
    """A whole run with default settings: screenshot, PNG, model request, action, preview and trajectory."""
    with (
        contextlib.closing(RigServer("device", "--taps", steps - 1)) as device,
        contextlib.closing(RigServer("model")) as model,
    ):
        params = (f"server_urls={device.url}", "sample_ids=CameraTakePhoto_0", "action_pause=0")
        figures = measured(*PYTEST, "--bench=androidworld", *model.flags, *(f"--bench-param={p}" for p in params))
        assert model.stats()["requests"] == steps
        return figures
