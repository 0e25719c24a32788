"""Loaded by every pytest run: adds the options, and wakes the rest only when a benchmark is asked for or met."""

import gc
import threading
from types import FunctionType
from typing import TYPE_CHECKING, Any

import pytest

from pytest_agentbench.core.flags import BUILT_IN_NAMES, FLAGS
from pytest_agentbench.plugin import fixtures, hookspecs
from pytest_agentbench.plugin.built_in import is_discovery, project_folder, request_in
from pytest_agentbench.plugin.internals import import_as_usual, open_channel

if TYPE_CHECKING:
    from pytest_agentbench.plugin.activation import Activation


_ACTIVATION: "pytest.StashKey[Activation]" = pytest.StashKey()
_lock = threading.Lock()  # xdist's receiver threads may all activate at once


def pytest_addhooks(pluginmanager: pytest.PytestPluginManager) -> None:
    import_as_usual(pluginmanager)
    pluginmanager.add_hookspecs(hookspecs)
    pluginmanager.register(fixtures, "agentbench-fixtures")


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("agentbench", "agent benchmarks")
    names = f"{', '.join(BUILT_IN_NAMES)}, or your own"
    group.addoption("--bench", action="append", metavar="NAME", help=f"run a benchmark (repeatable): {names}")
    for name, attributes in FLAGS.items():
        group.addoption(f"--bench-{name}", **attributes)


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """Have pytest load the project's conftest.py for an argument that is a built-in suite's installed file."""
    arguments = early_config.known_args_namespace.file_or_dir
    home = str(project_folder(arguments, early_config))
    arguments[:] = dict.fromkeys(home if request_in(one, early_config) else one for one in arguments)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "container(image, **limits): what the container fixture starts")
    option = config.option
    asked = option.bench or option.bench_demo or option.bench_resume or option.bench_validate
    gated = option.bench_fail_under or option.bench_baseline or option.bench_margin
    if asked or gated or is_discovery(config) or any(request_in(one, config) for one in config.args):
        _activate(config).suites.take_arguments()


@pytest.hookimpl(tryfirst=True)
def pytest_pycollect_makeitem(collector: pytest.Collector, obj: object) -> None:
    if isinstance(obj, FunctionType) and hasattr(obj, "agentbench"):
        _activate(collector.config)


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    """Listen to a new worker. The controller never collects, so it may first learn of a benchmark this way."""
    channel = open_channel(node)

    def receive(message: Any) -> None:
        if message is not None or _ACTIVATION in node.config.stash:
            _activate(node.config).serve(channel, message)

    channel.setcallback(receive, endmarker=None)


def _activate(config: pytest.Config) -> "Activation":
    with _lock:
        if _ACTIVATION not in config.stash:
            config.pluginmanager.register(GcTuner(config))  # before the imports, which it speeds up too
            from pytest_agentbench.plugin.activation import Activation

            config.stash[_ACTIVATION] = Activation(config)
        return config.stash[_ACTIVATION]


YOUNG_OBJECTS = 10_000  # between collections. Python's own 700 cost a grounding run a tenth of its time


class GcTuner:
    """Cuts the time spent on garbage collection: it is off until the tests start, and then skips older objects."""

    def __init__(self, config: pytest.Config) -> None:
        self._config, self._thresholds = config, gc.get_threshold()
        gc.set_threshold(0)
        config.add_cleanup(self._restore)

    def pytest_runtest_logstart(self) -> None:
        young = self._thresholds[0]
        gc.freeze()
        gc.set_threshold(young and max(young, YOUNG_OBJECTS))
        self._config.pluginmanager.unregister(self)  # once is enough

    def _restore(self) -> None:
        gc.unfreeze()  # or Python would never flush a file that a user's module has left open
        gc.set_threshold(*self._thresholds)
