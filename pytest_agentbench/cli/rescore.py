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
    state = RunState.read(source, grounding)
    with contextlib.closing(Ledger(say)) as ledger:
        ledger.open([rescorer.plan for rescorer in rescorers], Path(args.out) if args.out else None, Path.cwd())
        for rescorer in rescorers:
            for key in rescorer.plan.attempts():
                _carry_over(state.result(key), source, rescorer, ledger)
        print(as_text(summary(seal_and_report(ledger))))
    if decided := sum(bool(one.review and one.review.decisions) for one in state.results.values()):
        print(f"\nThese are new results, so what was decided in review on {count(decided, 'attempt')} does not apply.")
    print(f"\nNew run: {ledger.folder.path}")
    return 0


def _carry_over(totals: Result, source: RunFolder, rescorer: Rescorer, ledger: Ledger) -> None:
    """Put one attempt in the new run: scored again if it has an answer, and otherwise as it was."""
    key, setup = totals.key, rescorer.plan.setup
    old = source.read_result(key)
    has_answer = old and old.scored and old.status != OUT_OF_TIME
    attempt = Attempt(key, ledger.run, agent_identity(setup["agent"], setup["model"])) if has_answer else None
    ledger.state.inherit(totals)  # after the start, which would count this usage as abandoned
    if old and attempt:
        attempt.trajectory.calls = _model_calls(source.attempt_path(key) / "trajectory.json")
        attempt.flags |= {name for name in old.flags if is_serious(name, rescorer.plan.flags)}
        try:
            rescorer.rescore(old, attempt)
        except (LookupError, TypeError):
            raise SetupError(f"The result of {key.task} in {source.path} has lost its reply or target.") from None
    elif old:
        ledger.emit(Finished(old.key, old))


def _model_calls(trajectory: Path) -> ModelCalls:
    with contextlib.suppress(SetupError, LookupError, TypeError, AttributeError):  # scoring works without them
        return ModelCalls(stored_calls(read_json(trajectory)))
    return ModelCalls()
