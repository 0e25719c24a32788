"""What the terminal shows before, during and after a run."""

import contextlib
import os
import threading
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path

import pytest

from pytest_agentbench.core.records import Plan, Result, parameter_id
from pytest_agentbench.core.text import printable
from pytest_agentbench.plugin.internals import uncaptured
from pytest_agentbench.report.document import describe_setup, describe_size

ERASE_BELOW = "\x1b[J"
MOST_UNSOLVED, MOST_ERRORS = 3, 8  # that the end of a run lists


class Console:
    """Writes to a copy of the real standard output, so a line appears at once, whatever pytest is capturing.

    In a terminal it can pin lines below the cursor. The cursor stays where pytest left it, so whatever else is printed
    lands in the right place, and a killed run leaves the terminal as it was.
    """

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._lock = threading.Lock()
        self._column = 0
        self._pinned = ""
        self._other_writers = 0
        with uncaptured(config):
            self._stream = open(os.dup(1), "w", errors="backslashreplace")  # noqa: PTH123, SIM115
        self.is_terminal = self._stream.isatty() and _may_draw(config)
        if self.is_terminal:
            config.pluginmanager.register(_MakingRoom(self))

    def say(self, text: str) -> None:
        column = self._config.get_terminal_writer().width_of_current_line if _has_reporter(self._config) else 0
        with self._lock:
            self._write(("\n" if column not in (0, self._column) else "") + f"{printable(text)}\n")
            self._column = column

    def size(self) -> os.terminal_size:
        with contextlib.suppress(OSError, ValueError):
            if all(size := os.get_terminal_size(self._stream.fileno())):
                return size
        return os.terminal_size((80, 24))

    def pin(self, lines: str) -> None:
        """Show these lines below all other output, in place of the last ones."""
        with self._lock:
            must_erase = self._pinned and not (lines or self._other_writers)
            self._pinned = lines
            self._write(ERASE_BELOW if must_erase else "")

    @contextlib.contextmanager
    def unpinned(self) -> Iterator[None]:
        """Take the pinned lines away while somebody else prints."""
        with self._lock:
            self._write(ERASE_BELOW if self._pinned else "", pins=False)
            self._other_writers += 1
        try:
            yield
        finally:
            with self._lock, contextlib.suppress(OSError, ValueError):
                self._other_writers -= 1
                if self._pinned:
                    self._config.get_terminal_writer().flush()
                    self._write("")

    def close(self) -> None:
        with self._lock, contextlib.suppress(OSError):
            self._stream.close()

    def _write(self, text: str, *, pins: bool = True) -> None:
        if pins and self._pinned and not self._other_writers:
            text = ERASE_BELOW + text + _below_cursor(self._pinned)
        with contextlib.suppress(OSError, ValueError):
            self._stream.write(text)
            self._stream.flush()


class _MakingRoom:
    """Unpins a console's lines for the hooks in which pytest, its plugins and the user's own hooks print."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._debugging = contextlib.ExitStack()

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_logreport(self) -> Generator[None]:
        with self._console.unpinned():
            return (yield)

    pytest_runtest_logstart = pytest_runtest_logfinish = pytest_keyboard_interrupt = pytest_runtest_logreport

    def pytest_enter_pdb(self) -> None:
        self._debugging.enter_context(self._console.unpinned())

    @pytest.hookimpl(tryfirst=True)
    def pytest_leave_pdb(self) -> None:
        self._debugging.close()

    @pytest.hookimpl(wrapper=True, tryfirst=True, optionalhook=True)
    def pytest_testnodedown(self) -> Generator[None]:
        with self._console.unpinned():
            return (yield)


def _has_reporter(config: pytest.Config) -> bool:
    return config.pluginmanager.has_plugin("terminalreporter")


def _may_draw(config: pytest.Config) -> bool:
    """Whether the live bar may be drawn.

    It may not in CI, or when -s, --pdb or live logs let tests print at any moment.
    """
    options = vars(config.option)
    logs = options.get("log_cli_level") or ("log_cli_level" in options and config.getini("log_cli"))
    is_shared = options.get("capture", "no") in ("no", "tee-sys") or options.get("usepdb") or options.get("trace")
    is_plain = os.environ.get("CI") or os.environ.get("TERM", "dumb") in ("dumb", "unknown")
    return not (logs or is_shared or is_plain or "no:terminal" in options.get("plugins", ()))


def _below_cursor(lines: str) -> str:
    """The escape codes that draw these lines below the cursor, and then put the cursor back."""
    height = lines.count("\n") + 2
    return "\x1bD" * height + f"\x1b[{height}A\x1b7" + f"\n\n{lines}".replace("\n", "\r\n") + "\x1b8"


def header(plan: Plan, scored: int) -> Iterator[str]:
    size = describe_size(len(plan.own_tasks()), plan.available, plan.runs, plan.shard)
    yield f"agentbench: {plan.suite}, {size}" + (f", resuming with {scored} already scored" if scored else "")
    yield f"  {describe_setup(plan.setup, plan.shown)}"
    if url := plan.environment.get("base_url"):
        yield f"  endpoint {url} ({plan.setup['protocol']})"
    yield from (f"  note: {note}" for note in plan.notes)


def problems(results: Sequence[Result], stopped: str | None) -> Iterator[str]:
    """List the first few unsolved attempts, and the errors by message. The cause of a stop is left to the report."""
    unsolved = [result for result in results if result.blame == "agent"]
    errors: dict[str, list[Result]] = {}
    for result in results:
        if result.blame == "infra" and result.message != stopped:
            errors.setdefault(result.message, []).append(result)
    for result in unsolved[:MOST_UNSOLVED]:
        yield f"UNSOLVED {parameter_id(result.task, result.attempt)}: {result.message}"
    if len(unsolved) > MOST_UNSOLVED:
        yield f"... and {len(unsolved) - MOST_UNSOLVED} more unsolved"
    for message, (first, *others) in list(errors.items())[:MOST_ERRORS]:
        also = f" and {len(others)} more" if others else ""
        yield f"ERROR {parameter_id(first.task, first.attempt)}{also}: {message}"
    if len(errors) > MOST_ERRORS:
        yield f"... and {len(errors) - MOST_ERRORS} more kinds of error"


def shown_path(config: pytest.Config, path: Path) -> Path:
    cwd = config.invocation_params.dir
    return path.relative_to(cwd) if path.is_relative_to(cwd) else path
