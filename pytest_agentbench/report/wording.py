"""Settings and figures as the reports word them."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from pytest_agentbench.core.text import count, one_line


def describe_setup(setup: Mapping[str, Any], shown: Sequence[str]) -> str:
    names = [name for name in ("agent", "model") if setup.get(name) not in (None, "model")]
    names += [name for name in setup if name in shown or name.startswith("model.")]
    return "; ".join(f"{name} {plain(setup[name])}" for name in dict.fromkeys(names))


def describe_size(tasks: int, available: int, runs: int, shard: Sequence[int] | None) -> str:
    size = count(tasks, "task") if tasks == available else f"{tasks} of {available} tasks"
    return f"{size} x {count(runs, 'run')}" + (f", shard {shard[0]}/{shard[1]}" if shard else "")


def passes_awaiting(number: int) -> str:
    return "1 pass that awaits review" if number == 1 else f"{number} passes that await review"


def describe_decision(decision: Mapping[str, Any]) -> str:
    by = f" by {decision['by']}" if decision["by"] else ""
    return f"{decision['state']}{by} on {decision['time'][:16].replace('T', ' ')} UTC: {decision['reason']}"


def plain(value: object) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    return one_line(value if isinstance(value, str) else json.dumps(value), 80)


def percent(rate: float | None) -> str:
    return "-" if rate is None else f"{rate:.1%}"


def span(interval: Sequence[float] | None) -> str:
    return "-" if interval is None else f"{interval[0] * 100:.1f}\N{EN DASH}{interval[1] * 100:.1f}"


def letters(index: int) -> str:
    """A, B and so on to Z, and then AA, as a spreadsheet names its columns."""
    earlier, last = divmod(index, 26)
    return (letters(earlier - 1) if earlier else "") + chr(ord("A") + last)


def duration(seconds: float) -> str:
    size, unit = (3600, "h") if seconds >= 7200 else (60, "min") if seconds >= 120 else (1, "s")
    return f"{seconds / size:,.1f} {unit}"


def dollars(amount: float) -> str:
    return f"${amount:,.2f}" if amount >= 0.0995 or not amount else f"${amount:.3g}"
