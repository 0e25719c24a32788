"""Choosing where containers run, and whole runs on the example back end."""

import re
import shutil

import pytest

from pytest_agentbench.core.config import Source
from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.runtime.containers import backends
from pytest_agentbench.runtime.containers.backends import backend_outside_a_run
from tests.benchmarks.coding.android_bench import quick
from tests.benchmarks.coding.harbor.support import write_task
from tests.support.project import ROOT

EXAMPLE = ROOT / "examples/docker_command.py"
CHOICE = f"{EXAMPLE}:DockerCommand"


def chosen(folder, flag=None, file=""):
    return backend_outside_a_run(flag, Source("agentbench.yaml", file.encode(), {}), folder).title


def test_the_flag_wins_over_the_file_and_a_built_in_is_one_file(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE.parent)
    monkeypatch.setattr(backends, "__path__", [*backends.__path__, str(tmp_path)])
    shutil.copy(EXAMPLE, tmp_path / "by_command.py")
    (tmp_path / "needy.py").write_text("import a_package_that_is_absent")
    file = f"Sandbox: {CHOICE}\nmodel: ${{NOT_SET_ANYWHERE}}"
    assert [chosen(tmp_path), chosen(tmp_path, " Docker ", file)] == ["Docker"] * 2
    assert [chosen(tmp_path, None, file), chosen(tmp_path, "by-command")] == ["DockerCommand"] * 2


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("dokcer", "no sandbox 'dokcer'.*docker"),
        ("absent.py:Mine", "Cannot load the sandbox.*absent"),
        (f"{EXAMPLE}:Mine", "has no attribute 'Mine'"),
        (f"{EXAMPLE}:CommandSandbox", "not a subclass of .*Backend"),
        ("unfinished.py:Mine", "abstract methods.*build_image"),
    ],
)
def test_a_wrong_choice_is_one_message(tmp_path, monkeypatch, name, message):
    monkeypatch.syspath_prepend(tmp_path)
    source = "from pytest_agentbench.runtime.containers import Backend\nclass Mine(Backend): ..."
    (tmp_path / "unfinished.py").write_text(source)
    with pytest.raises(SetupError, match=message):
        chosen(tmp_path, name)


@pytest.mark.docker
def test_the_example_gives_the_right_verdicts_without_the_sdk(project, docker):
    project.write("blocked/docker.py", "raise SystemExit('The SDK was imported.')")
    project.env["PYTHONPATH"] = str(project.path / "blocked")
    quick.write_task(project.path / "tasks", files={f"../project/{docker.scope}": ""})  # its images are its own
    write_task(project.path / "harbor/one", 'network_mode = "no-network"', image=docker.image)
    params = [f"android-bench.{param}" for param in quick.params(docker.image, test_attempts=1)]
    args = ["--bench=android-bench,harbor", *(f"--bench-param={p}" for p in (*params, "harbor.tasks_dir=harbor"))]

    def outcomes(agent, *more):
        run = project.pytest(*args, f"--bench-agent={agent}", f"--bench-out={agent}", *more)
        assert run.code in (0, 1), run
        for tag in re.findall(r"Building (agentbench-\S+)", run.text):
            docker.own(tag)
        return {task: (result["status"], result["flags"]) for task, result in project.results(agent).items()}

    unchecked = ["programs_unchecked"]
    assert outcomes("oracle", f"--bench-sandbox={CHOICE}") == dict.fromkeys(["quick", "one"], ("PASSED", unchecked))
    assert "DockerCommand, no-network" in (project.path / "oracle/run.json").read_text()
    project.write("agentbench.yaml", f"sandbox: {CHOICE}")
    assert outcomes("noop") == {"quick": ("AGENT_FAILED_TEST", []), "one": ("FAILED", unchecked)}
    assert docker.containers() == []
    abandoned = docker.leave()
    assert project.agentbench("cleanup").text == f"Removed container {abandoned} (abandoned)\n"
