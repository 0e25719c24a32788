"""From a commit of the user's repository to a task without acceptance lists. The repository is only read."""

import os
import re
import shlex
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import yaml

from pytest_agentbench.benchmarks.coding import changes
from pytest_agentbench.benchmarks.coding.android_bench.tasks import DEFAULT_JAVA, is_of_lfs_pointer
from pytest_agentbench.benchmarks.coding.gradle import is_gradle_command
from pytest_agentbench.core.digests import digest
from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.files import MIB, Unquoted, Written, write_atomic
from pytest_agentbench.core.secrets import public_url
from pytest_agentbench.core.text import one_line, some, without_controls
from pytest_agentbench.runtime.containers.images import slug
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
        """Open the git repository at the path or URL `given`. A remote repository is fetched into `cache`."""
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
        """One commit, or those of a range, newest first. A merge stands for all the commits that it brought in."""
        advice = "Give a commit, or a range such as v1.0..main."
        is_range = ".." in revision or revision.endswith("^-")
        options = ("--first-parent", f"--max-count={MAX_COMMITS + 1}") if is_range else ("--no-walk",)
        if not (found := self._listed(revision, *options, advice=advice)):
            raise SetupError(f"{revision} has no commits. Name the older end first, as in v1.0..main.")
        if len(found) > MAX_COMMITS:
            raise SetupError(f"{revision} has more than {MAX_COMMITS:,} commits, the limit. Give a shorter range.")
        return found

    def merged_by(self, commit: Commit) -> list[Commit]:
        """The commits that a merge brought in, oldest first, without those that change only tests or documentation."""
        merged = self._listed(f"{commit.parents[0]}..{commit.sha}", "--no-merges", "--topo-order", "--reverse")
        return [one for one in merged if one.parents and not all(map(_is_beside_the_fix, self.changed(one)))]

    def changed(self, commit: Commit) -> dict[str, set[str]]:
        """Each path that differs from the first parent, with its modes before and after."""
        listing = self._git(*_DIFF, "--raw", "-z", commit.parents[0], commit.sha)
        *fields, _ = listing.decode(errors="replace").split("\0")
        return {path: set(row[1:].split()[:2]) for row, path in zip(fields[::2], fields[1::2], strict=True)}

    def diff(self, commit: Commit) -> bytes:
        return self._git(*_DIFF, "-p", "--binary", "--full-index", commit.parents[0], commit.sha)

    def files(self, sha: str) -> dict[str, str]:
        """The git file mode of each path in this commit."""
        rows = self._git("ls-tree", "-r", "-z", sha).decode(errors="replace").split("\0")[:-1]
        return {row.partition("\t")[2]: row.split()[0] for row in rows}

    def build_scripts(self, sha: str) -> str:
        """The text of all Gradle build scripts and version catalogs at this commit, joined together."""
        grep = ("grep", "-hI", "--no-color", "--no-recurse-submodules", "-e", "")
        found = self._git(*grep, sha, "--", "*.gradle", "*.gradle.kts", "*.versions.toml", fine=1)
        return found.decode(errors="replace")

    def _listed(self, revision: str, *options: str, advice: str = "") -> list[Commit]:
        form = ("--encoding=UTF-8", "--format=%P%n%B%x00")
        listing = self._git("rev-list", *options, *form, "--end-of-options", revision, "--", advice=advice)
        return [_commit(entry) for entry in listing.decode(errors="replace").split("\0")[:-1]]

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


def _is_beside_the_fix(path: str) -> bool:
    return changes.is_test(path) or changes.is_prose(path)


def _commit(entry: str) -> Commit:
    header, parents, message = entry.lstrip("\n").split("\n", 2)
    return Commit(header.removeprefix("commit "), tuple(parents.split()), message.replace("\r\n", "\n").strip())


# A commit as a task that has no acceptance lists yet: its fix, its tests, its instruction and its commands.

UNPATCHABLE = "a patch cannot change a submodule or a file in Git LFS"
# What says who made a commit or where it can be found, and nothing of what it is for.
_BOOKKEEPING = re.compile(
    r"^(?:[\w-]{1,40}-(?:by|id|on|to)|cc|pr-url|test(?:ed)?): .*$"
    r"|^(?:bug|issue|refs?|(?:fix|close|resolve)[sd]?|fixe[sd]):?(?:[ ,]{1,3}(?:[\w./-]{0,80}[#!]?\d+|https?://\S+))+\.?$"
    r"|^\(cherry picked from .*$|^See merge request .*$|^Merge (?:pull request|(?:remote-tracking )?branch) .*$"
    r"| ?\([#!]\d+\)|https?://\S{1,300}/(?:pull|pull-requests|merge_requests|commits?|compare)/\S+",
    re.IGNORECASE | re.MULTILINE,
)
_JDKS = (DEFAULT_JAVA, 21, 25)  # those of the base image that today's Android plugin runs on
_JAVA = re.compile(r"(?:jvmToolchain\(|JavaLanguageVersion\.of\(|JavaVersion\.VERSION_|JvmTarget\.JVM_)(\d\d)\b")
_ANDROID = re.compile(r"com\.android\.|plugins\.android|^\s*android\s*\{|assembleDebug", re.MULTILINE)


class LeftOut(Exception):
    """The commit makes no task, for the reason given."""


@dataclass(frozen=True)
class Choices:
    """The commands and Java version that the user gave for the project. The rest is read from its files."""

    before_build: Sequence[str] = ()
    build: Sequence[str] = ()
    test: Sequence[str] = ()
    device_test: Sequence[str] = ()
    java: int | None = None

    def __post_init__(self) -> None:
        for command in (*self.build, *self.test, *self.device_test):
            if not is_gradle_command(command):
                raise SetupError(
                    f"`{one_line(command, 200)}` does not end in a call of gradle or gradlew, which is how tests are "
                    "built and heard. Give such a command, or write a Harbor task for another build tool."
                )


@dataclass(frozen=True)
class Draft:
    spec: dict[str, Any]
    fix: bytes
    tests: bytes
    omissions: list[str]  # what the task lacks of the commit, in words

    def write(self, folder: Path) -> None:
        for name, data in {"task.yaml": as_yaml(self.spec).encode(), "golden.patch": self.fix}.items():
            write_atomic(folder / name, data)
        write_atomic(folder / "test.patch", self.tests)


def task_id(commit: Commit) -> str:
    words = slug(_instruction([commit]).partition("\n")[0] or commit.subject.rpartition("/")[2])
    return f"{words if len(words) <= 40 else words[:41].rpartition('-')[0] or words[:40]}-{commit.sha[:8]}"


def draft(history: History, commit: Commit, choices: Choices, *, has_emulator: bool) -> Draft:
    """Build a task without acceptance lists from a commit. Raises `LeftOut` if the commit cannot make a task."""
    changed, paths = _fit_paths(history, commit)
    fix, tests, large = _split(history.diff(commit), paths)
    modules, paths = [path for path in changed if path not in paths], [path for path in paths if path not in large]
    _require_both(paths, large)
    scripts, test_files = history.build_scripts(commit.parents[0]), sorted(filter(changes.is_test, paths))
    on_device = bool(choices.device_test) or any(map(changes.is_device_test, test_files))
    if not has_emulator and all(map(changes.is_device_test, test_files)):
        raise LeftOut("its tests need an emulator, and this machine has no KVM")
    java = choices.java or _java(scripts + history.build_scripts(commit.sha))
    spec = {
        "description": _instruction([commit, *history.merged_by(commit)]),
        "repository": {"url": history.url},
        "before_commit": {"sha": commit.parents[0], "java_version": java},
        "after_commit": {"sha": commit.sha},
        "commands": _commands(history.files(commit.parents[0]), scripts, choices, on_device and has_emulator),
        "test_files": test_files,
        "acceptance_criteria": {"fail_to_pass": [], "pass_to_pass": []},
    }
    if not spec["description"]:
        raise LeftOut("its message has nothing to make an instruction of")
    omissions = [f"the change to {some(modules + large, 3)} is left out: {UNPATCHABLE}"] if modules + large else []
    if not has_emulator and any(map(changes.is_device_test, test_files)):
        omissions.append("the commit's device tests are not required, since this machine has no KVM to run them")
    return Draft(spec, fix, tests, omissions)


def _fit_paths(history: History, commit: Commit) -> tuple[list[str], list[str]]:
    """All the paths that the commit changes, and the same without submodules and .gitmodules.

    Raises `LeftOut` unless the commit has a parent and changes both code and tests.
    """
    if not commit.parents:
        raise LeftOut(
            "it has no parent in this repository, so there is nothing to start from; "
            "if the clone is shallow, run git fetch --unshallow"
        )
    changed = history.changed(commit)
    modules = [path for path, modes in changed.items() if SUBMODULE in modes]
    paths = [path for path in changed if path not in modules and path != ".gitmodules"]
    _require_both(paths, modules)
    return list(changed), paths


def _require_both(paths: list[str], omitted: list[str]) -> None:
    rest = [path for path in paths if not changes.is_prose(path)]
    if omitted and all(map(changes.is_test, rest)):
        raise LeftOut(f"its change is to {some(omitted, 3)}, and {UNPATCHABLE}")
    if not rest:
        raise LeftOut("it changes only documentation" if paths else "it changes no code")
    if all(map(changes.is_test, rest)):
        raise LeftOut("it changes only tests")
    if not any(map(changes.is_test, rest)):
        raise LeftOut("it changes no test")


def _split(patch: bytes, paths: list[str]) -> tuple[bytes, bytes, list[str]]:
    """Split a commit's diff into the fix's patch, the tests' patch and the Git LFS paths, which neither includes.

    Splitting at `diff --git` is safe, since no line inside a file's diff can start as its header does.
    """
    if len(patch) > changes.MAX_PATCH_BYTES:
        raise LeftOut(f"its patch is over the limit of {changes.MAX_PATCH_BYTES // MIB} MiB")
    fix, tests, large, wanted = bytearray(), bytearray(), [], set(paths)
    for part in re.split(rb"(?<=\n)(?=diff --git )", patch):
        change = changes.parse_patch(part)[0]
        if is_of_lfs_pointer(change):
            large.append(change.path)
        elif change.path in wanted:
            (tests if changes.is_test(change.path) else fix).extend(part)
    return bytes(fix), bytes(tests), large


def _instruction(commits: Iterable[Commit]) -> str:
    """Join the commits' messages into a task description, without trailers or links to the fix.

    Each paragraph appears once, since a pull request's title is often the subject of its first commit.
    """
    messages = "\n\n".join(_BOOKKEEPING.sub("", without_controls(commit.message)) for commit in commits)
    lines = "\n".join(map(str.rstrip, messages.expandtabs(4).split("\n")))
    paragraphs: dict[tuple[str, ...], str] = {}
    for paragraph in filter(None, re.split(r"\n{2,}", lines.strip())):
        paragraphs.setdefault(tuple(re.findall(r"\w+", paragraph.casefold())), paragraph)
    return "\n".join(f"{paragraph}\n" for paragraph in paragraphs.values())


def _java(scripts: str) -> int:
    named = max(map(int, _JAVA.findall(scripts)), default=0)
    return next((version for version in _JDKS if version >= named), named)


def _commands(files: dict[str, str], scripts: str, choices: Choices, on_device: bool) -> dict[str, list[str]]:
    def gradle(words: str) -> list[str]:
        return [f"{_gradle(files)} {words}"]

    commands = {
        "before_build": choices.before_build,
        "build": choices.build or gradle("assembleDebug" if _ANDROID.search(scripts) else "assemble"),
        "unit_test": choices.test or gradle("test --continue"),
        "android_test": (choices.device_test or gradle("connectedDebugAndroidTest --continue")) if on_device else (),
    }
    return {name: list(listed) for name, listed in commands.items() if listed}


def _gradle(files: dict[str, str]) -> str:
    """How to call Gradle for the outermost project."""
    signs = ("gradlew", "settings.gradle", "settings.gradle.kts", "build.gradle", "build.gradle.kts")
    found = [Path(path) for path in files if path.rpartition("/")[2] in signs]
    if not found:
        raise LeftOut("there is no Gradle project before it; give --build and --test if it has another name")
    folder = min(found, key=lambda path: (len(path.parts), signs.index(path.name))).parent
    mode = files.get((folder / "gradlew").as_posix())
    program = "gradle" if mode is None else "bash gradlew" if mode == "100644" else "./gradlew"
    return f"cd {shlex.quote(f'./{folder}')} && {program}" if folder.parts else program


class _Dumper(yaml.SafeDumper):
    def represent_str(self, data: str) -> yaml.ScalarNode:
        looks_numeric = re.fullmatch(r"[-+.\deE]+", data)  # a commit's ID may
        style = "|" if "\n" in data else "'" if looks_numeric else None
        return self.represent_scalar(
            "tag:yaml.org,2002:str", data, '"' if re.search("[\x85\u2028\u2029]", data) else style
        )

    def represent_unquoted(self, data: Written | Unquoted) -> yaml.ScalarNode:
        return self.represent_scalar(self.resolve(yaml.ScalarNode, str(data), (True, False)), str(data))


_Dumper.add_representer(str, _Dumper.represent_str)
_Dumper.add_representer(Unquoted, _Dumper.represent_unquoted)
_Dumper.add_multi_representer(Written, _Dumper.represent_unquoted)


def as_yaml(document: Mapping[str, Any]) -> str:
    return yaml.dump(dict(document), Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1 << 20)
