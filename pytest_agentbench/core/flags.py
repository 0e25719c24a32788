"""The `--bench-*` options, shared by pytest and the `agentbench` command. Every pytest run imports this."""

import argparse
from collections.abc import Sequence
from typing import Any

from pytest_agentbench.core.errors import SetupError

CONFIG_NAME = "agentbench.yaml"
BUILT_IN_NAMES = ("androidworld", "osworld-g", "android-bench", "harbor", "screenspot-v2", "screenspot-pro")
FLAGS: dict[str, dict[str, Any]] = {
    "model": {"metavar": "NAME", "help": "the model (default: $MODEL_NAME); repeat it to compare several"},
    "base-url": {"metavar": "URL", "help": "its endpoint (default: $MODEL_BASE_URL, else the provider's)"},
    "protocol": {"metavar": "NAME", "help": "openai-chat, openai-responses or anthropic (default: the profile's)"},
    "api-key-env": {"metavar": "VAR", "help": "the variable that holds the key (default: MODEL_API_KEY)"},
    "param": {"metavar": "KEY=VALUE", "action": "append", "help": "a suite parameter; SUITE.KEY aims at one suite"},
    "model-param": {"metavar": "KEY=VALUE", "action": "append", "help": "a field of the model request"},
    "config": {"metavar": "FILE", "help": "YAML settings (default: agentbench.yaml in the rootdir)"},
    "agent": {"metavar": "SPEC", "help": "oracle, noop, module:object or a named coding agent"},
    "sandbox": {"metavar": "NAME", "help": "where containers run: docker (the default), kubernetes or file.py:Class"},
    "demo": {"action": "store_true", "default": None, "help": "use the embedded practice tasks"},
    "validate": {"action": "store_true", "default": None, "help": "test coding tasks, unsolved and solved (runs: 3)"},
    "data": {"metavar": "DIR", "help": "the folder that holds datasets (default: the user's cache)"},
    "runs": {"metavar": "N", "help": "attempts per task (default: 1)"},
    "concurrency": {"metavar": "N", "help": "model calls in flight, for single-call suites (default: 16)"},
    "out": {"metavar": "DIR", "help": "the run folder (default: a new one under .agentbench/runs/)"},
    "resume": {"action": "store_true", "default": None, "help": "continue the run in --bench-out, else the latest"},
    "shard": {"metavar": "I/N", "help": "run the I-th of N shares of the tasks"},
    "fail-under": {"metavar": "PERCENT", "help": "exit 0 only if the run is complete and pass@1 is at least this"},
    "baseline": {"metavar": "RUN", "help": "exit 0 only if the run is complete and not significantly worse than RUN"},
    "margin": {"metavar": "POINTS", "help": "the largest drop from the baseline that is acceptable"},
    "stop-early": {
        "action": "store_true",
        "default": None,
        "help": "stop once the gate or the best variant is settled",
    },
    "max-cost": {"metavar": "USD", "help": "start no new attempt once this much is spent"},
}


class Once(argparse.Action):
    """Refuses an option that is given twice, where argparse would keep the last. Its message shows no value."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, value: Any, option: str | None = None) -> None:
        if getattr(namespace, self.dest) not in (self.default, value):
            raise argparse.ArgumentError(None, f"{option} is given twice, with different values. Keep one.")
        setattr(namespace, self.dest, value)


def models_in(*command_lines: Sequence[str]) -> list[str]:
    """The values of --bench-model in the last command line that has any. Other options may not be repeated.

    Command lines are judged apart, so that what is typed may replace a default in pytest's `addopts`.
    """
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False, fromfile_prefix_chars="@")
    for name in (name for name, attributes in FLAGS.items() if "action" not in attributes):
        parser.add_argument(f"--bench-{name}", action="append" if name == "model" else Once)
    models: list[str] = []
    for words in command_lines:
        try:
            models = parser.parse_known_args(words)[0].bench_model or models
        except argparse.ArgumentError as problem:
            raise SetupError(str(problem)) from None
    return models
