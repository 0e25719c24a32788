"""A repository's history up to one commit, with that commit's submodules and LFS files, and nothing else of it.

It is fetched on this machine, so private repositories work with the user's own credentials, which no image gets.
"""

import os
import re
import shutil
import subprocess
from collections.abc import Callable, Collection, Iterator
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import unquote, urlsplit

from pytest_agentbench.core.digests import digest
from pytest_agentbench.core.errors import InfraError
from pytest_agentbench.core.secrets import public_url
from pytest_agentbench.core.text import one_line, some
from pytest_agentbench.runtime.git import run_git

CHECK_OUT = "find . -name .git -prune -print0 | xargs -0 -I{} git -C {}/.. reset -q --hard"
"""Turns an export into a working tree, when run in the folder that holds its .git."""

# LFS files are plain files, even in an image that has git-lfs, so that a patch of their content applies.
_CONFIG = (
    "[core]\n\trepositoryformatversion = 0\n\tfilemode = true\n\tbare = false\n[submodule]\n\tactive = .\n"
    '[filter "lfs"]\n\tprocess =\n\tclean =\n\tsmudge =\n\trequired = false\n'
)
_BRANCHES_AND_TAGS = ("refs/heads/*:refs/remotes/origin/*", "refs/tags/*:refs/tags/*")
_POINTER = re.compile(r"version https://git-lfs\S+\s+oid sha256:([0-9a-f]{64})\s+size \d+\s*")
_SSH = re.compile(r"(?:ssh://)?[\w.-]+@([\w.-]+)[:/](.+)")
_MAX_DEPTH = 10
# How git, and Gerrit's JGit, turn down a request for one commit. Any other failure may be the network's or a login's.
_REFUSAL = re.compile(r"not our ref|request for unadvertised object|couldn't find remote ref|want \w+ not valid")
_PROBE_SECONDS = 120

PathTest = Callable[[str], bool]


class Mirror:
    """One process at a time may use it."""

    def __init__(self, path: Path, url: str, timeout: float, depth: int = 0) -> None:
        self._path, self._url, self._timeout, self._depth = path, url, timeout, depth

    def absent(self, shas: Collection[str]) -> set[str]:
        """The commits that the host says it does not have. If it cannot be asked now, its last answer stands."""
        self._create()
        wanted, record = {sha for sha in shas if not self._has(sha)}, self._path / "absent-commits"
        earlier = set(record.read_text(encoding="ascii").split()) if record.exists() else set()
        try:
            if refused := set(filter(self._is_refused, wanted)):
                self._fetch(*_BRANCHES_AND_TAGS)  # some hosts give no commit by its hash, and none by a short one
        except InfraError:
            return wanted & earlier
        absent = {sha for sha in refused if not self._has(sha)}
        record.write_text("\n".join(sorted((earlier - wanted) | absent)), encoding="ascii")
        return absent

    def _is_refused(self, sha: str) -> bool:
        """Ask for the commit alone, without its files or history. A scratch repository keeps ours from being cut so."""
        with TemporaryDirectory(dir=self._path) as scratch:
            probe = Mirror(Path(scratch), self._url, min(self._timeout, _PROBE_SECONDS))
            probe._create()
            try:
                probe._git("fetch", "--depth=1", "--filter=tree:0", "--no-tags", "--", self._url, sha)
            except InfraError as failure:
                if _REFUSAL.search(str(failure)):
                    return True
                raise
        return False

    def export(self, sha: str, target: Path, stays_pointer: PathTest = lambda _: False) -> None:
        """Make `target` a .git folder with the commit, its ancestors and the tags on those.

        Beside it goes the content of the commit's LFS files, unless `stays_pointer` is true of the path, and the same
        for each submodule. `CHECK_OUT` adds the other files.
        """
        self._require(sha)
        self._git("update-ref", "refs/heads/main", f"{sha}^{{commit}}")
        self._git("symbolic-ref", "HEAD", "refs/heads/main")
        # Not a local clone: that would copy every object.
        options = ("--bare", "--no-local", "--single-branch", "--branch=main", "--template=")
        self._git("clone", *options, "--", str(self._path), str(target))
        (target / "config").write_text(_CONFIG, encoding="utf-8")
        self._git("read-tree", "HEAD", at=target)  # which refuses a path that leads out of the tree
        rows = (row.split("\t", 1) for row in self._git("ls-files", "-sz", at=target).split("\0") if row)
        entries = {path: facts.split()[:2] for facts, path in rows}
        self._export_large_files(target, {path: facts for path, facts in entries.items() if not stays_pointer(path)})
        submodules = {path: commit for path, (mode, commit) in entries.items() if mode == "160000"}
        self._export_submodules(target, submodules, stays_pointer)

    def _create(self) -> None:
        self._path.mkdir(parents=True, exist_ok=True)
        self._git("init", "--bare", "--template=")

    def _require(self, sha: str) -> None:
        self._create()
        if not self._has(sha):
            self._fetch(*_BRANCHES_AND_TAGS)
        if not self._has(sha):  # such as the head of a pull request
            self._fetch(f"{sha}:refs/fetched/{sha}")

    def _fetch(self, *refspecs: str) -> None:
        self._git("fetch", "--force", "--update-shallow", "--no-recurse-submodules", "--", self._url, *refspecs)

    def _export_submodules(self, target: Path, commits: dict[str, str], stays_pointer: PathTest) -> None:
        if not commits:
            return
        if self._depth == _MAX_DEPTH:
            raise InfraError(f"Submodules are nested more than {_MAX_DEPTH} deep, the limit.", rerun=False)
        listed = self._ask("config", "-z", "--blob=HEAD:.gitmodules", "--list").split("\0")
        said = dict(row.partition("\n")[::2] for row in listed)
        for section, path in ((key[:-5], path) for key, path in said.items() if key.endswith(".path")):
            if path in commits and said.get(f"{section}.update") != "none":
                sources = self._sources(section.partition(".")[2], path, said.get(f"{section}.url", ""))
                self._export_submodule(path, list(sources), commits.pop(path), target.parent, stays_pointer)

    def _export_submodule(
        self, path: str, sources: list[str], commit: str, tree: Path, stays_pointer: PathTest
    ) -> None:
        problem = "Its URL is missing, or is a path on this machine, which only a local repository may name."
        for url in sources:
            mirror = Mirror(self._path / "submodules" / digest(url)[:12], url, self._timeout, self._depth + 1)
            try:
                return mirror.export(commit, tree / path / ".git", lambda inner: stays_pointer(f"{path}/{inner}"))
            except InfraError as failure:
                problem = str(failure)
                shutil.rmtree(tree / path, ignore_errors=True)
        raise InfraError(f"Cannot fetch the submodule {path} of {public_url(self._url)}. {problem}")

    def _sources(self, name: str, path: str, url: str) -> Iterator[str]:
        """Where a submodule may be, nearest first."""
        if (folder := _folder(self._url)) and (home := self._home):
            yield from (str(place) for place in (home / "modules" / name, folder / path / ".git") if place.exists())
        if url.startswith(("./", "../")):
            joined = (_joined(parent, url) for parent in dict.fromkeys([self._upstream(), self._url]))
            yield from (place for place in joined if folder or not _folder(place))
        elif url and (folder or not _folder(url)):
            ssh, parent = _SSH.fullmatch(url), urlsplit(self._url)
            if ssh and parent.scheme == "https" and parent.hostname == ssh[1]:  # whoever uses HTTPS may have no key
                yield f"https://{parent.netloc}/{ssh[2]}"
            yield url

    def _export_large_files(self, target: Path, entries: dict[str, list[str]]) -> None:
        if not (pointers := dict(self._pointers(target, entries))):
            return
        if missing := [path for path, name in pointers.items() if not self._large_file(name)]:
            self._fetch_large_files(missing)
        for path, name in pointers.items():
            if not (content := self._large_file(name)):
                raise InfraError(f"{public_url(self._url)} lacks the content of the LFS file {path}. Push it there.")
            (file := target.parent / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(content, file)
            file.chmod(int(entries[path][0][-3:], 8))
        # Git then neither calls them changed nor puts the pointers back.
        self._git("update-index", "--skip-worktree", "-z", "--stdin", at=target, stdin="\0".join(pointers))

    def _pointers(self, target: Path, entries: dict[str, list[str]]) -> Iterator[tuple[str, str]]:
        """Each LFS file's path, and the hash of its content."""
        files = "\0".join(path for path, (mode, _) in entries.items() if mode.startswith("100"))
        said = self._git("check-attr", "--cached", "-z", "--stdin", "filter", at=target, stdin=files).split("\0")
        for path, kind in zip(said[::3], said[2::3], strict=False):
            if kind == "lfs" and (found := _POINTER.fullmatch(self._git("cat-file", "blob", entries[path][1]))):
                yield path, found[1]

    def _large_file(self, name: str) -> Path | None:
        homes = filter(None, (self._path, self._home))
        return next(filter(Path.is_file, (home / "lfs/objects" / name[:2] / name[2:4] / name for home in homes)), None)

    def _fetch_large_files(self, paths: list[str]) -> None:
        if self._run("lfs", "version").returncode:
            raise InfraError(f"{public_url(self._url)} keeps {some(paths)} in Git LFS. Install git-lfs.", rerun=False)
        folder = _folder(url := self._upstream())
        self._git("lfs", "fetch", "--include=", "--exclude=", folder.resolve().as_uri() if folder else url, "main")

    @cached_property
    def _home(self) -> Path | None:
        """The .git folder of a repository on this machine."""
        if not (folder := _folder(self._url)):
            return None
        said = self._ask("rev-parse", "--git-common-dir", at=folder / ".git" if (folder / ".git").exists() else folder)
        return Path(said.rstrip("\n")) if said else None

    def _upstream(self) -> str:
        """What a local repository was cloned from, or else the repository itself."""
        return (self._ask("config", "remote.origin.url", at=self._home).strip() if self._home else "") or self._url

    def _has(self, sha: str) -> bool:
        return self._run("cat-file", "-e", f"{sha}^{{commit}}").returncode == 0

    def _ask(self, *words: str, at: Path | None = None) -> str:
        """For questions that may have no answer."""
        return os.fsdecode(self._run(*words, at=at).stdout)

    def _git(self, *words: str, at: Path | None = None, stdin: str = "") -> str:
        if (done := self._run(*words, at=at, stdin=stdin)).returncode:
            said = one_line(done.stderr.decode(errors="replace")).replace(self._url, public_url(self._url))
            raise InfraError(f"git {words[0]} failed for {public_url(self._url)}: {said}")
        return os.fsdecode(done.stdout)

    def _run(self, *words: str, at: Path | None = None, stdin: str = "") -> "subprocess.CompletedProcess[bytes]":
        where = [] if words[0] == "clone" else [f"--git-dir={(at or self._path).absolute()}"]
        try:
            return run_git(
                *where,
                *words,
                cwd=at.parent if at and at.exists() else None,
                timeout=self._timeout,
                settings=["core.splitIndex=false"],
                env={"LANGUAGE": "en"},  # `_REFUSAL` is in English
                stdin=os.fsencode(stdin),
            )
        except subprocess.TimeoutExpired:
            raise InfraError(f"git {words[0]} took over {self._timeout:g} s. Raise image_timeout.") from None


def _folder(url: str) -> Path | None:
    """The place on this machine that a URL names, if it names one."""
    if url.lower().startswith("file://"):
        return Path(unquote(urlsplit(url).path))
    return None if ":" in url.partition("/")[0] else Path(url)


def _joined(parent: str, relative: str) -> str:
    """A submodule's relative URL counts from its parent's, which may have the form `host:path`."""
    parent, separator = parent.rstrip("/"), "/"
    while relative.startswith(("./", "../")):
        step, _, relative = relative.partition("/")
        if step == ".." and (found := re.fullmatch(r"(.*)([/:])[^/:]+", parent)):
            parent, separator = found[1], found[2]
    return f"{parent}{separator}{relative}"
