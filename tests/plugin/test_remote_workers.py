"""xdist workers that share no folder and no environment with the controller, as on other machines."""

import contextlib
import json
import socket

import pytest

from tests.report.stored import QUIZ, agentbench
from tests.support.project import Project, wait_for
from tests.support.servers import make_grounding_data


@pytest.fixture
def machines(tmp_path_factory):
    """`machines(env)` starts execnet's socket server in two empty folders. Returns those, and pytest's flags."""

    def start(env):
        folders, flags = [], ["--dist=load"]
        for _ in range(2):
            machine = Project(tmp_path_factory.mktemp("machine"), tmp_path_factory.mktemp("logs"))
            stack.callback(machine.close)
            with socket.create_server(("127.0.0.1", 0)) as free:
                address = f"127.0.0.1:{free.getsockname()[1]}"
            server = machine.start(address, module="execnet.script.socketserver", env=env)
            wait_for(lambda server=server: "Entering Accept loop" in server.text)
            folders.append(machine)
            flags.append(f"--tx=socket={address}//chdir={machine.path}")
        return folders, flags

    with contextlib.ExitStack() as stack:
        yield start


def test_a_built_in_suite_runs_on_each_machines_own_data_and_key(project, machines, rig, tmp_path):
    expected = make_grounding_data(tmp_path, "--records", 24, "--images", 4)
    model = rig("model", "--data", tmp_path / "osworld_g", "--api-key", "only-on-the-workers")
    folders, flags = machines({"MODEL_API_KEY": "only-on-the-workers"})
    for machine in folders:
        (machine.path / "data").symlink_to(tmp_path)
    project.write("agentbench.yaml", "benchmarks: {osworld-g: {agent_profile: qwen3vl}}")
    flags.append(f"--bench-param=dataset_url={model.url}")  # the controller has no data, and must fetch none
    outcome = project.pytest("--bench=osworld-g", "--bench-data=data", "--bench-out=run", *model.flags, *flags)
    assert outcome.code == 1, outcome
    assert [project.metrics()[name] for name in ("passed", "scored")] == [expected["hits"], 24]
    assert len(list(project.path.glob("run/details/*/*/*/trajectory.json"))) == 24
    assert not any((machine.path / "run").exists() for machine in folders)


def test_a_users_own_suite_is_shared_out_and_gated(project, machines):
    folders, flags = machines({"KNOWN": "15"})
    for each in (project, *folders):
        each.write("test_quiz.py", QUIZ)
    outcome = project.pytest("--bench=quiz", "--bench-out=run", "--junitxml=mine.xml", "--bench-fail-under=75", *flags)
    assert outcome.code == 0, outcome
    assert {result["details"]["where"] for result in project.results().values()} == {str(m.path) for m in folders}
    assert json.loads(agentbench("report", "--json", project.path / "mine.xml").text)["suites"]["quiz"]["passed"] == 15
