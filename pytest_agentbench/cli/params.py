"""`agentbench params`: the settings classes, as their own source describes them."""

import argparse
import ast
import contextlib
import inspect
import textwrap
from collections.abc import Iterator
from functools import cache
from itertools import pairwise

from pydantic.fields import FieldInfo

from pytest_agentbench.cli.common import benchmarks_named
from pytest_agentbench.core.config import Options
from pytest_agentbench.core.sections import ModelOptions, SandboxOptions
from pytest_agentbench.core.settings import DEFINING, OPERATIONAL, Settings, SuiteSettings
from pytest_agentbench.core.text import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("names", nargs="*", metavar="SUITE", help="a name or a test file (default: config keys)")
    parser.add_argument("--markdown", action="store_true", help="print tables")


def run(args: argparse.Namespace) -> int:
    suites: list[type[Settings]] = [bench.settings_class for name in args.names for bench in benchmarks_named(name)]
    # By the class that declares them, so that shared ones appear once.
    sections: dict[type, dict[str, list[str]]] = {SuiteSettings: {}} if suites else {}
    for kind in suites or [Options, ModelOptions, SandboxOptions]:
        for name, field in kind.model_fields.items():
            owners = [base for base in kind.__mro__ if name in inspect.get_annotations(base)]
            text = field.description or next(filter(None, (_docstrings(base).get(name) for base in owners)), "")
            row = [name, _default(field), _must_match(field) if suites else "", " ".join(text.split())]
            sections.setdefault(owners[0], {})[name] = row
    blocks = []
    for owner, rows in sections.items():
        title = (owner.__doc__ or owner.__name__).strip().splitlines()[0].partition(". ")[0].removesuffix(".")
        lines = (_table if args.markdown else _listing)(title, list(rows.values()), bool(suites))
        blocks.append("\n".join(map(printable, lines)))
    print(*blocks, sep="\n\n")
    return 0


@cache
def _docstrings(owner: type) -> dict[str, str]:
    """The string after each field. Read here, and not by pydantic, so that no run pays for parsing the source."""
    found = {}
    with contextlib.suppress(OSError, TypeError, SyntaxError):  # a class that was made at run time has no source
        definition = ast.parse(textwrap.dedent(inspect.getsource(owner))).body[0]
        for pair in pairwise(ast.iter_child_nodes(definition)):
            match pair:
                case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                    found[name] = text
    return found


def _default(field: FieldInfo) -> str:
    """The field's default as --bench-param would take it, or an empty string if it has none."""
    match value := "required" if field.is_required() else field.get_default(call_default_factory=True):
        case bool():
            return str(value).lower()
        case float():
            return str(value).removesuffix(".0")
        case list() | tuple():
            return ",".join(map(str, value))
    return "" if value in (None, {}) or isinstance(value, Settings) else " ".join(str(value).split())


def _must_match(field: FieldInfo) -> str:
    return "" if OPERATIONAL in field.metadata else "resume, compare" if DEFINING in field.metadata else "resume"


def _listing(title: str, rows: list[list[str]], has_roles: bool) -> Iterator[str]:
    yield title
    for name, default, must_match, text in rows:
        role = f"  (must match to {must_match})" if must_match else "  (a resume may change it)" * has_roles
        yield f"  {name}{' = ' * bool(default)}{default}{role}"
        yield from textwrap.wrap(text, 100, initial_indent=" " * 6, subsequent_indent=" " * 6)


def _table(title: str, rows: list[list[str]], has_roles: bool) -> Iterator[str]:
    yield from (f"## {title}", "", f"| Name | Default |{' Must match to |' * has_roles} Meaning |")
    yield "|---" * (3 + has_roles) + "|"
    for name, default, must_match, text in rows:
        cells = [f"`{name}`", default and f"`{default}`", *[must_match] * has_roles, text]
        yield "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"
