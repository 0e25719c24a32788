"""`agentbench rescore`: a new run from the stored replies of a grounding run, with no model call."""

import argparse
import contextlib
from pathlib import Path

from pytest_agentbench.benchmarks.agent import OUT_OF_TIME
from pytest_agentbench.benchmarks.grounding.offline import Rescorer
from pytest_agentbench.cli.common import add_flags, say
from pytest_agentbench.core.attempt import Attempt, agent_identity
from pytest_agentbench.core.config import parse_pairs
from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.events import Finished
from pytest_agentbench.core.files import read_json
from pytest_agentbench.core.folder import RunFolder, RunState
from pytest_agentbench.core.ledger import Ledger
from pytest_agentbench.core.records import Result
from pytest_agentbench.core.review import is_serious, keeping_serious
from pytest_agentbench.core.text import count
from pytest_agentbench.core.trajectory import ModelCalls, stored_calls
from pytest_agentbench.report.document import as_text
from pytest_agentbench.report.summary import summary
from pytest_agentbench.report.writing import seal_and_report


def add_rescore_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run_folder", type=Path, metavar="RUN", help="the folder of a grounding run")
    parser.add_argument("--profile", metavar="NAME", help="the profile to read the replies with (default: the run's)")
    add_flags(parser, "param", "out")


def run_rescore(args: argparse.Namespace) -> int:
    source = RunFolder(args.run_folder)
    if not source.manifest.exists() and (source.junit.exists() or source.path.is_file()):
        raise SetupError(
            f"{source.path} has scores but no replies. Give the folder of a run, or of each shard in turn."
        )
    _, plans = source.read_manifest()
    changes = parse_pairs(args.param, "--param") | ({"agent_profile": args.profile} if args.profile else {})
    grounding = [plan for plan in plans.values() if "agent_profile" in plan.setup] or list(plans.values())
    rescorers = [Rescorer(plan, changes) for plan in grounding]
    for rescorer, plan in zip(rescorers, grounding, strict=True):
        rescorer.plan.flags = keeping_serious(rescorer.plan.flags, plan.flags)
    journal, decided = RunState.read(source, plans=()), 0  # each result is read below, with its details
    with contextlib.closing(Ledger(say)) as ledger:
        ledger.open([rescorer.plan for rescorer in rescorers], Path(args.out) if args.out else None, Path.cwd())
        for rescorer in rescorers:
            for key in rescorer.plan.attempts():
                if old := source.read_result(key):
                    _carry_over(old, source, rescorer, ledger)
                    decided += bool(old.review and old.review.decisions)
                else:
                    ledger.state.inherit(journal.result(key))  # it may have cost something all the same
        print(as_text(summary(seal_and_report(ledger))))
    if decided:
        print(f"\nThese are new results, so what was decided in review on {count(decided, 'attempt')} does not apply.")
    print(f"\nNew run: {ledger.folder.path}")
    return 0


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
