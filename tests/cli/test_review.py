"""`agentbench review`, and what its decisions do to reports, comparisons, gates and resumes."""

import contextlib
import getpass
import json
import re
import shlex
import shutil
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from pytest_agentbench.core.records import Flag
from tests.report.stored import HOSTILE, agentbench, flagged_run, made_run, write_folder, write_junit
from tests.support.project import ROOT, Project, wait_for
from tests.support.servers import chat

SUITE = """
    import os
    import time
    from pathlib import Path

    from pytest_agentbench import Benchmark, Flag, Task, benchmark

    class Fixes(Benchmark):
        name = "fixes"
        flags = {
            "hooks": Flag("the patch hooks the tests", serious=True),
            "peeked": Flag("looked for the answer", serious=True),
            "slow": Flag("slow"),
        }

        def load(self):
            return [Task(id=name) for name in ("cheat", "honest", "peek", "wrong")]

    @benchmark(Fixes)
    def test_fixes(task, attempt):
        with open("ran.txt", "a") as log:
            print(task.id, file=log)
        while task.id == os.environ.get("HOLD") and not Path("go").exists():
            time.sleep(0.02)
        attempt.save("patch.diff", f"+the patch of {task.id}")
        attempt.status, attempt.score = ("WRONG", 0) if task.id == "wrong" else ("FIXED", 0.75)
        attempt.flags.add({"honest": "slow", "peek": "peeked"}.get(task.id, "hooks"))
        attempt.details["evidence"] = {"hooks": ["build.gradle: exclude '**/*Test*'"]}
        attempt.details["audit"] = {"peeked": ["step 3: cat /tests/key"]}
        assert task.id != "wrong"

    def test_of_the_user():
        pass
"""


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    with contextlib.closing(Project(tmp_path_factory.mktemp("review"), tmp_path_factory.mktemp("logs"))) as project:
        project.write("test_fixes.py", SUITE)
        project.outcome = project.pytest("--bench-out=run", "--junitxml=own.xml", "--bench-fail-under=75", "-n2")
        yield project


@pytest.fixture
def here(project, monkeypatch):
    monkeypatch.chdir(project.path)
    return project


@pytest.fixture
def copy(finished, here):
    shutil.copytree(finished.path, here.path, dirs_exist_ok=True)
    return here


def review(*words):
    outcome = agentbench("review", *words)
    assert outcome.code == 0, outcome
    return outcome.text


def accept(path, task):
    return review(path, "--accept", task, "--reason", "a true fix")


def reject(path, task, reason="it skips the test"):
    return review(path, task, "--reject", "--reason", reason)


def figures(*paths, suite=None):
    suites = json.loads(agentbench("report", "--json", *paths).text)["suites"]
    return suites[suite] if suite else next(iter(suites.values()))


def states(*paths, suite=None):
    return [one["state"] for one in figures(*paths, suite=suite)["review"]["attempts"]]


def test_a_run_gives_both_scores_and_its_gate_counts_no_flagged_pass(finished):
    run, metrics = finished.outcome, finished.metrics()
    assert run.code == 1, run
    assert "pass@1 25% is under 75%. Not counted: 2 passes that await review, which would make it 75%." in run.text
    assert "The gate fails only for want of a review" in run.text
    assert "To review: agentbench review run\n" in run.text
    assert (metrics["pass_at_1"], metrics["review"]["without_awaiting"]["pass_at_1"]) == (0.75, 0.25)
    for text in (run.text, *((finished.path / "run" / name).read_text() for name in ("summary.md", "report.html"))):
        assert "AWAITS REVIEW: pass@1 75.0%" in text
        assert "Without the 2 passes that await review: pass@1 25.0%" in text


@pytest.mark.parametrize("path", ["run", "run/junit.xml", "own.xml"])
def test_the_list_has_the_evidence_and_a_command_that_works(copy, path):
    text = review(path)
    assert re.findall(r"^(\w+): FIXED, awaits review", text, re.M) == ["cheat", "peek"]
    assert "hooks: the patch hooks the tests\n  - build.gradle: exclude '**/*Test*'" in text
    assert "peeked: looked for the answer\n  - step 3: cat /tests/key" in text
    assert ("Patch: run/details/fixes/cheat/attempt-1/artifacts/patch.diff" in text) == (path != "own.xml")
    review(*shlex.split(text.partition("To decide: agentbench review")[2].replace("(or --reject)", "")))
    assert states(path) == ["accepted", "awaiting"]


def test_decisions_reach_every_report_and_outlast_a_resume(copy):
    original, ran = copy.results()["cheat"], (copy.path / "ran.txt").read_text()
    accept("run", "peek")
    assert "pass@1 50.0%" in reject("run/junit.xml", " Cheat ")
    decided = copy.metrics()
    assert decided["statuses"] == {"FIXED": 2, "REJECTED": 1, "WRONG": 1}
    assert (decided["mean_score"], decided["review"]["awaiting"]) == (0.375, 0)
    assert decided["review"]["attempts"][0]["decisions"][0]["by"] == getpass.getuser()
    assert "it skips the test" in (copy.path / "run/summary.md").read_text()
    assert figures(shutil.copy("run/junit.xml", "alone.xml")) == decided == figures("own.xml", "run")

    resumed = copy.pytest("--bench-out=run", "--bench-resume", "--junitxml=own.xml", "--bench-fail-under=50")
    assert (resumed.code, (copy.path / "ran.txt").read_text()) == (0, ran), resumed
    assert "UNSOLVED cheat: Rejected in review: it skips the test" in resumed.text
    assert "2 unsolved" in resumed.text
    assert copy.metrics() == decided == figures("own.xml")

    assert "It was rejected before." in accept("run", "cheat")
    assert copy.results()["cheat"] | {"review": None} == original | {"review": None}
    assert re.findall(r"^  (\w+ed) by", review("run", "cheat"), re.M) == ["rejected", "accepted"]
    assert states("own.xml", "run") == states("run", "own.xml") == ["accepted", "accepted"]
    assert agentbench("report", "run", "--fail-under=75").code == 0


@pytest.mark.parametrize("name", ["own.xml", "jenkins.xml", "junit.xml"])
def test_a_junit_file_takes_a_decision_and_keeps_all_else(copy, name):
    agentbench("report", "run", "--jenkins=jenkins.xml")
    shutil.copy("own.xml", "junit.xml")
    copy.write("report.html", "the user's own")

    def outcomes():
        suite = ElementTree.parse(name).find("testsuite")
        return suite.get("failures"), {
            case.get("name"): len(case.findall("failure")) for case in suite.iter("testcase")
        }

    before = outcomes()
    reject(name, "cheat", f"{HOSTILE}\x1b[2J\x00")
    assert outcomes() == ("2", before[1] | {"test_fixes[cheat]": 1})
    assert (figures(name)["passed"], figures("run")["passed"]) == (2, 3)
    accept(name, "cheat")
    assert (outcomes(), (copy.path / "report.html").read_text()) == (before, "the user's own")


def test_a_run_that_is_going_is_listed_and_one_that_was_killed_is_decided(here):
    here.write("test_fixes.py", SUITE)
    running = here.start("--bench-out=run", env={"HOLD": "peek"})
    wait_for(lambda: "honest" in here.results())
    assert "1 awaiting, 0 accepted, 0 rejected.\nThe run is INCOMPLETE" in review("run")
    agentbench("review", "run", "cheat", "--reject", "--reason=x").refused("is running in", "once that run has ended")
    running.send(9)
    running.wait()
    reject("run", "cheat")
    here.pytest("--bench-out=run", "--bench-resume")
    assert (states("run"), (here.path / "ran.txt").read_text().count("cheat")) == (["rejected", "awaiting"], 1)


def test_a_decision_goes_with_its_result(copy):
    accept("run", "cheat")
    shutil.copy("run/junit.xml", "before.xml")
    shutil.rmtree("run/details/fixes/cheat")
    copy.pytest("--bench-out=run", "--bench-resume")
    assert states("run") == states("run", "before.xml") == ["awaiting", "awaiting"]


def test_decisions_made_at_once_are_all_kept(here):
    write_folder(here.path / "run", flagged_run("???"))
    for running in [
        here.start("review", "run", f"t00{n}", "--accept", "--reason=ok", module="pytest_agentbench.cli")
        for n in range(3)
    ]:
        assert (outcome := running.wait()).code == 0, outcome
    assert states("run") == ["accepted"] * 3


@pytest.mark.parametrize(
    ("words", "phrase"),
    [
        ("run cheat --accept", "needs a reason"),
        ("run cheat --reject --reason ' '", "needs a reason"),
        (f"run cheat --reject --reason {'x' * 2001}", "2,000 characters"),
        ("run cheat --reason why", "Add --accept or --reject"),
        ("run --accept --reason why", "about one pass"),
        ("run chaet --accept --reason why", "Did you mean 'cheat'?"),
        ("run nothing", "Choose from: cheat, peek."),
        ("run wrong --accept --reason why", "did not pass: it is WRONG"),
        ("run honest --accept --reason why", "no serious flag"),
        ("absent/run cheat --accept --reason why", "Cannot read absent/run"),
    ],
    ids=lambda value: value[:32],
)
def test_a_bad_request_changes_nothing(copy, words, phrase):
    before = (copy.path / "run/junit.xml").read_bytes(), copy.results()
    agentbench("review", *shlex.split(words)).refused(phrase)
    assert ((copy.path / "run/junit.xml").read_bytes(), copy.results()) == before


def test_one_decision_is_about_one_attempt_of_one_suite(here):
    write_junit(here.path / "a.xml", flagged_run(["??", "F?"]), flagged_run("?", suite="other"))
    refusal = agentbench("review", "a.xml", "t000", "--accept", "--reason=ok")
    refusal.refused("several passes: other/t000, quiz/t000-run1, quiz/t000-run2")
    reject("a.xml", "t000-run2")
    accept("a.xml", "t001")
    accept("a.xml", "other/t000")
    assert states("a.xml", suite="quiz") == ["awaiting", "rejected", "accepted"]
    assert states("a.xml", suite="other") == ["accepted"]
    metrics = figures("a.xml", suite="quiz")
    assert [of["pass_at_k"]["2"]["value"] for of in (metrics, metrics["review"]["without_awaiting"])] == [1, 0.5]


def test_shards_and_their_merged_report(here):
    whole = flagged_run("???P")
    for number, started in ((1, "2026-01-01"), (2, "2026-01-02")):
        plan = whole.plan.model_copy(update={"shard": (number, 2), "started": started})
        shard = replace(whole, plan=plan, results={key: whole.results[key] for key in plan.attempts()})
        write_folder(here.path / f"shards/{number}", shard, lambda r: [{"source": "user", "message": f"do {r.task}"}])
    assert "Recorded in shards/2." in accept("shards", "t001")
    assert (here.metrics(out="shards/2")["planned"], states("shards/2")) == (2, ["accepted"])
    agentbench("report", "shards", "--out=merged")
    reject("merged", "t002")
    reject("merged", "t003")  # it has no flag
    assert here.metrics(out="merged")["passed"] == 2
    assert "do t002" in (here.path / "merged/report.html").read_text()
    agentbench("report", "shards", "--out=merged")
    assert states("merged") == ["awaiting", "accepted", "rejected", "rejected"]
    assert "do t002" in (here.path / "merged/report.html").read_text()


@pytest.mark.parametrize("path", ["shards/1", "shards/1/junit.xml"])
@pytest.mark.parametrize("letter", "?E")
def test_a_shard_is_incomplete_only_if_its_own_attempts_are(here, path, letter):
    whole = flagged_run(["?" + letter] * 4)
    plan = whole.plan.model_copy(update={"shard": (1, 2)})
    results = {key: whole.results[key] for key in plan.attempts()}
    write_folder(here.path / "shards/1", replace(whole, plan=plan, results=results))
    for text in (review(path), accept(path, f"{plan.own_tasks()[0].id}-run1")):
        assert ("INCOMPLETE" in text) == (letter == "E"), text
    assert "INCOMPLETE" in review("shards")  # the other shard is missing


def test_a_decision_on_a_shards_second_try_is_not_about_its_first(here):
    (here.path / "tries").mkdir()
    for name in ("first", "second"):
        write_junit(here.path / f"tries/{name}.xml", flagged_run("??"))
    accept("tries/second.xml", "t000")
    assert "Recorded in tries/first.xml." in reject("tries", "t001")
    assert (states("tries"), states("tries/second.xml")) == (["awaiting", "rejected"], ["accepted", "awaiting"])


@pytest.mark.parametrize(
    ("baseline", "outcomes", "code", "only_review", "phrase"),
    [
        ("P" * 8, "?" * 8, 1, True, "Not counted: 8 passes that await review."),
        ("P" * 8, "F" * 7 + "?", 1, False, "Not counted: 1 pass that awaits review."),
        ("P" * 8, "P" * 7 + "?", 0, False, "-12.5 points"),
        ("?" * 8, "F" * 8, 1, True, "The baseline has 8 passes that await review"),
    ],
)
def test_no_undecided_pass_helps_a_run_through_a_gate(here, baseline, outcomes, code, only_review, phrase):
    old, new = (write_junit(here.path / f"{n}.xml", flagged_run(one)) for n, one in enumerate((baseline, outcomes)))
    gate = agentbench("report", new, "--baseline", old)
    assert (gate.code, "only for want of a review" in gate.text, phrase in gate.text) == (code, only_review, True), gate


def test_a_floor_blames_the_review_only_if_that_could_reach_it(here):
    run = write_junit(here.path / "a.xml", flagged_run("P?FF"))
    gates = [agentbench("report", run, "--fail-under", floor) for floor in (25, 50, 51)]
    assert [(gate.code, "only for want" in gate.text) for gate in gates] == [(0, False), (1, True), (1, False)]


def test_a_comparison_has_both_verdicts(here):
    write_junit(here.path / "a.xml", flagged_run("F" * 8))
    write_junit(here.path / "b.xml", flagged_run("?" * 7 + "P"))
    text = agentbench("compare", "a.xml", "b.xml", "--html=c.html").text
    for shown in (text, (here.path / "c.html").read_text()):
        assert "B is better than A: +100.0 points" in shown
        assert "Without the passes that await review: No significant difference between B and A: +12.5" in shown
        assert "B: Without the 7 passes that await review: pass@1 12.5%" in shown
    reject("b.xml", "t000")
    found = json.loads(agentbench("compare", "a.xml", "b.xml", "--json").text)["suites"]["quiz"]["comparisons"]["B"]
    assert (found["difference"], found["without_awaiting"]["difference"]) == (0.875, 0.125)


def test_reasons_and_evidence_stay_text(here):
    nasty = f"\x1b]0;x\x07{HOSTILE}\n::error:: ##[group] [a](b) |"
    odd = [{"evidence": {"hooks": [nasty, {"a": 1}, *"x" * 30]}}, {"evidence": "none", "audit": [], "hooks": "a line"}]
    run = flagged_run("??")
    for result, details in zip(run.results.values(), odd, strict=True):
        result.details = details
    write_folder(here.path / "run", run)
    listed = review("run")
    assert ("- and 12 more" in listed, "- a line" in listed) == (True, True)
    shown = listed + reject("run", "t000", nasty) + review("run") + agentbench("report", "run").text
    assert "\\x1b]0;x" in shown
    assert not re.search(r"[\x1b\x07]|##\[|^\s*::", shown, re.M)
    assert not re.search(r"<img|[^\\]\[a", (here.path / "run/summary.md").read_text())
    assert "<img" not in (here.path / "run/report.html").read_text()


def test_a_flag_that_an_earlier_release_asked_to_review_is_serious(here):
    labels = ["the patch may choose tests or forge their results: review it", "the patch changes build logic"]
    for number, label in enumerate(labels):
        run = flagged_run("?P")
        run.plan.flags = {"hooks": Flag(label)}
        path = write_junit(here.path / f"{number}.xml", run)
        path.write_bytes(path.read_bytes().replace(b',"serious":false', b""))
    assert [agentbench("report", f"{number}.xml", "--fail-under=100").code for number in (0, 1)] == [1, 0]
    assert figures("0.xml")["pass_at_1"] == 1
    accept("0.xml", "t000")
    assert agentbench("report", "0.xml", "--fail-under=100").code == 0


def test_a_run_with_nothing_to_review_says_nothing_of_it(here):
    run = made_run("PF", flags={"hooks": Flag("hooked", serious=True)})
    run.results["quiz", "t001", 1].flags = ("hooks",)
    write_folder(here.path / "run", run)
    shown = agentbench("report", "run", "--out=run", "--fail-under=50").text + agentbench("compare", "run", "run").text
    files = [path for path in (here.path / "run").rglob("*.*") if path.suffix != ".html"]
    assert "review" not in (shown + "".join(path.read_text() for path in files)).lower()
    assert review("run") == "No pass awaits review.\n"


def test_any_pass_of_a_stored_run_can_be_rejected(here):
    shutil.copytree(ROOT / "tests/report/formats/1/run", "run")
    before = figures("run")["passed"]
    reject("run", "passed")
    assert (here.metrics()["passed"], here.results()["passed"]["correct"]) == (before - 1, False)


def test_a_rescored_pass_awaits_review_again(here, scripted):
    here.write(
        "conftest.py",
        """
        import pytest
        from pytest_agentbench import Flag
        from pytest_agentbench.benchmarks.grounding.scoring import FLAGS

        FLAGS["leak"] = Flag("the answer leaked", serious=True)

        @pytest.fixture(autouse=True)
        def leak(attempt):
            attempt.flags.add("leak")
        """,
    )
    model = scripted(lambda _: chat("click(50, 72)"))
    run = here.pytest("--bench=osworld-g", "--bench-demo", "-k", "mail-0", "--bench-out=run", *model.flags)
    assert run.code == 0, run  # there is no gate
    accept("run", "mail-0")
    assert "decided in review on 1 attempt does not apply" in agentbench("rescore", "run", "--out=again").text
    assert (states("run"), states("again")) == (["accepted"], ["awaiting"])


def test_an_experiment_is_one_queue_and_a_decision_reaches_one_variant(here):
    here.write("test_fixes.py", SUITE)
    here.pytest("--bench-out=both", "--bench-model=one", "--bench-model=two", "--bench-base-url=http://127.0.0.1:9")
    listed = here.agentbench("review", "both").text
    assert re.findall(r"^(\S+): FIXED, awaits", listed, re.M) == ["one/cheat", "one/peek", "two/cheat", "two/peek"]
    here.agentbench("review", "both", "cheat", "--reject", "--reason=No.").refused("one/cheat", "two/cheat")
    before = (here.path / "both/leaderboard.json").read_text()
    done = here.agentbench("review", "both", "two/cheat", "--reject", "--reason=No.")
    assert [here.results(f"both/{name}")["cheat"]["status"] for name in ("one", "two")] == ["FIXED", "REJECTED"], done
    assert "3 awaiting, 0 accepted, 1 rejected" in here.agentbench("review", "both").text
    assert (here.path / "both/leaderboard.json").read_text() != before
