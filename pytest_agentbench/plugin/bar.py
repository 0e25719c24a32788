"""Drawing the live bar with rich. Only a run in a terminal imports this."""

import io
import os
from collections.abc import Sequence

from rich.console import Console
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from pytest_agentbench.core.text import one_line

MOST_WORKERS = 12


def drawn(
    runs: Sequence[tuple[str, int, int, str]], times: str, attempts: Sequence[Sequence[str]], size: os.terminal_size
) -> str:
    """The bar's lines, which fit in half the terminal.

    Each of `runs` has a label, the numbers of attempts done and planned, and figures. Each of the running `attempts`
    has a name, a time and a state.
    """
    width, height = max(size.columns - 1, 10), max(size.lines // 2, 1)
    console = Console(file=io.StringIO(), force_terminal=True, width=width, height=height)
    room = max(min(height - len(runs) - 2, MOST_WORKERS), 0)
    shown = attempts if len(attempts) <= room + 1 else attempts[:room]
    with console.capture() as captured:
        console.print(_runs(runs, width), _text(times, "bold"), _attempts(shown, width))
        if len(shown) < len(attempts):
            console.print(_text(f"and {len(attempts) - len(shown)} more", "dim"))
    return "\n".join(captured.get().splitlines()[:height])


def _runs(runs: Sequence[tuple[str, int, int, str]], width: int) -> Table:
    grid = Table.grid(padding=(0, 2), expand=True)
    grid.add_column(no_wrap=True, max_width=width // 4)
    grid.add_column(width=min(width // 8, 30))
    grid.add_column(ratio=1)
    for label, done, planned, figures in runs:
        grid.add_row(_text(label or "agentbench", "bold"), ProgressBar(max(planned, 1), done), _text(figures))
    return grid


def _attempts(attempts: Sequence[Sequence[str]], width: int) -> Table:
    grid = Table.grid(padding=(0, 2), expand=True)
    grid.add_column(no_wrap=True, max_width=width * 2 // 5)
    grid.add_column(no_wrap=True)
    grid.add_column(ratio=1)
    for name, time, state in attempts:
        grid.add_row(_text(name, "cyan"), _text(time, "dim"), _text(state))
    return grid


def _text(text: str, style: str = "") -> Text:
    """One line, in which rich reads no markup."""
    return Text(one_line(text), style, no_wrap=True, overflow="ellipsis")
