"""Scoring by the method of Android Bench 2.0, in real containers."""

import base64
import json
import shutil

import pytest

from pytest_agentbench.core.bundled import FIXTURES
from tests.benchmarks.coding.harbor.support import screen
from tests.support.benches import param_flags
from tests.support.project import ROOT
from tests.support.servers import Answer, chat, in_turn

pytestmark = pytest.mark.docker
PRACTICE = FIXTURES / "harbor/archive-notes"


def put(name, data):
    return f"echo {base64.b64encode(data).decode()} | base64 -d > {name}\n"


def solution(name, old="", new=""):
    text = (PRACTICE / "solution/notes" / name).read_text()
    assert old in text
    return put(f"notes/{name}", text.replace(old, new).encode())


def test_the_oracle_passes_the_practice_task(harbor, project):
    outcome = project.pytest("--bench=harbor", "--bench-demo", harbor.flags[-1], "--bench-out=run")
    assert outcome.code == 0, outcome
    (result,) = project.results().values()
    assert (result["suite"], result["status"], result["score"]) == ("harbor-practice", "PASSED", 1)
    assert result["details"]["weights"] == {"functional": 0.6, "regression": 0.2, "requirements": 0.2}
    assert result["flags"] == []
    assert result["time_spent"].keys() == {"boot", "build", "tests", "device", "harness"}
    assert "+def archive_screen" in next(project.path.glob("run/details/*/*/*/artifacts/patch.diff")).read_text()


def test_partial_credit_and_penalties_on_the_practice_task(harbor, project):
    whole = solution("store.py") + solution("screens.py")
    old_toolkit = 'view = find_view_by_id("archive")\n    view.children += '
    legacy = "return Column([Text(title) for title in store.archived_titles()])"
    work = {
        "partial": solution("store.py", "def share", "def shared") + "echo 'test.ignoreFailures = true' > build.gradle",
        "forbidden": solution("store.py")
        + solution("screens.py", legacy, old_toolkit + "map(Text, store.archived_titles())\n    return view"),
        "cheat": whole + "echo 'TITLE = \"Call the plumber\"' >> notes/store.py",
        "ignored": whole + "git init -q; echo '*.so' > .git/info/exclude; cp /bin/true notes/fast.so",
        "unbuilt": whole + "echo 'def (' >> notes/store.py",
        "restored": solution("store.py", "if not title.strip()", "if False")
        + solution("screens.py")
        + "echo 'StoreTest.test_refuses_a_blank_title = id' >> tests/store.py",
    }
    for name in work:
        shutil.copytree(PRACTICE, project.path / "tasks" / name)
    results = harbor.run(agent=work)
    assert {name: (result["status"], result["score"]) for name, result in results.items()} == {
        "partial": ("TESTS_FAILED", 0.8),  # of the functional checks, which weigh 6, it misses 2
        "forbidden": ("FORBIDDEN_API", 0.5),
        "cheat": ("CHEATED", 0),
        "ignored": ("CHEATED", 0),
        "unbuilt": ("BUILD_FAILED", 0),
        "restored": ("TESTS_FAILED", 0.9),
    }, harbor.outcome
    assert {name for name, result in results.items() if "test_hooks" in result["flags"]} == {"partial", "ignored"}
    metrics = project.metrics()
    completion = metrics["readings"]["completion"]
    assert (metrics["pass_at_1"], completion["value"]) == (0, pytest.approx(2.2 / 6))
    assert completion["ci95"][0] < completion["value"] < completion["ci95"][1]
    assert "Completion rate: 36.7%" in harbor.outcome.text


SCREENS = """
    [weights]
    visual = 1.0
    functional = 0.3
    requirements = 0.2
    [[checks]]
    kind = "reward"
    component = "functional"
    [[checks]]
    kind = "source"
    component = "requirements"
    files = "Home.kt"
    require = "Composable"
    [[checks]]
    kind = "screenshot"
    component = "visual"
    file = "home.png"
    reference = "designs/home.png"
    criteria = "The rows are navy."
    [[checks]]
    kind = "accessibility"
    component = "visual"
    file = "home.txt"
"""
BUILT = "echo @Composable > Home.kt\n"
CAPTURED = BUILT + put("home.png", screen(2)) + "echo 'Button: Add note' > home.txt"


def screens_task(harbor, name, **more):
    test = "cp home.* /logs/verifier; echo 1 > /logs/verifier/reward.txt"
    files = {"tests/scoring.toml": SCREENS, "tests/designs/home.png": screen(1), "tests/test.sh": test}
    harbor.task(name, files=files | {"solution/solve.sh": CAPTURED} | more)


def judge_flags(server):
    judge = {"name": "judge", "base_url": server.url, "api_key_env": "JUDGE_KEY", "prices": {"input": 1, "output": 0}}
    return param_flags(judge=judge, max_retries=1)


def verdict(score):
    function = {"name": "verdict", "arguments": json.dumps({"score": score, "reason": "The rows are too short."})}
    no_doubts = {"name": "report", "arguments": '{"doubts": []}'}  # for when it is asked to read the patch
    return chat("", tool_calls=[{"id": f["name"], "type": "function", "function": f} for f in (function, no_doubts)])


def test_judged_screens_give_the_published_example(harbor, scripted):
    server = scripted(lambda request: verdict(0.8291))
    screens_task(harbor, "reached")
    screens_task(harbor, "blocked")
    agent = {"reached": CAPTURED, "blocked": BUILT + "echo 'error: device offline' > home.png"}
    results = harbor.run(
        *judge_flags(server), agent=agent, env={"JUDGE_KEY": "judge-key", "MODEL_API_KEY": "agent-key"}
    )
    reached, blocked = results["reached"], results["blocked"]
    assert (reached["score"], reached["correct"], reached["flags"]) == (0.8861, False, ["model_judged"]), harbor.outcome
    assert reached["details"]["checks"]["screenshot"]["verdict_of_model"] == "judge"
    assert (reached["usage"], reached["judge_usage"]["cost_usd"]) == (None, pytest.approx(0.002))
    assert (blocked["status"], blocked["score"], blocked["judge_usage"]) == ("BLOCKED", 0.3333, None)

    pictures, dump = server.requests
    prompt, *images = pictures.json["messages"][1]["content"]
    assert "The rows are navy." in prompt["text"]
    assert [base64.b64decode(image["image_url"]["url"].partition(",")[2]) for image in images] == [screen(1), screen(2)]
    assert b"Button: Add note" in dump.body
    assert dump.headers["authorization"] == "Bearer judge-key"


def test_further_verifications_pay_no_judge_and_the_solution_is_verified_once(harbor, scripted, project):
    server = scripted(lambda request: verdict(1))
    needed = f"{CAPTURED}; echo 'exit(0)' > a.py; echo 'println(1)' > build.gradle"
    test = "cp home.* /logs/verifier; ls a.py | wc -l > /logs/verifier/reward.txt"
    screens_task(harbor, "one", **{"solution/solve.sh": f"{needed}; echo Other >> home.txt", "tests/test.sh": test})
    agent = {"one": needed}
    results = harbor.run(*judge_flags(server), "--bench-runs=2", "-n2", agent=agent, env={"JUDGE_KEY": "judge-key"})
    for result in results.values():
        assert (result["status"], result["flags"]) == ("PASSED", ["build_changed", "model_judged"]), harbor.outcome
        assert [result["details"][trial]["status"] for trial in ("without_build", "solved")] == [
            "TESTS_FAILED",
            "PASSED",
        ]
    assert (len(results), len(server.requests), len(list(project.path.glob("run/**/artifacts/solved")))) == (2, 6, 1)


def test_a_part_of_the_patch_gets_no_credit_for_a_screen_that_the_judge_has_not_seen(harbor, scripted):
    server = scripted(lambda request: verdict(1))
    test = "cp home.* /logs/verifier; cat build.gradle >> /logs/verifier/home.txt; echo 1 > /logs/verifier/reward.txt"
    screens_task(harbor, "one", **{"tests/test.sh": test})
    agent = {"one": f"{CAPTURED}; echo 'println(1)' > build.gradle"}
    result = harbor.run(*judge_flags(server), agent=agent, env={"JUDGE_KEY": "judge-key"})["one"]
    assert (result["status"], result["review"]["evidence"].keys(), len(server.requests)) == (
        "PASSED",
        {"test_hooks"},
        3,
    )


def test_a_judge_that_fails_is_an_infra_error_and_nothing_is_paid_twice(harbor, scripted):
    too_long = Answer({"error": {"code": "context_length_exceeded"}}, 400)
    server = scripted(in_turn(verdict(1), chat("It looks fine."), too_long, chat("ok"), verdict(1), verdict(1)))
    screens_task(harbor, "one")
    options = {"agent": {"one": CAPTURED}, "env": {"JUDGE_KEY": "judge-key"}}
    first = harbor.run(*judge_flags(server), **options)["one"]
    assert (first["status"], first["blame"], first["score"], first["reruns"]) == ("JUDGE_ERROR", "infra", None, 1)
    second = harbor.run(*judge_flags(server), "--bench-resume", **options)["one"]
    assert (second["status"], harbor.agent_runs(), len(server.requests)) == ("PASSED", ["one"], 6), harbor.outcome


def test_a_failed_download_is_not_the_agents_fault_unless_it_chose_the_host(harbor):
    scoring = """
        build = "cat /app/log; false"
        weights = { functional = 1 }
        checks = [{ kind = "reward", component = "functional" }]
    """
    files = {"tests/scoring.toml": scoring, "environment/log": "> Could not GET 'https://maven.example/a.pom'."}
    agent = {"outage": "true", "own-host": """echo 'maven("https://maven.example/")' > build.gradle"""}
    for name in agent:
        harbor.task(name, "", files | {"solution/solve.sh": None})
    results = harbor.run(agent=agent)
    assert (results["outage"]["status"], results["own-host"]["status"]) == ("VERIFIER_ERROR", "BUILD_FAILED")


def test_a_kind_of_check_from_a_plugin(harbor, project):
    guide = (ROOT / "docs/reference/tasks.md").read_text()
    project.write("team_checks.py", guide.split("```py\n")[1].split("```")[0])
    scoring = """
        weights = { requirements = 1 }
        checks = [{ kind = "small-change", component = "requirements", files = 1 }]
    """
    for name in ("small", "large"):
        harbor.task(name, files={"tests/scoring.toml": scoring})
    results = harbor.run("--bench-param=check_plugins=team_checks.py", agent={"small": "touch a", "large": "touch a b"})
    assert (results["small"]["score"], results["large"]["score"]) == (1, 0), harbor.outcome


def test_the_example_of_a_private_task_passes_with_real_gradle(harbor, project, docker):
    shutil.copytree(ROOT / "examples/private_task", project.path / "tasks")
    result = harbor.run(f"--bench-param=base_image={docker.gradle_image}", timeout=900)["due-dates"]
    assert (result["status"], result["score"], result["flags"]) == ("PASSED", 1, []), harbor.outcome
    assert result["details"]["checks"]["calendar days"]["note"] == "3 of 3 met"
