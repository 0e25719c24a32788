"""`agentbench doctor`: everything that a run needs, checked before it costs anything much."""

import argparse
import contextlib
from collections.abc import Callable, Hashable
from dataclasses import replace
from pathlib import Path

from pytest_agentbench.benchmarks.base import AnyBenchmark
from pytest_agentbench.benchmarks.planning import check_shared_keys
from pytest_agentbench.cli.common import add_flags, benchmarks_named, make_benchmarks, say
from pytest_agentbench.core.config import Config, load_variants, naming
from pytest_agentbench.core.errors import AgentbenchError, DataMissing, SetupError
from pytest_agentbench.core.ledger import Ledger
from pytest_agentbench.core.resuming import Served
from pytest_agentbench.core.text import count, one_line, some
from pytest_agentbench.models.diagnosis import Diagnosis
from pytest_agentbench.models.messages import Reply

DEFAULT_BENCHMARKS = ["osworld-g", "androidworld", "android-bench"]
PATIENCE_SECONDS = 5.0


def add_arguments(parser: argparse.ArgumentParser) -> None:
    default = f"default: those in the config file, else {', '.join(DEFAULT_BENCHMARKS)}"
    parser.add_argument("names", nargs="*", metavar="BENCHMARK", help=default)
    parser.add_argument("--bench", action="append", default=[], help=argparse.SUPPRESS)
    add_flags(parser, "model", repeatable=True)
    add_flags(parser, "base-url", "protocol", "api-key-env", "model-param")
    add_flags(parser, "param", "config", "agent", "sandbox", "demo", "data")


def run(args: argparse.Namespace) -> int:
    variants, doctor = load_variants(vars(args), Path.cwd()), Doctor()
    in_file = dict.fromkeys(name for config in variants for name, _ in config.sections)
    names = [*args.names, *args.bench] or list(filter(_is_found, in_file)) or DEFAULT_BENCHMARKS
    benches: list[AnyBenchmark] = []
    with contextlib.ExitStack() as stack:
        for config in map(_impatient, variants):
            with naming(config.variant):
                ledger = stack.enter_context(contextlib.closing(Ledger(say)))
                made = make_benchmarks(names, config, ledger, offline=True)
                benches += [stack.enter_context(contextlib.closing(bench)) for bench in made]
        check_shared_keys(benches)
        for bench in benches:
            with contextlib.closing(bench):
                doctor.examine(bench)
    print(f"\n{count(doctor.failures, 'check')} failed." if doctor.failures else "\nAll checks passed.")
    return int(doctor.failures > 0)


class Doctor:
    def __init__(self) -> None:
        self.failures = 0
        self._models: dict[Hashable, bool] = {}  # whether the model works, by what was asked of it
        self._served: list[Served] = []

    def examine(self, bench: AnyBenchmark) -> None:
        print(f"{bench.suite} ({bench.variant})" if bench.variant else bench.suite)
        model_works = not bench.choice.needs_model or self._model_works(bench)
        if bench.choice.needs_model and model_works and bench.choice.has_agent:
            model_works = self._check("a run's request", lambda: _described(bench.agent.sample_request()))
        has_data = self._check("data", lambda: f"{count(len(bench.tasks), 'task')} selected")
        passed = [self._check(name, check) for name, check in bench.all_checks().items() if has_data or name != "data"]
        if has_data and all(passed) and not bench.demo:
            passed.append(self._check("tasks", lambda: _runnable(bench)))
        can_diagnose = has_data and (passed[:1] != [False] or not bench.choice.has_agent)
        for name, diagnosis in bench.diagnoses().items() if can_diagnose else ():
            if all(passed) and (model_works or name != "coordinates"):
                self._check(name, diagnosis)
            else:
                _print_check("skip", name, "needs the checks above")

    def _model_works(self, bench: AnyBenchmark) -> bool:
        model = bench.variant, bench.config.options.model.protocol or bench.protocol, bool(bench.own_fixtures)
        if model in self._models:
            _print_check("ok" if self._models[model] else "skip", "model", "as above")
        elif self._check(
            "key", lambda: Diagnosis(bench.model).key(), failing_as=None if bench.choice.model_name else "model"
        ):
            diagnosis = Diagnosis(bench.model)
            answers = self._check("endpoint", lambda: self._endpoint(bench, diagnosis))
            self._models[model] = answers and self._takes_images(bench, diagnosis)
        return self._models.setdefault(model, False)

    def _takes_images(self, bench: AnyBenchmark, diagnosis: Diagnosis) -> bool:
        """Only a benchmark with agents of its own is known to send images. For any other, a failure is a note."""
        if bench.own_fixtures:
            return self._check("image input", diagnosis.image_input)
        try:
            _print_check("ok", "image input", diagnosis.image_input())
        except AgentbenchError as problem:
            _print_check("note", "image input", f"this matters only if your benchmark sends images. {problem}")
        return True

    def _endpoint(self, bench: AnyBenchmark, diagnosis: Diagnosis) -> str:
        found = diagnosis.endpoint()
        if diagnosis.served_model:
            served = Served(bench.variant, bench.model.endpoint.base_url, bench.model.name, diagnosis.served_model)
            if clash := served.clash_with(self._served):
                raise SetupError(clash)
            self._served.append(served)
        return found

    def _check(self, name: str, check: Callable[[], str], failing_as: str | None = None) -> bool:
        try:
            _print_check("ok", name, check())
            return True
        except DataMissing as problem:
            _print_check("later", name, f"{problem} A run would download it.")
        except AgentbenchError as problem:
            self.failures += 1
            _print_check("FAIL", failing_as or name, str(problem))
        return False


def _is_found(name: str) -> bool:
    """Whether a benchmark is here, saying so if not. A config file may be shared with other projects."""
    try:
        return bool(benchmarks_named(name))
    except SetupError as problem:
        _print_check("skip", name, str(problem))
        return False


def _impatient(config: Config) -> Config:
    """Shorten the wait for the model. Here a service that is down is a finding, and nothing to wait for."""
    model = config.options.model
    model = model.model_copy(update={"patience": min(model.patience, PATIENCE_SECONDS)})
    return replace(config, options=config.options.model_copy(update={"model": model}))


def _runnable(bench: AnyBenchmark) -> str:
    left_out = bench.left_out
    return f"a run leaves out {some(left_out)}" if left_out else "none has to be left out"


def _described(reply: Reply | None) -> str:
    if reply and reply.truncated:
        raise SetupError("the output limit cut the reply off. Raise it: --bench-model-param max_tokens=N.")
    return "answered, with the run's own prompt, tools and parameters"


def _print_check(state: str, name: str, text: str) -> None:
    print(f"  {state:<5} {name}: {one_line(text, 800)}", flush=True)
