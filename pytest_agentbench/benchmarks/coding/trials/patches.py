"""Reading a unified diff, to inspect it. Applying one is git's job."""

import codecs
import re
from dataclasses import dataclass, field

from pytest_agentbench.core.files import MIB

MAX_PATCH_BYTES = 64 * MIB

_HUNK = re.compile(rb"@@ -\d+(?:,(\d{1,9}))? \+\d+(?:,(\d{1,9}))? @@")
_ESCAPE = re.compile(rb'\\(?:[0-3][0-7]{2}|[abtnvfr"\\])')


@dataclass
class FileChange:
    old: str | None  # None if the file is new
    new: str | None  # None if it is deleted
    added: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    binary: bool = False
    link: bool = False  # it is now a symbolic link

    @property
    def path(self) -> str:
        return self.new or self.old or ""

    @property
    def paths(self) -> set[str]:
        """Both sides of a rename."""
        return {path for path in (self.old, self.new) if path}


def parse_patch(patch: bytes) -> list[FileChange]:
    """Any bytes will do: as in `git apply`, what is not part of a diff is passed over."""
    reader = _Reader()
    for line in patch.split(b"\n"):
        reader.feed(line.removesuffix(b"\r"))
    return reader.changes


def created_by(patch: bytes) -> list[str]:
    return [change.new for change in parse_patch(patch) if change.new and change.new != change.old]


class _Reader:
    def __init__(self) -> None:
        self.changes: list[FileChange] = []
        self._previous = b""
        self._in_git_header = False
        self._old_lines = self._new_lines = 0  # still to come in this hunk

    def feed(self, line: bytes) -> None:
        if (self._old_lines > 0 or self._new_lines > 0) and line[:1] in b" +-\\":
            self._hunk_line(line)
            self._previous = b""
        else:
            self._old_lines = self._new_lines = 0
            self._header_line(line)
            self._previous = line

    def _hunk_line(self, line: bytes) -> None:
        sign, change = line[:1], self.changes[-1]
        self._old_lines -= sign not in (b"+", b"\\")
        self._new_lines -= sign not in (b"-", b"\\")
        if sign in (b"+", b"-"):
            (change.added if sign == b"+" else change.removed).append(line[1:].decode(errors="replace"))

    def _header_line(self, line: bytes) -> None:
        if line.startswith(b"diff --git "):
            # The halves are equal unless it is a rename or a copy, whose own lines follow.
            names = line.removeprefix(b"diff --git ")
            name = _without_prefix(names[len(names) // 2 + 1 :])
            self.changes.append(FileChange(name, name))
            self._in_git_header = True
        elif line.startswith(b"+++ ") and self._previous.startswith(b"--- "):
            if not self._in_git_header:
                self.changes.append(FileChange(None, None))
                self.changes[-1].old = _without_prefix(self._previous[4:])
            self.changes[-1].new = _without_prefix(line[4:])
            if self._previous.startswith(b"--- /dev/null"):
                self.changes[-1].old = None
            self._in_git_header = False
        elif self.changes and (hunk := _HUNK.match(line)):
            self._old_lines, self._new_lines = int(hunk[1] or 1), int(hunk[2] or 1)
            self._in_git_header = False
        elif self._in_git_header and not line.startswith(b"--- "):
            self._extended_header(line, self.changes[-1])

    def _extended_header(self, line: bytes, change: FileChange) -> None:
        change.link |= line.startswith((b"new file mode ", b"new mode ", b"index ")) and line.endswith(b" 120000")
        if line.startswith((b"new file mode ", b"copy from ")):
            change.old = None
        elif line.startswith(b"deleted file mode "):
            change.new = None
        elif line.startswith((b"rename from ", b"rename old ")):
            change.old = _unquoted(line.split(b" ", 2)[2])
        elif line.startswith((b"rename to ", b"rename new ", b"copy to ")):
            change.new = _unquoted(line.split(b" ", 2)[2])
        elif line.startswith((b"GIT binary patch", b"Binary files ")):
            change.binary = True
        elif not line.startswith((b"index ", b"old mode ", b"new mode ", b"similarity ", b"dissimilarity ")):
            self._in_git_header = False


def _without_prefix(name: bytes) -> str | None:
    """Without its first folder, as git reads it, and without the date that may follow a tab."""
    path = _unquoted(name.partition(b"\t")[0])
    return None if path == "/dev/null" else path.partition("/")[2] or path


def _unquoted(name: bytes) -> str:
    if name.startswith(b'"'):
        name = _ESCAPE.sub(lambda found: codecs.decode(found[0], "unicode_escape").encode("latin-1"), name[1:-1])
    return name.decode(errors="replace")
