"""What a request must not ask of the provider: to reach the web for a container that may not, or to hide its cost."""

import json
import re
from collections.abc import Iterator
from typing import Any

from pytest_agentbench.core.text import one_line
from pytest_agentbench.models.messages import Json

# Tools that the program runs itself. Any other kind runs on the provider's side, and may have a network there.
_OWN_TOOL = re.compile(
    r"function|custom|namespace|shell|local_shell|apply_patch|(bash|text_editor|computer|memory|tool_search)(_\w+)?"
)
_REACHING_FIELD = re.compile(r".*(search|web|ground|plugin|mcp).*|models|fallbacks|preset|prompt|container")
_DATA = re.compile(r"args|input|response|parameters|\w*schema")  # objects that the provider only hands to the model
_MEDIA = re.compile(r"\w*(audio|data|file|image|source|video)s?")
_PROMPTS = ("input", "instructions", "system")
_URL = re.compile(r"\s*([a-z][a-z0-9+.-]{0,20}:[/\\]|https?:)", re.IGNORECASE)


class Forbidden(Exception):
    """The gateway will not forward this request. The message says why."""


def read_body(body: bytes) -> Json:
    """Parse a request. A name that comes twice is refused, since the provider might read the other one."""

    def mapping(pairs: list[tuple[str, Any]]) -> Json:
        if len(fields := dict(pairs)) < len(pairs):
            raise Forbidden("a field is given twice")
        return fields

    try:
        fields = json.loads(body.decode(), object_pairs_hook=mapping)
    except (ValueError, RecursionError):
        fields = None
    if not isinstance(fields, dict):
        raise Forbidden("the body is not a JSON object in UTF-8")
    if len(set(map(_plain, fields))) < len(fields):
        raise Forbidden("a field is given twice")
    return fields


def screen(fields: Json, *, is_online: bool) -> None:
    """Raise `Forbidden` for a request that may not be sent. `is_online` says that the container has the web anyway."""
    for name, value in fields.items():
        if _plain(name) == "background" and value:
            raise Forbidden("a background response cannot be metered")
        if _is_a_url(value) and name not in _PROMPTS:  # some proxies would send the key there
            raise Forbidden(f"the field {_shown(name)} names another server")
        if value not in (None, False, []) and not is_online and _REACHING_FIELD.fullmatch(_plain(name)):
            raise Forbidden(f"the field {_shown(name)} could reach the web or another model")
    for name, value in () if is_online else _fields_within(fields):
        if isinstance(value, str) and _is_a_link(_plain(name), value):
            raise Forbidden(f"the provider would fetch the URL in {_shown(name)}")
        if isinstance(value, dict) and _plain(name) == "tools":
            _check_tool(value)


def _fields_within(body: Json) -> Iterator[tuple[str, Any]]:
    """Every field and item at any depth, apart from schemas and the arguments and results of calls."""
    left = list(body.items())
    while left:
        yield (field := left.pop())
        name, value = field
        if isinstance(value, list):
            left += ((name, item) for item in value)
        elif isinstance(value, dict):
            left += (item for item in value.items() if not (isinstance(item[1], dict) and _is_data(item[0])))


def _check_tool(tool: Json) -> None:
    if len(fields := {_plain(name): value for name, value in tool.items()}) < len(tool):
        raise Forbidden("a field is given twice")
    environment = fields.get("environment")
    is_hosted = isinstance(environment, dict) and environment.get("type") != "local"
    if kind := fields.get("type"):
        is_own = isinstance(kind, str) and _OWN_TOOL.fullmatch(kind) and not is_hosted
    else:  # Anthropic's plain tools have no type, and Google names a tool's kind by its one field
        kind, is_own = ", ".join(fields), "inputschema" in fields or fields.keys() == {"functiondeclarations"}
    if not is_own:
        raise Forbidden(f"the tool {_shown(kind)} runs on the provider's side")


def _is_a_link(name: str, value: str) -> bool:
    if name.endswith(("url", "uri", "urls")):
        return not value.startswith("data:")
    return _is_a_url(value) and bool(_MEDIA.fullmatch(name))


def _is_a_url(value: object) -> bool:
    return isinstance(value, str) and bool(_URL.match(value))


def _is_data(name: str) -> bool:
    return bool(_DATA.fullmatch(_plain(name)))


def _plain(name: str) -> str:
    """Google takes a name in snake or camel case, and servers written in Go take any letter case."""
    return name.casefold().replace("_", "")


def _shown(value: object) -> str:
    return one_line(str(value), 60)
