"""`agentbench validate`."""

import pytest
import yaml

from tests.benchmarks.coding.android_bench import quick
from tests.benchmarks.coding.android_bench.quick import FIXED, OLD, write_task

NO_DOCKER = {"DOCKER_HOST": "unix:///absent/docker.sock"}


def tasks_with(done, phrase):
    return {line.partition(":")[0] for line in done.text.splitlines() if phrase in line}


def test_the_lint_names_the_published_tasks_whose_lists_are_empty(project, third_party):
    data = third_party("android_bench")
    done = project.agentbench("validate", "--lint", f"--data={data.parent}", env=NO_DOCKER)
    files = {
        path.parent.name: yaml.load(path.read_bytes(), yaml.CSafeLoader) for path in data.glob("tasks/*/task.yaml")
    }
    both = {name for name, spec in files.items() if not any(spec["acceptance_criteria"].values())}
    assert len(both) == 6
    assert tasks_with(done, "both acceptance lists are empty") == both
    assert tasks_with(done, "fail_to_pass is empty") == {"thunderbird__thunderbird-android-pr_8806"}
    # This copy of the tasks has no patches. Nothing else about them is an error.
    assert {line.partition(": error: ")[2] for line in done.text.splitlines()} == {"", "there is no golden.patch"}


def test_the_practice_tasks_are_clean(project):
    done = project.agentbench("validate", "android-bench", "--lint", "--demo", env=NO_DOCKER)
    assert done.code == 0, done
    assert tasks_with(done, ": ok") == {"clock-hours", "queue-removal", "sleep-timer-units"}


def test_the_lint_finds_an_authors_mistakes(project):
    root = project.path / "tasks"
    write_task(root, "sound")
    write_task(root, "typo", acceptance_criteria={"fail_to_pas": [FIXED], "pass_to_pass": [OLD]})
    write_task(root, "names", required=["demo.Unit.fixed"])
    write_task(root, "prose", golden=b"Change the value.\n")
    write_task(root, "lost", golden=quick.HIDDEN)
    write_task(root, "script", validation_script="check.sh")
    write_task(root, "moved", repository={"url": "../elsewhere"}, before_commit={"sha": "a" * 40})
    write_task(root, "picture", image_urls=["shot.png"])
    done = project.agentbench("validate", "--lint", "--param=tasks_dir=tasks", env=NO_DOCKER)
    assert done.code == 1
    expected = {
        "sound": ": ok",
        "typo": "did you mean fail_to_pass?",
        "names": "no result can match demo.Unit.fixed",
        "prose": "golden.patch holds no diff",
        "lost": "warning: golden.patch changes protected paths",
        "script": "check.sh, which does not exist",
        "moved": "elsewhere, which does not exist",
        "picture": "warning: image_urls should be HTTPS",
    }
    for name, phrase in expected.items():
        assert tasks_with(done, phrase) == {name}, done
    assert "8 tasks linted, 5 with errors" in done.text


def test_every_unreadable_task_file_is_named_at_once(project):
    write_task(project.path / "tasks", "one", description=None)
    write_task(project.path / "tasks", "two", commands=None)
    done = project.agentbench("validate", "--lint", "--param=tasks_dir=tasks", env=NO_DOCKER)
    done.refused("one/task.yaml: description", "two/task.yaml: commands")


def test_what_cannot_be_validated_is_refused(project):
    project.agentbench("validate", "androidworld", "--demo").refused("Only android-bench and harbor")
    project.agentbench("validate", "--demo", env=NO_DOCKER).refused("Docker")
    assert not (project.path / ".agentbench").exists()


@pytest.mark.docker
def test_both_controls_run_and_their_logs_are_kept(project, docker):
    root, run = project.path / "tasks", {"app/src/test/fixed.sh": quick.HIDDEN["app/src/test/fixed.sh"]}
    write_task(root, "sound")
    write_task(root, "trivial", required=[OLD])
    second_time = {"app/src/test/old.sh": "test -e /tmp/again || ! touch /tmp/again\n"}
    write_task(root, "shaky", hidden=run | second_time)
    compiler = '[[ $1 == test* ]] && ! grep -q right app/src/main/* && echo "%s" && exit 1\n'
    write_task(
        root,
        "new-api",
        hidden=run | {"build.gradle": compiler % "> Compilation failed; see the compiler output below."},
    )
    given = [f"--param={param}" for param in quick.params(docker.image)]
    done = project.agentbench("validate", *given, "--runs=1", "--out=run", "-n2")
    assert done.code == 1, done
    assert tasks_with(done, ": ok") == {"sound"}
    assert tasks_with(done, "error: the task passes with no change") == {"trivial"}
    assert tasks_with(done, "error: pass_to_pass tests do not pass with no change") == {"shaky"}
    assert tasks_with(done, "error: golden.patch passes, but not every required test passed the first") == {"shaky"}
    assert tasks_with(done, "warning: the hidden tests do not compile on the base") == {"new-api"}
    assert project.metrics("android-bench-validation")["statuses"] == {"VALID": 2, "INVALID": 2}
    logs = project.path / "run/details/android-bench-validation/sound/attempt-1/artifacts"
    assert "[exit 123]" in (logs / "unsolved/tests-1-1.log").read_text()
    assert "[exit 0]" in (logs / "solved/tests-1-1.log").read_text()
    assert docker.containers() == []


@pytest.mark.docker
def test_a_validation_resumes_and_calls_a_finding_that_does_not_repeat_flaky(project, docker):
    write_task(project.path / "tasks")
    project.write(
        "conftest.py",
        """
        import os
        from pytest_agentbench import InfraError
        from pytest_agentbench.benchmarks.coding.linting import Remark
        from pytest_agentbench.benchmarks.coding.trial import Trial

        def validate(trial):
            print(trial.attempt.number, file=open("validated", "a"))
            if trial.attempt.number == 3 and not os.path.exists("repaired"):
                raise InfraError("no disk", rerun=False)
            return [Remark("error", "golden.patch fails")] * (trial.attempt.number == 2)

        Trial.validate = validate
        """,
    )
    given = *(f"--param={param}" for param in quick.params(docker.image)), "--out=run"
    assert (
        "quick: error: flaky, in 1 of 3 runs: could not be checked: no disk"
        in project.agentbench("validate", *given).text
    )
    project.write("repaired", "")
    done = project.agentbench("validate", *given, "--resume")
    done.refused("quick: error: flaky, in 1 of 3 runs: golden.patch fails", "1 task checked, 1 with errors", code=[1])
    assert (project.path / "validated").read_text().split() == ["1", "2", "3", "3"]
