"""Opening the back end that --bench-sandbox names: a module of this package, or the user's `module:Class`."""

import json
import pkgutil
from importlib import import_module
from pathlib import Path
from typing import Any

from pytest_agentbench.core.config import Config, Source
from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.files import parse_yaml
from pytest_agentbench.core.text import canonical, suggest
from pytest_agentbench.core.user_code import users_module
from pytest_agentbench.runtime.containers.backend import Backend


def open_backend(config: Config, registry: str | None = None, **arguments: Any) -> Backend:
    """Make the chosen back end. Only its own module is imported, since another may need a package that is absent."""
    given = config.options.sandbox
    name, known = given.name, [module.name for module in pkgutil.iter_modules(__path__)]
    where, _, kind = name.rpartition(":")
    if not where and canonical(name) not in known:
        raise SetupError(f"There is no sandbox {name!r}. {suggest(name, [*known, 'file.py:Class', 'module:Class'])}")
    try:
        module = users_module(where, config.cwd) if where else import_module(f"{__name__}.{canonical(name)}")
        found = [getattr(module, kind)] if where else vars(module).values()
        if kinds := [one for one in found if isinstance(one, type) and Backend in one.__mro__[1:]]:
            chosen: type[Backend] = max(kinds, key=lambda one: len(one.__mro__))  # it may import its parent
            return chosen(**arguments, options=given.model_copy(update={"registry": given.registry or registry}))
    except (Exception, SystemExit) as problem:
        cause = f"{type(problem).__name__}: {problem}"
        raise SetupError(f"Cannot load the sandbox {name!r}: {cause}. Mend it, or name another.") from None
    raise SetupError(f"The sandbox {name!r} is not a subclass of {Backend.__module__}.Backend. Name one that is.")


def backend_outside_a_run(flag: str | None, source: Source, cwd: Path, **arguments: Any) -> Backend:
    """Open the back end for a command. The config's other keys are not read: they may need unset variables."""
    stored = parse_yaml(source.text, str(source.path))
    pairs = stored.items() if isinstance(stored, dict) else ()
    keys = {key: value for key, value in pairs if canonical(str(key)) == "sandbox"}
    config = Config.load({"sandbox": flag}, cwd, Source(source.path, json.dumps(keys, default=str).encode(), {}))
    return open_backend(config, **arguments)
