"""The user's own code: importing it, though variants may use the same names, and finding what it imports."""

import ast
import os
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from importlib import import_module
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from itertools import filterfalse
from pathlib import Path
from types import ModuleType

from pytest_agentbench.core.digests import digest
from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.files import is_installed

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
    """Add the folder to `sys.path`, behind earlier agents' folders so that it cannot change what they import."""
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
    """The file that `import name` would load, or the first folder of a package without __init__.py."""
    spec = getattr(sys.modules[name], "__spec__", None) if name in sys.modules else find_spec(name)
    places = spec and ([spec.origin] if spec.has_location else spec.submodule_search_locations)
    return next((Path(place) for place in places or () if place), None)


def own_imports(files: Iterable[Path]) -> list[Path]:
    """The user's modules that these files import, directly or not, in an order that is the same on every machine.

    They are found by reading the code, because some imports run only once a task does. A Python file that the code
    names counts as imported, and a folder that it names counts as being on `sys.path`.
    """
    given = [file.resolve() for file in files]
    found, pending = dict.fromkeys(given), deque(given)
    named_folders: list[Path] = []
    while pending:
        importer = pending.popleft()
        nodes = _nodes(importer)
        named = _paths_in(nodes, [importer.parent, Path.cwd()])
        named_folders += filter(Path.is_dir, named)
        imported = [file for name in _imports_in(nodes) for file in _files_of(name, importer, named_folders)]
        for file in map(Path.resolve, imported + [path for path in named if path.suffix == ".py" and path.is_file()]):
            if file not in found:
                found[file] = None
                pending.append(file)
    return [file for file in found if file not in given]


def _paths_in(nodes: list[ast.AST], starts: list[Path]) -> list[Path]:
    """The user's files and folders that the code's strings name, as paths from any of the folders `starts`."""
    texts = (node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str))
    paths = dict.fromkeys(start / text for text in texts if text for start in starts)
    # Unlike `Path.exists`, this never raises for a string that cannot be a path.
    return [path for path in paths if os.path.exists(path) and not is_installed(path)]  # noqa: PTH110


def _files_of(name: str, importer: Path, named_folders: list[Path]) -> Iterator[Path]:
    """The source files that importing this name runs: those of its packages, and its own. A library has none."""
    depth, parts = len(name) - len(name.lstrip(".")), name.lstrip(".").split(".")
    if depth:
        folders = list(importer.parents[depth - 1 : depth])
    elif parts[0] == __name__.partition(".")[0]:
        return
    elif place := _place_of(parts[0]):
        folders = [(place.parent if place.name == "__init__.py" else place).parent]
    else:  # its folder may be put on the path later
        folders = [importer.parent, *named_folders]
    for folder in filterfalse(is_installed, folders):
        for part in parts:
            yield from filter(Path.is_file, (folder / f"{part}.py", folder / part / "__init__.py"))
            folder /= part


def _imported_by(files: list[Path]) -> set[str]:
    """The top-level names that the files import."""
    return {name.partition(".")[0] for file in files if file.is_file() for name in _imports_in(_nodes(file))} - {""}


def _imports_in(nodes: list[ast.AST]) -> list[str]:
    """The dotted names in the code's import statements, wherever those stand, and in its calls of `import_module`."""
    names = []
    for node in nodes:
        match node:
            case ast.Import():
                names += [alias.name for alias in node.names]
            case ast.ImportFrom():
                package = "." * node.level + (f"{node.module}." if node.module else "")
                names += [package + alias.name for alias in node.names]
            case ast.Call(
                ast.Name("import_module" | "__import__") | ast.Attribute(attr="import_module"),
                [ast.Constant(str(name)), *_],
            ) if name:
                names.append(name)
    return names


def _nodes(file: Path) -> list[ast.AST]:
    """Every node of the file's syntax tree. A file that is not valid Python has none."""
    try:
        return list(ast.walk(ast.parse(file.read_bytes() if file.suffix == ".py" else b"")))
    except (SyntaxError, ValueError, RecursionError):  # importing it will say so
        return []


def _module_in(file: Path) -> ModuleType:
    """Import the file as a module named after it, with a suffix if another module has that name."""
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
