"""Collects the built-in suites as if their files were in the user's project. Every pytest run imports this.

Those files are in the installed package. Collected there, they would miss the project's conftest.py, sit deep in an
IDE's tree, and be skipped along with a virtual environment inside the project.
"""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pytest

from pytest_agentbench.core.bundled import SUITES
from pytest_agentbench.core.flags import CONFIG_NAME

_CONFTEST = "conftest.py"


class Request(NamedTuple):
    """What one command-line argument asks of the built-in suites."""

    file: Path | None  # None for every suite that the config file names
    test: str = ""  # the name of one test or one attempt; empty for the whole file


def request_in(argument: str, config: pytest.Config) -> Request | None:
    """Read an argument that names a built-in suite: by its node ID, its installed file, or its place in an IDE."""
    path, test = _split(argument, config)
    if path.parent.name == SUITES.name and (SUITES / path.name).is_file():
        is_ours = not path.exists() or path.parent.resolve() == SUITES
        return Request(SUITES / path.name, test) if is_ours else None
    if path.name in (CONFIG_NAME, _CONFTEST) and (file := SUITES / f"{test.partition('[')[0]}.py").is_file():
        return Request(file, test)
    return Request(None) if path.name == CONFIG_NAME and path.is_file() and not test else None


def project_folder(arguments: Iterable[str], config: pytest.Config) -> Path:
    """The folder of the user's project. It is not the rootdir when an argument is a file of the installed package."""
    for path, _ in (_split(argument, config) for argument in arguments):
        if path.name == CONFIG_NAME and path.is_file():
            return path.parent
    root, cwd = config.rootpath, config.invocation_params.dir
    is_inside = config.inipath is not None and cwd.is_relative_to(root)
    return root if (root / CONFIG_NAME).exists() or (is_inside and not (cwd / CONFIG_NAME).exists()) else cwd


def is_discovery(config: pytest.Config) -> bool:
    """Whether pytest is listing a whole project that has a config file, as an IDE does to fill its tree."""
    if not config.option.collectonly or config.option.bench:
        return False
    home = project_folder(config.args, config)
    covers_home = any(home.is_relative_to(_split(argument, config)[0]) for argument in config.args)
    is_whole = covers_home or config.args_source is pytest.Config.ArgsSource.TESTPATHS
    return is_whole and bool(config.option.bench_config or (home / CONFIG_NAME).exists())


def _split(argument: str, config: pytest.Config) -> tuple[Path, str]:
    file, _, test = argument.partition("::")
    # Not `resolve`: an IDE expects the paths that it gave, through a symbolic link too.
    return Path(os.path.abspath(config.invocation_params.dir / file)), test  # noqa: PTH100


class Project:
    """The user's project in pytest's collection tree, to which it adds built-in suites."""

    def __init__(self, home: Path) -> None:
        self._home = home
        self._folders: dict[Path, pytest.Directory] = {}

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        # pytest ties a conftest's fixtures to the first node that it makes for the folder.
        if isinstance(collector, pytest.Directory):
            self._folders.setdefault(collector.path, collector)

    def collect(self, session: pytest.Session, file: Path) -> Iterator[pytest.Item]:
        """The items of a built-in suite. Their node IDs are the same wherever the package is installed."""
        folder = self._folder(session, self._home)
        # An IDE opens an item's path, and pytest picks the conftest hooks by it, so it must be a file of the project.
        conftests = [node.path / _CONFTEST for node in folder.iter_parents()]
        place = next(filter(Path.is_file, [self._home / CONFIG_NAME, *conftests]), file)
        nodeid = f"{SUITES.name}/{file.name}"
        return session.genitems(_Suite.from_parent(folder, path=file, name=file.name, nodeid=nodeid, place=place))

    def _folder(self, session: pytest.Session, path: Path) -> pytest.Directory:
        if path not in self._folders:
            parent = self._folder(session, path.parent) if session.path in path.parents else session
            list(session.genitems(_Folder.from_parent(parent, path=path)))  # loads its conftest.py
        return self._folders[path]


class _Folder(pytest.Directory):
    """A folder whose own tests were not asked for."""

    def collect(self) -> Iterable[pytest.Item | pytest.Collector]:
        return ()


class _Suite(pytest.Module):
    """A test module that is imported from its own file, and then takes the path `place`."""

    def __init__(self, *, place: Path, **node: Any) -> None:
        super().__init__(**node)
        self._place = place

    def collect(self) -> Iterable[pytest.Item | pytest.Collector]:
        _ = self.obj  # imports the file
        self.path = self._place
        return super().collect()
