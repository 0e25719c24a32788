"""TOML files, within stated limits."""

import re
import tomllib
from pathlib import Path
from typing import Any

from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.files import MIB, read_text

MAX_TOML_BYTES = 4 * MIB
MAX_KEY_PARTS = 32

# tomllib's time and memory grow with the square of a dotted key's length.
_PART = r"""(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')"""
_LONG_KEY = re.compile(rf"(?:^|[{{,])[ \t\[]*+(?:{_PART}[ \t]*+\.[ \t]*+){{{MAX_KEY_PARTS}}}", re.MULTILINE)


def read_toml(path: Path) -> dict[str, Any]:
    text = read_text(path, MAX_TOML_BYTES)
    if _LONG_KEY.search(text):
        raise SetupError(f"{path} has a key of more than {MAX_KEY_PARTS} parts. Check that it is the right file.")
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise SetupError(f"{path} is nested too deeply to be read. Check that it is the right file.") from None
    except ValueError as problem:
        raise SetupError(f"{path} is not valid TOML: {problem}. Correct it.") from None
