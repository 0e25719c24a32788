"""Importing the user's own code, which variants may have in different folders under the same names."""

import re
import sys
from importlib import import_module
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType

from pytest_agentbench.digests import digest
from pytest_agentbench.errors import SetupError
from pytest_agentbench.files import is_installed

_IMPORT = re.compile(r"^[ \t]*(?:from (\w+)|import ([\w., ]+))", re.MULTILINE)
_folders: set[str] = set()  # that modules were asked for in


def users_module(where: str, cwd: Path) -> ModuleType:
    """Import a module of the user's, given by its name or its file."""
    file = cwd / (where if where.endswith(".py") else f"{where}.py")
    if file.is_file():
        _search_in(folder := file.parent.resolve())
        _check_imports(folder, _imported_by([file]))
        return _module_in(file)
    if where.endswith(".py"):
        raise FileNotFoundError(f"there is no file {file}")
    _search_in(folder := cwd.resolve())
    _check_imports(folder, {where.partition(".")[0]})
    return import_module(where)


def _search_in(folder: Path) -> None:
    """A later folder goes behind the earlier ones, so that it changes nothing that they import."""
    if str(folder) not in sys.path:  # the pytest command, unlike `python -m pytest`, leaves it out
        sys.path.insert(max((sys.path.index(one) + 1 for one in _folders if one in sys.path), default=0), str(folder))
    _folders.add(str(folder))


def _check_imports(folder: Path, names: set[str]) -> None:
    """Refuse code that would import another of the user's modules in place of the one beside it."""
    seen: set[str] = set()
    while names := names - seen:
        seen.add(name := min(names))
        own = [path for path in (folder / f"{name}.py", folder / name / "__init__.py", folder / name) if path.exists()]
        if not own or not (found := _place_of(name)) or is_installed(found):
            continue
        if found.resolve() in map(Path.resolve, own):
            names |= _imported_by([*own, *(folder / name).glob("*.py")])
        elif own[0].is_file() or found.is_dir():  # a folder without __init__.py gives way to any file
            raise SetupError(
                f"The code in {folder} imports {name!r}, and would get {found} in place of its own. Rename one; "
                "or list one variant at a time in the config file, adding --bench-resume after the first."
            )


def _place_of(name: str) -> Path | None:
    """The file that an import would get or, for folders without __init__.py, the one that is searched first."""
    spec = getattr(sys.modules[name], "__spec__", None) if name in sys.modules else find_spec(name)
    places = spec and ([spec.origin] if spec.has_location else spec.submodule_search_locations)
    return next((Path(place) for place in places or () if place), None)


def _imported_by(files: list[Path]) -> set[str]:
    """The top-level names in their import statements, wherever those stand: some run only once a task does."""
    texts = (file.read_text(encoding="utf-8-sig", errors="replace") for file in files if file.is_file())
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
