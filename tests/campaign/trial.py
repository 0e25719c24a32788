"""One run under faults, then a resume, with every promise checked after each try."""

import contextlib
import json
import os
import signal
import subprocess
import time
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree

from pytest_agentbench.report.loading import load_runs
from pytest_agentbench.report.metrics import suite_metrics
from tests.campaign.suites import KEY
from tests.support.project import Project, wait_for

HANG_SECONDS = 300
SIGNALS = {
    "SIGKILL": (signal.SIGKILL, True),
    "controller killed": (signal.SIGKILL, False),
    "SIGTERM": (signal.SIGTERM, False),
    "Ctrl-C": (signal.SIGINT, True),
}


@dataclass
class Record:
    states: list[str] = field(default_factory=list)  # after each try
    landed: list[str] = field(default_factory=list)  # blows that found the run still going, and a disk that filled


@contextlib.contextmanager
def small_disk(path, kib):
    """A real file system that fills up, and a function that makes room on it. Needs root."""
    path.mkdir()
    if kib is None:
        yield lambda: None
        return
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={kib}k", "tmpfs", path], check=True, capture_output=True)
    try:
        yield lambda: subprocess.run(["mount", "-o", "remount,size=64m", path], check=True)
    finally:
        subprocess.run(["umount", "--lazy", path], check=True)


def can_mount(folder):
    try:
        with small_disk(folder / "probe", 8):
            return True
    except (subprocess.CalledProcessError, OSError):
        return False


class Trial:
    def __init__(self, trouble, suite, folder, docker=None):
        (folder / "logs").mkdir(parents=True)
        self._trouble, self._suite, self._docker = trouble, suite, docker
        self._project = Project(folder, folder / "logs")
        self._project.env |= {"MODEL_API_KEY": KEY} | (docker.env if docker else {})
        self._project.write("agentbench.yaml", "model: {timeout: 5}")
        self._out = folder / "disk" / "run"
        self._scored = {}
        self._record = Record()

    def run(self):
        """Raises AssertionError if a promise is broken."""
        trouble = self._trouble
        with contextlib.closing(self._project), small_disk(self._out.parent, trouble.disk_kib) as make_room:
            with contextlib.ExitStack() as stack:
                args, _ = self._suite.start(stack, trouble, trouble.workers)
                for blow in trouble.blows or [None]:
                    self._try(args, blow)
            make_room()
            with contextlib.ExitStack() as stack:
                args, asked = self._suite.start(stack, None, trouble.workers)
                scored_before = set(self._scored)
                self._try(args, None)
                assert not asked() & scored_before, "a scored attempt was run again"
            assert self._record.states[-1] == "true score", "the resume did not finish the run"
        return self._record

    def _try(self, args, blow):
        resume = ["--bench-resume"] if (self._out / "run.json").exists() else []
        running = self._project.start(*args, f"-n{self._trouble.workers}", f"--bench-out={self._out}", *resume)
        if blow and self._strike(running, blow):
            self._record.landed.append(blow.kind)
        outcome = running.wait(HANG_SECONDS)
        wait_for(lambda: not _members(running.process.pid), HANG_SECONDS)
        if self._docker:
            self._docker.wait_until_clean()
        if "No space left" in outcome.text:
            self._record.landed.append("full disk")
        assert KEY not in outcome.text
        # xdist itself fails if a worker dies while it is being started.
        assert "INTERNALERROR" not in outcome.text or "in setup_node" in outcome.text, outcome
        assert blow or "Traceback" not in outcome.text, outcome
        self._record.states.append(self._check(outcome))

    def _strike(self, running, blow):
        def ended():
            return running.process.poll() is not None

        wait_for(lambda: ended() or len(self._results()) >= blow.results, HANG_SECONDS)
        time.sleep(blow.delay)
        with contextlib.suppress(ProcessLookupError):
            if blow.kind in SIGNALS and not ended():
                running.send(SIGNALS[blow.kind][0], group=SIGNALS[blow.kind][1])
                return True
            while not ended():
                if self._kill_one(running, blow.kind):
                    return True
                time.sleep(0.05)
        return False

    def _kill_one(self, running, kind):
        if kind == "worker killed":
            workers = [pid for pid, parent in _members(running.process.pid) if parent == running.process.pid]
            return workers and os.kill(workers[-1], signal.SIGKILL) is None
        with contextlib.suppress(IndexError, OSError):  # none is running just now
            self._docker.kill(self._docker.containers()[0])
            return True
        return False

    def _results(self):
        return list(self._out.glob("details/*/*/attempt-1/result.json"))

    def _check(self, outcome):
        assert not [path for path in self._out.rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()]
        if not (self._out / "run.json").exists():
            assert outcome.code != 0
            assert not self._results()
            return "never started"
        truth = self._suite.truth
        stored = {(result := json.loads(path.read_bytes()))["task"]: result for path in self._results()}
        scored = {task: result for task, result in stored.items() if result["blame"] != "infra"}
        assert {task: result["correct"] for task, result in scored.items()}.items() <= truth.items(), "a wrong verdict"
        assert all(scored.get(task) == result for task, result in self._scored.items()), "a score was lost or changed"
        self._scored = scored
        if (junit := self._out / "junit.xml").exists():
            names = [case.get("name") for case in ElementTree.parse(junit).iter("testcase")]
            assert len(names) == len(set(names)) == len(truth), "an attempt is missing or counted twice"
        (metrics,) = map(suite_metrics, load_runs([self._out]))
        assert (metrics["planned"], metrics["scored"]) == (len(truth), len(scored))
        assert metrics["passed"] == sum(truth[task] for task in scored)
        if metrics["complete"]:
            assert metrics["pass_at_1"] == sum(truth.values()) / len(truth)
            return "true score"
        assert outcome.code != 0, outcome
        assert metrics["stopped"] or (
            not metrics["not_run"] and all(r["message"] or r["correct"] for r in stored.values())
        )
        return "INCOMPLETE with its cause"


def _members(group):
    """The live processes of a group that this trial started, each with its parent."""
    found = []
    for path in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError, ValueError):
            state, parent, its_group, *_ = path.read_text().rpartition(")")[2].split()
            if int(its_group) == group and state != "Z":
                found.append((int(path.parent.name), int(parent)))
    return found
