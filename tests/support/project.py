"""A user's folder, in which tests run the real `pytest` and `agentbench` commands."""

import contextlib
import json
import os
import shlex
import signal
import subprocess
import sys
import textwrap
import time
from dataclasses import dataclass
from pathlib import Path

from tests.support import warm

ROOT = Path(__file__).resolve().parents[2]
_NOT_INHERITED = ("MODEL_", "OPENAI_", "ANTHROPIC_", "GEMINI_", "CODEX_", "PYTEST_", "PYTHONDONTWRITEBYTECODE")
_NOT_INHERITED += ("TOX_",)  # under tox, every project would share one pytest cache


# For runs with containers, whose waits for an engine must take their real time.
HURRY = """
from pytest_agentbench.models import service
from pytest_agentbench.core import traffic

service.FIRST_BACKOFF_SECONDS = traffic.FIRST_PROBE_SECONDS = 0.005
"""
# For runs that wait only for a test's own servers.
SKIP_WAITS = """
import os, time
from pytest_agentbench.core import clock

class SkippingTime(clock.SystemTime):
    skipped = 0.0

    def now(self):
        return super().now() + self.skipped

    def sleep(self, seconds):
        end = self.now() + seconds
        time.sleep(seconds / 200)  # other threads get their turn
        self.skipped += max(end - self.now(), 0)
        if file := os.environ.get("SKIPPED_SECONDS_FILE"):
            os.truncate(file, int(self.skipped))

clock.source = SkippingTime()
"""


@dataclass
class Outcome:
    code: int
    text: str  # stdout and stderr together

    def __repr__(self):
        return f"exit {self.code}\n{self.text}"

    def refused(self, *phrases, code=(2, 4)):
        """Assert one clean message: a usage error that has each phrase, and no traceback."""
        assert self.code in code, self
        assert "Traceback" not in self.text, self
        assert "INTERNALERROR" not in self.text, self
        for phrase in phrases:
            assert phrase in self.text, self


class Running:
    """A command in its own process group."""

    def __init__(self, process, log):
        self.process, self.log = process, log

    @property
    def text(self):
        return self.log.read_text(errors="replace")

    def send(self, number, *, group=True):
        """A terminal sends Ctrl-C to the whole group; `kill` sends to one process."""
        (os.killpg if group else os.kill)(self.process.pid, number)

    def wait(self, timeout=300):
        return Outcome(self.process.wait(timeout), self.text)


class Project:
    def __init__(self, path, logs):
        self.path, self._logs = path, logs
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(_NOT_INHERITED)}
        self.env |= {"XDG_CACHE_HOME": str(logs / "cache"), "COLUMNS": "120", **warm.AT_START}
        # They have no part in a run, and together they take a quarter of its start.
        self.env |= {"PYTEST_ADDOPTS": "-pno:hypothesispytest -pno:anyio -pno:rerunfailures -pno:pytest-teamcity"}
        self.memory_cap = None  # bytes of address space for each command
        self.starts_cold = False  # each command in a new interpreter
        self._started = []

    def write(self, name, text):
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text), encoding="utf-8")
        return path

    def start(self, *args, module="pytest", env=None, terminal=None):
        """`terminal` is the descriptor of one that the command reads and writes, in place of its log."""
        log = Path(os.ttyname(terminal)) if terminal else self._logs / f"{len(self._started)}.log"
        args, env = list(map(str, args)), self.env | (env or {})
        start = _start_cold if self.starts_cold or not warm.can_fork_for(env) else warm.Forked
        process = start(module, args, self.path, env, log, self.memory_cap)
        self._started.append(process)
        return Running(process, log)

    def pytest(self, *args, env=None, timeout=300):
        return self.start(*args, env=env).wait(timeout)

    def agentbench(self, *args, env=None, timeout=300):
        return self.start(*args, module="pytest_agentbench.cli", env=env).wait(timeout)

    def finish(self, run, env=None):
        """Run the command that `run` printed. It is forked, unless it needs a shell to expand a variable."""
        command = run.text.partition("To finish the run: ")[2].splitlines()[0]
        if "$" not in command:
            words = shlex.split(command)
            start = words.index("-m")  # as in `env NAME=value python -m pytest`
            variables = dict(word.split("=", 1) for word in words[1 : start - 1])
            return self.pytest(*words[start + 2 :], env=(env or {}) | variables)
        options = {"cwd": self.path, "env": self.env | (env or {}), "stdout": subprocess.PIPE, "text": True}
        done = subprocess.run(command, shell=True, stderr=subprocess.STDOUT, timeout=300, **options)
        return Outcome(done.returncode, done.stdout)

    def hurry(self):
        """Shorten the product's pauses between tries, which decide nothing."""
        self.write("conftest.py", HURRY)

    def skip_waits(self):
        """Make the next run's clock jump over each wait. Returns a function that reads that clock, to the second."""
        self.write("conftest.py", SKIP_WAITS)
        (file := self._logs / "skipped").touch()  # its size is the number, which so is never read half written
        self.env["SKIPPED_SECONDS_FILE"] = str(file)
        return lambda: time.monotonic() + file.stat().st_size

    def metrics(self, suite=None, out="run"):
        """One suite's part of metrics.json; the only suite's by default."""
        suites = json.loads((self.path / out / "metrics.json").read_bytes())["suites"]
        (name,) = [suite] if suite else suites
        return suites[name]

    def results(self, out="run"):
        """Each result.json of the run, by task ID, with `-run2` and so on for repeats."""
        found = [json.loads(path.read_bytes()) for path in (self.path / out).glob("details/*/*/*/result.json")]
        return {r["task"] + ("" if r["attempt"] == 1 else f"-run{r['attempt']}"): r for r in found}

    def close(self):
        for process in self._started:
            if process.poll() is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()


def _start_cold(module, args, cwd, env, log, memory_cap):
    with log.open("w+b", buffering=0) as output:
        return subprocess.Popen(
            [sys.executable, "-m", module, *args],
            cwd=cwd,
            env=env,
            stdin=output if output.isatty() else subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
            preexec_fn=lambda: warm.prepare_child(memory_cap),
        )


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return value
