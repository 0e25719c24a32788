"""A page from its template, with its style and script inside it and a policy that allows no others."""

import base64
import functools
import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from pytest_agentbench.core.text import printable
from pytest_agentbench.report.wording import percent, span

ASSETS = Path(__file__).with_name("assets")


def render(template: str, assets: Sequence[str], allowed: str = "", /, **values: Any) -> bytes:
    """`assets` are the page's scripts, and any styles that it has besides page.css. `allowed` adds to its policy."""
    style, script = (_joined(["page.css", *assets], suffix) for suffix in (".css", ".js"))
    values |= {"style": Markup(style), "script": Markup(script), "policy": allowed + _policy(style, script)}
    return _environment().get_template(template).render(**values, percent=percent, span=span).encode()


def embedded(json_text: str) -> Markup:
    """Escape every `<` in JSON, so that no text can end the script element that holds it."""
    return Markup(json_text.replace("<", "\\u003c"))


@functools.cache
def _environment() -> Environment:
    return Environment(
        loader=FileSystemLoader(ASSETS), autoescape=True, undefined=StrictUndefined, finalize=_shown, optimized=False
    )


def _policy(style: str, script: str) -> str:
    """The content security policy: only this page's style and script apply, and no string can become markup."""
    return (
        f"default-src 'none'; img-src 'self' file: data:; style-src {_hash(style)}; "
        f"script-src {_hash(script)} 'strict-dynamic'; "
        "base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'; trusted-types bundles"
    )


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def _joined(names: Sequence[str], suffix: str) -> str:
    return "".join((ASSETS / name).read_text(encoding="utf-8") for name in names if name.endswith(suffix))


def _shown(value: object) -> object:
    return printable(value) if type(value) is str else value
