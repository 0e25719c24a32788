"""The command lines of VS Code and PyCharm, on an installed package, and Microsoft's own plugin where it is at hand."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.support.project import ROOT, Outcome
from tests.support.servers import chat

CONFIG = "demo: true\nbenchmarks:\n  osworld-g:\n  androidworld:\n"
TASK = "test_androidworld[CameraSnap_0]"
TASKS = 25 + 28
IDLE_AGENT = """
import pathlib, pytest

@pytest.fixture
def agent():
    return lambda episode: None

def pytest_runtest_setup(item):
    pathlib.Path("hooked").write_text(item.nodeid)

def pytest_agentbench_attempt_finished(result):
    pathlib.Path("heard").write_text(result.task)
"""


@pytest.fixture(params=["inside", "outside"])
def suites(request, project, tmp_path):
    """Lays the package out as its wheel does, in an environment inside or outside the project. Gives its suites."""
    environment = (project.path if request.param == "inside" else tmp_path) / ".venv"
    package = environment / "lib/python3/site-packages/pytest_agentbench"
    shutil.copytree(ROOT / "pytest_agentbench", package)
    for name in ("suites", "fixtures"):
        shutil.copytree(ROOT / name, package / name)
    (environment / "pyvenv.cfg").touch()
    project.env["PYTHONPATH"] = str(package.parent)
    project.write("agentbench.yaml", CONFIG)
    project.write("conftest.py", IDLE_AGENT)
    project.write("tests/test_plain.py", "def test_plain(): pass")
    return package / "suites"


def listed(project, *args):
    return [line for line in project.pytest("--collect-only", "-q", *args).text.splitlines() if "::" in line]


def assert_used_the_conftest(project, run):
    assert "1 unsolved" in run.text, run
    assert (project.path / "hooked").read_text() == f"suites/test_androidworld.py::{TASK}"
    assert (project.path / "heard").read_text() == "CameraSnap_0"
    for name in ("hooked", "heard"):
        (project.path / name).unlink()


def test_discovery_lists_the_tasks_wherever_the_environment_is(project, suites):
    assert len(listed(project, f"--rootdir={project.path}")) == TASKS + 1
    assert len(listed(project, ".", "--bench=osworld-g")) == 25 + 1


def test_a_click_on_a_task_uses_the_projects_conftest(project, suites):
    for args in (
        [f"--rootdir={project.path}", f"{project.path / 'agentbench.yaml'}::{TASK}"],
        [f"--rootdir={project.path}", f"{suites / 'test_androidworld.py'}::{TASK}"],
        [f"{suites / 'test_androidworld.py'}::{TASK}", "-n1"],
    ):
        assert_used_the_conftest(project, project.pytest(*args))


@pytest.mark.parametrize("config_file", [True, False])
def test_a_project_below_the_rootdir_has_its_conftest(project, config_file):
    project.write("pytest.ini", "[pytest]")
    project.write("app/conftest.py", IDLE_AGENT)
    project.write("app/test_plain.py", "def test_plain(agent): assert callable(agent)")
    if config_file:
        project.write("app/agentbench.yaml", CONFIG)
    else:
        (project.path / "pytest.ini").unlink()
    project.path /= "app"
    run = project.pytest("test_plain.py", "--bench=androidworld", "--bench-demo", "-k", "plain or CameraSnap_0")
    assert "1 passed" in run.text, run
    assert_used_the_conftest(project, run)


def test_a_listing_of_one_folder_has_only_what_a_run_of_it_would(project):
    project.write("agentbench.yaml", CONFIG)
    project.write("tests/test_plain.py", "def test_plain(): pass")
    assert listed(project, "tests") == ["tests/test_plain.py::test_plain"]
    assert len(listed(project, "tests", "agentbench.yaml")) == TASKS + 1
    for args in ([], ["."], ["tests"]):
        assert " 1 passed in " in project.pytest(*args).text
    assert not (project.path / ".agentbench").exists()
    project.path /= "tests"
    assert len(listed(project, "--rootdir=..")) == 1


def test_discovery_prefers_the_projects_own_test_of_a_built_in_suite(project):
    project.write("agentbench.yaml", "demo: true\nbenchmarks: {osworld-g: }")
    project.write("test_mine.py", (ROOT / "suites/test_osworld_g.py").read_text())
    assert {line.partition("::")[0] for line in listed(project)} == {"test_mine.py"}


def test_a_click_runs_one_task_though_the_ides_arguments_name_suites(project):
    project.write("conftest.py", "")
    flags = "--bench=androidworld", "--bench=osworld-g", "--bench-demo", "--bench-out=run"
    assert project.pytest(*flags, f"{project.path / 'conftest.py'}::{TASK}").code == 0
    assert list(project.results()) == ["CameraSnap_0"]


def test_a_target_that_is_not_there_is_refused(project):
    project.write("agentbench.yaml", "demo: true")
    project.pytest("agentbench.yaml").refused("names no built-in suite")
    project.pytest("agentbench.yaml::test_osworld_g[gone]").refused("Not found", "test_osworld_g[gone]")
    assert not (project.path / ".agentbench").exists()


def test_a_failure_shows_the_goal_the_last_reply_and_the_page(project, scripted):
    server = scripted(lambda _: chat("I would <click> at click(1, 1)"))
    args = "--bench=osworld-g", "--bench-demo", "--bench-out=run", "-k", "mail-0", "--junitxml=own.xml", *server.flags
    for resume in ([], ["--bench-resume"]):
        project.pytest(*args, *resume)
        goal = project.results()["mail-0"]["details"]["instruction"]
        for file, folder in (("own.xml", f"{(project.path / 'run').as_uri()}/"), ("run/junit.xml", "")):
            assert ElementTree.parse(project.path / file).find(".//failure").text.splitlines()[1:] == [
                "Cause: far miss",
                f"Goal: {goal}",
                "Last reply: I would <click> at click(1, 1)",
                f"Page: {folder}report.html#osworld-g-practice=mail-0",
            ]


@pytest.mark.parametrize("workers", ["-n0", "-n1"])
def test_pycharms_plugin_reports_unsolved_tasks(project, workers):
    args = "--teamcity", "--bench=androidworld", "--bench-demo", "--bench-agent=noop", "-kCameraSnap", workers
    run = project.pytest(*args, env={"PYTEST_ADDOPTS": ""})
    failures = re.findall(r"##teamcity\[testFailed .*", run.text)
    assert ("2 unsolved" in run.text, len(failures)) == (True, 2), run
    assert "name='suites.test_androidworld.test_androidworld(CameraSnap_0)'" in failures[0] + failures[1]
    assert all("|nGoal: " in line and "|nPage: file://" in line for line in failures)


def test_a_hook_that_only_watches_sees_each_attempt_once(project, own, notes):
    project.write(
        "conftest.py", "def pytest_runtest_protocol(item, nextitem): print(item.name, file=open('notes', 'a'))"
    )
    project.pytest(*own("assert task.id == 'a'", tasks="ab", fixtures=""))
    assert notes() == ["test_own[a]", "test_own[b]"]


RETRY_INSIDE_A_HOOK = """
import pytest

@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    item.stash["failed"] = item.stash.get("failed", False) or report.failed
    return report

@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(item):
    if item.stash["failed"]:
        again = pytest.CallInfo.from_call(lambda: item.ihook.pytest_runtest_call(item=item), "call")
        print(again.excinfo.value, file=open("again", "w"))
    return (yield)
"""


@pytest.mark.parametrize("workers", ["-n0", "-n1"])
def test_rerun_plugins_get_no_second_try(project, own, notes, workers):
    project.write("conftest.py", RETRY_INSIDE_A_HOOK)
    args = own("note(task.id); assert False, 'wrong'", tasks="a", fixtures="")
    run = project.pytest(*args, "--reruns=3", workers, env={"PYTEST_ADDOPTS": ""})
    assert (notes(), project.metrics()["passed"], "1 unsolved" in run.text) == (["a"], 0, True), run
    assert (project.path / "again").read_text().startswith("wrong")


def test_an_error_that_runs_again_is_not_reported_to_an_ide(project, own, notes):
    project.write("conftest.py", "def pytest_exception_interact(node): print(node.name, file=open('told', 'a'))")
    body = "if not os.path.exists(task.id): open(task.id, 'w'); raise InfraError('once')\nassert task.id == 'a'"
    project.pytest(*own(body, tasks="ab", fixtures=""), "--bench-param=max_reruns=1")
    assert (project.path / "told").read_text() == "test_own[b]\n"


class VsCode:
    """Calls Microsoft's `vscode_pytest` as the extension does, and reads what it sends back."""

    def __init__(self, project, folder, scratch):
        self._project, self._folder, self._pipe, self._ids = project, folder, scratch / "pipe", scratch / "ids"

    def discover(self):
        """Each test's ID, by its names from the top of the tree."""
        ((payload,), _) = self._call("-m", "pytest", "-p", "vscode_pytest", "--collect-only")
        assert payload["status"] == "success", payload

        def leaves(node, names):
            if "children" not in node:
                yield names, str(Path(payload["idBase"], node["runID"]))
            for child in node.get("children", ()):
                yield from leaves(child, (*names, child["name"]))

        return dict(leaves(payload["tests"], ()))

    def run(self, *ids):
        self._ids.write_text("\n".join(ids))
        payloads, outcome = self._call(self._folder / "vscode_pytest/run_pytest_script.py")
        return {name: result for payload in payloads for name, result in payload["result"].items()}, outcome

    def _call(self, *words):
        path = f"{self._folder}{os.pathsep}{self._project.env['PYTHONPATH']}"
        pipes = {"PYTHONPATH": path, "TEST_RUN_PIPE": str(self._pipe), "RUN_TEST_IDS_PIPE": str(self._ids)}
        command = [sys.executable, *words, f"--rootdir={self._project.path}"]
        done = subprocess.run(command, cwd=self._project.path, env=self._project.env | pipes, capture_output=True)
        messages = re.split(rb"content-length: \d+\r\ncontent-type: .*?\r\n\r\n", self._pipe.read_bytes())[1:]
        return [json.loads(one)["params"] for one in messages], Outcome(done.returncode, done.stdout.decode())


@pytest.mark.opt_in
def test_microsofts_plugin_discovers_runs_and_reports(project, suites, tmp_path):
    if not (folder := os.environ.get("AGENTBENCH_TEST_VSCODE")):
        pytest.skip("opt-in: set AGENTBENCH_TEST_VSCODE to python_files/ of microsoft/vscode-python")
    ide = VsCode(project, Path(folder), tmp_path)
    tree = ide.discover()
    assert len(tree) == TASKS + 1
    task = tree["agentbench.yaml", "test_androidworld", "[CameraSnap_0]"]
    results, run = ide.run(task)
    print(task, results[task]["outcome"], results[task]["traceback"], sep="\n")
    assert (list(results), results[task]["outcome"]) == ([task], "failure")
    assert re.search(r"\nGoal: .+\nPage: file://", results[task]["traceback"])
    assert_used_the_conftest(project, run)

    (project.path / "conftest.py").unlink()
    results, _ = ide.run(*tree.values())
    assert {name: result["outcome"] for name, result in results.items()} == dict.fromkeys(tree.values(), "success")
