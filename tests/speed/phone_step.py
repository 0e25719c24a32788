"""The cost of one AndroidWorld step on a 36 MB screenshot, and of collecting the 232 tasks.

Run it with `python -m tests.speed.phone_step`. The rig's servers are other processes, and their CPU is not counted.
"""

import contextlib
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.servers import RIG, RigServer

SHORT, LONG = 1, 21  # steps; the difference between the two runs leaves out start-up and reports
PLAIN_PARSE = """
import json, sys, time, httpx, numpy
body = httpx.get(sys.argv[1] + "/screenshot?wait_to_stabilize=false", trust_env=False, timeout=60).content
started = time.process_time()
numpy.asarray(json.loads(body)["pixels"], dtype=numpy.uint8)
print(time.process_time() - started)
"""


def measure(repeats=3):
    """Medians. The targets: `step_ratio` at most 1/8, `worker_mib` at most 250, `collect_ratio` at most 3."""
    rounds = [_one_round() for _ in range(repeats)]
    figures = {name: statistics.median(one[name] for one in rounds) for name in rounds[0]}
    figures["step_ratio"] = figures["step_cpu_s"] / figures["plain_parse_cpu_s"]
    figures["collect_ratio"] = figures["collect_cpu_s"] / figures["empty_pytest_cpu_s"]
    return {name: round(value, 3) for name, value in figures.items()}


def _one_round():
    short, long = _episode(SHORT), _episode(LONG)
    with contextlib.closing(RigServer("device")) as device:
        plain = float(subprocess.run([sys.executable, "-c", PLAIN_PARSE, device.url], **_CHECKED).stdout)
    return {
        "step_cpu_s": (long["cpu_s"] - short["cpu_s"]) / (LONG - SHORT),
        "plain_parse_cpu_s": plain,
        "worker_mib": long["peak_rss_mib"],
        "collect_cpu_s": _pytest("--bench=androidworld", "--collect-only")["cpu_s"],
        "empty_pytest_cpu_s": _pytest(expect=5)["cpu_s"],
    }


_CHECKED = {"check": True, "capture_output": True}


def _episode(steps):
    """A whole run with default settings: screenshot, PNG, model request, action, preview and trajectory."""
    with (
        contextlib.closing(RigServer("device", "--taps", steps - 1)) as device,
        contextlib.closing(RigServer("model")) as model,
    ):
        params = (f"server_urls={device.url}", "sample_ids=CameraTakePhoto_0", "action_pause=0")
        figures = _pytest("--bench=androidworld", *model.flags, *(f"--bench-param={param}" for param in params))
        assert model.stats()["requests"] == steps
        return figures


def _pytest(*args, expect=0):
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log")
        command = [sys.executable, RIG / "measure.py", "--log", log, "--", sys.executable, "-m", "pytest", *args]
        figures = json.loads(subprocess.run(command, cwd=folder, **_CHECKED).stdout)
        assert figures["exit"] == expect, log.read_text()
        return figures


if __name__ == "__main__":
    print(json.dumps(measure(), indent=1))
