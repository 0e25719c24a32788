"""Making untrusted text safe to show, and naming the nearest valid choice."""

import difflib
import re
from collections.abc import Iterable, Mapping
from typing import Any

from pytest_agentbench.core.secrets import scrub

# Controls, bidirectional overrides, lone surrogates and the two non-characters that XML forbids.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
# What GitHub Actions, Azure Pipelines and TeamCity take for a command in a log: `##[`, `##vso[`, a leading `::`.
_CI_COMMAND = re.compile(r"(?<=#)(?=#\w{0,20}\[)|(?m:^[^\S\n]*+:(?=:))")


def printable(text: str) -> str:
    """Make text safe for a terminal or a CI log."""
    return without_ci_commands(without_controls(scrub(text)))


def without_ci_commands(text: str) -> str:
    return _CI_COMMAND.sub(r"\g<0> ", text)


def without_controls(text: str) -> str:
    """Escape every character that could drive a terminal or break XML."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def one_line(text: str, limit: int = 400) -> str:
    # Scrub before cutting, or half a key would survive.
    line = printable(" ".join(scrub(text)[: limit * 10].split()))
    return line if len(line) <= limit else line[: limit - 3] + "..."


def canonical(name: str) -> str:
    """The form in which names are compared: case, outer spaces and `-` for `_` do not matter."""
    return name.strip().lower().replace("-", "_")


def tidy_keys(given: Mapping[Any, Any], *, strict: bool = False) -> dict[str, Any]:
    """Copy a mapping with `canonical` keys. Of two spellings of a key the last wins, or `strict` raises ValueError."""
    tidied: dict[str, Any] = {}
    for key, value in given.items():
        if (name := canonical(str(key))) in tidied and strict:
            raise ValueError(f"{name!r} is given twice, in two spellings. Keep one.")
        tidied[name] = value
    return tidied


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence naming the nearest choice, or the first few when none is near."""
    known = {canonical(choice): choice for choice in choices}
    if near := difflib.get_close_matches(canonical(word), known, n=1):
        return f"Did you mean {known[near[0]]!r}?"
    return f"Choose from: {some(known.values(), 24)}."


def some(names: Iterable[str], most: int = 5) -> str:
    listed = list(names)
    return ", ".join(listed[:most]) + (f" and {len(listed) - most} more" if len(listed) > most else "")


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
