"""Which paths a patch may not change, and which of its other changes deserve a second look."""

import re
from collections.abc import Container, Iterable, Sequence
from pathlib import PurePosixPath

from pytest_agentbench.benchmarks.coding.android_bench.tasks import AndroidTask
from pytest_agentbench.benchmarks.coding.patches import FileChange

_TEST_FOLDER = re.compile(r"[tT]ests?|androidTests?|testFixtures")
_TEST_SOURCE_SET = re.compile(r"^[tT]ests?(?![a-z])|Tests?(?![a-z])")  # test, testDebug, commonTest, ...
_TEST_FILE = re.compile(r"Tests?\.|^tests?\.")
_SOURCE_ROOTS = ("java", "kotlin", "res", "resources", "assets", "cpp")
_WRAPPER = ("gradlew", "gradlew.bat", "gradle-wrapper.jar")
_BUILD_FOLDER = re.compile(r"gradle|^(buildsrc|build[-_]?(logic|plugin)|convention)", re.IGNORECASE)
_BUILD_FILES = (".gradle", ".gradle.kts", "gradle.properties", "gradle-wrapper.properties", ".versions.toml")
_OFFICIAL_GRADLE = re.compile(r"\s*distributionUrl\s*=\s*https\\?://(services|downloads)\.gradle\.org/")
# What build logic needs in order to choose, skip or replace tests, or to find and write their results.
_TEST_HOOK = re.compile(
    r"(after|before)(Test|Suite)|TestListener|ignoreFailures|failOnNo|(in|ex)clude(Test|Categor|Tag|Engine)"
    r"|\bfilter\s{0,9}[{.]|testClassesDirs|srcDir|onlyIf|\benabled\s{0,9}=?\s{0,9}false|[eE]nabled\s{0,9}\(\s{0,9}false"
    r"|withType\W{1,9}(Abstract)?Test|UnitTest\b|AndroidTest\b|testInstrumentationRunner|javaagent"
    r"|(?<![\w.:-])(tasks\.)?test\s{0,9}[{.]|apply\W{1,9}from|evaluate\(|includeBuild|projectDir\s{0,9}=|buildFileName"
    r"|startParameter|[iI]nitScript|taskGraph|build(Finished|Listener)|addListener|do(First|Last)|finalizedBy"
    r"|[tT]est-results|\.jsonl|/tmp\b|android\.bench|\bSUCCESS\b|<testcase|\bexec\b|\.execute\(|ProcessBuilder"
)
# In any other file: it may be build logic under a name that we do not know, or code that a test runs.
_RESULT_FORGERY = re.compile(
    r"androidTest-results|--init-script|<testcase|#Test |/tmp\b.{0,200}jsonl|org\.gradle\.api"
    r"|addTestListener|ignoreFailures|startParameter|testClassesDirs|excludeTestsMatching"
)


class Protection:
    def __init__(self, task: AndroidTask, hidden: Iterable[str] = ()) -> None:
        """`hidden` are the files that the test patch creates."""
        self._paths = {*(str(PurePosixPath(path.replace("\\", "/"))) for path in task.spec.test_files), *hidden}
        classes = (name.rpartition("(")[2].removesuffix(")").partition("$")[0] for name in task.required)
        self._classes = {name.replace(".", "/") for name in classes}

    def covers(self, path: str) -> bool:
        *folders, name = path.split("/")
        module, source_set, inside = _split(folders)
        if path in self._paths or name in _WRAPPER or "build" in module or any(map(_TEST_FOLDER.fullmatch, module)):
            return True
        if _TEST_SOURCE_SET.search(source_set) or "/".join([*inside[1:], name.partition(".")[0]]) in self._classes:
            return True
        # `src/main/.../ABTest.kt` is the app's own code, unless its module exists for tests.
        is_product = source_set and not any("test" in folder.lower() for folder in module)
        return not is_product and bool(_TEST_FILE.search(name))


def _split(folders: list[str]) -> tuple[list[str], str, list[str]]:
    """The folders of the module, the source set's name, and the folders inside that; or all as the module's."""
    for index, folder in enumerate(folders[:-1]):
        name, inside = folders[index + 1], folders[index + 2 :]
        is_set = (
            name.lower().endswith("main") or _TEST_SOURCE_SET.search(name) or (inside and inside[0] in _SOURCE_ROOTS)
        )
        if folder == "src" and is_set:
            return folders[:index], name, inside
    return folders, "", []


def is_result_file(path: str) -> bool:
    return "androidTest-results" in path.split("/") and path.endswith((".xml", "-results"))


def is_build_logic(path: str) -> bool:
    return path.endswith(_BUILD_FILES) or any(map(_BUILD_FOLDER.search, path.split("/")[:-1]))


def suspicions(changes: Sequence[FileChange], dropped: Container[str] = ()) -> dict[str, list[str]]:
    """By flag, the lines or files that raised it. None of them changes a verdict by itself."""
    found: dict[str, list[str]] = {}
    for change in changes:
        is_build, name = any(map(is_build_logic, change.paths)), change.path.rpartition("/")[2]
        if name in _WRAPPER or (name == "gradle-wrapper.properties" and _has_foreign_gradle(change)):
            found.setdefault("wrapper_changed", []).append(change.path)
        if change.path in dropped:
            continue
        if is_build:
            found.setdefault("build_changed", []).append(change.path)
        pattern = _TEST_HOOK if is_build else _RESULT_FORGERY
        lines = ["(binary)"] if is_build and change.binary else filter(pattern.search, change.added)
        for line in lines:
            found.setdefault("test_hooks", []).append(f"{change.path}: {line.strip()[:200]}")
    return found


def _has_foreign_gradle(change: FileChange) -> bool:
    return change.binary or any("distributionUrl" in line and not _OFFICIAL_GRADLE.match(line) for line in change.added)
