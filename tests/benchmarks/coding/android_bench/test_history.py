"""Fetching a repository's history on this machine."""

import hashlib
import shutil
import subprocess

import pytest

from pytest_agentbench.core.errors import InfraError
from pytest_agentbench.runtime.mirror import CHECK_OUT, Mirror
from tests.benchmarks.coding.android_bench.quick import git
from tests.support.servers import Answer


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


def add_submodule(repo, url, path):
    git(repo, "-c", "protocol.file.allow=always", "submodule", "add", "--name", f"the.{path}", url, path)


def add_large_file(repo, path, content):
    """As git-lfs would, which need not be installed."""
    name = hashlib.sha256(content).hexdigest()
    (stored := repo / ".git/lfs/objects" / name[:2] / name[2:4] / name).parent.mkdir(parents=True)
    stored.write_bytes(content)
    (repo / ".gitattributes").write_text("*.bin filter=lfs -text\n")
    (repo / path).write_text(f"version https://git-lfs.github.com/spec/v1\noid sha256:{name}\nsize {len(content)}\n")
    git(repo, "add", "-A")


def checked_out(url, sha, folder):
    Mirror(folder.with_suffix(".git"), str(url), 300).export(sha, folder / ".git")
    subprocess.run(["bash", "-c", CHECK_OUT], cwd=folder, check=True)
    return folder


def test_submodules_and_large_files_are_those_of_the_commit_and_nothing_later(tmp_path):
    app, lib, core = (tmp_path / name for name in ("app", "lib", "core"))
    for repo in (core, lib, app):
        git(tmp_path, "init", repo.name)
    add_large_file(core, "inner.bin", b"\0inner")
    commit(core, "core")
    add_submodule(lib, "../core", "core")
    (lib / "lib.txt").write_text("old")
    git(lib, "add", "-A")
    commit(lib, "lib")
    add_submodule(app, "../lib", "my libs/lib")
    add_large_file(app, "a b.bin", b"\0old")
    base = commit(app, "base")
    (lib / "lib.txt").write_text("fixed")
    git(lib, "add", "-A")
    fix = commit(lib, "fix")
    git(lib, "tag", "v2")
    add_large_file(app, "a b.bin", b"\0new")
    commit(app, "later")
    git(tmp_path, "clone", "--bare", "app", "bare")
    shutil.copytree(app / ".git/lfs", tmp_path / "bare/lfs")
    for number, url in enumerate([app, (tmp_path / "bare").as_uri()]):
        out = checked_out(url, base, tmp_path / f"out{number}")
        git(out, "reset", "--hard")
        git(out, "submodule", "update", "--init", "--recursive")
        files = [(out / path).read_bytes() for path in ("a b.bin", "my libs/lib/lib.txt", "my libs/lib/core/inner.bin")]
        assert files == [b"\0old", b"old", b"\0inner"]
        assert git(out, "status", "--porcelain") == b""
        assert fix.encode() not in git(out / "my libs/lib", "cat-file", "--batch-all-objects", "--batch-check")
        assert not (out / ".git/lfs").exists()
    shutil.rmtree(lib)
    assert (checked_out(app, base, tmp_path / "offline") / "my libs/lib/lib.txt").read_text() == "old"
    with pytest.raises(InfraError, match="Cannot fetch the submodule my libs/lib of"):
        checked_out(tmp_path / "bare", base, tmp_path / "lost")


@pytest.mark.parametrize("protocol", ["0", "2"])
def test_only_a_commit_that_the_host_does_not_have_is_absent(tmp_path, monkeypatch, protocol):
    """Under the old protocol, a host gives no commit by its hash unless a ref names it."""
    for name, value in {"COUNT": "1", "KEY_0": "protocol.version", "VALUE_0": protocol}.items():
        monkeypatch.setenv(f"GIT_CONFIG_{name}", value)
    git(tmp_path, "init", "repo")
    first, second, proposed = (commit(tmp_path / "repo", message) for message in ("first", "second", "proposed"))
    git(tmp_path / "repo", "update-ref", "refs/pull/1/head", proposed)
    git(tmp_path / "repo", "reset", "--hard", second)
    mirror, absent = Mirror(tmp_path / "mirror.git", (tmp_path / "repo").as_uri(), 300), {"f" * 40, "e" * 12}
    assert mirror.absent({first, second[:12], proposed, *absent}) == absent
    mirror.export(proposed, tmp_path / "out/.git")
    assert git(tmp_path / "out", "log", "--format=%s").split() == [b"proposed", b"second", b"first"]


@pytest.mark.parametrize("status", [401, 404, 429, 503])
def test_a_host_that_fails_has_not_said_that_a_commit_is_absent(tmp_path, scripted, status):
    host = scripted(lambda _: Answer(b"", status=status))
    assert Mirror(tmp_path / "mirror.git", f"{host.url}/app.git", 300).absent({"f" * 40}) == set()
    assert host.requests


def test_a_commit_is_absent_only_until_it_is_pushed(tmp_path):
    git(tmp_path, "init", "--bare", "host")
    git(tmp_path, "init", "work")
    sha, mirror = commit(tmp_path / "work", "first"), Mirror(tmp_path / "mirror.git", str(tmp_path / "host"), 300)
    assert mirror.absent({sha}) == {sha}
    git(tmp_path / "work", "push", "../host", "HEAD")
    assert mirror.absent({sha}) == set()
    shutil.rmtree(tmp_path / "host")
    assert mirror.absent({sha}) == set()
