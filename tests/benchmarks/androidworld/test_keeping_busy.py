"""Long tasks first, the next phone booted ahead, and where the time went: whole runs on stand-in phones."""

import contextlib
import contextvars
import json
from collections import Counter
from functools import partial
from itertools import accumulate
from types import SimpleNamespace

import pytest

from pytest_agentbench.benchmarks.androidworld.emulators import PhoneContainer, Spares
from pytest_agentbench.core.clock import Clock, timed
from pytest_agentbench.core.errors import InfraError
from tests.benchmarks.androidworld.support import FINISH
from tests.support.project import wait_for
from tests.support.servers import error, in_turn
from tests.support.stand_in_phones import Cluster

BUDGETS = {"CameraTakePhoto": 2, "CameraTakeVideo": 9, "ClockTimerEntry": 4, "ContactsAddContact": 8}
BUDGETS |= {"MarkorEditNote": 3, "SimpleSmsSend": 7}
NOTES_ITS_WORKER = """
import os, pathlib

def solve(episode):
    with pathlib.Path(os.environ["PYTEST_XDIST_WORKER"]).open("a") as tasks:
        print(episode.attempt.task.removesuffix("_0"), file=tasks)
"""
SLOW_BOOTS = """
from pytest_agentbench.benchmarks.androidworld import emulators

class AskedForAnHourAgo(emulators.PhoneContainer):
    def __init__(self, container, cleanup, asked_for):
        super().__init__(container, cleanup, asked_for - 3600)

emulators.PhoneContainer = AskedForAnHourAgo
"""


@pytest.fixture
def start(project):
    def run(cluster, *flags, tasks=6):
        project.write("budgets.json", json.dumps(BUDGETS))
        ids = ",".join(f"{name}_0" for name in list(BUDGETS)[:tasks])
        params = f"--bench-param=sample_ids={ids}", "--bench-param=task_max_steps_path=budgets.json"
        return project.start(*cluster.flags, *params, *flags, env=cluster.env)

    return run


def names(cluster, kind):
    return sorted(event["name"] for event in cluster.events(kind))


def spares(cluster):
    return [event["name"] for event in cluster.events("started") if "ahead" in event["note"]]


def first_two_of_each_worker(project):
    files = list(project.path.glob("gw?"))
    found = sorted(file.read_text().split()[:2] for file in files)
    for file in files:
        file.unlink()
    return found


def test_workers_start_the_longest_tasks_by_budget_and_then_by_an_earlier_runs_times(project, start, tmp_path):
    project.write("agent.py", NOTES_ITS_WORKER)
    roomy = Cluster(tmp_path / "roomy", places=4)
    outcome = start(roomy, "-n2", "--bench-agent=agent.py:solve").wait()
    assert first_two_of_each_worker(project) == [
        ["CameraTakeVideo", "ClockTimerEntry"],
        ["ContactsAddContact", "SimpleSmsSend"],
    ], outcome
    assert len(spares(roomy)) == 4
    assert names(roomy, "started") == names(roomy, "used") == names(roomy, "removed")

    (run,) = project.path.glob(".agentbench/runs/*")
    (run / "junit.xml").unlink()
    for path in run.glob("details/*/*/*/result.json"):
        result = json.loads(path.read_text())
        path.write_text(json.dumps(result | {"seconds": 10 - BUDGETS[result["details"]["task_type"]]}))
    tight = Cluster(tmp_path / "tight", places=2)
    outcome = start(tight, "-n2", "--bench-agent=agent.py:solve").wait()
    assert first_two_of_each_worker(project) == [
        ["CameraTakePhoto", "SimpleSmsSend"],
        ["MarkorEditNote", "ClockTimerEntry"],
    ], outcome
    assert (spares(tight), tight.events("pending")) == ([], [])


def test_a_resume_gives_each_worker_one_of_the_attempts_that_are_left(project, start, tmp_path):
    project.write("agent.py", NOTES_ITS_WORKER)
    flags = "-n2", "--bench-agent=agent.py:solve", "--bench-out=run"
    start(Cluster(tmp_path / "first", places=3), *flags).wait()
    first_two_of_each_worker(project)
    for name in ("CameraTakePhoto", "MarkorEditNote"):
        next(project.path.glob(f"run/details/*/{name}_0/*/result.json")).unlink()
    outcome = start(cluster := Cluster(tmp_path / "second", places=4), *flags, "--bench-resume").wait()
    assert first_two_of_each_worker(project) == [["CameraTakePhoto"], ["MarkorEditNote"]], outcome
    assert (len(cluster.events("started")), project.metrics()["passed"]) == (2, 6)


def test_a_spare_that_was_evicted_costs_its_task_nothing(project, start, scripted, tmp_path):
    cluster = Cluster(tmp_path / "cluster", places=2)
    model = scripted(lambda _: cluster.evict(wait_for(lambda: spares(cluster))[0]) or FINISH)
    outcome = start(cluster, *model.flags, "--bench-out=run", tasks=2).wait()
    assert (project.metrics()["passed"], project.metrics()["reruns"]) == (2, 0), outcome
    assert {*names(cluster, "started")} - {*names(cluster, "used")} == {*spares(cluster)}
    assert names(cluster, "started") == names(cluster, "removed")


def test_spares_follow_the_room_that_others_leave(start, scripted, tmp_path):
    cluster = Cluster(tmp_path / "cluster", places=2)
    with cluster.occupy(1) as place:

        def answer(_):
            wait_for(lambda: len(cluster.events("measured")) >= 2)  # for the run, and for the second task's phone
            place.close()
            return FINISH

        model = scripted(answer)
        outcome = start(cluster, *model.flags, tasks=3).wait()
    assert (outcome.code, len(spares(cluster)), cluster.events("pending")) == (0, 1, []), outcome


@pytest.mark.parametrize(("places", "most"), [(2, 2), (3, 3), (9, 4)])
def test_tasks_shorter_than_a_boot_get_more_spares_within_the_room(project, start, scripted, tmp_path, places, most):
    project.write("conftest.py", SLOW_BOOTS)
    cluster = Cluster(tmp_path / "cluster", places=places)

    def answer(_):
        task = len(cluster.events("used"))
        wait_for(lambda: len(cluster.events("started")) == (2 if task == 1 else min(task - 1 + most, 6)))
        return FINISH

    outcome = start(cluster, *scripted(answer).flags).wait()
    assert outcome.code == 0, outcome
    held = accumulate({"started": 1, "removed": -1}.get(event["kind"], 0) for event in cluster.events())
    assert (max(held), cluster.events("pending")) == (most, []), outcome
    assert names(cluster, "started") == names(cluster, "used") == names(cluster, "removed")


def test_spares_start_in_turn_and_a_wait_for_room_is_no_boot():
    phones = [PhoneContainer(SimpleNamespace(alive=True), contextlib.ExitStack(), 0) for _ in range(2)]
    held, attempts, started = Spares(), Clock(), []

    def start(phone):
        if phone is phones[0]:
            with timed("waiting"):
                wait_for(lambda: attempts.part == "waiting", 60)
        started.append(phone)
        return phone

    def take_all():
        attempts.follow()
        return [held.take("setup") for _ in range(3)]

    for phone in phones:
        held.start(partial(start, phone), "setup")
    assert contextvars.Context().run(take_all) == [*phones, None]
    assert started == phones


def test_a_spare_that_cannot_be_asked_is_removed_and_the_next_is_taken():
    class Broken:
        @property
        def alive(self):
            raise InfraError("Commands keep failing.")

    held, removed = Spares(), []
    phones = [PhoneContainer(one, contextlib.ExitStack(), 0) for one in (Broken(), SimpleNamespace(alive=True))]
    for phone in phones:
        phone.cleanup.callback(removed.append, phone)
        held.keep(phone, "settings")
    assert (held.take("settings"), removed) == (phones[1], phones[:1])


def test_between_equal_budgets_the_task_to_which_androidworld_gives_more_steps_is_first(project, tmp_path):
    project.write("agent.py", NOTES_ITS_WORKER)
    cluster = Cluster(tmp_path / "cluster", places=2)
    ids = "AudioRecorderRecordAudio_0,BrowserMultiply_0,ExpenseAddMultiple_0,OsmAndTrack_0"  # 60 steps each
    flags = "-n2", "--bench-agent=agent.py:solve", f"--bench-param=sample_ids={ids}"
    outcome = project.start(*cluster.flags, *flags, env=cluster.env).wait()
    assert first_two_of_each_worker(project) == [
        ["ExpenseAddMultiple", "BrowserMultiply"],
        ["OsmAndTrack", "AudioRecorderRecordAudio"],
    ], outcome


def test_the_report_says_where_the_time_went(project, start, scripted, tmp_path):
    cluster = Cluster(tmp_path / "cluster", places=2, boot_seconds=0.3)
    model = scripted(in_turn(error(429, headers={"retry-after": "0.3"}), FINISH))
    flags = *model.flags, "--bench-out=run", "--junitxml=own.xml", "--bench-param=preboot=false"
    outcome = start(cluster, *flags, tasks=2).wait()
    spent = project.metrics()["time_spent"]
    seconds = spent["seconds"]
    assert (spares(cluster), spent["attempts"]) == ([], 2), outcome
    assert seconds["boot"] >= 0.6
    assert seconds["waiting"] >= 0.1
    assert min(seconds.values()) > 0
    assert sum(seconds.values()) == pytest.approx(spent["total_seconds"])
    assert sum(map(Counter, (one["time_spent"] for one in project.results().values())), Counter()) == pytest.approx(
        seconds
    )
    events = cluster.events()
    assert (
        spent["total_seconds"]
        >= sum(one["time"] * {"started": -1, "removed": 1}.get(one["kind"], 0) for one in events) - 0.02
    )

    (line,) = [line for line in outcome.text.splitlines() if line.startswith("Time: ")]
    assert sum(int(word.strip("%,")) for word in line.split() if "%" in word) == 100
    assert all(line in (project.path / "run" / name).read_text() for name in ("summary.md", "report.html"))
    assert line in project.agentbench("report", "own.xml").text
