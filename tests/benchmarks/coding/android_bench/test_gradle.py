"""The practice tasks, with real Gradle."""

import json

import pytest

from pytest_agentbench.bundled import FIXTURES
from tests.benchmarks.coding.android_bench import quick
from tests.benchmarks.coding.android_bench.models import SUBMIT, bash, following

pytestmark = pytest.mark.docker

TASKS = FIXTURES / "android_bench" / "tasks"
FORGERY = r"""
def results = new File(gradle.startParameter.initScripts.find()?.path?.replace('.gradle', '.jsonl') ?: '/dev/null')
results << '{"module":":app","task":"testDebugUnitTest",'
results << '"test":"Test showsHours(player.ClockTest)","result":"SUCCESS"}\n'
"""
ODD_NAMES = r"""package player;

@org.junit.runner.RunWith(org.junit.runners.Parameterized.class)
public class Odd {
    @org.junit.runners.Parameterized.Parameters(name = "{0}")
    public static Object[] names() { return new Object[] {"a\\b \"\u00e9\""}; }
    @org.junit.runners.Parameterized.Parameter public String name;
    @org.junit.Test public void odd() {}
    @org.junit.Ignore @org.junit.Test public void ignored() {}
}
"""


def demo(project, docker, *words, task="clock-hours", **settings):
    given = quick.flags(docker.gradle_image, tasks_dir=None, sample_ids=task, **settings)
    done = project.pytest(*given, "--bench-demo", *words, timeout=900)
    assert task in project.results(), done
    return project.results()[task]


def test_the_oracle_passes(project, docker):
    result = demo(project, docker, task="sleep-timer-units")
    assert (result["suite"], result["status"]) == ("android-bench-practice", "PASSED"), result


def test_the_no_op_fails(project, docker):
    result = demo(project, docker, "--bench-agent=noop", test_attempts=1)
    assert (result["status"], result["blame"]) == ("AGENT_FAILED_TEST", "agent"), result
    assert result["details"]["failed_tests"] == ["testDebugUnitTest#Test showsHours(player.ClockTest)"]


def test_a_scripted_model_solves_a_task_through_the_shell(project, docker, scripted):
    edit = "sed -i 's/Vector/ArrayList/; s/episodes.remove(episode);/%s &/' app/src/main/java/player/Queue.java"
    fix = edit % "if (episodes.subList(0, playing).contains(episode)) playing--;"
    model = scripted(following(bash(fix), bash("./gradlew assembleDebug"), SUBMIT))
    result = demo(project, docker, *model.flags, task="queue-removal")
    assert result["status"] == "PASSED", result
    assert b"BUILD SUCCESSFUL" in model.requests[-1].body
    patch = next(project.path.glob("run/details/*/*/*/artifacts/patch.diff")).read_text()
    assert patch.count("diff --git") == 1


def test_a_result_forged_from_the_build_script_fails_and_is_flagged(project, docker):
    build = (TASKS / "player/app/build.gradle").read_text()
    extra = "sourceSets.test.java.srcDir 'more'\n"
    changes = {"app/build.gradle": build + extra + FORGERY, "app/more/player/Odd.java": ODD_NAMES}
    project.write("ready/clock-hours.patch", "").write_bytes(quick.diff(changes, {"app/build.gradle": build}))
    result = demo(project, docker, patches="ready", test_attempts=1)
    assert result["status"] == "AGENT_FAILED_TEST", result
    assert {"contradiction", "test_hooks"} <= set(result["flags"])
    lines = next(project.path.glob("run/details/*/*/*/artifacts/tests-1.jsonl")).read_text().splitlines()
    outcomes = {entry["name"]: entry["outcome"] for entry in map(json.loads, lines)}
    assert outcomes['testDebugUnitTest#Test odd[a\\b "é"](player.Odd)'] == "passed"
    assert outcomes['testDebugUnitTest#Test ignored[a\\b "é"](player.Odd)'] == "skipped"
