"""`agentbench params`. tests/manual/ holds the manual to its tables."""

import pytest

from pytest_agentbench.benchmarks.base import BUILT_IN, built_in
from pytest_agentbench.cli.main import main
from pytest_agentbench.core.config import Options
from pytest_agentbench.core.sections import ModelOptions, SandboxOptions

OWN = '''
from pydantic import Field, create_model
from pytest_agentbench import Benchmark, SuiteSettings, benchmark

class QuizSettings(create_model("Made", __base__=SuiteSettings, sourceless=(bool, True))):
    language: str = "en"
    """The language of
    the questions."""
    bare: list[int] = Field(default_factory=lambda: [1, 2])
    level: float = Field(description="Easy | hard.")
    max_reruns: int = 5

class Quiz(Benchmark):
    name = "quiz"
    settings_class = QuizSettings

    def load(self):
        raise AssertionError("no task is loaded")

@benchmark(Quiz)
def test_quiz(model): pass
'''


def rows(text):
    cells = [line[2:-2].split(" | ") for line in text.splitlines() if line.startswith("| `")]
    return [(name.strip("`"), rest) for name, *rest in cells]


@pytest.fixture
def params(capsys, monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)

    def run(*args):
        assert main(["params", *args]) == 0
        return capsys.readouterr().out

    return run


@pytest.mark.parametrize("suite", [None, *BUILT_IN])
def test_every_field_is_listed_once_with_a_description(params, suite):
    kinds = [built_in(suite).settings_class] if suite else [Options, ModelOptions, SandboxOptions]
    listed = rows(params(*filter(None, [suite]), "--markdown"))
    assert sorted(name for name, _ in listed) == sorted(name for kind in kinds for name in kind.model_fields)
    assert [name for name, cells in listed if not cells[-1].endswith(".")] == []


def test_it_gives_the_suites_own_default_and_the_role(params):
    text = params("AndroidWorld")
    assert "  max_reruns = 2  (must match to resume)\n      How often" in text
    assert "max_reruns = 0" not in text
    assert "  suite_seed = 42  (must match to resume, compare)\n" in text
    assert "  server_urls  (a resume may change it)\n" in text
    assert "  timeout = 900\n" in params()


def test_suites_share_a_table(params):
    text = params("android-bench", "harbor", "--markdown")
    assert (text.count("| `limit` |"), text.count("| `step_limit` |"), text.count("| `tasks_dir` |")) == (1, 1, 2)


@pytest.mark.parametrize("name", ["quiz", "test_quiz.py"])
def test_a_users_own_benchmark(project, name):
    project.write("test_quiz.py", OWN)
    run = project.agentbench("params", name, "--markdown")
    listed = dict(rows(run.text))
    assert "## QuizSettings" in run.text
    assert listed["language"] == ["`en`", "resume", "The language of the questions."]
    assert listed["level"] == ["`required`", "resume", r"Easy \| hard."]
    assert listed["bare"] == ["`1,2`", "resume", ""]
    assert listed["sourceless"] == ["`true`", "resume", ""]
    assert listed["max_reruns"] == ["`5`", "resume", "How often an attempt may run again after an infra error."]


def test_an_unknown_suite(project):
    project.agentbench("params", "osworld").refused("Unknown benchmark", "osworld-g")
