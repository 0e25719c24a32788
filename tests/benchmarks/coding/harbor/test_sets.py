"""Whole sets of tasks that others wrote."""

import shutil
import subprocess

import pytest

from pytest_agentbench.benchmarks.coding.harbor.benchmark import leaks
from pytest_agentbench.benchmarks.coding.harbor.compose import Build, Service
from pytest_agentbench.benchmarks.coding.harbor.recipe import Layout
from pytest_agentbench.benchmarks.coding.harbor.tasks import absent_files, load_task
from tests.benchmarks.coding.harbor.samples import COMPOSE
from tests.benchmarks.coding.harbor.support import write_files, write_task

RUN = ["--bench=harbor", "--bench-param=tasks_dir=tasks", "--bench-agent=oracle"]
OFFER = ["--bench-param=skip_unsupported=true", "--bench-param=exclude_ids=unsolved"]
SOLUTION = "echo the whole of the answer > done\n"


@pytest.fixture
def mixed_set(project):
    write_task(project.path / "tasks/gpu", "gpus = 1")
    write_task(project.path / "tasks/garbled", "=")
    write_task(project.path / "tasks/unsolved", files={"solution/solve.sh": None})


def test_every_task_that_cannot_be_run_is_named_at_once(project, mixed_set):
    write_task(project.path / "tasks/plain")
    reasons = (
        "gpu: gpu uses [environment] gpus",
        "garbled: garbled/task.toml is not valid",
        "unsolved: unsolved has no",
    )
    project.pytest(*RUN).refused("3 of 4 tasks", *reasons, " ".join(OFFER).replace("param=", "param "))


@pytest.mark.docker
def test_the_report_names_what_was_left_out(harbor, project, mixed_set):
    harbor.task("plain")
    assert list(harbor.run(*OFFER)) == ["plain"], harbor.outcome
    for text in (harbor.outcome.text, (project.path / "run/report.html").read_text()):
        for note in ("as unsupported: 2 of 3 tasks", "Left out gpu: gpu uses", "Left out by exclude_ids: unsolved"):
            assert note in text


@pytest.mark.docker
def test_a_pass_on_a_task_whose_image_has_its_solution_awaits_review(harbor):
    compose = "services: {main: {build: {context: .., dockerfile: environment/Dockerfile}}}"
    files = {"environment/Dockerfile": f"FROM {harbor.image}\nCOPY solution /s\n", COMPOSE: compose}
    harbor.task("leaky", files=files, image=None)
    result = harbor.run(agent={"leaky": "bash /s/solve.sh"})["leaky"]
    assert (result["correct"], "answers_in_image" in result["review"]["evidence"]) == (True, True), harbor.outcome


def test_without_compose_tasks_are_listed_and_none_is_left_out_for_it(project, tmp_path):
    write_task(project.path / "tasks/plain")
    write_task(project.path / "tasks/two", files={COMPOSE: "services: {db: {image: a}}"})
    bare = {"PATH": str(tmp_path / "empty"), "DOCKER_HOST": f"unix://{tmp_path}/none"}
    assert "test_harbor[two]" in project.pytest(*RUN, "--collect-only", "-q", env=bare).text
    project.pytest(*RUN, OFFER[0], env=bare).refused("needs Docker's Compose plugin")


@pytest.mark.parametrize(
    ("dockerfile", "files", "expected"),
    [
        ("COPY . /app", {}, "error: The Dockerfile copies solution/solve.sh, tests/test.sh into"),
        ("COPY . /app", {".dockerignore": "solution\n"}, "error: The Dockerfile copies tests/test.sh into"),
        ('add --chown=1 \\\n# why\n ["sol*/", "/app"]', {}, "error: The Dockerfile copies solution/solve.sh into"),
        ("COPY steps /s", {"steps/a/tests/t": ""}, "error: The Dockerfile copies steps/a/tests/t into"),
        ("COPY tests /t\nFROM first", {}, "error: The Dockerfile copies tests/test.sh into"),
        ("COPY tests /t\nFROM b", {}, "warning: An earlier stage"),
        ("RUN --mount=type=bind,source=solution,target=/s cp -r /s /t", {}, "warning: An earlier stage or a RUN"),
        ("COPY <<'END' /notes\nCOPY solution /s\nEND", {}, ""),
        ("RUN cat <<END\nhello\nEND\nCOPY solution /s", {}, "error: The Dockerfile copies solution/solve.sh"),
        ("COPY src /app", {"src/notes": SOLUTION}, "warning: The agent's image has a copy of solution/solve.sh"),
        ("COPY src /app\n# COPY tests /\nCOPY --from=b tests /", {"src/a": "data" * 9, "tests/a": "data" * 9}, ""),
    ],
)
def test_hidden_files_in_the_agents_image(tmp_path, dockerfile, files, expected):
    files = {"Dockerfile": f"FROM a AS first\n{dockerfile}\n", "solution/solve.sh": SOLUTION, **files}
    task = load_task(write_task(tmp_path, files=files))
    main = Service().model_copy(update={"build": Build(context=str(tmp_path), dockerfile=f"{tmp_path}/Dockerfile")})
    found = [str(remark) for remark in leaks(task, Layout(task.config.environment, {"main": main}))]
    assert [text[: len(expected)] for text in found] == [expected] * bool(expected)


@pytest.fixture
def git(monkeypatch, project):
    settings = {"user.name": "a", "user.email": "a@a.test", "protocol.file.allow": "always"}
    env = {"GIT_CONFIG_COUNT": str(len(settings)), "GIT_CONFIG_GLOBAL": "/dev/null", "GIT_CONFIG_NOSYSTEM": "1"}
    for number, (key, value) in enumerate(settings.items()):
        env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    project.env |= env
    for name, value in (env | {"XDG_CACHE_HOME": project.env["XDG_CACHE_HOME"]}).items():
        monkeypatch.setenv(name, value)

    def git(folder, *commands):
        for command in commands:
            subprocess.run(["git", *command.split()], cwd=folder, check=True, capture_output=True)

    return git


def test_submodules_are_fetched_and_the_lint_names_what_is_wrong(project, git, tmp_path):
    git(write_files(tmp_path / "library", {"answer.sh": SOLUTION}), "init", "add .", "commit -m a")
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 5\n"
    write_task(tmp_path / "set/large", files={"environment/a.bin": pointer, ".gitattributes": "*.bin filter=lfs"})
    write_task(tmp_path / "set/nested", files={"solution/solve.sh": SOLUTION})
    git(
        tmp_path / "set", "init", f"submodule add {tmp_path}/library nested/environment/library", "add .", "commit -m a"
    )
    git(project.path, f"clone {tmp_path}/set tasks")
    text = project.agentbench("validate", "harbor", "--lint", "--param=tasks_dir=tasks").text
    assert "nested: warning: The agent's image has a copy of solution/solve.sh" in text
    assert "a.bin has not been fetched. Run `git lfs pull`" in text


@pytest.mark.opt_in
def test_lfs_files_are_fetched(git, tmp_path):
    if not shutil.which("git-lfs"):
        pytest.skip("opt-in: install git-lfs")
    write_files(tmp_path / "set", {"tasks/a/large.bin": "large", "other.bin": "other"})
    git(tmp_path / "set", "init", "lfs install --local", "lfs track *.bin", "add .", "commit -m a")
    git(tmp_path, f"clone file://{tmp_path}/set clone")
    assert list(absent_files(tmp_path / "clone/tasks", print, fetch=False)) == [tmp_path / "clone/tasks/a/large.bin"]
    assert absent_files(tmp_path / "clone/tasks", print, fetch=True) == {}
    assert (tmp_path / "clone/tasks/a/large.bin").read_text() == "large"
