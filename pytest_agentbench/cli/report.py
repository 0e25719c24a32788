"""`agentbench report`: the report of a stored run, or of the shards of one."""

import argparse
import contextlib
from dataclasses import replace
from pathlib import Path

from pytest_agentbench.cli.common import add_flags, as_json, say
from pytest_agentbench.core.config import Options
from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.files import write_atomic
from pytest_agentbench.core.folder import RunFolder
from pytest_agentbench.report.document import as_markdown, as_text
from pytest_agentbench.report.gates import Gates
from pytest_agentbench.report.junit import has_decisions, junit_xml, read_junit
from pytest_agentbench.report.loading import load_runs
from pytest_agentbench.report.metrics import Metrics, metrics_document
from pytest_agentbench.report.runs import SuiteRun
from pytest_agentbench.report.summary import summary


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", nargs="*", type=Path, metavar="PATH", help="run folders or junit files (default: the latest run)")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print the metrics.json document")
    form.add_argument("--markdown", action="store_true", help="print summary.md")
    add("--out", type=Path, metavar="DIR", help="also write the report files here, with the images that they show")
    add("--jenkins", type=Path, metavar="FILE", help="also write a junit file that Jenkins' strict schema accepts")
    add_flags(parser, "fail-under", "baseline")


def run(args: argparse.Namespace) -> int:
    options = Options.parse({"fail_under": args.fail_under, "baseline": args.baseline}, "Bad option")
    paths = args.paths or [RunFolder.latest(Path.cwd()).path]
    inputs = {path.resolve() for path in paths}
    if args.out:
        _check_out(RunFolder(args.out), inputs)
    if args.jenkins and args.jenkins == (home := RunFolder(args.jenkins.parent)).junit and home.manifest.exists():
        _check_out(home, inputs, "--jenkins")
    runs = load_runs(paths)
    for replaced in filter(None, [args.out and RunFolder(args.out).junit, args.jenkins]):
        runs = _with_decisions_in(replaced, runs)
    gates = Gates(options.fail_under, options.baseline, [run.plan for run in runs])
    document = metrics_document(runs)
    if args.out:
        _write(RunFolder(args.out), runs, document)
    if args.jenkins:
        write_atomic(args.jenkins, junit_xml(runs, strict=True))
    print(as_json(document) if args.json else (as_markdown if args.markdown else as_text)(summary(document)))
    verdicts = gates.judge(runs, document)
    for verdict in verdicts:
        say(str(verdict))
    return int(not all(verdict.passed for verdict in verdicts))


def _check_out(out: RunFolder, inputs: set[Path], flag: str = "--out") -> None:
    if out.manifest.exists():
        if inputs != {out.path.resolve()}:
            raise SetupError(f"{out.path} holds another run, whose reports would be replaced. Choose another {flag}.")
    elif inputs & {out.path.resolve(), out.junit.resolve()}:
        raise SetupError(f"A junit.xml written to {out.path} would replace or hide the input. Choose another --out.")


def _with_decisions_in(junit: Path, runs: list[SuiteRun]) -> list[SuiteRun]:
    """Keep what was decided in a file that is about to be replaced, since it may be recorded nowhere else."""
    with contextlib.suppress(OSError, SetupError):
        for earlier in read_junit(junit) if has_decisions(junit) else ():
            runs = [run.with_decisions_of(earlier) for run in runs]
    return runs


def _write(out: RunFolder, runs: list[SuiteRun], document: Metrics) -> None:
    from pytest_agentbench.report.writing import write_report_files  # brings Jinja

    plans = out.read_manifest()[1] if out.manifest.exists() else {}
    if any(plan.shard for plan in plans.values()):  # a shard's own files go on describing that shard alone
        runs = [replace(run, plan=plans.get(run.plan.suite, run.plan)) for run in runs]
        document = metrics_document(runs)
    write_report_files(out.path, runs, document, copy_images=True)
