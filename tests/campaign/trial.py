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
from tests.campaign.places import PLACES
from tests.campaign.service import KEY, TIMEOUT_SECONDS, Service
from tests.campaign.suites import SUITES
from tests.support.project import Project, wait_for

HANG_SECONDS, CLEAN_UP_SECONDS = 600, 120
SIGNALS = {
    "SIGKILL": (signal.SIGKILL, True),
    "controller killed": (signal.SIGKILL, False),
    "SIGTERM": (signal.SIGTERM, False),
    "Ctrl-C": (signal.SIGINT, True),
}
ENDS_A_PROCESS = {*SIGNALS, "worker killed"}
STATES = TRUE_SCORE, INCOMPLETE, NOT_BEGUN = (
    "the true score",
    "INCOMPLETE with its cause",
    "ended before the plan was stored",
)


@dataclass
class Record:
    states: list[str] = field(default_factory=list)  # after each try
    landed: set[str] = field(default_factory=set)  # the faults that found the run still going
    has_left_image: bool = False  # of an agent's work, as when a blow falls before its name is stored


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
    def __init__(self, trouble, folder):
        (folder / "logs").mkdir(parents=True)
        self._trouble, self._project, self._out = trouble, Project(folder, folder / "logs"), folder / "disk" / "run"
        self._scored = {name: {} for name in trouble.variants}
        self._record = Record()

    def run(self):
        """Raises AssertionError if a promise is broken."""
        with contextlib.ExitStack() as stack:
            self._set_up(lambda part: stack.enter_context(contextlib.closing(part)))
            make_room = stack.enter_context(small_disk(self._out.parent, self._trouble.disk_kib))
            for blow in self._trouble.blows or [None]:
                self._try(blow)
            make_room()
            for part in filter(None, (self._place, self._suite, self._service)):
                part.heal()
            self._try(None)
            assert self._record.states[-1] == TRUE_SCORE, "the resume did not finish the run"
            assert (self._out / "leaderboard.html").exists() == bool(self._trouble.variants[1:])
            self._record.has_left_image = bool(self._place and self._place.kept())
        return self._record

    def _set_up(self, own):
        trouble, project, landed = self._trouble, self._project, self._record.landed
        place = self._place = own(PLACES[trouble.place](project.path / "logs")) if trouble.place else None
        suite = self._suite = own(SUITES[trouble.suite](trouble, project, place, landed))
        own(project)
        self._service = Service(trouble, suite, landed)
        variants = {name: suite.variant(name) for name in trouble.variants}
        settings = variants.get("") or {"variants": variants}
        if suite.steps:
            model = {"base_url": f"{suite.serve(self._service).url}/v1", "timeout": TIMEOUT_SECONDS}
            is_ours = trouble.suite != "gateway"  # a program asks for a stream itself
            settings["model"] = settings.get("model", {}) | model | ({"stream": trouble.streams} if is_ours else {})
        project.write("agentbench.yaml", json.dumps(settings | (place.settings if place else {})))
        project.env |= {"MODEL_API_KEY": KEY} | (place.env if place else {})
        self._args = [*suite.args, f"-n{trouble.workers}", f"--bench-out={self._out}"]

    def _try(self, blow):
        has_begun = any((self._out / name / "run.json").exists() for name in self._scored)
        self._service.asked.clear()
        running = self._project.start(*self._args, *["--bench-resume"] * has_begun)
        if blow and self._strike(running, blow):
            self._record.landed.add(blow.kind)
        outcome = running.wait(HANG_SECONDS)
        wait_for(lambda: not _members(running.process.pid), HANG_SECONDS)
        if self._place:
            deadline = time.monotonic() + CLEAN_UP_SECONDS
            while left := self._place.left():
                assert time.monotonic() < deadline, f"left behind: {left}"
                time.sleep(1)
        if "No space left" in outcome.text:
            self._record.landed.add("full disk")
        assert KEY not in outcome.text
        assert not [path for path in self._out.rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()]
        # xdist itself fails if a worker dies while it is being started.
        assert "INTERNALERROR" not in outcome.text or "in setup_node" in outcome.text, outcome
        assert (blow and blow.kind in ENDS_A_PROCESS) or "Traceback" not in outcome.text, outcome
        assert not [task for name, task in self._service.asked if task in self._scored[name]], "scored, and run again"
        self._record.states.append(max((self._check(name, outcome) for name in self._scored), key=STATES.index))

    def _strike(self, running, blow):
        def ended():
            return running.process.poll() is not None

        def progress():
            return self._service.answered + sum(len(self._results(name)) for name in self._scored)

        wait_for(lambda: ended() or progress() >= blow.progress, HANG_SECONDS)
        time.sleep(blow.delay)
        with contextlib.suppress(ProcessLookupError):
            if blow.kind in SIGNALS and not ended():
                running.send(SIGNALS[blow.kind][0], group=SIGNALS[blow.kind][1])
                return True
            while not ended():
                if _kill_a_worker(running) if blow.kind == "worker killed" else self._place.strike(blow.kind):
                    return True
                time.sleep(0.3)
        return False

    def _results(self, variant):
        return list((self._out / variant).glob("details/*/*/attempt-1/result.json"))

    def _check(self, variant, outcome):
        out, truth = self._out / variant, self._suite.truth[variant]
        if not (out / "run.json").exists():
            assert outcome.code != 0
            assert not self._results(variant)
            return NOT_BEGUN
        stored = {(result := json.loads(path.read_bytes()))["task"]: result for path in self._results(variant)}
        scored = {task: result for task, result in stored.items() if result["blame"] != "infra"}
        wrong = [result for task, result in scored.items() if result["correct"] != truth[task]]
        assert not wrong, f"a wrong verdict: {wrong}"
        assert scored.items() >= self._scored[variant].items(), "a score was lost or changed"
        self._scored[variant] = scored
        if (junit := out / "junit.xml").exists():
            names = [case.get("name") for case in ElementTree.parse(junit).iter("testcase")]
            assert len(names) == len(set(names)) == len(truth), "an attempt is missing or counted twice"
        (metrics,) = map(suite_metrics, load_runs([out]))
        assert (metrics["planned"], metrics["scored"]) == (len(truth), len(scored))
        assert metrics["passed"] == sum(truth[task] for task in scored)
        if metrics["complete"]:
            assert metrics["pass_at_1"] == sum(truth.values()) / len(truth)
            return TRUE_SCORE
        assert outcome.code != 0, outcome
        assert metrics["stopped"] or (
            not metrics["not_run"] and all(r["message"] or r["correct"] for r in stored.values())
        )
        return INCOMPLETE


def _kill_a_worker(running):
    workers = [pid for pid, parent in _members(running.process.pid) if parent == running.process.pid]
    return workers and os.kill(workers[-1], signal.SIGKILL) is None


def _members(group):
    """The live processes of a group that this trial started, each with its parent."""
    found = []
    for path in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError, ValueError):
            state, parent, its_group, *_ = path.read_text().rpartition(")")[2].split()
            if int(its_group) == group and state != "Z":
                found.append((int(path.parent.name), int(parent)))
    return found
