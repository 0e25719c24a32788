"""Every use of pytest's and xdist's private APIs. The `lowest` tox environment tests old versions of them."""

import contextlib
import functools
import inspect
import logging
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple

import pytest
from _pytest.debugging import pytestPDB
from _pytest.fixtures import FixtureFunctionDefinition
from _pytest.runner import runtestprotocol

_CHANNEL = "agentbench_channel"


class Definition(NamedTuple):
    """One definition of a fixture."""

    file: Path
    is_per_test: bool
    requests: tuple[str, ...]


def definitions(item: pytest.Item, name: str) -> list[Definition]:
    """The definitions of a fixture that the item can see. pytest uses the last."""
    found = item.session._fixturemanager.getfixturedefs(name, item) or ()
    return [Definition(_file_of(one.func), one.scope == "function", one.argnames) for one in found]


@functools.lru_cache
def _file_of(function: Callable[..., object]) -> Path:
    return Path(inspect.getfile(inspect.unwrap(function)))


def fixture_value(item: pytest.Function, name: str) -> Any:
    """Get a fixture's value, setting it up if need be, whether or not the test asks for it."""
    return item._request.getfixturevalue(name)


def fixture_names_in(plugin: object) -> set[str]:
    return {one.name for one in getattr(plugin, "__dict__", {}).values() if isinstance(one, FixtureFunctionDefinition)}


def import_as_usual(pluginmanager: pytest.PytestPluginManager) -> None:
    """Keep pytest from rewriting the assertions of this package, apart from its suites, as it does for any plugin.

    It ignores the bytecode that pip compiled, so where it cannot cache its own, each process would compile us anew.
    """
    getattr(pluginmanager.rewrite_hook, "_must_rewrite", set()).discard(__name__.partition(".")[0])


def run_once(item: pytest.Item, nextitem: pytest.Item | None, *, log: bool) -> list[pytest.TestReport]:
    """Run the item's set-up, call and tear-down."""
    return runtestprotocol(item, nextitem=nextitem, log=log)


def new_debugger(**options: Any) -> Any:
    """The `Pdb` that pytest would open for a breakpoint, with its capturing turned off."""
    return pytestPDB._init_pdb("set_trace", **options)  # type: ignore[no-untyped-call]


def add_junit_property(config: pytest.Config, name: str, value: object) -> None:
    """Add a property to the user's own junit file, if there is one, as `record_testsuite_property` would."""
    for plugin in config.pluginmanager.get_plugins():
        if hasattr(type(plugin), "add_global_property"):
            plugin.add_global_property(name, value)


def uncaptured(config: pytest.Config) -> AbstractContextManager[None]:
    capture = config.pluginmanager.getplugin("capturemanager")
    return capture.global_and_fixture_disabled() if capture else contextlib.nullcontext()


def log_handlers(config: pytest.Config) -> list[logging.Handler]:
    """The handlers of live logging and of --log-file, whose output does not pass through a test report."""
    plugin = config.pluginmanager.getplugin("logging-plugin")
    return [plugin.log_cli_handler, plugin.log_file_handler] if plugin else []


def open_channel(node: Any) -> Any:
    """An execnet channel to an xdist worker that is about to start."""
    channel = node.workerinput[_CHANNEL] = node.gateway.newchannel()
    return channel


def workers_channel(config: pytest.Config) -> Any:
    """The worker's end of the channel from `open_channel`, or None if this process is not a worker."""
    return getattr(config, "workerinput", {}).get(_CHANNEL)


def worker_count(config: pytest.Config) -> int:
    """How many workers there are, as one of them knows it; 1 in any other process."""
    return int(getattr(config, "workerinput", {}).get("workercount", 1))


def was_interrupted(node: Any) -> bool:
    return bool(getattr(node, "workeroutput", {}).get("exitstatus") == pytest.ExitCode.INTERRUPTED)


def hand_out_items_singly(config: pytest.Config, pick: Callable[..., int] | None = None) -> None:
    """Have xdist send one item at a time. By default a worker gets a quarter of its share at once, however slow.

    `pick` chooses each, as `VariantScheduler.pick` does. The other `--dist` modes are left as they are.
    """
    scheduler: Any = getattr(config.pluginmanager.getplugin("dsession"), "sched", None)
    if getattr(scheduler, "maxschedchunk", 0) is not None:
        return
    scheduler.maxschedchunk, send, held = 1, scheduler._send_tests, scheduler.node2pending

    def send_picked(node: object, count: int) -> None:
        for _ in range(min(count, len(scheduler.pending))):
            if pick:
                item = pick(scheduler.pending, held[node], [held[other] for other in held if other is not node])
                scheduler.pending.remove(item)
                scheduler.pending.insert(0, item)
            send(node, 1)

    scheduler._send_tests = send_picked
