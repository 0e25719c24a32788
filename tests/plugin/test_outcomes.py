import json
from xml.etree import ElementTree

import pytest

from tests.support.project import ROOT
from tests.support.servers import chat

BODY = """
    match task.id:
        case "wrong" | "dirty-wrong": assert 1 == 2, "not right"
        case "failed": pytest.fail("no")
        case "budget": raise AgentError("out of steps", status="OUT_OF_STEPS")
        case "half": attempt.score, attempt.status = 0.5, "PARTLY"
        case "device": raise InfraError("it died", status="DEVICE_DIED")
        case "bug": {}["key"]
        case "library": exec(compile("assert False", "/site-packages/library.py", "exec"))
        case "helper": exec(compile("assert False", "helper.py", "exec"))
        case "nan": attempt.score = float("nan")
        case "loop": attempt.details["self"] = attempt.details
        case "slow": time.sleep(60)
        case "skipped": pytest.skip("not today")
        case "../a/b\\x00": attempt.save("../../../../../out.txt", "text")
"""
EXPECTED = {
    "right": ("PASSED", None, 1, None),
    "dirty": ("PASSED", None, 1, "error"),
    "half": ("PARTLY", None, 0.5, None),
    "../a/b\x00": ("PASSED", None, 1, None),
    "wrong": ("FAILED", "agent", 0, "failure"),
    "dirty-wrong": ("FAILED", "agent", 0, "error"),
    "helper": ("FAILED", "agent", 0, "failure"),
    "failed": ("FAILED", "agent", 0, "failure"),
    "budget": ("OUT_OF_STEPS", "agent", 0, "failure"),
    "device": ("DEVICE_DIED", "infra", None, "error"),
    **dict.fromkeys(["bug", "library", "nan", "loop", "slow"], ("RUN_ERROR", "infra", None, "error")),
}


@pytest.mark.parametrize("workers", ["-n0", "-n2"])
def test_blame(project, own, workers):
    project.write(
        "conftest.py",
        """
        def pytest_collection_modifyitems(items):
            next(item for item in items if "slow" in item.name).add_marker(pytest.mark.timeout(0.2, func_only=True))
        import pytest
    """,
    )
    run = project.pytest(*own(BODY, [*EXPECTED, "skipped"]), workers, "--junitxml=own.xml")
    assert run.code == 1, run
    results = project.results()
    assert {task: (r["status"], r["blame"], r["score"]) for task, r in results.items()} == {
        t: e[:3] for t, e in EXPECTED.items()
    }
    assert results["wrong"]["message"] == "not right"
    assert "KeyError" in results["bug"]["details"]["traceback"]
    cases = {case.get("name"): case for case in ElementTree.parse(project.path / "own.xml").iter("testcase")}
    for task, (*_, element) in EXPECTED.items():
        if task.isprintable():
            assert [child.tag for child in cases[f"test_own[{task}]"]][1:] == ([element] if element else []), task
    assert [
        path.relative_to(project.path).parts[:3]
        for path in project.path.parent.rglob("out.txt")
        if project.path in path.parents
    ] == [("run", "details", "own")]
    metrics = project.metrics()
    assert [metrics[name] for name in ("planned", "passed", "scored", "errors", "not_run")] == [16, 4, 9, 6, 1]
    assert json.loads(project.agentbench("report", "--json", "own.xml").text)["suites"]["own"] == metrics


def test_only_infra_errors_run_again_and_paid_work_is_kept(project, own, notes):
    args = own(
        """
        attempt.details["paid"] = attempt.once("paid", lambda: note(f"pay {task.id}") or attempt.save("patch", task.id))
        tries = pathlib.Path("notes").read_text().count(f"up {task.id}")
        if task.id == "c" or (task.id == "b" and tries == 1):
            raise InfraError("flaky")
        assert attempt.load(attempt.details["paid"]) == b"b"
    """,
        "abc",
    )
    run = project.pytest(*args, "--bench-param=max_reruns=2")
    assert {task: (r["blame"], r["reruns"]) for task, r in project.results().items()} == {
        "a": ("agent", 0),
        "b": (None, 1),
        "c": ("infra", 2),
    }
    assert [line for line in notes() if line.startswith("pay")] == ["pay a", "pay b", "pay c"]
    assert sorted(path.name for path in (project.path / "run/details/own/c/attempt-1/retries").iterdir()) == ["1", "2"]
    assert "3 reruns" in run.text
    assert "1 passed, 1 error, 1 unsolved" in run.text


def test_what_cannot_be_saved_costs_one_attempt_and_says_why(project, own):
    body = """
        attempt.save("d/x", "text")
        attempt.save(*{"a": ("b.json", {"k": 1}), "b": ("d", ""), "c": ("d/x/y", ""), "d": ("e", b"")}[task.id])
    """
    run = project.pytest(*own(body), "-n1")
    messages = [project.results()[name]["message"] for name in "abcd"]
    assert messages[0] == "attempt.save needs text or bytes for b.json, not a dict.", run
    assert ["a file and a folder" in message for message in messages[1:]] == [True, True, False]


def test_crashed_worker_keeps_its_attempts_identity(project, own):
    args = own("if task.id == 'b' and not os.getenv('FIXED'): os.kill(os.getpid(), signal.SIGKILL)")
    assert project.pytest(*args, "-n2", "--junitxml=own.xml").code == 1
    assert {task: r["blame"] for task, r in project.results().items()} == {
        "a": None,
        "b": "infra",
        "c": None,
        "d": None,
    }
    assert json.loads(project.agentbench("report", "--json", "own.xml").text)["suites"]["own"] == project.metrics()
    assert project.pytest(*args, "-n2", "--bench-resume", env={"FIXED": "1"}).code == 0
    assert (project.metrics()["passed"], project.metrics()["reruns"]) == (4, 1)


@pytest.mark.parametrize(
    ("body", "more", "code"),
    [
        ("assert task.id != 'a'", ["--bench-fail-under=75"], 0),
        ("assert task.id != 'a'", ["--bench-fail-under=75.01%"], 1),
        ("if task.id == 'a': pytest.skip()", ["--bench-fail-under=10"], 1),
        ("pass", ["--bench-fail-under=10", "."], 1),
        ("pass", ["--bench-fail-under=10", "-k", "nothing"], 4),
    ],
    ids=["reached", "missed", "incomplete", "other-test-failed", "nothing-selected"],
)
def test_gate_decides_the_exit_status(project, own, body, more, code):
    project.write("test_other.py", "def test_other(): assert False")
    assert project.pytest(*own(body), *more).code == code


def test_exitfirst_leaves_the_rest_planned(project, own):
    run = project.pytest(*own("assert task.id != 'b'"), "-x")
    assert (project.metrics()["pass_at_1"], project.metrics()["not_run"]) == (0.25, 2)
    assert "stopping after 1 failures" in project.metrics()["stopped"], run


def test_example_benchmark_gets_repeats_reports_and_gates(project, scripted):
    server = scripted(lambda request: chat("42" if b"17 + 25" in request.body else "0"))
    run = project.pytest(
        ROOT / "examples/test_arithmetic.py",
        *server.flags,
        "--bench-runs=3",
        "--bench-out=run",
        "--bench-fail-under=12.5",
    )
    assert run.code == 0, run
    metrics = project.metrics("arithmetic")
    assert (metrics["passed"], metrics["planned"], metrics["pass_hat_k"]["3"]["value"]) == (3, 24, 0.125)
    assert (len(server.requests), metrics["categories"]["sums"]["pass_at_1"]) == (24, 0.25)


def test_crashed_attempt_runs_again_within_the_limit(project, own, notes):
    args = own("""
        if task.id == "c" or (task.id == "b" and pathlib.Path("notes").read_text().count("up b") == 1):
            os.kill(os.getpid(), signal.SIGKILL)
    """)
    project.pytest(*args, "-n2", "--bench-param=max_reruns=1", "--junitxml=own.xml")
    found = {task: (result["blame"], result["reruns"]) for task, result in project.results().items()}
    assert found == {"a": (None, 0), "b": (None, 1), "c": ("infra", 1), "d": (None, 0)}
    assert json.loads(project.agentbench("report", "--json", "own.xml").text)["suites"]["own"] == project.metrics()


@pytest.mark.parametrize(("body", "keyword"), [("return False", "def"), ("pass", "async def")])
def test_a_test_that_asserts_nothing_by_mistake_scores_nothing(project, own, body, keyword):
    args = own(body)
    project.write("test_own.py", (project.path / "test_own.py").read_text().replace("def test_", f"{keyword} test_"))
    project.pytest(*args, "--bench-fail-under=0").refused("gives its verdict with assert", code=[1])
    assert project.metrics()["scored"] == 0


SOFT_ASSERTIONS = """
import pytest

@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if call.when == "call" and item.name.endswith("[b]"):
        report.outcome, report.longrepr = "failed", "a soft check failed"
    return report
"""


def test_failures_that_the_body_does_not_raise_are_failures(project, own):
    project.write("conftest.py", SOFT_ASSERTIONS)
    has_subtests = pytest.version_tuple >= (9,)
    body = """
        for good in (True, task.id != "c", True):
            with subtests.test():
                assert good, "a part failed"
    """
    project.pytest(*(own(body, "abc", "subtests") if has_subtests else own("pass", "ab")))
    expected = {"a": (None, ""), "b": ("agent", "a soft check failed")}
    expected |= {"c": ("agent", "a part failed")} if has_subtests else {}
    assert {task: (result["blame"], result["message"]) for task, result in project.results().items()} == expected


def test_python_that_ignores_asserts_is_refused(project, own):
    project.pytest(*own("assert False"), "--assert=plain", env={"PYTHONOPTIMIZE": "1"}).refused("PYTHONOPTIMIZE")


SKIPPING = """
import pytest

def pytest_collection_modifyitems(items):
    items[0].parent.add_marker(pytest.mark.skipif(False, reason="never"))

@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    if item.name.endswith("[b]"):
        pytest.skip()
"""


def test_skips_neither_hold_up_nor_turn_off_the_predictions_made_ahead(project, own):
    project.write("conftest.py", SKIPPING)
    predict = """
        def predict(self, task, attempt):
            import threading
            return threading.current_thread().name
    """
    args = own("assert prediction.startswith('prefetch')", fixtures="prediction", methods=predict)
    project.pytest(*args, "--bench-model=m", "--bench-base-url=http://127.0.0.1:1", "--bench-concurrency=2")
    assert {task: result["correct"] for task, result in project.results().items()} == dict.fromkeys("acd", True)


def test_a_hang_under_timeout_gets_no_second_chance(project, own, notes):
    args = own("if len(open('notes').readlines()) == 1: hang_until_timeout()", "a")
    project.pytest(*args, "--timeout=600", "--bench-param=max_reruns=2")
    assert (notes(), project.results()["a"]["blame"]) == (["up a", "down a"], "infra")


def test_the_timeout_applies_to_a_rerun_too(project, own, notes):
    body = """
        if len(open('notes').readlines()) == 1: raise InfraError("once")
        hang_until_timeout()
    """
    project.pytest(*own(body, "a"), "--timeout=600", "--bench-param=max_reruns=2")
    assert notes() == ["up a", "down a"] * 2
    assert "Timeout" in project.results()["a"]["message"]


def test_many_replies_at_the_output_limit_get_a_warning_with_the_remedy(project, scripted):
    cut = chat("") | {"choices": [{"message": {"content": "Let me"}, "finish_reason": "length"}]}
    run = project.pytest("--bench=osworld-g", "--bench-demo", *scripted(lambda _: cut).flags)
    assert "max_tokens=N" in run.text
