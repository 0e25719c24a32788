"""The `--bench-*` options, shared by pytest and the `agentbench` command. Every pytest run imports this."""

from typing import Any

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
    "max-cost": {"metavar": "USD", "help": "start no new attempt once this much is spent"},
}
