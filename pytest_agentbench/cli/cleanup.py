"""`agentbench cleanup`: remove the containers and networks that runs left behind, and no others."""

import argparse
import contextlib
from pathlib import Path

from pytest_agentbench.benchmarks.backends import backend_outside_a_run
from pytest_agentbench.cli.common import add_flags, say
from pytest_agentbench.core.config import Source
from pytest_agentbench.core.errors import InfraError
from pytest_agentbench.core.text import one_line
from pytest_agentbench.runtime.containers import Backend, ownership

_REMOVED_BY = {"kept": "--kept", "in use": "--all", "on another host": "--all"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--kept", action="store_true", help="also those kept for inspection, and images of unscored work")
    add("--all", action="store_true", help="also kept ones, those of live runs and of other hosts")
    add("--dry-run", action="store_true", help="only say what would be removed")
    add("--sudo", action="store_true", help="reach the engine through `sudo -n docker`")
    add_flags(parser, "sandbox", "config")


def run(args: argparse.Namespace) -> int:
    source = Source.read(args.config, cwd := Path.cwd(), cwd)
    with contextlib.closing(backend_outside_a_run(args.sandbox, source, cwd, sudo=args.sudo)) as engine:
        scope = ownership.scope()
        found = [item for item in engine.leftovers() if item.is_ours and scope in ("", item.labels[ownership.SCOPE])]
        if not found:
            print("Nothing to remove.")
        return int(not all([_handle(engine, item, args) for item in found]))  # noqa: C419 - go on after a failure


def _handle(engine: Backend, item: ownership.Owned, args: argparse.Namespace) -> bool:
    state, purpose = item.state, one_line(item.labels[ownership.PURPOSE], 80)
    described = f"{item.kind} {item.name} ({', '.join(filter(None, [purpose, state]))})"
    if not (state == "abandoned" or args.all or (state == "kept" and args.kept)):
        print(f"Left {described}; {_REMOVED_BY[state]} removes it")
    elif args.dry_run:
        print(f"Would remove {described}")
    else:
        try:
            engine.remove(item.kind, item.name)
        except InfraError as problem:
            say(str(problem))
            return False
        print(f"Removed {described}")
    return True
