"""Telling a repository's tests, its build logic and what tools generate from its product, by their paths."""

import itertools
import re
import sys
from collections.abc import Container, Iterable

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
_PYTHONS_OWN = {*sys.stdlib_module_names, "pytest", "_pytest", "pluggy", "sitecustomize", "usercustomize"}
_INCLUDED_BUILD = re.compile(r"""\bincludeBuild[\s(]{0,9}['"](?:\./)?(\w[\w./-]{0,200}?)/?['"]""")


def is_test(path: str) -> bool:
    """By Gradle's source set where there is one: src/main/ABTest.kt is the app's, unless its module is for tests."""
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
    """Whether Python, started in the folder where `path` begins, would take it for a module of its own or of pytest."""
    return path.endswith(".py") and path.removesuffix(".py").removesuffix("/__init__") in _PYTHONS_OWN


def included_builds(settings: str) -> list[str]:
    """The folders that the text of a settings.gradle builds first, which is where its own plugins are."""
    return _INCLUDED_BUILD.findall(settings)


def split_at_source_set(folders: list[str]) -> tuple[list[str], str, list[str]]:
    """The folders of the module, the source set's name, and the folders inside that; or all as the module's."""
    for index, folder in enumerate(folders[:-1]):
        name, inside = folders[index + 1], folders[index + 2 :]
        is_main = name == "main" or name.endswith("Main")  # commonMain, but not domain
        is_set = is_main or _TEST_SOURCE_SET.search(name) or (inside and inside[0] in _SOURCE_ROOTS)
        if folder == "src" and is_set:
            return folders[:index], name, inside
    return folders, "", []
