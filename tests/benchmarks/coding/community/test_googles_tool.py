"""A task that Google's own `v2.task` generates, with real Gradle. `-s` shows what the runs print."""

import os
import shutil
import subprocess

import pytest

from pytest_agentbench.core.bundled import FIXTURES
from tests.benchmarks.coding.android_bench.quick import git
from tests.benchmarks.coding.authoring.support import commit, start

TOOL = os.environ.get("AGENTBENCH_TEST_V2_TASK")
pytestmark = [
    pytest.mark.docker,
    pytest.mark.opt_in,
    pytest.mark.timeout(3600),
    pytest.mark.skipif(not TOOL, reason="set AGENTBENCH_TEST_V2_TASK to the program v2.task"),
]

TASKS, URL = FIXTURES / "android_bench/tasks", "git@example.invalid:team/player.git"


def test_it_passes_with_its_solution_and_fails_without(project, docker):
    app, task = shutil.copytree(TASKS / "player", project.path / "player"), project.path / "tasks/clock"
    (app / "gradlew").chmod(0o755)
    before = git(start(app, {}), "rev-parse", "HEAD").decode().strip()
    git(app, "apply", TASKS / "clock-hours/golden.patch", TASKS / "clock-hours/test.patch")
    after = commit(app, "Show the hours", {})
    git(project.path, "clone", app, task / "environment/staged-repo")

    # The tool knows by this name that the image has a JDK. It installs packages for its evaluator, which is absent.
    base = docker.own(f"agentbench-test-{docker.scope[:12]}/android-bench-env:1")
    docker.engine.build(base, f"FROM {docker.gradle_image}\nRUN ln -s /bin/true /usr/local/bin/pip\n", timeout=600)
    env = project.env | {"ANDROID_BENCH_BASE_IMAGE": base, "GIT_ALLOW_PROTOCOL": "file"}
    given = {"repo-url": URL, "before-sha": before, "after-sha": after, "android-test-cmd": ""}
    given |= {"test-files": "app/src/test/java/player/ClockTest.java", "java-version": "17", "target-sdk": "35"}
    create = ["create", "clock", "--defaults", *(f"--{name}={value}" for name, value in given.items())]
    for words in (create, ["refresh-patches", "clock"]):
        subprocess.run([TOOL, *words, "--dataset-dir=tasks"], cwd=project.path, env=env, check=True, timeout=600)
    assert "evaluator.py" in (task / "tests/test.sh").read_text()

    for agent, status in {"oracle": "PASSED", "noop": "AGENT_FAILED_TEST"}.items():
        flags = "--bench=harbor", "--bench-param=tasks_dir=tasks", f"--bench-agent={agent}", f"--bench-out={agent}"
        done = project.pytest(*flags, timeout=3000)
        print(done.text)
        assert project.results(agent)["clock"]["status"] == status, done
