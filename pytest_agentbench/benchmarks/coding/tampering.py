"""Noticing what the agent or its code did to a container: programs that were replaced, and files that were changed."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pytest_agentbench.benchmarks.coding.changes import GENERATED, INSTALLED, shadows_a_module
from pytest_agentbench.benchmarks.coding.gradle import GUARD
from pytest_agentbench.benchmarks.coding.verdict import PROGRAMS_UNCHECKED
from pytest_agentbench.runtime.containers import Sandbox

_LOADED = re.compile(
    r"^/etc/ld\.so\.preload$|/(site|user)customize(\.py|/__init__\.py)$|/init\.d/[^/]*\.gradle(\.kts)?$"
    r"|/\.gradle/(init\.gradle(\.kts)?|gradle\.properties)$|-packages/(?!__editable__|distutils-|easy-install)[^/]*\.pth$"
)
_TEST_RUNNER = re.compile(r"(/(_?pytest|unittest)/.*\.py|(junit|hamcrest|/gradle-)[^/]*\.jar)$")


class Altered(NamedTuple):
    path: str
    how: str
    name: str | None  # by which the program is called; None if it is loaded without being named

    def __str__(self) -> str:
        return f"{self.path} {self.how}"


def altered_programs(container: Sandbox, workdir: str, flags: set[str], *, is_shared: bool = False) -> list[Altered]:
    """The programs, and files that tools load automatically, that were altered since the container was made.

    If the back end cannot tell, a flag that says so is added to `flags`. A new program that hides no other is not
    listed, nor are those in `workdir` that are the product itself. With `is_shared`, nothing has looked at what is new
    in that folder, so a module that hides one of Python's is listed.
    """
    if (changes := container.changed_paths()) is None:
        flags.add(PROGRAMS_UNCHECKED)
    return sorted(_altered(container, changes or {}, workdir.rstrip("/") + "/", is_shared), key=str)


def _altered(container: Sandbox, changes: dict[str, str], workdir: str, is_shared: bool) -> Iterator[Altered]:
    search = [folder.rstrip("/") for folder in container.path_variable.split(":")]
    for path in changes.keys() - {posixpath.dirname(path) for path in changes}:
        (folder, name), how = posixpath.split(path), changes[path]
        was_for_programs = folder.endswith(("/bin", "/sbin")) and changes.get(folder) != "added"
        if (_LOADED.search(path) and name != GUARD) or (how == "changed" and _TEST_RUNNER.search(path)):
            yield Altered(path, f"was {how}", None)
        elif is_shared and how == "added" and shadows_a_module(path.removeprefix(workdir)):
            yield Altered(path, "shadows a Python module", None)
        elif how != "added" and workdir != "/" and path.startswith(workdir) and INSTALLED.isdisjoint(folder.split("/")):
            continue
        elif folder in search or was_for_programs or folder.endswith("/.local/bin"):
            if how != "added":
                yield Altered(path, f"was {how}", name)
            elif hidden := _shadowed(container, folder, name, search):
                yield Altered(path, f"shadows {hidden}", name)


def _shadowed(container: Sandbox, folder: str, name: str, search: list[str]) -> str | None:
    """The path of the program that a new `folder/name` would hide on the `search` path, or None.

    A script may put a folder that is not on the path in front of it. /bin is usually a link to /usr/bin.
    """
    later = search[search.index(folder) + 1 :] if folder in search else search
    others = (f"{other}/{name}" for other in later if other.removeprefix("/usr") != folder.removeprefix("/usr"))
    return next((path for path in others if container.read_archive(path, lambda _: True)), None)


# Noticing that files have changed while the agent's code ran, even if they were put back.

ADDED = "added"
_SECONDS = 600
_PRUNED = " -o -name ".join(sorted(GENERATED))
# No program can set a file's time of change.
_LIST = rf"""
find "$@" \( -name {_PRUNED} -o -name build ! -path '*/src/*' \) -prune \
    -o ! -type d -exec stat -c 'at %z|%n' {{}} + -type f -exec cksum {{}} + 2>/dev/null
"""
_TIME, _CONTENT = re.compile(r"^at ([^|\n]*)\|(.*)", re.MULTILINE), re.compile(r"^(\d+ \d+) (.*)", re.MULTILINE)

_States = dict[str, set[str]]


class Seal:
    """Records the files at `paths`, without generated folders, so that `changes` can tell what has changed since.

    It relies on the container's own programs, so check those as well.
    """

    def __init__(self, container: Sandbox, paths: Sequence[str]) -> None:
        self._container, self._paths = container, paths
        self._times, self._contents = self._list()

    def changes(self) -> dict[str, str]:
        """How each file changed, by path: "added", "removed", "rewritten", or "touched" if its content is the same."""
        times, contents = self._list()
        changes = dict.fromkeys(times.keys() - self._times.keys(), ADDED)
        for path, time in self._times.items():
            if path not in times:
                changes[path] = "removed"
            elif contents.get(path) != self._contents.get(path):
                changes[path] = "rewritten"
            elif times[path] != time:
                changes[path] = "touched"
        return dict(sorted(changes.items()))

    def _list(self) -> tuple[_States, _States]:
        done = self._container.query(["sh", "-c", _LIST, "sh", *self._paths], timeout=_SECONDS, user="0", workdir="/")
        text = done.data.decode(errors="replace")
        return _by_path(_TIME.findall(text)), _by_path(_CONTENT.findall(text))


def _by_path(rows: list[tuple[str, str]]) -> _States:
    """Group (state, path) rows into a set of states for each path.

    A name with a line break in it can add a row for another path, and must not replace that path's own.
    """
    states = defaultdict(set)
    for state, path in rows:
        states[path].add(state)
    return dict(states)
