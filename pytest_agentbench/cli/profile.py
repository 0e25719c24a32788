"""`agentbench profile`: print a built-in profile, to be copied and changed."""

import argparse

from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.files import read_text
from pytest_agentbench.profiles.registry import FAMILIES, family_named


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar="NAME", help="a model family (default: list them)")


def run(args: argparse.Namespace) -> int:
    try:
        print(read_text(FAMILIES[family_named(args.name)]).rstrip() if args.name else "\n".join(FAMILIES))
    except ValueError as problem:
        raise SetupError(str(problem)) from None
    return 0
