import json
import signal
import threading

import pytest

from tests.support.project import wait_for
from tests.support.servers import Answer, chat

HANGS = """
    if task.id in "cd" and not os.getenv("FIXED"):
        attempt.trajectory.user("started")
        attempt.trajectory.save()
        note(f"hanging {task.id}")
        time.sleep(300)
    assert task.id != "b"
"""
PREDICT = """
    def predict(self, task, attempt):
        return attempt.once("reply", lambda: self.model.ask(attempt, f"<{task.id}>"))
"""


def hanging(project, own, notes, *more):
    """Start a run, and wait until `a` and `b` are scored and nothing else can be."""
    running = project.start(*own(HANGS), *more)
    wait_for(lambda: {"down a", "down b", "hanging c"} <= set(notes()))
    return running


@pytest.mark.parametrize("workers", ["-n0", "-n2"])
@pytest.mark.parametrize(("number", "group"), [(signal.SIGINT, True), (signal.SIGTERM, False)], ids=["ctrl-c", "term"])
def test_interrupt_reports_cleans_up_and_prints_the_resume_command(project, own, notes, workers, number, group):
    running = hanging(project, own, notes, workers, "--junitxml=own.xml")
    running.send(number, group=group)
    run = running.wait()
    assert run.code == 2, run
    assert "INCOMPLETE" in run.text
    assert "down c" in notes()
    metrics = project.metrics()
    assert (metrics["scored"], metrics["errors"], metrics["not_run"], metrics["pass_at_1"]) == (2, 0, 2, 0.25)
    assert json.loads(project.agentbench("report", "--json", "own.xml").text)["suites"]["own"] == metrics
    assert "3 passed, 1 unsolved" in project.finish(run, env={"FIXED": "1"}).text
    assert (notes().count("up a"), notes().count("up b"), project.metrics()["complete"]) == (1, 1, True)


def test_sigkill_then_report_then_resume(project, own, notes):
    running = hanging(project, own, notes)
    project.pytest(*own(HANGS), "--bench-resume").refused("Another process is running")
    running.send(signal.SIGKILL)
    running.wait()
    with (project.path / "run/journal.jsonl").open("a") as journal:
        journal.write('["spend",["own","c"')
    assert "INCOMPLETE: pass@1 25.0%" in project.agentbench("report", "run").text
    project.pytest(*own(HANGS), "--bench-resume", env={"FIXED": "1"})
    assert (project.metrics()["passed"], project.metrics()["complete"], notes().count("up a")) == (3, True, 1)
    assert (project.path / "run/details/own/c/attempt-1/retries/1/trajectory.json").exists()


def test_workers_clean_up_when_the_controller_is_killed(project, own, notes):
    running = hanging(project, own, notes, "-n2")
    running.send(signal.SIGKILL, group=False)
    assert wait_for(lambda: "down c" in notes())


def test_a_resume_is_refused_after_an_edit_of_a_file_that_the_benchmark_names(project, own):
    project.write("prompt.txt", "Be brief.")
    args = own("pass", "a", methods="def own_files(self): return [pathlib.Path('prompt.txt')]")
    assert project.pytest(*args).code == 0
    project.write("prompt.txt", "Think.")
    project.pytest(*args, "--bench-resume").refused("has been edited")


def test_an_answer_that_ctrl_c_spoiled_is_made_again(project, own, notes, scripted):
    predict = """
        def predict(self, task, attempt):
            script = f"echo {task.id} >>notes; [ -e fixed ] || sleep 300; echo yes"
            return attempt.once("answer", lambda: os.popen(script).read())
    """
    args = *own("assert prediction == 'yes\\n'", "abcd", "prediction", predict), *scripted(lambda _: chat("")).flags
    running = project.start(*args, "--bench-concurrency=4")
    wait_for(lambda: len(notes()) == 4)
    running.send(signal.SIGINT)
    assert running.wait().code == 2
    project.write("fixed", "")
    assert "4 passed" in project.pytest(*args, "--bench-resume").text


def test_a_process_that_a_test_forks_ends_when_it_is_terminated(project, own):
    body = """
        import multiprocessing
        forking = multiprocessing.get_context("fork")
        started = forking.Event()
        (child := forking.Process(target=lambda: started.set() or time.sleep(300))).start()
        started.wait()
        child.terminate()
        child.join()
        assert child.exitcode == -signal.SIGTERM
    """
    assert (run := project.pytest(*own(body, "a"))).code == 0, run


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_replies_that_came_ahead_of_their_test_survive(project, own, scripted, number):
    release = threading.Event()
    server = scripted(lambda request: (b"<b>" not in request.body or release.wait(120)) and chat("yes"))
    args = *own("assert prediction == 'yes'", "abcdefgh", "prediction", PREDICT), *server.flags
    running = project.start(*args)
    journal = project.path / "run/journal.jsonl"
    wait_for(lambda: journal.exists() and journal.read_text().count('["checkpoint"') == 7 and len(server.requests) == 8)
    running.send(number)
    running.wait()
    release.set()
    assert project.pytest(*args, "--bench-resume").code == 0
    assert (len(server.requests), project.metrics()["usage"]["calls"]) == (9, 8)


@pytest.mark.parametrize("workers", ["-n0", "-n2"])
def test_unknown_model_stops_the_run_with_one_line(project, own, scripted, workers):
    server = scripted(lambda _: Answer({"error": {"message": "no such model"}}, 404))
    run = project.pytest(*own("pass", map(str, range(100)), "prediction", PREDICT), *server.flags, workers)
    run.refused("Check --bench-model", code=[1])
    assert run.text.count("no such model") == 1
    assert len(server.requests) <= 16
    assert project.metrics()["not_run"] == 100 - len(server.requests)


def test_cost_limit_starts_no_new_attempt_and_counts_earlier_spending(project, own, scripted):
    server = scripted(lambda _: chat("yes"))
    project.write("agentbench.yaml", "model: {prices: {input: 1000, output: 0}}")
    args = *own("pass", "abcdef", "prediction", PREDICT), *server.flags, "--bench-concurrency=1"
    project.pytest(*args, "--bench-max-cost=2").refused("Raise --bench-max-cost", "INCOMPLETE", code=[1])
    assert project.metrics()["usage"]["cost_usd"] == len(server.requests) == 2
    project.pytest(*args, "--bench-max-cost=3", "--bench-resume")
    assert project.metrics()["scored"] == len(server.requests) == 3


def test_cost_limit_that_cannot_be_kept_stops_the_run(project, own, scripted):
    server = scripted(lambda _: chat("yes"))
    run = project.pytest(*own("model.ask(attempt, 'hi')", fixtures="model"), *server.flags, "--bench-max-cost=2")
    run.refused("Set model.prices", code=[1])
    assert (len(server.requests), project.metrics()["passed"]) == (1, 1)


def test_a_run_is_never_overwritten_or_resumed_as_another(project, own, notes):
    args = own("pass")[:1]
    project.pytest(*args, "--bench-resume").refused("There is no run")
    assert project.pytest(*args).code == 0
    (folder,) = (project.path / ".agentbench/runs").iterdir()
    assert (project.path / ".agentbench/.gitignore").read_text() == "*\n"
    before = (folder / "junit.xml").read_bytes()
    project.pytest(*args, f"--bench-out={folder}").refused("already holds a run")
    narrowed = project.pytest(*args, "--bench-resume", "--bench-param=limit=2", "-n2")
    narrowed.refused("tasks can only be added, and these are no longer selected: c, d")
    assert "resuming with 4 already scored" in project.pytest(*args, "--bench-resume").text
    assert (folder / "junit.xml").read_bytes() == before
    assert project.pytest(*args, "--bench-resume", "--bench-runs=2").code == 0
    assert (project.metrics(out=folder)["passed"], notes().count("up a")) == (8, 2)


def test_resume_notices_an_edited_agent_or_test(project, own):
    project.write("agent.py", "def locate(screen): return 1, 1")
    grounding = "--bench=osworld-g", "--bench-demo", "--bench-agent=agent:locate", "--bench-out=grounding"
    project.pytest(*grounding, "-x")
    project.write("agent.py", "def locate(screen): return -1, -1")
    project.pytest(*grounding, "--bench-resume").refused("has been edited", "allow_code_change")
    project.pytest(*own("assert 1 / (task.id != 'd')"))
    project.pytest(*own("pass"), "--bench-resume").refused("has been edited")
    assert project.pytest(*own("pass"), "--bench-resume", "--bench-param=allow_code_change=true").code == 0
    assert "ran under different code" in project.pytest(*own("pass"), "--bench-resume").text


def test_the_printed_command_finishes_a_run_that_x_ended(project, own):
    run = project.pytest(*own("assert task.id != 'a'"), "-xq")
    project.finish(run)
    assert (project.metrics()["scored"], project.metrics()["passed"]) == (4, 3)


def test_a_refusal_does_not_wait_for_a_worker_that_is_still_starting(project, own):
    project.write(
        "conftest.py",
        """
        import os, pathlib, time

        def pytest_sessionstart():
            if os.getenv("PYTEST_XDIST_WORKER") == "gw1":
                pathlib.Path("starting").touch()
                time.sleep(200)
            while os.getenv("PYTEST_XDIST_WORKER") and not os.path.exists("starting"):
                time.sleep(0.05)
    """,
    )
    project.pytest(*own("pass", "aa"), "-n2", timeout=120).refused("task IDs are repeated")


def test_interrupt_just_after_a_result_is_written_does_not_hide_it(project, own):
    project.write(
        "conftest.py",
        """
        from pytest_agentbench.core.folder import RunFolder

        def write_then_interrupt(*args, write=RunFolder.write):
            write(*args)
            raise KeyboardInterrupt

        RunFolder.write = write_then_interrupt
        """,
    )
    assert project.pytest(*own("pass")).code == 2
    assert (list(project.results()), project.metrics()["passed"]) == (["a"], 1)


@pytest.mark.parametrize(
    ("narrowing", "ran", "workers"),
    [
        (["-k", "first"], "ab", "-n0"),
        (["-k", "first"], "ab", "-n2"),
        (["test_own.py::test_own[c]"], "c", "-n0"),
        (["test_own.py::test_own[c]"], "c", "-n2"),
        (["--lf"], "abc", "-n0"),
        (["--lf"], "abc", "-n2"),
    ],
)
def test_a_narrowed_resume_leaves_the_rest_planned(project, own, notes, narrowing, ran, workers):
    args = own("if task.id != 'd' and not os.path.exists('repaired'): raise InfraError('no')")
    project.pytest(*args)
    project.write("repaired", "")
    project.write("notes", "")
    run = project.pytest(*args, "--bench-resume", *narrowing, workers)
    assert sorted(line[-1] for line in notes() if line.startswith("up")) == list(ran), run
    assert (project.metrics()["planned"], project.metrics()["scored"]) == (4, 1 + len(ran))
    if len(ran) < 3:
        assert project.finish(run).code == 0
    assert project.metrics()["complete"]


def test_a_narrowed_resume_of_a_shard_keeps_to_that_shard(project, own):
    args = *own("if not os.path.exists('repaired'): raise InfraError('no')"), "--bench-shard=2/2"
    project.pytest(*args)
    project.write("repaired", "")
    project.pytest(*args, "--bench-resume", "-k", "rest")
    assert {name: result["correct"] for name, result in project.results().items()} == {"b": False, "d": True}
