"""Headings, lines and tables, rendered for the terminal or as Markdown. All content stays text."""

import html
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from pytest_agentbench.core.text import printable

Tone = Literal["plain", "strong", "warning"]
# An underscore inside a word is not markup, and category names are full of them.
_MARKUP = re.compile(r"[\\`*\[\]|~$]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])|^[#+=-]|#$")


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Line:
    text: str
    tone: Tone = "plain"


@dataclass(frozen=True)
class Table:
    headers: Sequence[str]
    rows: Sequence[Sequence[object]]
    text_columns: int = 1  # the rest hold figures, and align right


Block = Heading | Line | Table


def terminal_lines(blocks: Iterable[Block]) -> Iterator[Line]:
    previous: Block | None = None
    for block in blocks:
        if previous and (not isinstance(block, Line) or isinstance(previous, Table)):
            yield Line("")
        if isinstance(block, Table):
            yield from map(Line, _aligned(block))
        else:
            yield Line(flat(block.text), block.tone if isinstance(block, Line) else "strong")
        previous = block


def as_text(blocks: Iterable[Block]) -> str:
    return "\n".join(line.text for line in terminal_lines(blocks))


def as_markdown(blocks: Iterable[Block]) -> str:
    return "\n\n".join(map(_markdown, blocks)) + "\n"


def _aligned(table: Table) -> Iterator[str]:
    rows = [[flat(cell) for cell in row] for row in (table.headers, *table.rows)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        sides = ["<" if index < table.text_columns else ">" for index in range(len(row))]
        yield "  ".join(f"{cell:{side}{width}}" for cell, side, width in zip(row, sides, widths, strict=True)).rstrip()


def _markdown(block: Block) -> str:
    if isinstance(block, Heading):
        return f"## {_escaped(block.text)}"
    if isinstance(block, Line):
        return _escaped(block.text) if block.tone == "plain" else f"**{_escaped(block.text)}**"
    rule = ["---" if index < block.text_columns else "---:" for index in range(len(block.headers))]
    header, *rows = ([_escaped(cell) for cell in row] for row in (block.headers, *block.rows))
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))


def flat(value: object) -> str:
    return " ".join(printable(str(value)).split())


def _escaped(value: object) -> str:
    return html.escape(_MARKUP.sub(r"\\\g<0>", flat(value)), quote=False)
