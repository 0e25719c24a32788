"""`agentbench rescore`: a new run from a grounding run's stored replies or a coding run's stored changes."""

import argparse
import contextlib
import threading
from pathlib import Path

from pytest_agentbench.benchmarks.agent import OUT_OF_TIME
from pytest_agentbench.benchmarks.coding.authoring.lists import in_parallel
from pytest_agentbench.benchmarks.coding.rescoring import CodingRescorer
from pytest_agentbench.benchmarks.grounding.offline import Rescorer
from pytest_agentbench.cli.authoring import positive
from pytest_agentbench.cli.common import add_flags, say
from pytest_agentbench.core.attempt import Attempt, agent_identity
from pytest_agentbench.core.config import parse_pairs
from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.events import Finished
from pytest_agentbench.core.experiment import variants_in
from pytest_agentbench.core.files import read_json
from pytest_agentbench.core.folder import RunFolder, RunState
from pytest_agentbench.core.ledger import Ledger
from pytest_agentbench.core.records import Key, Plan, Result
from pytest_agentbench.core.review import is_serious, keeping_serious
from pytest_agentbench.core.text import count, some
from pytest_agentbench.core.trajectory import ModelCalls, stored_calls
from pytest_agentbench.report.document import as_text
from pytest_agentbench.report.summary import summary
from pytest_agentbench.report.writing import seal_and_report

_CODING_FLAGS = ("param", "config", "sandbox", "data")
_CODING_SUITES = ("android-bench", "harbor")


def add_rescore_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run_folder", type=Path, metavar="RUN", help="the folder of a grounding or a coding run")
    parser.add_argument("--profile", metavar="NAME", help="the profile to read the replies with (default: the run's)")
    parser.add_argument("-n", type=positive, default=1, metavar="WORKERS", help="verify this many changes at once")
    add_flags(parser, *_CODING_FLAGS, "out")


def run_rescore(args: argparse.Namespace) -> int:
    source = RunFolder(args.run_folder)
    if not source.manifest.exists() and (source.junit.exists() or source.path.is_file()):
        raise SetupError(
            f"{source.path} has scores but no replies. Give the folder of a run, or of each shard in turn."
        )
    if variants := variants_in(source):
        raise SetupError(
            f"{source.path} is an experiment. Rescore each of its runs, such as {source.path / min(variants)}."
        )
    _, plans = source.read_manifest()
    grounding = [plan for plan in plans.values() if "agent_profile" in plan.setup]
    coding = [plan for plan in plans.values() if plan.suite.removesuffix("-practice") in _CODING_SUITES]
    with contextlib.closing(Ledger(say)) as ledger:
        if coding and not grounding:
            _verify_again(source, coding, ledger, args)
        else:
            _read_again(source, grounding or list(plans.values()), ledger, args)
        print(as_text(summary(seal_and_report(ledger))))
    stored = (source.read_result(key) for plan in ledger.plans.values() for key in plan.attempts())
    if decided := sum(bool(old and old.review and old.review.decisions) for old in stored):
        print(f"\nThese are new results, so what was decided in review on {count(decided, 'attempt')} does not apply.")
    print(f"\nNew run: {ledger.folder.path}")
    return 0


def _verify_again(source: RunFolder, plans: list[Plan], ledger: Ledger, args: argparse.Namespace) -> None:
    if args.profile:
        raise SetupError("--profile reads a grounding run's replies, and this is a coding run. Leave it out.")
    flags, journal = {name: getattr(args, name) for name in _CODING_FLAGS}, RunState.read(source, plans=())
    with contextlib.ExitStack() as benches:
        rescorers = {plan.suite: CodingRescorer(source, plan, flags, ledger) for plan in plans}
        for rescorer in rescorers.values():
            benches.callback(rescorer.bench.close)
            rescorer.bench.engine.check()
        ledger.open(
            [rescorer.plan for rescorer in rescorers.values()], Path(args.out) if args.out else None, Path.cwd()
        )
        kept: list[Key] = []

        def rescore(key: Key) -> None:
            say(f"Verifying {key.task}, attempt {key.attempt}")
            if not rescorers[key.suite].rescore(source.read_result(key) or journal.result(key)):
                kept.append(key)

        in_parallel(args.n, rescore, (key for plan in plans for key in plan.attempts()), threading.Lock())
    for plan in ledger.plans.values():
        if tasks := [key.task for key in kept if key.suite == plan.suite]:
            named = some(sorted(set(tasks)))
            plan.notes.append(
                f"Not verified again, for lack of a stored change: {count(len(tasks), 'attempt')} at {named}."
            )


def _read_again(source: RunFolder, plans: list[Plan], ledger: Ledger, args: argparse.Namespace) -> None:
    changes = parse_pairs(args.param, "--param") | ({"agent_profile": args.profile} if args.profile else {})
    rescorers = [Rescorer(plan, changes) for plan in plans]
    for rescorer, plan in zip(rescorers, plans, strict=True):
        rescorer.plan.flags = keeping_serious(rescorer.plan.flags, plan.flags)
    journal = RunState.read(source, plans=())  # each result is read below, with its details
    ledger.open([rescorer.plan for rescorer in rescorers], Path(args.out) if args.out else None, Path.cwd())
    for rescorer in rescorers:
        for key in rescorer.plan.attempts():
            if old := source.read_result(key):
                _carry_over(old, source, rescorer, ledger)
            else:
                ledger.state.inherit(journal.result(key))  # it may have cost something all the same


def _carry_over(old: Result, source: RunFolder, rescorer: Rescorer, ledger: Ledger) -> None:
    """Put one result in the new run: scored again if it has an answer, and otherwise as it was."""
    key, setup = old.key, rescorer.plan.setup
    if not old.scored or old.status == OUT_OF_TIME:
        ledger.state.inherit(old)
        ledger.emit(Finished(key, old))
        return
    attempt = Attempt(key, ledger.run, agent_identity(setup["agent"], setup["model"]))
    ledger.state.inherit(old)  # after the start, which would count this usage as abandoned
    attempt.trajectory.calls = _model_calls(source.attempt_path(key) / "trajectory.json")
    attempt.flags |= {name for name in old.flags if is_serious(name, rescorer.plan.flags)}
    try:
        rescorer.rescore(old, attempt)
    except (LookupError, TypeError):
        raise SetupError(f"The result of {key.task} in {source.path} has lost its reply or target.") from None


def _model_calls(trajectory: Path) -> ModelCalls:
    with contextlib.suppress(SetupError, LookupError, TypeError, AttributeError):  # scoring works without them
        return ModelCalls(stored_calls(read_json(trajectory)))
    return ModelCalls()
