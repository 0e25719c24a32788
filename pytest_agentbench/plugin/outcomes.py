"""Who is to blame for an exception."""

import re
import traceback
from dataclasses import dataclass
from pathlib import Path

import pytest

from pytest_agentbench.errors import AgentbenchError, AgentError, FatalError, InfraError, SetupError
from pytest_agentbench.files import is_installed
from pytest_agentbench.run.records import Blame
from pytest_agentbench.secret import scrub_parts
from pytest_agentbench.text import one_line, printable

TRACEBACK_FRAMES = 12


@dataclass(frozen=True)
class Failure:
    blame: Blame
    message: str
    status: str | None = None
    rerun: bool = False
    confirmed: bool = False  # by a control, as no doing of the agent's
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
