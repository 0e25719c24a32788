"""The commands that help to prepare a run: `doctor`, `download`, `params` and `profile`."""

import argparse
import ast
import contextlib
import inspect
import textwrap
from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from pydantic.fields import FieldInfo

from pytest_agentbench.benchmarks.base import BUILT_IN, AnyBenchmark, Benchmark
from pytest_agentbench.benchmarks.planning import check_shared_keys
from pytest_agentbench.cli.common import add_flags, benchmarks_named, load_config, make_benchmarks, say
from pytest_agentbench.core.config import Config, Options, load_variants, naming
from pytest_agentbench.core.errors import AgentbenchError, DataMissing, SetupError
from pytest_agentbench.core.files import read_text
from pytest_agentbench.core.ledger import Ledger
from pytest_agentbench.core.records import PlannedTask
from pytest_agentbench.core.resuming import Served
from pytest_agentbench.core.sections import ModelOptions, SandboxOptions
from pytest_agentbench.core.settings import DEFINING, OPERATIONAL, Settings, SuiteSettings
from pytest_agentbench.core.text import count, one_line, printable, some
from pytest_agentbench.models.checks import Diagnosis
from pytest_agentbench.models.messages import Reply
from pytest_agentbench.profiles.registry import FAMILIES, family_named
from pytest_agentbench.report.estimates import Forecasts

DEFAULT_BENCHMARKS = ["osworld-g", "androidworld", "android-bench"]
PATIENCE_SECONDS = 5.0


# agentbench doctor


def add_doctor_arguments(parser: argparse.ArgumentParser) -> None:
    default = f"default: those in the config file, else {', '.join(DEFAULT_BENCHMARKS)}"
    parser.add_argument("names", nargs="*", metavar="BENCHMARK", help=default)
    parser.add_argument("--bench", action="append", default=[], help=argparse.SUPPRESS)
    add_flags(parser, "model", repeatable=True)
    add_flags(parser, "base-url", "protocol", "api-key-env", "model-param")
    add_flags(parser, "param", "config", "agent", "sandbox", "demo", "data", "runs", "baseline")


def run_doctor(args: argparse.Namespace) -> int:
    variants, doctor = load_variants(vars(args), Path.cwd()), Doctor()
    in_file = dict.fromkeys(name for config in variants for name, _ in config.sections)
    names = [*args.names, *args.bench] or list(filter(_is_found, in_file)) or DEFAULT_BENCHMARKS
    benches: list[AnyBenchmark] = []
    with contextlib.ExitStack() as stack:
        for config in map(_with_short_patience, variants):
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
    """Runs the checks that a benchmark needs, prints a line for each, and counts the failures."""

    def __init__(self) -> None:
        self.failures = 0
        self._models: dict[Hashable, bool] = {}  # whether each model works, so that it is checked only once
        self._served: list[Served] = []

    def examine(self, bench: AnyBenchmark) -> None:
        print(f"{bench.suite} ({bench.variant})" if bench.variant else bench.suite)
        model_works = not bench.choice.needs_model or self._model_works(bench)
        if bench.choice.needs_model and model_works and bench.choice.has_agent:
            model_works = self._check("a run's request", lambda: _check_reply(bench.agent.sample_request()))
        has_data = self._check("data", lambda: f"{count(len(bench.tasks), 'task')} selected")
        passed = [self._check(name, check) for name, check in bench.all_checks().items() if has_data or name != "data"]
        if has_data and all(passed) and not bench.demo:
            passed.append(self._check("tasks", lambda: _tasks_left_out(bench)))
        can_diagnose = has_data and (passed[:1] != [False] or not bench.choice.has_agent)
        for name, diagnosis in bench.diagnoses().items() if can_diagnose else ():
            if all(passed) and (model_works or name != "coordinates"):
                self._check(name, diagnosis)
            else:
                _print_check("skip", name, "needs the checks above")
        if has_data and (estimate := _estimate(bench)):
            _print_check("note", "estimate", estimate)

    def _model_works(self, bench: AnyBenchmark) -> bool:
        model = bench.variant, bench.config.options.model.protocol or bench.protocol, bool(bench.own_fixtures)
        if model in self._models:
            _print_check("ok" if self._models[model] else "skip", "model", "as above")
            return self._models[model]
        self._models[model] = False
        key_check = "key" if bench.choice.model_name else "model"  # with no model's name, that is what fails
        if self._check("key", lambda: Diagnosis(bench.model).key(), failing_as=key_check):
            diagnosis = Diagnosis(bench.model)
            answers = self._check("endpoint", lambda: self._endpoint(bench, diagnosis))
            self._models[model] = answers and self._takes_images(bench, diagnosis)
        return self._models[model]

    def _takes_images(self, bench: AnyBenchmark, diagnosis: Diagnosis) -> bool:
        """Check image input. A user's own benchmark may send no images, so there a failure is only a note."""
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


def _with_short_patience(config: Config) -> Config:
    """Shorten the wait for the model, since the doctor should report an outage and not sit it out."""
    model = config.options.model
    model = model.model_copy(update={"patience": min(model.patience, PATIENCE_SECONDS)})
    return replace(config, options=config.options.model_copy(update={"model": model}))


def _estimate(bench: AnyBenchmark) -> str | None:
    options, tasks = bench.config.options, [PlannedTask(task.id, cluster=task.cluster) for task in bench.tasks]
    forecasts = Forecasts([options.baseline], Path.cwd())
    earlier = forecasts.closest(bench.suite, bench.choice.agent_name, bench.choice.model_name)
    at_once = 1 if type(bench).predict is Benchmark.predict else options.concurrency
    return earlier and earlier.describe(tasks, [task.id for task in tasks] * options.runs, at_once)


def _tasks_left_out(bench: AnyBenchmark) -> str:
    left_out = bench.left_out
    return f"a run leaves out {some(left_out)}" if left_out else "none has to be left out"


def _check_reply(reply: Reply | None) -> str:
    if reply and reply.truncated:
        raise SetupError("the output limit cut the reply off. Raise it: --bench-model-param max_tokens=N.")
    return "answered, with the run's own prompt, tools and parameters"


def _print_check(state: str, name: str, text: str) -> None:
    print(f"  {state:<5} {name}: {one_line(text, 800)}", flush=True)


# agentbench download


def add_download_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("names", nargs="+", metavar="BENCHMARK", help=f"{', '.join(BUILT_IN)}, or your own")
    add_flags(parser, "data", "param", "config")


def run_download(args: argparse.Namespace) -> int:
    config = load_config(args)
    for bench in make_benchmarks(args.names, config, Ledger(say)):
        print(f"{bench.suite}: {count(len(bench.all_tasks), 'task')} ready (data folder: {config.data})")
        for note in bench.notes:
            say(f"Note: {note}")
    return 0


# agentbench params


class _Setting(NamedTuple):
    name: str
    default: str
    must_match: str  # what a run with another value cannot do: resume, compare, or neither
    meaning: str


def add_params_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("names", nargs="*", metavar="SUITE", help="a name or a test file (default: config keys)")
    parser.add_argument("--markdown", action="store_true", help="print tables")


def run_params(args: argparse.Namespace) -> int:
    suites: list[type[Settings]] = [bench.settings_class for name in args.names for bench in benchmarks_named(name)]
    # Settings are grouped by the class that declares them, so that shared ones appear once.
    sections: dict[type, dict[str, _Setting]] = {SuiteSettings: {}} if suites else {}
    for kind in suites or [Options, ModelOptions, SandboxOptions]:
        for name, field in kind.model_fields.items():
            owners = [base for base in kind.__mro__ if name in inspect.get_annotations(base)]
            text = field.description or next(filter(None, (_docstrings(base).get(name) for base in owners)), "")
            setting = _Setting(name, _default(field), _must_match(field), " ".join(text.split()))
            sections.setdefault(owners[0], {})[name] = setting
    blocks = []
    for owner, rows in sections.items():
        title = (owner.__doc__ or owner.__name__).strip().splitlines()[0].partition(". ")[0].removesuffix(".")
        lines = (_table if args.markdown else _listing)(title, list(rows.values()), bool(suites))
        blocks.append("\n".join(map(printable, lines)))
    print(*blocks, sep="\n\n")
    return 0


@cache
def _docstrings(owner: type) -> dict[str, str]:
    """Each field's docstring. pydantic could read them, but then every run would pay for parsing the source."""
    found = {}
    with contextlib.suppress(OSError, TypeError, SyntaxError):  # a class that was made at run time has no source
        definition = ast.parse(textwrap.dedent(inspect.getsource(owner))).body[0]
        for pair in pairwise(ast.iter_child_nodes(definition)):
            match pair:
                case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                    found[name] = text
    return found


def _default(field: FieldInfo) -> str:
    """The field's default as --bench-param would take it, or an empty string if it has none."""
    match value := "required" if field.is_required() else field.get_default(call_default_factory=True):
        case bool():
            return str(value).lower()
        case float():
            return str(value).removesuffix(".0")
        case list() | tuple():
            return ",".join(map(str, value))
    return "" if value in (None, {}) or isinstance(value, Settings) else " ".join(str(value).split())


def _must_match(field: FieldInfo) -> str:
    return "" if OPERATIONAL in field.metadata else "resume, compare" if DEFINING in field.metadata else "resume"


def _listing(title: str, settings: list[_Setting], of_suite: bool) -> Iterator[str]:
    yield title
    for name, default, must_match, meaning in settings:
        line = f"  {name} = {default}" if default else f"  {name}"
        role = f"must match to {must_match}" if must_match else "a resume may change it"
        yield f"{line}  ({role})" if of_suite else line
        yield from textwrap.wrap(meaning, 100, initial_indent=" " * 6, subsequent_indent=" " * 6)


def _table(title: str, settings: list[_Setting], of_suite: bool) -> Iterator[str]:
    def row(name: str, default: str, must_match: str, meaning: str) -> str:
        cells = [name, default, must_match, meaning] if of_suite else [name, default, meaning]
        return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"

    yield from (f"## {title}", "", row("Name", "Default", "Must match to", "Meaning"))
    yield "|---" * (4 if of_suite else 3) + "|"
    yield from (row(f"`{name}`", default and f"`{default}`", *rest) for name, default, *rest in settings)


# agentbench profile


def add_profile_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar="NAME", help="a model family (default: list them)")


def run_profile(args: argparse.Namespace) -> int:
    try:
        print(read_text(FAMILIES[family_named(args.name)]).rstrip() if args.name else "\n".join(FAMILIES))
    except ValueError as problem:
        raise SetupError(str(problem)) from None
    return 0
