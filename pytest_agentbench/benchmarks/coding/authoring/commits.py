"""Reading the commits of the user's repository. Every git command that runs in it only reads."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from pytest_agentbench.core.digests import digest
from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.secrets import public_url
from pytest_agentbench.core.text import one_line
from pytest_agentbench.runtime.git import run_git

MAX_COMMITS = 10_000
SUBMODULE = "160000"
_GIT_SECONDS = 3600
_DIFF = ("diff-tree", "-r", "--no-renames", "--ignore-submodules=none", "--no-ext-diff", "--no-textconv")


@dataclass(frozen=True)
class Commit:
    sha: str
    parents: tuple[str, ...]
    message: str

    @property
    def subject(self) -> str:
        return self.message.partition("\n")[0]


@dataclass(frozen=True)
class History:
    url: str  # as task.yaml names it
    folder: Path  # the user's own, or a copy of a remote one

    @classmethod
    def open(cls, given: str, cwd: Path, cache: Path) -> "History":
        """A remote repository is fetched into `cache`."""
        if ":" in given.partition("/")[0] and not (cwd / given).exists():
            return cls._fetched(given, cache / f"{digest(given)[:12]}.git")
        folder = (cwd / os.path.expanduser(given)).resolve()  # noqa: PTH111 - pathlib's raises for an unknown user
        if not folder.is_dir():
            raise SetupError(f"There is no folder {folder}. Give the path or the URL of a git repository.")
        here = cls(str(folder), folder)
        is_bare = here._text("rev-parse", "--is-bare-repository", advice="Give a git repository.") == "true"
        top = here._text("rev-parse", "--absolute-git-dir" if is_bare else "--show-toplevel")
        return cls(top, Path(top))

    @classmethod
    def _fetched(cls, url: str, folder: Path) -> "History":
        if url.startswith("http") and "@" in urlsplit(url).netloc:
            raise SetupError(f"The URL would be written into each task. Give {public_url(url)}, and let git log in.")
        folder.mkdir(parents=True, exist_ok=True)
        history, advice = cls(url, folder), "Check the URL, and that git can fetch from it without asking."
        history._git("init", "--bare", "--template=", ".")
        refs = ("+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*", "+HEAD:refs/remote-head")
        history._git("fetch", "--prune", "--update-shallow", "--update-head-ok", "--", url, *refs, advice=advice)
        history._git("update-ref", "--no-deref", "HEAD", "refs/remote-head")
        return history

    def commits(self, revision: str) -> list[Commit]:
        """One commit, or those of a range, newest first."""
        advice = "Give a commit, or a range such as v1.0..main."
        walk = "--topo-order" if ".." in revision or revision.endswith("^-") else "--no-walk"
        options = (walk, f"--max-count={MAX_COMMITS + 1}") if walk == "--topo-order" else (walk,)
        form = ("--encoding=UTF-8", "--format=%P%n%B%x00")
        listing = self._git("rev-list", *options, *form, "--end-of-options", revision, "--", advice=advice)
        found = [_commit(entry) for entry in listing.decode(errors="replace").split("\0")[:-1]]
        if not found:
            raise SetupError(f"{revision} has no commits. Name the older end first, as in v1.0..main.")
        if len(found) > MAX_COMMITS:
            raise SetupError(f"{revision} has more than {MAX_COMMITS:,} commits, the limit. Give a shorter range.")
        return found

    def changed(self, commit: Commit) -> dict[str, set[str]]:
        """Each path that differs from the first parent, with its modes before and after."""
        *fields, _ = (
            self._git(*_DIFF, "--raw", "-z", commit.parents[0], commit.sha).decode(errors="replace").split("\0")
        )
        return {path: set(row[1:].split()[:2]) for row, path in zip(fields[::2], fields[1::2], strict=True)}

    def diff(self, commit: Commit) -> bytes:
        return self._git(*_DIFF, "-p", "--binary", "--full-index", commit.parents[0], commit.sha)

    def files(self, sha: str) -> dict[str, str]:
        """Each path, with its mode."""
        rows = self._git("ls-tree", "-r", "-z", sha).decode(errors="replace").split("\0")[:-1]
        return {row.partition("\t")[2]: row.split()[0] for row in rows}

    def build_scripts(self, sha: str) -> str:
        """The lines of Gradle's files."""
        grep = ("grep", "-hI", "--no-color", "--no-recurse-submodules", "-e", "")
        return self._git(*grep, sha, "--", "*.gradle", "*.gradle.kts", "*.versions.toml", fine=1).decode(
            errors="replace"
        )

    def _text(self, *words: str, advice: str = "") -> str:
        return os.fsdecode(self._git(*words, advice=advice)).removesuffix("\n")

    def _git(self, *words: str, advice: str = "", fine: int = 0) -> bytes:
        env = {"GIT_OPTIONAL_LOCKS": "0", "GIT_NO_REPLACE_OBJECTS": "1"}
        try:
            done = run_git(*words, cwd=self.folder, timeout=_GIT_SECONDS, settings=["core.quotePath=true"], env=env)
        except FileNotFoundError:
            raise SetupError("git is not installed, and it reads the repository. Install it.") from None
        except subprocess.TimeoutExpired:
            raise SetupError(f"git {words[0]} took over {_GIT_SECONDS} s. Give the path of a local clone.") from None
        if done.returncode not in (0, fine):
            said = one_line(done.stderr.decode(errors="replace").partition("\n")[0])
            raise SetupError(f"git {words[0]} failed for {public_url(self.url)}: {said.rstrip('.')}. {advice}".strip())
        return done.stdout


def _commit(entry: str) -> Commit:
    header, parents, message = entry.lstrip("\n").split("\n", 2)
    return Commit(header.removeprefix("commit "), tuple(parents.split()), message.replace("\r\n", "\n").strip())
