"""What pytest is told of a failed attempt: who is to blame for its exception, in words that hold no key."""

import logging
import re
import sys
import traceback
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pytest

from pytest_agentbench.core.errors import AgentbenchError, AgentError, FatalError, InfraError, SetupError
from pytest_agentbench.core.files import is_installed
from pytest_agentbench.core.records import Blame
from pytest_agentbench.core.secrets import scrub, scrub_parts
from pytest_agentbench.core.text import one_line, printable, without_ci_commands
from pytest_agentbench.plugin.internals import log_handlers

TRACEBACK_FRAMES = 12


@dataclass(frozen=True)
class Failure:
    """Why an attempt did not pass."""

    blame: Blame
    message: str
    status: str | None = None
    rerun: bool = False
    confirmed: bool = False  # a probe has shown that the agent is not at fault
    traceback: str = ""  # only where nobody foresaw the error
    context: str = ""  # the goal, the last reply and the page, once the attempt is stored


def stops_the_run(error: BaseException) -> bool:
    return isinstance(error, FatalError | SetupError)


def failure_of(error: BaseException, test_file: Path, *, in_body: bool) -> Failure:
    if isinstance(error, AgentError):
        return Failure("agent", str(error), error.status)
    if isinstance(error, InfraError):
        return Failure("infra", str(error), error.status, error.rerun, error.confirmed)
    if isinstance(error, AgentbenchError):
        return Failure("infra", str(error))
    if isinstance(error, pytest.fail.Exception) and re.match(r"Timeout \(?>", str(error)):  # pytest-timeout's
        return Failure("infra", str(error))
    if in_body and _is_verdict(error, test_file):
        return Failure("agent", scrub_parts(str(error).partition("\nassert ")[0]) or "the test's assertion failed")
    message = one_line(scrub_parts(f"{type(error).__name__}: {error}"))
    return Failure("infra", message, rerun=True, traceback=f"{message}\n{_traceback(error)}")


def late_failure(report: pytest.TestReport) -> Failure | None:
    """The failure that a soft-assertion plugin, such as pytest-check, gave to a test that raised nothing."""
    if report.passed or report.longreprtext.startswith("[XPASS"):
        return None
    return Failure("agent", scrub_parts(report.longreprtext) or "a plugin failed the test")


def _traceback(error: BaseException) -> str:
    """Format the error without pytest's frames, and without the frames' arguments, since one might hold a key."""
    summary = traceback.TracebackException.from_exception(error)
    own = [frame for frame in summary.stack if not {"_pytest", "pluggy"} & {*Path(frame.filename).parts}]
    summary.stack[:] = own[-TRACEBACK_FRAMES:]
    return printable(scrub_parts("".join(summary.format())))


def _is_verdict(error: BaseException, test_file: Path) -> bool:
    """Whether the error is the user's own assertion, which scores 0. One that fails inside a library is a fault."""
    if isinstance(error, pytest.fail.Exception):
        return True
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    visible = [f for f in frames if not (f.f_locals.get("__tracebackhide__") or f.f_globals.get("__unittest"))]
    file = Path(visible[-1].f_code.co_filename)
    return isinstance(error, AssertionError) and (file.name == test_file.name or not is_installed(file))


class Masking:
    """Keeps keys out of pytest's logs and warnings."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._streams: pytest.MonkeyPatch | None = None

    def pytest_runtest_logstart(self) -> None:
        """Mask keys in pytest's logs and output. Its log handlers may not exist yet when the plugin is activated."""
        for handler in log_handlers(self._config):
            vars(handler).setdefault("format", partial(_formatted, handler))
        if not self._streams:
            self._mask_streams()

    def _mask_streams(self) -> None:
        """Mask keys on standard output and error, since prefetch threads also print between tests, uncaptured."""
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
    """The value unchanged, or its masked text if that holds a key."""
    text = str(value)
    return value if (scrubbed := scrub(text)) == text else scrubbed


def _write(write: Callable[[str], int], text: str) -> int:
    write(scrub(text))
    return len(text)


def _formatted(handler: logging.Handler, record: logging.LogRecord) -> str:
    return _loggable(type(handler).format(handler, record))


def _loggable(text: str) -> str:
    return without_ci_commands(scrub(text))
