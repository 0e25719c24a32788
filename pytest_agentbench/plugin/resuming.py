"""The command that finishes a run. It works as it is printed, and shows no key."""

import os
import re
import shlex
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import pytest

from pytest_agentbench.core.config import MODEL_VARIABLES, Config, Source
from pytest_agentbench.core.secrets import is_secret_name
from pytest_agentbench.core.text import printable
from pytest_agentbench.models.endpoint import ANTHROPIC, GOOGLE, OPENAI
from pytest_agentbench.plugin.console import shown_path

_WITH_A_VALUE = ("-k", "-m", "--deselect")
_SELECTING_OPTION = re.compile(r"-[km]|--(deselect=|lf$|last-failed$)")
_PRIVATE_PREFIX = "agentbench-argument-"
_VARIABLES = pytest.StashKey[dict[str, str]]()


def selection(config: pytest.Config) -> list[str]:
    """The arguments by which pytest chooses among the attempts."""
    return [word for word, selects in _arguments(config) if selects]


def note_variables(config: pytest.Config, source: Source, variants: Sequence[Config]) -> None:
    """Note the variables from which the run took its options, since a new terminal will not have them."""
    names = [*MODEL_VARIABLES.values(), *source.variables(), "PYTEST_ADDOPTS"]
    urls = {one.options.model.base_url for one in variants if one.options.model.name or one.options.agent}
    for name in (provider.url_variable for provider in (OPENAI, ANTHROPIC, GOOGLE)):
        if None in urls or os.getenv(name) in urls:  # it gives the address, or lets the provider's key go there
            names.append(name)
    config.stash[_VARIABLES] = {name: os.environ[name] for name in names if os.getenv(name)}


def resume_command(config: pytest.Config, folder: Path, *, instead: list[str] | None, to_the_end: bool = False) -> str:
    """The command line that finishes this run. If this resume was narrowed, `instead` replaces its selection."""
    words = _resuming_words(config, folder, instead)
    return _command(config, [_shown(word) for word in words if not (to_the_end and word == "--bench-stop-early")])


def public_resume_command(config: pytest.Config, folder: Path, *, instead: list[str] | None = None) -> str | None:
    """The resume command for a page that may be published. None if an argument, or a URL's query, may hold a key."""
    words = _resuming_words(config, folder, instead)
    return _command(config, words) if all(map(_is_public, words)) else None


def _command(config: pytest.Config, words: list[str]) -> str:
    variables = [_assignment(name, value) for name, value in config.stash[_VARIABLES].items()]
    command = shlex.join([*_launcher(), *words])
    return " ".join(["env", *variables, command]) if variables else command


def _assignment(name: str, value: str) -> str:
    """Write `NAME=value` for the resume command. A value that may hold a key is left for the shell to supply."""
    if is_secret_name(name) or "\n" in value or not all(map(_is_public, [value, *value.split()])):
        return f'{name}="${{{name}:?}}"'
    return f"{name}={shlex.quote(value)}"


def _is_public(word: str) -> bool:
    is_others_option = word.startswith("--") and not word.startswith("--bench")
    if is_others_option and is_secret_name(word.partition("=")[0]):
        return False
    return _may_be_shown(word) and not re.search(r"://\S*\?", word)


def _resuming_words(config: pytest.Config, folder: Path, instead: list[str] | None) -> list[str]:
    words = [word for word, selects in _arguments(config) if not (selects and instead is not None)] + (instead or [])
    if config.option.maxfail:  # the failures that a resume replays would end it at once
        words.append("--maxfail=0")
    return [*words, f"--bench-out={shown_path(config, folder)}", "--bench-resume"]


def remove_private_arguments(config: pytest.Config) -> None:
    for word in map(str, config.invocation_params.args):
        if word.startswith(f"@{Path(tempfile.gettempdir(), _PRIVATE_PREFIX)}"):
            Path(word[1:]).unlink(missing_ok=True)


def _arguments(config: pytest.Config) -> Iterator[tuple[str, bool]]:
    """The arguments that a resume repeats, each with whether it is part of the selection."""
    given = iter(map(str, config.invocation_params.args))
    for word in given:
        if word == "--bench-out":
            next(given, None)
        elif word in _WITH_A_VALUE:
            yield from ((word, True), (next(given, ""), True))
        elif word not in ("--bench-resume", "--sw", "--stepwise") and not word.startswith("--bench-out="):
            yield word, word in config.option.file_or_dir or bool(_SELECTING_OPTION.match(word))


def _launcher() -> list[str]:
    """The words that start pytest as this run did. `pytest` may not be on the PATH, and `python -m` imports more."""
    program, *rest = [sys.executable, "-m", "pytest"] if sys.argv[0].endswith("__main__.py") else [sys.argv[0]]
    if Path(program).name not in ("pytest", "py.test") and not rest:  # an IDE's own runner
        program, rest = sys.executable, ["-m", "pytest"]
    on_path = shutil.which(Path(program).name)
    return [Path(program).name if on_path and Path(on_path).absolute() == Path(program).absolute() else program, *rest]


def _may_be_shown(word: str) -> bool:
    return printable(word) == word and not re.search(r"://[^/\s]*@", word)


def _shown(word: str) -> str:
    """The argument as it may be printed. One that may not goes in a private file, which pytest reads as `@file`."""
    if _may_be_shown(word) or len(word.splitlines()) > 1:
        return word
    handle, path = tempfile.mkstemp(prefix=_PRIVATE_PREFIX)
    with os.fdopen(handle, "wb") as file:
        file.write(os.fsencode(word))
    return f"@{path}"
