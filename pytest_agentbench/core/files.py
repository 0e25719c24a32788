"""Reading the files that users write, within stated limits, and writing files atomically."""

import contextlib
import json
import os
import re
import threading
from collections.abc import Callable
from io import FileIO
from pathlib import Path
from typing import Any

import yaml

from pytest_agentbench.core.errors import SetupError

MIB = 1 << 20
MAX_JSON_BYTES = 128 * MIB
MAX_TEXT_BYTES = 16 * MIB
MAX_YAML_DEPTH = 64
MAX_YAML_NODES = 500_000
# Digits grouped as in 16_384 are not in YAML 1.2, but can only be a number.
_INTEGER = re.compile(r"[-+]?([0-9]{1,100}|[0-9]{1,3}(_[0-9]{3}){1,9})")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]{1,100}(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_CONSTANTS = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
# Text in YAML 1.2, though its writer may have meant a switch or a number: off, None, 0,7, 1 000, 70%.
_UNCLEAR = re.compile(r"(?i:yes|no|on|off|true|false|null)[,;]?|None|[-+\u2212]?[.,]?\d[\d\s.,_']*[%;]?")
_PLAIN = "!plain"  # our tag for a value with no quotes
_LIBRARIES = (Path(threading.__file__).parent, Path(__file__).parents[1])  # the standard one, and this one


def from_folder(folder: Path, given: str | Path) -> Path:
    """Resolve a path that a user wrote: expand `~`, and take a relative one from `folder`."""
    return folder / os.path.expanduser(given)  # noqa: PTH111 - pathlib's raises for an unknown user


def is_installed(file: Path) -> bool:
    """Whether the file belongs to a library, and not to the user."""
    return bool({"site-packages", "dist-packages"} & {*file.parts}) or any(map(file.is_relative_to, _LIBRARIES))


def map_leaves(tree: Any, change: Callable[[Any], Any]) -> Any:
    """Copy parsed JSON or YAML, with `change` applied to each value that is not a mapping or a list."""
    if isinstance(tree, dict):
        return {key: map_leaves(item, change) for key, item in tree.items()}
    if isinstance(tree, list):
        return [map_leaves(item, change) for item in tree]
    return change(tree)


def read_bytes(path: Path, limit: int) -> bytes:
    try:
        size = path.stat().st_size
        with path.open("rb") as file:
            # A pipe or a device reports no size.
            data = b"" if size > limit else file.read((size or limit) + 1)
    except OSError as problem:
        raise SetupError(f"Cannot read {path}: {problem.strerror}. Check the path.") from None
    if max(size, len(data)) > limit:
        raise SetupError(f"{path} is larger than the limit of {limit / MIB:g} MiB. Check that it is the right file.")
    return data


def read_text(path: Path, limit: int = MAX_TEXT_BYTES) -> str:
    try:
        return read_bytes(path, limit).decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError:
        raise SetupError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_bytes(path, MAX_JSON_BYTES), object_pairs_hook=without_repeats)
    except RecursionError:
        raise SetupError(f"{path} is nested too deeply to be read. Check that it is the right file.") from None
    except ValueError as problem:
        raise SetupError(f"{path} is not valid JSON: {problem}. Correct or replace the file.") from None


def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if mapping.setdefault(key, value) is not value and mapping[key] != value:
            raise ValueError(f"the key {key!r} is given twice in one object")
    return mapping


def read_yaml(path: Path) -> Any:
    return parse_yaml(read_bytes(path, MAX_TEXT_BYTES), str(path))


def parse_yaml(source: bytes | str, origin: str) -> Any:
    """Read YAML by the core schema of version 1.2, in which `off` and dates are text, and `010` is ten."""
    try:
        _check_yaml_size(source)
        return yaml.load(source, _Loader)
    except yaml.MarkedYAMLError as problem:
        # Not str(problem): that quotes the line, which may hold a key.
        line = f", line {problem.problem_mark.line + 1}" if problem.problem_mark else ""
        has_odd_space = re.search("^ *\t|:\xa0", os.fsdecode(source), re.MULTILINE)
        advice = "Replace its tabs and no-break spaces with spaces." if has_odd_space else "Correct it."
        raise SetupError(f"{origin}{line} is not valid YAML: {problem.problem}. {advice}") from None
    except yaml.reader.ReaderError:
        raise SetupError(f"{origin} is not UTF-8 text, or holds control characters. Save it as UTF-8.") from None
    except (ValueError, LookupError, AttributeError) as problem:  # what PyYAML's tagged scalars raise
        raise SetupError(f"{origin} cannot be read: {problem}. Correct it.") from None


class Written:
    """A YAML number that remembers its spelling, so that a setting which takes text gets 010 or 4.10 as written."""

    text: str

    def __str__(self) -> str:
        return self.text


class _Integer(Written, int):
    pass


class _Float(Written, float):
    pass


class Unquoted(str):
    """A YAML string that had no quotes, and so may have been meant as a number or a boolean."""


def plain_value(text: str) -> Any:
    """What `text` means in YAML when it has no quotes."""
    if text in _CONSTANTS:
        return _CONSTANTS[text]
    if (number := _number(text)) is None:
        return Unquoted(text) if _UNCLEAR.fullmatch(text) else text
    if str(number) == text:
        return number
    written = _Integer(number) if isinstance(number, int) else _Float(number)
    written.text = text
    return written


def _number(text: str) -> float | None:
    if _INTEGER.fullmatch(text):
        return int(text)
    if re.fullmatch(r"0o[0-7]{1,100}|0x[0-9a-fA-F]{1,100}", text):
        return int(text, 0)
    if re.fullmatch(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)", text):
        return float(text.replace(".", ""))
    if not _FLOAT.fullmatch(text):
        return None
    value = float(text)
    is_a_count = "e" in text.lower() and value.is_integer() and abs(value) < 1e15  # as in max_tokens: 1e3
    return int(value) if is_a_count else value


class _Loader(yaml.CSafeLoader):
    """libyaml's parser, with `plain_value` in place of PyYAML's rules, which are those of YAML 1.1."""

    def resolve(self, kind: Any, value: Any, implicit: Any) -> str:
        is_plain = kind is yaml.ScalarNode and implicit[0] and value != "<<"
        return _PLAIN if is_plain else super().resolve(kind, value, implicit)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, value in node.value if isinstance(node, yaml.MappingNode) else ():
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"{key.value!r} is given twice", problem_mark=key.start_mark)
                if node.flow_style and (value.tag, value.value) == (_PLAIN, ""):
                    _check_lone_key(key)
                seen.add(key.value)
                key.tag = "tag:yaml.org,2002:str"  # a name stays as it is written, even 4.10 or true
        return super().construct_mapping(node, deep)


_Loader.add_constructor(_PLAIN, lambda _, node: plain_value(node.value))


def _check_lone_key(key: yaml.ScalarNode) -> None:
    """Refuse the slips that YAML reads as a key with no value: {a: 0,7} has the key 7, and {a:1} the key a:1."""
    if _FLOAT.fullmatch(key.value):
        problem = "between braces a comma ends a value, so a number must look like 0.7 or 4096"
        raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
    if not key.style and re.search("[:=]", key.value):
        problem = "a key needs a colon and a space before its value"
        raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)


def _check_yaml_size(source: bytes | str) -> None:
    """Refuse YAML that is too deep or large before loading it: libyaml recurses, and aliases multiply a file."""
    total = 0
    sizes: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    for event in yaml.parse(source, yaml.CSafeLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, total))
            sizes[event.anchor] = MAX_YAML_NODES  # an alias to a node that is still open never ends
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = opened.pop()
            sizes[anchor] = total - start
        total += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if len(opened) > MAX_YAML_DEPTH:
            raise ValueError(f"it is nested more than {MAX_YAML_DEPTH} levels deep")
        if total > MAX_YAML_NODES:
            raise ValueError(f"it expands to more than {MAX_YAML_NODES:,} values")


def write_all(file: FileIO, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[file.write(rest) :]


def write_atomic(path: Path, data: bytes) -> None:
    """Write a file so that readers see the old one or the new one, whenever the process is killed."""
    folder = os.path.dirname(path) or "."  # noqa: PTH120 - pathlib would take longer than the writing
    draft = f"{folder}{os.sep}.{os.getpid()}-{threading.get_ident()}.tmp"
    try:
        try:
            file = FileIO(draft, "w")
        except FileNotFoundError:
            os.makedirs(folder, exist_ok=True)  # noqa: PTH103
            file = FileIO(draft, "w")
        with file:
            write_all(file, data)
        os.replace(draft, path)  # noqa: PTH105
    except BaseException as problem:
        with contextlib.suppress(OSError):
            Path(draft).unlink()
        if isinstance(problem, OSError):
            problem.filename = path
        raise
