"""Picks the command. Each is the module of its name, with `add_arguments(parser)` and `run(args) -> int`."""

import argparse
import io
import signal
import sys
from importlib import import_module
from importlib.metadata import version

from pytest_agentbench.core.errors import AgentbenchError
from pytest_agentbench.core.text import printable

COMMANDS = {
    "report": "print the report of a run, or merge the shards of one",
    "compare": "rank runs, and say which are better than which",
    "export": "write episodes as chat-format JSON Lines, or attempts as CSV",
    "review": "list the passes that await review, or accept or reject one",
    "rescore": "read a grounding run's stored replies again, under another profile",
    "params": "print a suite's parameters, or the keys of the config file",
    "profile": "print a built-in model profile, to copy and change",
    "doctor": "check the key, endpoint, Docker or cluster, devices and data",
    "task": "make validated coding tasks from the commits of your own repository",
    "validate": "check that coding tasks fail without their solution and pass with it",
    "import": "make a run of grounding predictions, or of Android Bench's own result folders",
    "download": "fetch datasets ahead of time",
    "images": "build the images of coding tasks, push them to a registry, or remove them",
    "cleanup": "remove the containers that runs left behind",
}
USAGE_ERROR, INTERRUPTED, BROKEN_PIPE = 2, 130, 141


def parse(words: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="agentbench", description="Benchmarks run with `pytest --bench NAME`.")
    parser.add_argument("--version", action="version", version=version("pytest-agentbench"))
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if words[:1] == [name]:
            module = import_module(f"{__package__}.{name}{'_' if name == 'import' else ''}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
            return command.parse_intermixed_args(words[1:])  # so that TASK may follow an option
    return parser.parse_args(words)


def main(argv: list[str] | None = None) -> int:
    args = parse(sys.argv[1:] if argv is None else argv)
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
