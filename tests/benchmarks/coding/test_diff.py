"""The harness's patch holds all of the agent's work, whatever the agent did to git."""

import pytest

from pytest_agentbench.benchmarks.coding import changes
from pytest_agentbench.benchmarks.coding.changes import Baseline, parse_patch
from pytest_agentbench.core.errors import AgentError

pytestmark = pytest.mark.docker

REPOSITORY = r"""
set -e; mkdir -p /repo/app/src /repo/old /repo/cache; cd /repo; git init -q
git config user.name a; git config user.email a@example.com
printf 'one\n' | tee app/src/A.java app/src/B.java app/build.gradle old/gone.txt forced.log stale.log >/dev/null
printf 'one\r\n' >run.bat; echo '*.bat text eol=crlf' >.gitattributes
echo '*.log' >.gitignore; echo '*' >cache/.gitignore; echo one >cache/entry
git add -A; git add -f forced.log; git commit -qm base
echo 'from the image' >>app/src/B.java; echo 'from the image' >untracked.txt; cp -a /repo /fresh
"""
WORK = r"""
set -e; cd /repo
echo two >>app/src/A.java; git commit -qam 'committed work'
echo two >>forced.log; printf 'two\r\n' >>run.bat; printf '\0\1\2' >logo.png; rm -r old; ln -s app old
echo hidden >'app/src/Hidden é "x".java'; echo 'Hidden*' | tee app/.gitignore >>.git/info/exclude
echo '* -diff filter=evil' >app/.gitattributes
git config --global filter.evil.clean 'echo nothing'; git config --system diff.noprefix true
mkdir -p lib/src/build lib/build app/build; touch lib/build.gradle.kts; git -C lib init -q
echo x | tee lib/src/build/Kept.java lib/build/out.class app/build/out.class new.log cache/more >/dev/null
rm -rf .git
"""


def start(docker, script):
    container = docker.start()
    container.run(script, timeout=60).check("prepare")
    return container, Baseline.record(container, "/repo")


def test_the_patch_holds_the_work_and_nothing_else(docker):
    container, base = start(docker, REPOSITORY)
    assert base.diff() == b""
    container.run(WORK, timeout=60).check("work")
    patch = base.diff()
    changes = {change.path: change for change in parse_patch(patch)}
    assert set(changes) == {
        *("app/src/A.java", "forced.log", "run.bat", "logo.png", "old", "old/gone.txt", 'app/src/Hidden é "x".java'),
        *("app/.gitignore", "app/.gitattributes", "lib/build.gradle.kts", "lib/src/build/Kept.java"),
    }
    assert changes["app/src/A.java"].added == ["two"]
    assert changes["logo.png"].binary
    applied = container.run("git apply && cmp run.bat /repo/run.bat", workdir="/fresh", stdin=patch, timeout=60)
    assert applied.ok, applied.text
    assert container.run("find /repo -name '.agentbench*'", timeout=60).text == ""


def test_a_folder_needs_no_repository_and_an_impossible_patch_is_the_agents_fault(docker, monkeypatch):
    container, base = start(docker, "mkdir /repo")
    container.run("seq 1000 >/repo/numbers", timeout=60)
    assert [change.path for change in parse_patch(base.diff())] == ["numbers"]
    monkeypatch.setattr(changes, "MAX_PATCH_BYTES", 1000)
    with pytest.raises(AgentError, match="over the limit"):
        base.diff()
    container.run("rm -r /repo", timeout=60)
    with pytest.raises(AgentError, match="unreadable"):
        base.diff()
