"""A change to a repository: taking it as a patch, reading that patch, and telling what kind of file each path is."""

import codecs
import itertools
import posixpath
import re
import sys
from collections.abc import Collection, Container, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from pytest_agentbench.core.errors import AgentError
from pytest_agentbench.core.files import MIB
from pytest_agentbench.core.text import one_line
from pytest_agentbench.runtime.containers import Output, Sandbox, TooLarge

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
    lines: list[str] = field(default_factory=list, compare=False)  # of its hunks, as a diff shows them

    @property
    def path(self) -> str:
        return self.new or self.old or ""

    @property
    def paths(self) -> set[str]:
        """The file's path, or both the old and the new path of a rename."""
        return {path for path in (self.old, self.new) if path}

    def add_line(self, line: str) -> None:
        self.lines.append(line)
        self.binary |= "\0" in line  # git looks only at a file's start
        if line[:1] in ("+", "-"):
            (self.added if line[0] == "+" else self.removed).append(line[1:])

    def __str__(self) -> str:
        body = ["Binary file"] if self.binary else self.lines
        return "\n".join([f"--- {self.old or '/dev/null'}", f"+++ {self.new or '/dev/null'}", *body, ""])


def parse_patch(patch: bytes) -> list[FileChange]:
    """Split a patch into one `FileChange` per file. As in `git apply`, any bytes outside a diff are skipped."""
    reader = _Reader()
    for line in patch.split(b"\n"):
        reader.feed(line.removesuffix(b"\r"))
    return reader.changes


def readable(patch: bytes) -> str:
    """The patch as text, without the content of binary files."""
    return "".join(map(str, parse_patch(patch)))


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
        change.add_line(line.decode(errors="replace"))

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
            self.changes[-1].add_line(line.decode(errors="replace"))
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
    """The path in a diff header, or None for /dev/null.

    As git does, drop the first folder (`a/`, `b/`) and the date that may follow a tab.
    """
    path = _unquoted(name.partition(b"\t")[0])
    return None if path == "/dev/null" else path.partition("/")[2] or path


def _unquoted(name: bytes) -> str:
    if name.startswith(b'"'):
        name = _ESCAPE.sub(lambda found: codecs.decode(found[0], "unicode_escape").encode("latin-1"), name[1:-1])
    return name.decode(errors="replace")


# The patch, taken by the harness against a base that it recorded before the agent started.

_SCRIPT = Path(__file__).with_name("snapshot.sh")
_STORE = "/var/lib/agentbench-base"
_SECONDS = 900


@dataclass(frozen=True)
class Baseline:
    """A snapshot of the working directory, to take a patch against. Needs git in the image, but no repository."""

    container: Sandbox
    workdir: str
    tree: str

    @classmethod
    def record(cls, container: Sandbox, workdir: str) -> "Baseline":
        done = _snapshot(container, workdir).check(f"record the files in {workdir}")
        return cls(container, workdir, done.data.decode().strip())

    def diff(self) -> bytes:
        """The patch of all changes since the snapshot: new, deleted and binary files too, committed or not.

        Raises `AgentError` if the agent made it impossible to take one.
        """
        try:
            done = _snapshot(self.container, self.workdir, self.tree)
        except TooLarge:
            raise AgentError(f"The patch is over the limit of {MAX_PATCH_BYTES // MIB} MiB.") from None
        if not done.ok and "No space left" not in done.text:
            raise AgentError(f"The agent left {self.workdir} unreadable: {one_line(done.text[-300:])}")
        return done.check("take the patch").data


def _snapshot(container: Sandbox, workdir: str, *base: str) -> Output:
    command = ["sh", "-c", _SCRIPT.read_text(encoding="utf-8"), _STORE, *base]
    return container.query(command, timeout=_SECONDS, limit=MAX_PATCH_BYTES, user="0", workdir=workdir)


# Telling a repository's tests, its build logic and what tools generate from its product, by their paths.

WRAPPER_FILES = ("gradlew", "gradlew.bat", "gradle-wrapper.jar", "mvnw", "maven-wrapper.jar")
INSTALLED = {"node_modules", ".tox", ".venv", "venv"}  # folders of other people's packages
# Folders that tools make, at any depth. A plain word such as venv or build may also be the name of a package.
GENERATED = {".git", ".gradle", ".kotlin", ".cxx", ".idea", ".dart_tool", "__pycache__", *INSTALLED - {"venv"}}
GENERATED |= {".pytest_cache", ".mypy_cache", ".ruff_cache"}

_TEST_FOLDER = re.compile(r"[tT]ests?|androidTests?|testFixtures|__tests__")
_TEST_SOURCE_SET = re.compile(r"^[tT]ests?(?![a-z])|Tests?(?![a-z])")  # test, testDebug, commonTest, ...
_TEST_FILE = re.compile(r"Tests?\.|^tests?\.|^test_.*\.(py|c|cc|cpp)$|_(unit)?tests?\.(py|c|cc|cpp|dart|rb|rs)$")
# Go and JavaScript keep tests beside the product's code, even where its folder is named like a source set.
_TEST_ANYWHERE = re.compile(r"_test\.go$|\.(test|spec)\.[cm]?[jt]sx?$")
_SOURCE_ROOTS = ("java", "kotlin", "res", "resources", "assets", "cpp")
_SOURCE_FILE = re.compile(r"\.(java|kts?|groovy|scala|py|[cm]?[jt]sx?|dart|c|cc|cpp|h|go|rs|rb)$")
_BUILD_FOLDER = re.compile(r"gradle|^(buildsrc|build[-_]?(logic|plugin)|convention|\.mvn$)", re.IGNORECASE)
# What a build tool or a test runner reads or runs of its own accord, and the scripts that call those.
_BUILD_FILE = re.compile(
    r"\.(gradle|gradle\.kts|gradle\.dcl|versions\.toml|sh|mk|cmake|pth)$"
    r"|(^|/)((gradle[\w-]*|local|junit-platform|robolectric)\.properties|pom\.xml|(GNUm|[Mm])akefile|CMakeLists\.txt"
    r"|(conftest|sitecustomize|usercustomize|setup)\.py|\.?pytest\.(ini|toml)|tox\.ini|setup\.cfg|pyproject\.toml"
    r"|package\.json|(jest|vitest)\.config\.\w+|entry_points\.txt)$"
    r"|META-INF/(gradle|services/.*(junit|testng|gradle|robolectric|[pP]rocess|[cC]ompiler|com\.sun\.source))"
)
_PROSE = re.compile(r"\.(md|markdown|rst|adoc)$|^(docs?|\.github)/|(^|/)(README|LICEN[SC]E|NOTICE|CHANGE(S|LOG))[^/]*$")
_PYTHONS_OWN = {*sys.stdlib_module_names, "pytest", "_pytest", "pluggy", "sitecustomize", "usercustomize"}
_INCLUDED_BUILD = re.compile(r"""\bincludeBuild[\s(]{0,9}['"](?:\./)?(\w[\w./-]{0,200}?)/?['"]""")


class Protection:
    """The paths whose changes are dropped before a change is verified, in either task format."""

    def __init__(
        self,
        named: Iterable[str],  # files, or folders with all that they hold
        *,
        outputs: Collection[str],  # the names of folders that a build writes
        has_all_tests: bool = True,
        classes: Iterable[str] = (),  # of the required tests, wherever they are
        existing: Iterable[str] = (),  # the repository's files, where they are known
    ) -> None:
        self._named, self._outputs, self._has_all_tests = set(map(posixpath.normpath, named)), outputs, has_all_tests
        self._classes = {name.replace(".", "/") for name in classes}
        # A file or a link in the place of a folder would take the protected files in it away.
        self._holders = {
            folder for path in (*self._named, *filter(self._is_own, existing)) for folder in folders_of(path)
        }

    def covers(self, path: str) -> bool:
        return path in self._holders or self._is_own(path)

    def _is_own(self, path: str) -> bool:
        *folders, name = path.split("/")
        module, _, inside = split_at_source_set(folders)
        is_named = not self._named.isdisjoint([".", path, *folders_of(path)])
        is_required_class = "/".join([*inside[1:], name.partition(".")[0]]) in self._classes
        is_output = any(folder in self._outputs for folder in module)
        return is_named or is_required_class or is_output or is_wrapper(path) or (self._has_all_tests and is_test(path))


def folders_of(path: str) -> list[str]:
    return [path[: slash.start()] for slash in re.finditer("/", path)]


def is_test(path: str) -> bool:
    """Whether the path is a test file, going by its Gradle source set if it has one, and else by its name and folders.

    So src/main/ABTest.kt is the app's code, unless its module is for tests.
    """
    *folders, name = path.split("/")
    module, source_set, _ = split_at_source_set(folders)
    if any(map(_TEST_FOLDER.fullmatch, module)) or _TEST_SOURCE_SET.search(source_set):
        return True
    is_product = source_set and not any("test" in folder.lower() for folder in module)
    return bool(_TEST_ANYWHERE.search(name) or (not is_product and _TEST_FILE.search(name)))


def is_generated(name: str, known: Container[str] = ()) -> bool:
    """Whether the file is in a folder that tools make.

    Under src/, or beside an __init__.py that is among the `known` files, `build` is the name of a package.
    """
    folders = name.split("/")[:-1]
    outer = enumerate(itertools.takewhile("src".__ne__, folders))
    markers = ("/".join([*folders[:depth], "__init__.py"]) for depth, folder in outer if folder in ("build", "target"))
    is_named_so = folders[:1] == ["venv"] or not GENERATED.isdisjoint(folders)
    return is_named_so or any(marker not in known for marker in markers)


def is_device_test(path: str) -> bool:
    source_set = split_at_source_set(path.split("/")[:-1])[1]
    return source_set.startswith(("androidTest", "androidInstrumentedTest", "androidDeviceTest"))


def is_prose(path: str) -> bool:
    return bool(_PROSE.search(path)) and not split_at_source_set(path.split("/")[:-1])[1]


def is_source(path: str) -> bool:
    return bool(_SOURCE_FILE.search(path))


def is_wrapper(path: str) -> bool:
    return path.rpartition("/")[2] in WRAPPER_FILES


def is_build_logic(path: str, included: Iterable[str] = ()) -> bool:
    """Whether the file has a say in how tests are built or run. `included` are the folders of included builds."""
    module, _, _ = split_at_source_set(path.split("/")[:-1])
    is_inside = any(map(_BUILD_FOLDER.search, module)) or any(path.startswith(f"{folder}/") for folder in included)
    return is_inside or shadows_a_module(path) or bool(_BUILD_FILE.search(path))


def shadows_a_module(path: str) -> bool:
    """Whether the file would be imported in place of a standard or pytest module, by Python run where `path` begins."""
    return path.endswith(".py") and path.removesuffix(".py").removesuffix("/__init__") in _PYTHONS_OWN


def included_builds(settings: str) -> list[str]:
    """The folders that a settings.gradle's text names in `includeBuild`. They are built first and hold its plugins."""
    return _INCLUDED_BUILD.findall(settings)


def split_at_source_set(folders: list[str]) -> tuple[list[str], str, list[str]]:
    """Split a path's folders at Gradle's `src/<source set>` into (module's folders, source set, folders inside it).

    Without a source set, all the folders count as the module's.
    """
    for index, folder in enumerate(folders[:-1]):
        name, inside = folders[index + 1], folders[index + 2 :]
        is_main = name == "main" or name.endswith("Main")  # commonMain, but not domain
        is_set = is_main or _TEST_SOURCE_SET.search(name) or (inside and inside[0] in _SOURCE_ROOTS)
        if folder == "src" and is_set:
            return folders[:index], name, inside
    return folders, "", []
