"""What several commands share: pytest's `--bench-*` options, and benchmarks built from them."""

import argparse
import sys
from pathlib import Path
from typing import Any

from pytest_agentbench.benchmarks.base import BUILT_IN, AnyBenchmark, built_in
from pytest_agentbench.core.config import Config
from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.flags import FLAGS, Once
from pytest_agentbench.core.ledger import Ledger
from pytest_agentbench.core.records import to_json
from pytest_agentbench.core.text import canonical, printable, some, suggest


def add_flags(parser: argparse.ArgumentParser, *names: str, repeatable: bool = False) -> None:
    """Add some of pytest's options. Each works with or without `bench-`, so that a pytest command can be reused."""
    for name in names:
        attributes: dict[str, Any] = {"action": "append" if repeatable else Once} | FLAGS[name]
        parser.add_argument(f"--{name}", f"--bench-{name}", **attributes)


def say(text: str) -> None:
    """Print progress or a warning. It goes to stderr, so that the command's output can be piped."""
    print(printable(text), file=sys.stderr, flush=True)


def as_json(document: object) -> str:
    """Format JSON for printing. `##` is written with an escape, so that a CI log finds no command in it."""
    return to_json(document, 1).replace("##", r"#\u0023")


def load_config(args: argparse.Namespace) -> Config:
    return Config.load(vars(args), Path.cwd())


def benchmarks_named(name: str) -> list[type[AnyBenchmark]]:
    """Find a built-in benchmark, one of the user's that pytest would collect, or all of those in a test file."""
    if kind := built_in(name):
        return [kind]
    from pytest_agentbench.plugin.launching import own_benchmarks

    is_file = name.endswith(".py")
    own, unreadable = own_benchmarks(name) if is_file else own_benchmarks()
    if found := [kind for kind in own if is_file or canonical(kind.name) == canonical(name)]:
        return found
    known = suggest(name, [*BUILT_IN, *(kind.name for kind in own)])
    advice = f"pytest cannot collect {some(unreadable)}." if unreadable else "For your own, you can give its test file."
    raise SetupError(f"Unknown benchmark {name!r}. {known} {advice}")


def make_benchmarks(names: list[str], config: Config, ledger: Ledger, *, offline: bool = False) -> list[AnyBenchmark]:
    kinds = [kind for name in names for kind in benchmarks_named(name)]
    config.check_names({kind.name: kind.settings_class for kind in kinds})
    return [kind(config, ledger.run, offline=offline) for kind in kinds]
