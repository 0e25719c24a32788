"""Runs that earlier releases left unfinished. Each folder is named after its release's commit, and is never edited."""

import shutil

import pytest

from tests.support.project import ROOT

STORED = sorted((ROOT / "tests/report/formats/1/unfinished").iterdir())
FLAGS = "--bench=androidworld", "--bench-demo", "--bench-param=limit=3", "--bench-param=save_previews=false"


@pytest.mark.parametrize("stored", STORED, ids=lambda path: path.name)
def test_an_unfinished_run_opens_resumes_and_compares(project, stored):
    shutil.copytree(stored, project.path / "run")
    (first,) = (project.path / "run").glob("details/*/*/*/result.json")
    before = first.read_bytes()
    assert "INCOMPLETE" in project.agentbench("report", "run").text

    resumed = project.pytest(*FLAGS, "--bench-agent=noop", "--bench-out=run", "--bench-resume")
    assert "resuming with 1 already scored" in resumed.text
    assert (project.metrics()["complete"], project.metrics()["scored"], first.read_bytes()) == (True, 3, before)

    project.pytest(*FLAGS, "--bench-out=new")
    compared = project.agentbench("compare", "run", "new")
    assert (compared.code, "100.0%" in compared.text) == (0, True), compared
