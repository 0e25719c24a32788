"""The `agentbench` command: picks the subcommand, and turns errors into messages and exit codes.

A subcommand NAME is two functions, `add_NAME_arguments(parser)` and `run_NAME(args) -> int`. Only its own module is
imported, to keep start-up short.
"""

import argparse
import gc
import io
import signal
import sys
from importlib import import_module
from importlib.metadata import version

from pytest_agentbench.core.errors import AgentbenchError
from pytest_agentbench.core.text import printable

COMMANDS = {  # the module and the help text of each
    "report": ("reports", "print the report of a run, or merge the shards of one"),
    "compare": ("reports", "rank runs, and say which are better than which"),
    "export": ("export", "write episodes as chat-format JSON Lines, or attempts as CSV"),
    "review": ("reports", "list the passes that await review, or accept or reject one"),
    "rescore": ("rescore", "score a run's stored replies or patches again, without its agent"),
    "params": ("preparing", "print a suite's parameters, or the keys of the config file"),
    "profile": ("preparing", "print a built-in model profile, to copy and change"),
    "doctor": ("preparing", "check the key, endpoint, Docker or cluster, devices and data"),
    "task": ("authoring", "make validated coding tasks from the commits of your own repository"),
    "validate": ("authoring", "check that coding tasks fail without their solution and pass with it"),
    "import": ("importing", "make a run of grounding predictions, or of Android Bench's own result folders"),
    "download": ("preparing", "fetch datasets ahead of time"),
    "images": ("containers", "build the images of coding tasks, push them to a registry, or remove them"),
    "cleanup": ("containers", "remove the containers that runs left behind"),
}
USAGE_ERROR, INTERRUPTED, BROKEN_PIPE = 2, 130, 141
YOUNG_OBJECTS = 10_000  # between garbage collections. At Python's own 700, they slow the imports and large reports


def parse(words: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="agentbench", description="Benchmarks run with `pytest --bench NAME`.")
    parser.add_argument("--version", action="version", version=version("pytest-agentbench"))
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, (module_name, summary) in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if words[:1] == [name]:
            module = import_module(f"{__package__}.{module_name}")
            getattr(module, f"add_{name}_arguments")(command)
            command.set_defaults(run=getattr(module, f"run_{name}"))
            return command.parse_intermixed_args(words[1:])  # so that TASK may follow an option
    return parser.parse_args(words)


def main(argv: list[str] | None = None) -> int:
    thresholds = gc.get_threshold()
    gc.set_threshold(YOUNG_OBJECTS)
    try:
        return _run(parse(sys.argv[1:] if argv is None else argv))
    finally:
        gc.set_threshold(*thresholds)


def _run(args: argparse.Namespace) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return int(args.run(args))
    except AgentbenchError as problem:
        message = str(problem)
    except BrokenPipeError:
        return BROKEN_PIPE  # not 0: a gate may have been about to fail
    except OSError as problem:
        message = f"{problem.filename or 'A file'}: {problem.strerror or problem}. Check the path and the disk."
    except KeyboardInterrupt:
        return INTERRUPTED
    print(f"agentbench: {printable(message)}", file=sys.stderr)
    return USAGE_ERROR
