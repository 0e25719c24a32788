"""Keeping keys out of what pytest itself prints and stores."""

import logging
import sys
import warnings
from collections.abc import Callable
from functools import partial

import pytest

from pytest_agentbench.plugin.internals import log_handlers
from pytest_agentbench.secret import scrub, scrub_parts
from pytest_agentbench.text import without_ci_commands


class Masking:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._streams: pytest.MonkeyPatch | None = None

    def pytest_runtest_logstart(self) -> None:
        """A run may be noticed before pytest has made its handlers, or after the session has started."""
        for handler in log_handlers(self._config):
            vars(handler).setdefault("format", partial(_formatted, handler))
        if not self._streams:
            self._mask_streams()

    def _mask_streams(self) -> None:
        """Agents that work ahead in threads also print between tests, when pytest captures nothing."""
        self._streams = pytest.MonkeyPatch()
        self._config.add_cleanup(self._streams.undo)
        for stream in filter(None, (sys.__stdout__, sys.__stderr__)):
            self._streams.setattr(stream, "write", partial(_write, stream.write))

    @pytest.hookimpl(tryfirst=True)
    def pytest_warning_recorded(self, warning_message: warnings.WarningMessage) -> None:
        if (text := _loggable(str(warning_message.message))) != str(warning_message.message):
            warning_message.message = text


def mask_report(report: pytest.TestReport) -> None:
    if isinstance(report.longrepr, tuple):
        file, line, reason = report.longrepr
        report.longrepr = file, line, _loggable(reason)
    elif report.longrepr and (text := _loggable(scrub_parts(str(report.longrepr)))) != str(report.longrepr):
        report.longrepr = text
    if hasattr(report, "wasxfail"):
        report.wasxfail = _loggable(report.wasxfail)
    report.sections = [(title, _loggable(text)) for title, text in report.sections]
    report.user_properties = [(name, _masked(value)) for name, value in report.user_properties]


def _masked(value: object) -> object:
    """It keeps its type, unless its text holds a key."""
    text = str(value)
    return value if (scrubbed := scrub(text)) == text else scrubbed


def _write(write: Callable[[str], int], text: str) -> int:
    write(scrub(text))
    return len(text)


def _formatted(handler: logging.Handler, record: logging.LogRecord) -> str:
    return _loggable(type(handler).format(handler, record))


def _loggable(text: str) -> str:
    return without_ci_commands(scrub(text))
