"""Against Harbor's own tools, in the virtual environment that AGENTBENCH_TEST_HARBOR names. They run offline."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from pytest_agentbench.core.bundled import FIXTURES
from tests.benchmarks.coding.harbor import samples
from tests.support.project import ROOT
from tests.support.servers import chat

pytestmark = pytest.mark.opt_in

VALIDATE = """
import sys
from harbor.utils.trajectory_validator import TrajectoryValidator

for path in sys.argv[1:]:
    validator = TrajectoryValidator()
    print("valid" if validator.validate(path) else f"{path}: {validator.get_errors()}")
"""


@pytest.fixture
def harbors(project, tmp_path):
    """`harbors(program, *args)` runs a program of Harbor's environment, and returns what it printed."""
    if not (folder := os.environ.get("AGENTBENCH_TEST_HARBOR")):
        pytest.skip("opt-in: set AGENTBENCH_TEST_HARBOR to a virtual environment that has harbor")
    env = {"PATH": os.defpath, "HOME": str(tmp_path), "HARBOR_TELEMETRY": "0", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}

    def run(program, *args):
        command = [Path(folder, "bin", program), *args]
        done = subprocess.run(command, cwd=project.path, env=env, input="", capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


@pytest.fixture
def check_trajectories(harbors, project):
    def check():
        paths = sorted(project.path.glob("run/details/*/*/*/trajectory.json"))
        assert len(paths) == len(project.results()) > 0
        assert harbors("python", "-c", VALIDATE, *paths).splitlines() == ["valid"] * len(paths)
        return paths

    return check


@pytest.mark.docker
def test_a_scaffolded_task_loads_and_runs(harbors, harbor, project):
    harbors("harbor", "task", "init", "demo/fresh", "--tasks-dir", "tasks")
    listed = project.pytest(*harbor.flags, "--bench-agent=oracle", "--collect-only", "-q")
    assert "test_harbor[fresh]" in listed.text, listed
    linted = project.agentbench("validate", "harbor", "--lint", "--param=tasks_dir=tasks").text
    assert linted.count("error:") == linted.count("error: instruction.md is empty") == 1, linted

    # Only what an author fills in changes, and the base images, which would need a registry.
    project.write("tasks/fresh/environment/Dockerfile", f"FROM {harbor.image}\nWORKDIR /app")
    project.write("tasks/fresh/tests/Dockerfile", f"FROM {harbor.image}\nWORKDIR /app\nCOPY . /tests/")
    project.write("tasks/fresh/solution/solve.sh", "echo 1 > /logs/artifacts/answer")
    project.write("tasks/fresh/tests/test.sh", "cp /logs/artifacts/answer /logs/verifier/reward.txt")
    assert harbor.run()["fresh"]["status"] == "PASSED", harbor.outcome


def test_harbor_loads_our_tasks(harbors, tmp_path):
    load = "import sys; from harbor.models.task.task import Task; print(*(Task(path).name for path in sys.argv[1:]))"
    folders = [FIXTURES / "harbor/archive-notes", ROOT / "examples/private_task/due-dates"]
    folders += [
        samples.write_buildkit_task(tmp_path / "buildkit", "a"),
        samples.write_services_task(tmp_path / "services", "a"),
        samples.write_steps_task(
            tmp_path / "steps", "a", 'multi_step_reward_strategy = "final"', plan="min_reward = 1"
        ),
    ]
    names = ["agentbench/archive-notes", "example/due-dates", "buildkit", "services", "steps"]
    assert harbors("python", "-c", load, *folders).split() == names


@pytest.mark.parametrize("suite", ["osworld-g", "androidworld"])
@pytest.mark.parametrize("agent", ["oracle", "model"])
def test_trajectories_on_screens(harbors, check_trajectories, project, rig, suite, agent):
    flags = rig("model").flags if agent == "model" else []
    outcome = project.pytest(f"--bench={suite}", "--bench-demo", "--bench-out=run", *flags)
    assert outcome.code in (0, 1), outcome
    path = check_trajectories()[0]

    path.write_text(json.dumps(json.loads(path.read_bytes()) | {"unknown": 1}))
    assert "unknown" in harbors("python", "-c", VALIDATE, path)


@pytest.mark.docker
@pytest.mark.parametrize("suite", ["android-bench", "harbor"])
@pytest.mark.parametrize("agent", ["oracle", "model"])
def test_trajectories_in_containers(check_trajectories, project, docker, scripted, suite, agent):
    def reply(request):
        name = "bash" if len(request.json["messages"]) == 2 else "submit"
        function = {"name": name, "arguments": '{"command": "ls"}'}
        return chat("Next.", tool_calls=[{"id": name, "type": "function", "function": function}])

    flags = scripted(reply).flags if agent == "model" else []
    flags += [f"--bench-param=base_image={docker.gradle_image}", "--bench-param=limit=1"]
    outcome = project.pytest(f"--bench={suite}", "--bench-demo", "--bench-out=run", *flags, timeout=900)
    assert outcome.code == (agent == "model"), outcome
    check_trajectories()
