"""The pluggy hook through which kinds of check are added. The built-in kinds come through it too."""

import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

import pluggy

from pytest_agentbench.benchmarks.coding.harbor.checks import boundaries, requirements, results
from pytest_agentbench.benchmarks.coding.harbor.checks.base import Check, OutputCheck, SourceCheck
from pytest_agentbench.benchmarks.coding.harbor.checks.cheats import Cheats
from pytest_agentbench.benchmarks.coding.harbor.checks.database import Table
from pytest_agentbench.benchmarks.coding.harbor.checks.judges import Accessibility, Screenshot
from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.text import canonical
from pytest_agentbench.core.user_code import users_module

PROJECT = "agentbench"  # also the entry point group
hookimpl = pluggy.HookimplMarker(PROJECT)
Kinds = Mapping[str, type[Check]]


class Hooks:
    @pluggy.HookspecMarker(PROJECT)
    def agentbench_check_kinds(self) -> Kinds:
        """Return kinds of check, by the name that scoring files give as `kind`."""
        return {}


@hookimpl
def agentbench_check_kinds() -> Kinds:
    return {
        "tests": results.Tests,
        "reward": results.Reward,
        "sqlite": Table,
        "intents": boundaries.Intents,
        "network": boundaries.NetworkCalls,
        "sync": boundaries.SyncEvents,
        "source": requirements.Requirement,
        "screenshot": Screenshot,
        "accessibility": Accessibility,
        "cheats": Cheats,
        "native_only": requirements.NativeOnly,
        "forbidden_api": requirements.ForbiddenApi,
        "paths": requirements.AllowedPaths,
    }


def check_kinds(modules: Iterable[str] = (), cwd: Path = Path()) -> Kinds:
    """The built-in kinds, those of installed packages, and those of `modules`, which are names or files."""
    manager = pluggy.PluginManager(PROJECT)
    manager.add_hookspecs(Hooks)
    try:
        manager.load_setuptools_entrypoints(PROJECT)
        for plugin in (sys.modules[__name__], *(users_module(name, cwd) for name in modules)):
            if not manager.is_registered(plugin):
                manager.register(plugin)
        manager.check_pending()
        offered = [pair for kinds in manager.hook.agentbench_check_kinds() for pair in kinds.items()]
    except (Exception, SystemExit) as problem:
        raise SetupError(f"A plugin with kinds of check failed: {type(problem).__name__}: {problem}") from None
    kinds: dict[str, type[Check]] = {}
    for name, kind in offered:
        if not (isinstance(kind, type) and issubclass(kind, SourceCheck | OutputCheck)):
            raise SetupError(f"The kind of check {name!r} must be a subclass of SourceCheck or OutputCheck.")
        if kinds.setdefault(canonical(name), kind) is not kind:
            raise SetupError(f"There are two kinds of check named {name!r}. Rename the plugin's.")
    return kinds
