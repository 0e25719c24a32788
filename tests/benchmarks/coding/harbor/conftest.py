import json
import re

import pytest

from pytest_agentbench.benchmarks.coding.harbor.compose import has_compose
from tests.benchmarks.coding.harbor.support import write_task

AGENT = """
import json
from pathlib import Path

def solve(workspace):
    with open("agent.log", "a") as log:
        print(workspace.attempt.task, file=log)
    done = workspace.run(json.loads(Path("commands.json").read_text())[workspace.attempt.task])
    workspace.attempt.details["said"] = done.text.strip()
"""


class Harbor:
    """Runs `--bench harbor` on the tasks in the project's folder tasks/."""

    def __init__(self, project, image):
        self.project, self.image = project, image
        self.flags = ["--bench=harbor", "--bench-param=tasks_dir=tasks", f"--bench-param=base_image={image}"]

    def task(self, name, config='network_mode = "no-network"', files=(), **options):
        return write_task(self.project.path / "tasks" / name, config, files, **{"image": self.image} | options)

    def run(self, *args, agent="oracle", **options):
        """`agent` is a name, or the shell command for each task."""
        if isinstance(agent, dict):
            self.project.write("by_shell.py", AGENT)
            (self.project.path / "commands.json").write_text(json.dumps(agent))
            agent = "by_shell:solve"
        self.outcome = self.project.pytest(*self.flags, f"--bench-agent={agent}", "--bench-out=run", *args, **options)
        assert self.outcome.code in (0, 1, 2), self.outcome
        return self.project.results()

    def artifact(self, task, name):
        return (self.project.path / f"run/details/harbor/{task}/attempt-1/artifacts/{name}").read_text()

    def agent_runs(self):
        return (self.project.path / "agent.log").read_text().split()


@pytest.fixture
def compose():
    """Reading a Compose file takes the plugin, though no engine."""
    if not has_compose():
        pytest.skip("docker: there is no Compose plugin; see .ci/docker.sh")


@pytest.fixture
def harbor(project, docker):
    yield Harbor(project, docker.image)
    assert (docker.containers(), docker.networks(), docker.volumes()) == ([], [], [])
    # A tag holds a hash of its task's path, so those of this project's tasks are this test's alone.
    if (project.path / "tasks").exists():
        manifests = "".join(manifest.read_text() for manifest in project.path.glob("*/run.json"))
        for tag in set(re.findall(r"agentbench-harbor-[\w-]+:\w+", manifests)):
            docker.engine.api.remove_image(tag, noprune=True)
