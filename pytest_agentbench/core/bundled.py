"""Finding what ships with the package. Suites and fixtures are inside it in a wheel, and beside it in a checkout."""

import pkgutil
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from types import ModuleType

_PACKAGE = Path(__file__).resolve().parents[1]
_ROOT = _PACKAGE if (_PACKAGE / "suites").is_dir() else _PACKAGE.parent

SUITES = _ROOT / "suites"
FIXTURES = _ROOT / "fixtures"


def modules_of(home: str) -> Iterator[ModuleType]:
    """Import a module, or a package and all that is in it, so that a new file there needs no entry in any list."""
    yield (module := import_module(home))
    for found in pkgutil.walk_packages(getattr(module, "__path__", ()), f"{home}."):
        yield import_module(found.name)
