"""The guide to private tasks, on a history of Java commits with real Gradle. `-s` shows what the commands print."""

import shutil

import pytest

from pytest_agentbench.core.bundled import FIXTURES
from tests.benchmarks.coding.android_bench.quick import git
from tests.benchmarks.coding.authoring.support import add_submodule, commit, made, report, scores, start
from tests.manual.pages import DOCS, blocks, lines_not_in

pytestmark = [
    pytest.mark.docker,
    pytest.mark.timeout(7200),
    pytest.mark.slow,
]

TASKS, MAIN, TESTS = FIXTURES / "android_bench/tasks", "app/src/main/java/player", "app/src/test/java/player"
FLAKY = """package player;
public class CacheTest {
    @org.junit.Test public void warmsUp() throws Exception {
        java.io.File mark = new java.io.File("/tmp/warm");
        org.junit.Assert.assertTrue(mark.delete() || !mark.createNewFile());
    }
}
"""
UNITS = "package units;\npublic class Units { public static final int PERCENT = 100; }\n"
VOLUME = """package player;
public class Volume {
    public static int clampLevel(int level) { return Math.min(level, units.Units.PERCENT); }
}
"""
VOLUME_TEST = """package player;
public class VolumeTest {
    @org.junit.Test public void stopsAtFull() { org.junit.Assert.assertEquals(100, Volume.clampLevel(140)); }
}
"""


def test_one_command_makes_the_valid_tasks_and_explains_the_rest(project, docker):
    app = project.path / "player"
    shutil.copytree(TASKS / "player", app)
    git(start(app, {}), "tag", "v1.0")

    def changed(path, more):
        return {path: (app / path).read_text() + more}

    add_submodule(app, start(project.path / "units", {"units/Units.java": UNITS}), "shared")
    commit(app, "Share the units", changed("app/build.gradle", "sourceSets.main.java.srcDir '../shared'\n"))
    commit(app, "Test the cache", {f"{TESTS}/CacheTest.java": FLAKY})
    git(app, "apply", TASKS / "clock-hours/golden.patch", TASKS / "clock-hours/test.patch")
    commit(app, "Show the hours on the clock (#12)\n\nAfter an hour and five seconds it read 0:05, not 1:00:05.", {})
    commit(app, "Explain the timer", changed(f"{MAIN}/SleepTimer.java", "// Counts down.\n"))
    commit(app, "Describe the player", {"README.md": "A player.\n"})
    commit(app, "Tidy the queue", changed(f"{MAIN}/Queue.java", "\n") | changed(f"{TESTS}/PlayerTest.java", "\n"))
    files = {f"{MAIN}/Volume.java": VOLUME, f"{TESTS}/VolumeTest.java": VOLUME_TEST}
    commit(app, "Limit the volume\n\nUse Math.min(level, units.Units.PERCENT).", files)
    commit(app / "shared", "Explain", {"units/Units.java": f"// Units.\n{UNITS}"})
    commit(app, "Update the units", {})

    given = f"--param=base_image={docker.gradle_image}", "--param=verifier_network=none"
    guide = blocks(DOCS / "guides/private-tasks.md")
    done, linted = (project.agentbench(*block.commands[0][1:], *given, timeout=6000) for block in guide[:4:2])
    print(done.text)
    assert lines_not_in(done.text, guide[1], varies=True) == [], done
    assert (linted.code, lines_not_in(linted.text, guide[3])) == (0, []), linted
    tasks, said = made(project.path / "tasks"), report(done)
    assert (done.code, sorted(tasks), len(said)) == (0, ["limit-the-volume", "show-the-hours-on-the-clock"], 8), done
    assert [task["acceptance_criteria"]["fail_to_pass"] for _, task in sorted(tasks.items())] == [
        ["test#Test stopsAtFull(player.VolumeTest)"],
        ["test#Test showsHours(player.ClockTest)"],
    ]
    assert "warmsUp" not in str(tasks)
    assert "as in a refactoring" in said["Tidy the queue"]
    assert "may give the fix away" in said["Limit the volume"]
    assert "does not name Volume, clampLevel" in said["Limit the volume"]
    assert scores(project, docker.gradle_image, "oracle") == [(1, None)] * 2
    assert scores(project, docker.gradle_image, "noop") == [(0, "agent")] * 2
