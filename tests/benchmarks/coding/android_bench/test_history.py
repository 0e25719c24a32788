"""Fetching a repository's history on this machine."""

import pytest

from pytest_agentbench.benchmarks.coding.android_bench.history import Mirror
from pytest_agentbench.errors import InfraError
from tests.benchmarks.coding.android_bench.quick import git


def commit(repo, message):
    git(repo, "commit", "--allow-empty", "-m", message)
    return git(repo, "rev-parse", "HEAD").decode().strip()


def test_a_commit_that_is_newer_than_the_mirror_or_on_no_branch_is_fetched(tmp_path):
    git(tmp_path, "init", "repo")
    repo = tmp_path / "repo"
    mirror = Mirror(tmp_path / "mirror.git", repo.as_uri(), 300)
    mirror.export(commit(repo, "first"), tmp_path / "a/.git")
    second, proposed = commit(repo, "second"), commit(repo, "proposed")
    git(repo, "update-ref", "refs/pull/1/head", proposed)
    git(repo, "reset", "--hard", second)
    mirror.export(proposed, tmp_path / "b/.git")
    mirror.export(second, tmp_path / "c/.git")
    logs = [git(tmp_path / name, "log", "--all", "--format=%s").split() for name in "abc"]
    assert logs == [[b"first"], [b"proposed", b"second", b"first"], [b"second", b"first"]]
    with pytest.raises(InfraError, match="f" * 40):
        mirror.export("f" * 40, tmp_path / "d/.git")
