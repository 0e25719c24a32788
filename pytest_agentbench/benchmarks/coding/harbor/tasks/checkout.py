"""Task folders in a git checkout, which may lack its submodules and its LFS files."""

import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path

from filelock import FileLock

from pytest_agentbench.core.secrets import scrub
from pytest_agentbench.core.text import one_line
from pytest_agentbench.runtime.containers.images import cache_file
from pytest_agentbench.runtime.git import run_git

_POINTER, _LONGEST_POINTER = b"version https://git-lfs.github.com/spec/", 1024
_SUBMODULE = "160000"  # its mode
_SECONDS = 3600
_SETTINGS = ("core.fsmonitor=false",)  # which would name a program to run
_LFS_SETTINGS = ("filter.lfs.process=git-lfs filter-process", "filter.lfs.clean=git-lfs clean -- %f")
_SUBMODULES = ("submodule", "update", "--init", "--recursive", "--")
_LFS = ("lfs", "pull", "--include")


def absent_files(root: Path, say: Callable[[str], None], *, fetch: bool) -> dict[Path, str]:
    """What is still absent below `root`, after fetching it if asked to, each with a message."""
    said: dict[tuple[str, ...], str] = {}
    if fetch and any(_absent(root)):
        with FileLock(cache_file(str(root), ".lock")):  # another worker may be at it
            for command in (_SUBMODULES, _LFS):  # a submodule may have LFS files
                for folder, names in _grouped(root, command).items():
                    say(f"Running `git {command[0]} {command[1]}` in {folder}")
                    paths = names if command is _SUBMODULES else [f"{_prefix(folder)}**", "--exclude="]
                    _, said[command] = _git(folder, *command, *paths)
    return {
        folder / name: f"{folder / name} has not been fetched. Run `git {' '.join(command[:-1])}` in {folder}."
        + f" Here that said: {one_line(scrub(said.get(command, '')[-200:]))}" * bool(said.get(command))
        for folder, name, command in _absent(root)
    }


def _grouped(root: Path, wanted: tuple[str, ...]) -> dict[Path, list[str]]:
    names: dict[Path, list[str]] = {}
    for folder, name, command in _absent(root):
        if command is wanted:
            names.setdefault(folder, []).append(name)
    return names


def _absent(folder: Path) -> Iterator[tuple[Path, str, tuple[str, ...]]]:
    """Each as a folder, a path from that, and the command that fetches it."""
    for entry in _listed(folder, "--stage"):
        name = entry.partition("\t")[2]
        if entry.startswith(_SUBMODULE) and (folder / name / ".git").exists():
            yield from _absent(folder / name)
        elif entry.startswith(_SUBMODULE) and not any((folder / name).glob("*")):
            yield folder, name, _SUBMODULES
    for name in _listed(folder, ":(attr:filter=lfs)"):
        path = folder / name
        if path.is_file() and path.stat().st_size <= _LONGEST_POINTER and path.read_bytes().startswith(_POINTER):
            yield folder, name, _LFS


def _listed(folder: Path, option: str) -> list[str]:
    """Nothing outside a repository."""
    printed, _ = _git(folder, "ls-files", "-z", option)
    return [entry for entry in printed.split("\0") if entry[-2:] not in ("", "./")]


def _prefix(folder: Path) -> str:
    return _git(folder, "rev-parse", "--show-prefix")[0].strip()


def _git(folder: Path, *words: str) -> tuple[str, str]:
    """What git printed on stdout and on stderr, whether or not it succeeded."""
    settings = _SETTINGS + _LFS_SETTINGS if words[0] == "lfs" else _SETTINGS
    try:
        done = run_git(*words, cwd=folder, timeout=_SECONDS, settings=settings)
    except (OSError, subprocess.TimeoutExpired) as problem:
        return "", str(problem)
    return done.stdout.decode(errors="replace"), done.stderr.decode(errors="replace")
