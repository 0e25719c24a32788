"""Loading the user's own agent from `--bench-agent module:object`."""

import contextlib
import importlib
import inspect
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from pytest_agentbench.errors import SetupError


def load_agent(spec: str, method: str, cwd: Path) -> Callable[[Any], object]:
    """The callable that `spec` names: a function, or the `method` of an object or of a class's instance.

    The module may also be a file, as in `agents/mine.py:Agent`.
    """
    with _loading(spec):
        found = getattr(users_module(spec.rpartition(":")[0], cwd), spec.rpartition(":")[2])
        agent = found() if isinstance(found, type) else found
    act = getattr(agent, method, agent)
    if not callable(act):
        raise SetupError(f"The agent {spec!r} is not callable and has no {method}() method. Add one.")
    return lambda given: _finished(act(given))


def _finished(returned: object) -> object:
    """Calling these runs none of their code, and the untouched task would be scored."""
    if inspect.iscoroutine(returned):
        returned.close()
        raise SetupError("The agent is async. Name a plain function that calls asyncio.run(...) on it.")
    if inspect.isgenerator(returned) or inspect.isasyncgen(returned):
        raise SetupError("The agent is a generator. Make it a plain function that acts in place of yield.")
    return returned


def agent_file(spec: str, cwd: Path) -> Path:
    with _loading(spec):
        return Path(inspect.getfile(users_module(spec.rpartition(":")[0], cwd)))


def users_module(where: str, cwd: Path) -> ModuleType:
    """By its name, or by its file."""
    file = cwd / where
    folder, module = (file.parent, file.stem) if where.endswith(".py") else (cwd, where)
    if str(folder) not in sys.path:  # the pytest command, unlike `python -m pytest`, leaves it out
        sys.path.insert(0, str(folder))
    return importlib.import_module(module)


@contextlib.contextmanager
def _loading(spec: str) -> Iterator[None]:
    try:
        yield
    except Exception as problem:
        raise SetupError(
            f"Cannot load the agent {spec!r}: {type(problem).__name__}: {problem}. "
            "Give module:object or file.py:object; a class must take no arguments."
        ) from None
