"""Putting acceptance lists into a task's file, and leaving the rest of it as its author wrote it."""

import codecs
import contextlib
import re
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import tomlkit
import yaml

from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.files import Unquoted, Written, map_leaves, parse_yaml, read_text, write_atomic
from pytest_agentbench.core.text import canonical

Lists = Mapping[str, Sequence[str]]
_SECTION = "acceptance_criteria"


class _Dumper(yaml.SafeDumper):
    def represent_str(self, data: str) -> yaml.ScalarNode:
        looks_numeric = re.fullmatch(r"[-+.\deE]+", data)  # a commit's ID may
        style = "|" if "\n" in data else "'" if looks_numeric else None
        return self.represent_scalar(
            "tag:yaml.org,2002:str", data, '"' if re.search("[\x85\u2028\u2029]", data) else style
        )

    def represent_unquoted(self, data: Written | Unquoted) -> yaml.ScalarNode:
        return self.represent_scalar(self.resolve(yaml.ScalarNode, str(data), (True, False)), str(data))


_Dumper.add_representer(str, _Dumper.represent_str)
_Dumper.add_representer(Unquoted, _Dumper.represent_unquoted)
_Dumper.add_multi_representer(Written, _Dumper.represent_unquoted)


def as_yaml(document: Mapping[str, Any]) -> str:
    return yaml.dump(dict(document), Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1 << 20)


def write_lists(path: Path, lists: Lists) -> None:
    old, text = path.read_bytes(), read_text(path).removesuffix("\n") + "\n"
    new = (_in_toml if path.suffix == ".toml" else _in_yaml)(text, lists, path)
    mark = codecs.BOM_UTF8 * old.startswith(codecs.BOM_UTF8)
    write_atomic(path, mark + new.replace("\n", "\r\n" if b"\r\n" in old else "\n").encode())


def _amended(document: dict[str, Any], lists: Lists) -> tuple[str, dict[str, Any]]:
    """The section's key as the file spells it, and what the file should hold."""
    key = next((key for key in document if canonical(str(key)) == _SECTION), _SECTION)
    kept = {name: value for name, value in (document.get(key) or {}).items() if canonical(str(name)) not in lists}
    return key, document | {key: {name: list(tests) for name, tests in lists.items()} | kept}


def _in_yaml(text: str, lists: Lists, path: Path) -> str:
    key, wanted = _amended(parse_yaml(text, str(path)), lists)
    section = as_yaml({key: wanted[key]})
    found = re.search(rf"^{re.escape(key)}[ \t]*:.*\n(?:(?:#.*\n|\n)*+[ \t].*\n)*+", text, re.MULTILINE)
    new = text[: found.start()] + section + text[found.end() :] if found else text + section
    with contextlib.suppress(SetupError):
        if parse_yaml(new, str(path)) == wanted:
            return new
    heading = re.findall(r"\A(?:#.*\n|\n)*", text)[0]  # such as a licence
    return str(heading + as_yaml(map_leaves(wanted, lambda leaf: leaf)))  # a copy, which has no aliases


def _in_toml(text: str, lists: Lists, path: Path) -> str:
    key, wanted = _amended(tomllib.loads(text), lists)
    with contextlib.suppress(ValueError):
        document = tomlkit.parse(text)
        section = document.setdefault(key, {})
        for respelt in [name for name in section if name not in wanted[key]]:
            del section[respelt]
        for name, tests in lists.items():
            section[name] = tomlkit.item(list(tests)).multiline(bool(tests))
        if tomllib.loads(new := document.as_string()) == wanted:
            return new
    raise SetupError(f"{path} cannot be amended. Write its lists as `fail_to_pass = []` under a line [{_SECTION}].")
