"""Runs that earlier releases left unfinished. Each folder is named after its release's commit, and is never edited."""

import json
import shutil
from types import SimpleNamespace

import pytest

from pytest_agentbench.benchmarks.coding.android_bench.images import folder_checksum
from pytest_agentbench.benchmarks.coding.harbor.tasks import HarborTask
from pytest_agentbench.runtime.containers.recipes import context_checksum
from tests.support.benches import param_flags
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


@pytest.mark.docker
def test_a_coding_run_is_verified_from_its_checkpoint_without_the_agent(project, docker):
    run = shutil.copytree(ROOT / "tests/report/formats/1/killed_while_verifying/c1fc88a", project.path / "run")
    (run / "run.json").write_text(manifest := (run / "run.json").read_text().replace("agentbench-test:2", docker.image))
    command = json.loads(manifest)["suites"]["harbor-practice"]["setup"]["agent_command"]
    flags = "--bench=harbor", "--bench-demo", "--bench-agent=command", "--bench-out=run", "--bench-resume"
    resumed = project.pytest(*flags, *param_flags(base_image=docker.image, agent_command=command))
    result = project.results()["archive-notes"]
    assert (result["score"], result["details"]["checks"]["schema version"]["passed"]) == (0.45, True), resumed
    assert (run / "journal.jsonl").read_text().count('],"agent","') == 1  # the checkpoint was not made again


def test_the_folder_checksums_in_stored_fingerprints_and_image_tags_stay(tmp_path):
    for name in ("a", ".git", "empty"):
        (tmp_path / name).mkdir()
        (tmp_path / name).chmod(0o755)
    for name in ("a/file", "a-b", "a.txt", "é", ".git/HEAD", "key"):  # paths and strings sort these differently
        (tmp_path / name).write_bytes(name.encode())
        (tmp_path / name).chmod(0o644)
    (tmp_path / "link").symlink_to("a-b")
    (tmp_path / "broken").symlink_to("absent")
    assert folder_checksum(tmp_path)[:16] == "68e4e243956d7f52"
    assert context_checksum(tmp_path, without={tmp_path / "key", tmp_path / "link"})[:16] == "f22be5e8890a92ba"
    assert HarborTask.checksum(SimpleNamespace(folder=tmp_path))[:16] == "fb0d8eaf64692cd8"
