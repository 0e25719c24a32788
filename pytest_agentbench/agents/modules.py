"""Importing the user's own code, which variants may have in different folders under the same names."""

import pkgutil
import re
import sys
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType

from pytest_agentbench.digests import digest
from pytest_agentbench.errors import SetupError

_IMPORT = re.compile(r"^[ \t]*(?:from (\w+)|import ([\w., ]+))", re.MULTILINE)
_folders: list[Path] = []  # that modules were asked for in


def users_module(where: str, cwd: Path) -> ModuleType:
    """Import a module of the user's, given by its name or its file."""
    file = cwd / (where if where.endswith(".py") else f"{where}.py")
    if file.is_file():
        _search_in(file.parent)
        return _module_in(file)
    if where.endswith(".py"):
        raise FileNotFoundError(f"there is no file {file}")
    _search_in(cwd, where.partition(".")[0])
    return import_module(where)


def _search_in(folder: Path, *wanted: str) -> None:
    """Make the folder's modules importable, unless one that is imported by name could be taken for another's."""
    folder = folder.resolve()
    others = [other for other in _folders if other != folder]
    for other in others:
        namesakes = _modules(folder) & _modules(other)
        if namesakes and (clashes := namesakes & {*wanted, *_imported_in(folder), *_imported_in(other)}):
            raise SetupError(
                f"{other} and {folder} both have a module {min(clashes)!r}, and one process can import only one. "
                "Rename one, or run the variants one at a time with -k NAME, adding --bench-resume after the first."
            )
    if folder not in _folders:
        _folders.append(folder)
    if str(folder) not in sys.path:  # the pytest command, unlike `python -m pytest`, leaves it out
        # Behind the earlier ones, so that a child process finds the same file under a name as we did.
        behind = max((sys.path.index(str(other)) + 1 for other in others if str(other) in sys.path), default=0)
        sys.path.insert(behind, str(folder))


def _modules(folder: Path) -> set[str]:
    return {module.name for module in pkgutil.iter_modules([str(folder)])}


def _imported_in(folder: Path) -> set[str]:
    """The top-level names that its files import, wherever the statements stand: some run only once a task does."""
    texts = (file.read_text(encoding="utf-8-sig", errors="replace") for file in folder.glob("*.py") if file.is_file())
    lists = ("".join(found) for text in texts for found in _IMPORT.findall(text))
    return {name for names in lists for name in re.findall(r"(?:^|,) *(\w+)", names)}


def _module_in(file: Path) -> ModuleType:
    """It has the file's name, unless another module has that."""
    name, path = file.stem, file.resolve()
    if name in sys.modules and Path(getattr(sys.modules[name], "__file__", None) or "").resolve() != path:
        name += f"_{digest(str(path))[:8]}"
    if name not in sys.modules:
        spec = spec_from_file_location(name, file)
        assert spec
        assert spec.loader
        sys.modules[name] = module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
