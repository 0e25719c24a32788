"""A repository's history up to one commit, and nothing else of it.

It is fetched on this machine, so private repositories work with the user's own credentials, which no image gets.
"""

import os
import subprocess
from pathlib import Path

from pytest_agentbench.errors import InfraError
from pytest_agentbench.secret import public_url
from pytest_agentbench.text import one_line

_CONFIG = "[core]\n\trepositoryformatversion = 0\n\tfilemode = true\n\tbare = false\n"
_NOT_INHERITED = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY")


class Mirror:
    """One process at a time may use it."""

    def __init__(self, path: Path, url: str, timeout: float) -> None:
        self._path, self._url, self._timeout = path, url, timeout

    def export(self, sha: str, target: Path) -> None:
        """Make `target` a .git folder with the commit, its ancestors and the tags on those."""
        self._require(sha)
        self._git("update-ref", "refs/heads/main", f"{sha}^{{commit}}")
        # Not a local clone: that would copy every object.
        options = ("--bare", "--no-local", "--single-branch", "--branch=main", "--template=")
        self._git("clone", *options, "--", str(self._path), str(target))
        (target / "config").write_text(_CONFIG, encoding="utf-8")

    def _require(self, sha: str) -> None:
        self._path.mkdir(parents=True, exist_ok=True)
        self._git("init", "--bare", "--template=")
        fetch = ("fetch", "--force", "--update-shallow", "--", self._url)
        if not self._has(sha):
            self._git(*fetch, "refs/heads/*:refs/remotes/origin/*", "refs/tags/*:refs/tags/*")
        if not self._has(sha):  # such as the head of a pull request
            self._git(*fetch, f"{sha}:refs/fetched/{sha}")

    def _has(self, sha: str) -> bool:
        return self._run("cat-file", "-e", f"{sha}^{{commit}}").returncode == 0

    def _git(self, *words: str) -> None:
        if (done := self._run(*words)).returncode:
            said = one_line(done.stderr.decode(errors="replace"))
            raise InfraError(f"git {words[0]} failed for {public_url(self._url)}: {said}")

    def _run(self, *words: str) -> "subprocess.CompletedProcess[bytes]":
        env = {name: value for name, value in os.environ.items() if name not in _NOT_INHERITED}
        where = [] if words[0] == "clone" else [f"--git-dir={self._path}"]
        try:
            return subprocess.run(
                ["git", "-c", "maintenance.auto=false", "-c", "gc.auto=0", *where, *words],
                env=env | {"GIT_TERMINAL_PROMPT": "0"},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=self._timeout,
            )
        except subprocess.TimeoutExpired:
            raise InfraError(f"git {words[0]} took over {self._timeout:g} s. Raise image_timeout.") from None
