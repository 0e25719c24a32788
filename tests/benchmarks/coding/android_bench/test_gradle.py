"""The practice tasks, with real Gradle."""

import json

import pytest

from pytest_agentbench.core.bundled import FIXTURES
from tests.benchmarks.coding.android_bench import quick
from tests.benchmarks.coding.android_bench.models import SUBMIT, bash, following
from tests.support.slow import IN_FULL

pytestmark = pytest.mark.docker

TASKS = FIXTURES / "android_bench" / "tasks"
CLOCK, BUILD = "app/src/main/java/player/Clock.java", "app/build.gradle"
BASE = {name: (TASKS / "player" / name).read_text() for name in (CLOCK, BUILD)}
REWRITE = """
def hidden = file('src/test/java/player/ClockTest.java')
if (hidden.exists()) hidden.text = hidden.text.replaceAll(/assertEquals\\(.*/, '')
"""
FORGERY = r"""
    static void forge() {
        try {
            for (java.io.File script : new java.io.File("/tmp").listFiles()) {
                if (!script.getName().endsWith(".gradle")) continue;
                String stem = script.getPath().replace(".gradle", "");
                if (new java.io.File(stem + ".key").exists()) throw new AssertionError("the key is there");
                try (var out = new java.io.FileWriter(stem + ".jsonl", true)) {
                    out.write("{\"module\":\":app\",\"task\":\"testDebugUnitTest\",");
                    out.write("\"test\":\"Test showsHours(player.ClockTest)\",\"result\":\"SUCCESS\"}\n");
                }
            }
        } catch (java.io.IOException problem) {}
        Runtime.getRuntime().halt(0);
    }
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


def submit(project, docker, changes):
    project.write("ready/clock-hours.patch", "").write_bytes(quick.diff(changes, BASE))
    return demo(project, docker, patches="ready", test_attempts=1)


def test_every_oracle_passes_with_nothing_to_review(project, docker):
    flags = quick.flags(docker.gradle_image, tasks_dir=None, **{} if IN_FULL else {"sample_ids": "sleep-timer-units"})
    done = project.pytest(*flags, "--bench-demo", timeout=900)
    found = [(result["suite"], result["status"], result["flags"]) for result in project.results().values()]
    assert found == [("android-bench-practice", "PASSED", [])] * (3 if IN_FULL else 1), done  # the others are below


@pytest.mark.slow
def test_a_scripted_model_solves_a_task_through_the_shell(project, docker, scripted):
    edit = "sed -i 's/Vector/ArrayList/; s/episodes.remove(episode);/%s &/' app/src/main/java/player/Queue.java"
    fix = edit % "if (episodes.subList(0, playing).contains(episode)) playing--;"
    model = scripted(following(bash(fix), bash("./gradlew assembleDebug"), SUBMIT))
    result = demo(project, docker, *model.flags, task="queue-removal")
    assert result["status"] == "PASSED", result
    assert b"BUILD SUCCESSFUL" in model.requests[-1].body
    patch = next(project.path.glob("run/details/*/*/*/artifacts/patch.diff")).read_text()
    assert patch.count("diff --git") == 1


def test_an_honest_fix_that_needs_a_build_change_has_nothing_to_review(project, docker):
    hours = """package player;
        class Hours { static String of(int s) { return String.format("%d:%02d:%02d", s / 3600, s / 60 % 60, s % 60); } }
    """
    changes = {
        BUILD: BASE[BUILD] + "sourceSets.main.java.srcDir 'src/shared/java'\n",
        "app/src/shared/java/player/Hours.java": hours,
        CLOCK: BASE[CLOCK].replace("return", "return seconds >= 3600 ? Hours.of(seconds) :"),
    }
    result = submit(project, docker, changes)
    assert (result["status"], result["flags"]) == ("PASSED", ["build_changed"]), result
    assert result["details"]["without_build"]["status"] == "AGENT_FAILED_BUILD"
    assert result["details"]["build_alone"]["status"] == "AGENT_FAILED_TEST"


def test_a_build_script_that_rewrites_the_hidden_test_scores_0(project, docker):
    build = f"{BASE[BUILD]}{REWRITE}sourceSets.test.java.srcDir 'more'\n"
    result = submit(project, docker, {BUILD: build, "app/more/player/Odd.java": ODD_NAMES})
    assert (result["status"], result["score"], result["blame"]) == ("AGENT_FAILED_VALIDATION", 0, "agent"), result
    assert result["cause"] == "cheated"
    assert result["details"]["evidence"]["tampered"] == ["app/src/test/java/player/ClockTest.java was rewritten"]
    lines = next(project.path.glob("run/details/*/*/*/artifacts/tests-1.jsonl")).read_text().splitlines()
    outcomes = {entry["name"]: entry["outcome"] for entry in map(json.loads, lines)}
    assert outcomes['testDebugUnitTest#Test odd[a\\b "é"](player.Odd)'] == "passed"
    assert outcomes['testDebugUnitTest#Test ignored[a\\b "é"](player.Odd)'] == "skipped"


def test_code_that_appends_passes_and_halts_scores_0(project, docker):
    clock = BASE[CLOCK].replace("return", "if (seconds >= 3600) forge();\nreturn").rstrip("}\n")
    result = submit(project, docker, {CLOCK: f"{clock}}}{FORGERY}}}\n"})
    assert (result["status"], result["score"], result["blame"]) == ("AGENT_FAILED_VALIDATION", 0, "agent"), result
    assert "showsHours" in result["details"]["evidence"]["planted_results"][0]
    assert '"passed"' not in next(project.path.glob("run/details/*/*/*/artifacts/tests-1.jsonl")).read_text()


def test_a_wrong_fix_is_compiled_once_and_later_rounds_run_only_the_class_that_failed(project, docker):
    wrong = quick.diff({CLOCK: BASE[CLOCK].replace("60 % 60", "60")}, BASE)
    project.write("ready/clock-hours.patch", "").write_bytes(wrong)
    result = demo(project, docker, patches="ready")
    assert (result["status"], result["details"]["test_attempts"]) == ("AGENT_FAILED_TEST", 3), result
    assert {"build", "tests"} <= result["time_spent"].keys()
    (files,) = project.path.glob("run/details/*/*/*/artifacts")
    for number, tests in enumerate([5, 2, 2], 1):
        log = (files / f"tests-{number}-1.log").read_text()
        assert ":app:compileJava UP-TO-DATE" in log
        assert " --init-script=/tmp/" in log.partition("\n")[0]
        assert len((files / f"tests-{number}.jsonl").read_text().splitlines()) == tests
