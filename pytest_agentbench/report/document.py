"""The building blocks of every report, and how they are written as text, Markdown, LaTeX or CSV.

Each format escapes its content, so that no task or model can inject markup, a command or a formula.
"""

import csv
import html
import io
import json
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Literal

from pytest_agentbench.core.text import count, one_line, printable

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


# Text and Markdown


def terminal_lines(blocks: Iterable[Block]) -> Iterator[Line]:
    previous: Block | None = None
    for block in blocks:
        if previous and (not isinstance(block, Line) or isinstance(previous, Table)):
            yield Line("")
        if isinstance(block, Table):
            yield from map(Line, _aligned(block))
        else:
            yield Line(_flat(block.text), block.tone if isinstance(block, Line) else "strong")
        previous = block


def as_text(blocks: Iterable[Block]) -> str:
    return "\n".join(line.text for line in terminal_lines(blocks))


def as_markdown(blocks: Iterable[Block]) -> str:
    return "\n\n".join(map(_markdown, blocks)) + "\n"


def _aligned(table: Table) -> Iterator[str]:
    rows = [[_flat(cell) for cell in row] for row in (table.headers, *table.rows)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        sides = ["<" if index < table.text_columns else ">" for index in range(len(row))]
        yield "  ".join(f"{cell:{side}{width}}" for cell, side, width in zip(row, sides, widths, strict=True)).rstrip()


def _markdown(block: Block) -> str:
    if isinstance(block, Heading):
        return f"## {_markdown_escaped(block.text)}"
    if isinstance(block, Line):
        return _markdown_escaped(block.text) if block.tone == "plain" else f"**{_markdown_escaped(block.text)}**"
    rule = ["---" if index < block.text_columns else "---:" for index in range(len(block.headers))]
    header, *rows = ([_markdown_escaped(cell) for cell in row] for row in (block.headers, *block.rows))
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))


def _flat(value: object) -> str:
    return " ".join(printable(str(value)).split())


def _markdown_escaped(value: object) -> str:
    return html.escape(_MARKUP.sub(r"\\\g<0>", _flat(value)), quote=False)


# LaTeX, in ASCII only

MOST_ROWS, MOST_COLUMNS, LONGEST_CELL = 40, 10, 120  # of one tabular, which must fit a page
LONGEST_LINE = 1500  # TeX limits the length of a line of its input, and the width of a word
_LATEX_OPENING = r"""\documentclass{article}
\usepackage{graphicx}
\addtolength{\textwidth}{4cm}\addtolength{\oddsidemargin}{-2cm}
\setlength{\parindent}{0pt}\setlength{\parskip}{1ex}\raggedright
\newcommand{\fitted}[1]{\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{#1}}
\begin{document}"""
_LATEX_SIGNS = {
    **{sign: rf"\{sign}" for sign in "#%&_{}"},
    **{sign: f"{{{sign}}}" for sign in "[]*"},  # after a row's end, these would be its options
    "$": r"{\char36}",  # \$ needs a font that a small installation has only as a bitmap
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\`{}",
    '"': r"\texttt{\char34}",
    "\N{EN DASH}": "--",
    "\N{EM DASH}": "---",
}
_LATEX_ACCENTS = dict(
    zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327", "`'^~=u.\"rHvc", strict=True)
)


def as_latex(blocks: Iterable[Block]) -> str:
    parts = (part for block in blocks for part in _latex_parts(block))
    return "\n\n".join([_LATEX_OPENING, *parts, "\\end{document}\n"])


def _latex_parts(block: Block) -> Iterator[str]:
    if isinstance(block, Heading):
        yield rf"\section*{{{_latex_text(block.text, LONGEST_CELL)}}}"
    elif isinstance(block, Line):
        text = _latex_text(block.text, LONGEST_LINE)
        yield text if block.tone == "plain" else rf"\textbf{{{text}}}"
    else:
        for start in range(1, max(len(block.headers), 2), MOST_COLUMNS):
            columns = [0, *range(start, min(start + MOST_COLUMNS, len(block.headers)))]
            for first in range(0, len(block.rows), MOST_ROWS):
                yield _tabular(block, columns, block.rows[first : first + MOST_ROWS])


def _tabular(table: Table, columns: Sequence[int], rows: Sequence[Sequence[object]]) -> str:
    sides = "".join("l" if column < table.text_columns else "r" for column in columns)
    header, *body = (
        " & ".join(_latex_text(row[column], LONGEST_CELL) for column in columns) + r" \\"
        for row in (table.headers, *rows)
    )
    lines = [rf"\begin{{tabular}}{{{sides}}}", r"\hline", header, r"\hline", *body, r"\hline", r"\end{tabular}%"]
    return "\n".join([r"\fitted{%", *lines, "}"])


def _latex_text(value: object, room: int) -> str:
    """Escape text, and cut it so that it prints as at most `room` characters."""
    text = _flat(value)
    for index, character in enumerate(text):
        if (room := room - (8 if _latex_character(character).startswith("(U+") else 1)) < 0:
            return _latex_escaped(text[:index]) + "..."
    return _latex_escaped(text)


def _latex_escaped(value: object) -> str:
    text = re.sub("-(?=-)", "-\0", unicodedata.normalize("NFC", _flat(value)))  # two hyphens would print as a dash
    return "".join(map(_latex_character, text)).replace("\0", "{}")


def _latex_character(character: str) -> str:
    """Escape one character. One that pdflatex's fonts lack would stop it, so it is written as its code point."""
    if character in _LATEX_SIGNS or character.isascii():
        return _LATEX_SIGNS.get(character, character)
    letter, *accents = list(unicodedata.normalize("NFD", character))
    if letter.isascii() and letter.isalpha() and len(accents) == 1 and accents[0] in _LATEX_ACCENTS:
        return rf"\{_LATEX_ACCENTS[accents[0]]}{{{letter}}}"
    return f"(U+{ord(character):04X})"


# CSV

# In many locales a spreadsheet starts a new cell at a semicolon, and takes the full-width signs for the plain ones.
_FORMULA = re.compile(r"""(?:^|(?<=;))(?=[\s"\ufeff\u200b]{0,20}[=+\-@\uff1d\uff0b\uff0d\uff20])""")


def as_csv(rows: Sequence[Mapping[str, object]], first: Sequence[str] = ()) -> str:
    """Write rows as CSV, with the columns in `first` before any others. An unknown value is an empty cell."""
    names = list(dict.fromkeys([*first, *(name for row in rows for name in row)]))
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow(map(_csv_cell, names))
    writer.writerows([_csv_cell(row.get(name)) for name in names] for row in rows)
    return text.getvalue()


def _csv_cell(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    return value if value is None or isinstance(value, int | float) else _FORMULA.sub("'", _flat(value))


# Settings and figures in words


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
    """Whole cents; below ten cents, three significant digits, and never an exponent."""
    return f"${amount:,.2f}" if amount >= 0.0995 or not amount else f"${Decimal(f'{amount:.3g}'):f}"
