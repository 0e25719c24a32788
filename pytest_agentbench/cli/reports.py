"""The commands that read stored runs: `report`, `compare` and `review`."""

import argparse
import contextlib
import getpass
from dataclasses import replace
from pathlib import Path

from pytest_agentbench.cli.common import add_flags, as_json, say
from pytest_agentbench.core.config import Options
from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.experiment import variants_in
from pytest_agentbench.core.files import write_atomic
from pytest_agentbench.core.folder import RunFolder
from pytest_agentbench.core.records import Decision, now
from pytest_agentbench.core.text import one_line, printable
from pytest_agentbench.report.document import Line, as_latex, as_markdown, as_text
from pytest_agentbench.report.gates import Gates
from pytest_agentbench.report.html.attempts import SHARED_IMAGES
from pytest_agentbench.report.html.leaderboard_page import leaderboard_page
from pytest_agentbench.report.junit import has_decisions, junit_xml, read_junit
from pytest_agentbench.report.leaderboard import leaderboard_document
from pytest_agentbench.report.leaderboard_summary import leaderboard_summary
from pytest_agentbench.report.loading import load_runs, load_sides
from pytest_agentbench.report.metrics import Metrics, metrics_document
from pytest_agentbench.report.reviewing import MAX_LINE_CHARACTERS, MAX_REASON_CHARACTERS, decide, review_listing
from pytest_agentbench.report.runs import SuiteRun
from pytest_agentbench.report.summary import summary
from pytest_agentbench.report.writing import (
    leaderboard_csv,
    refresh_leaderboard,
    write_leaderboard,
    write_leaderboard_files,
    write_report_files,
)

# agentbench report


def add_report_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", nargs="*", type=Path, metavar="PATH", help="run folders or junit files (default: the latest run)")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print the metrics.json document")
    form.add_argument("--markdown", action="store_true", help="print summary.md")
    add("--out", type=Path, metavar="DIR", help="also write the report files here, with the images that they show")
    add("--jenkins", type=Path, metavar="FILE", help="also write a junit file that Jenkins' strict schema accepts")
    add_flags(parser, "fail-under", "baseline", "margin")


def run_report(args: argparse.Namespace) -> int:
    options = Options.parse({name: vars(args)[name] for name in ("fail_under", "baseline", "margin")}, "Bad option")
    paths = args.paths or [RunFolder.latest(Path.cwd()).path]
    inputs = {path.resolve() for path in paths}
    is_for_one_run = args.json or args.markdown or args.jenkins or options.baseline or options.fail_under is not None
    if len(paths) == 1 and (variants := _variants_of(paths[0])):
        if is_for_one_run or not args.out:
            raise SetupError(f"{paths[0]} is an experiment. Use `agentbench compare`, or name a run: {variants[0]}.")
        print(_write_experiment(variants, args.out))
        return 0
    if args.out:
        _check_out(RunFolder(args.out), inputs)
    if args.jenkins and args.jenkins == (home := RunFolder(args.jenkins.parent)).junit and home.manifest.exists():
        _check_out(home, inputs, "--jenkins")
    runs = load_runs(paths)
    for replaced in filter(None, [args.out and RunFolder(args.out).junit, args.jenkins]):
        runs = _with_decisions_in(replaced, runs)
    gates = Gates(options, options.baseline, [run.plan for run in runs])
    document = metrics_document(runs)
    if args.out:
        _write_report(RunFolder(args.out), runs, document)
    if args.jenkins:
        write_atomic(args.jenkins, junit_xml(runs, strict=True))
    verdicts = gates.judge(runs, document)
    if args.markdown:  # which is for a CI job's summary, where the gates' verdicts matter most
        print(as_markdown([*(Line(str(verdict), "strong") for verdict in verdicts), *summary(document)]))
    else:
        print(as_json(document) if args.json else as_text(summary(document)))
    for verdict in verdicts:
        say(str(verdict))
    return int(not all(verdict.passed for verdict in verdicts))


def _check_out(out: RunFolder, inputs: set[Path], flag: str = "--out") -> None:
    """Refuse to write over another run's reports, or over the input."""
    if out.manifest.exists():
        if inputs != {out.path.resolve()}:
            raise SetupError(f"{out.path} holds another run, whose reports would be replaced. Choose another {flag}.")
    elif inputs & {out.path.resolve(), out.junit.resolve()}:
        raise SetupError(f"A junit.xml written to {out.path} would replace or hide the input. Choose another --out.")


def _with_decisions_in(junit: Path, runs: list[SuiteRun]) -> list[SuiteRun]:
    """Add the review decisions of a junit file that is about to be replaced. They may be stored nowhere else."""
    with contextlib.suppress(OSError, SetupError):
        for earlier in read_junit(junit) if has_decisions(junit) else ():
            runs = [run.with_decisions_of(earlier) for run in runs]
    return runs


def _variants_of(path: Path) -> list[Path]:
    """The folders of an experiment's variants. A run has none, and nor has a folder with one variant's shards."""
    inner = variants_in(RunFolder(path))
    names = {plan.variant for plans in inner.values() for plan in plans.values()}
    by_age = sorted(
        inner, key=lambda folder: min(plan.started for plan in inner[folder].values())
    )  # the baseline first
    return [path / folder for folder in by_age] if len(names) == len(inner) > 1 else []


def _write_experiment(variants: list[Path], out: Path) -> str:
    """Write each variant's reports and the leaderboard, with one copy of each image. Returns the leaderboard's text."""
    for variant in variants:
        _check_out(RunFolder(out / variant.name), {variant.resolve()})
    (out / SHARED_IMAGES).mkdir(parents=True, exist_ok=True)
    with RunFolder(out).locked("Wait for it to end."):
        for variant in variants:
            copy = RunFolder(out / variant.name)
            runs = _with_decisions_in(copy.junit, load_runs([variant]))
            _write_report(copy, runs, metrics_document(runs), copy_images=False)
        return write_leaderboard([out / variant.name for variant in variants], out)


def _write_report(out: RunFolder, runs: list[SuiteRun], document: Metrics, *, copy_images: bool = True) -> None:
    plans = out.read_manifest()[1] if out.manifest.exists() else {}
    if any(plan.shard for plan in plans.values()):  # a shard's own files go on describing that shard alone
        runs = [replace(run, plan=plans.get(run.plan.suite, run.plan)) for run in runs]
        document = metrics_document(runs)
    write_report_files(out.path, runs, document, copy_images=copy_images)


# agentbench compare


def add_compare_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    kinds = "a run folder, a junit file, a folder of shards or an experiment's folder"
    add("paths", nargs="+", metavar="[NAME=]RUN", help=f"{kinds}; the first run is the baseline")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print every figure as JSON")
    form.add_argument("--markdown", action="store_true", help="print Markdown, for a pull request")
    form.add_argument("--csv", action="store_true", help="print a row for each run, for a spreadsheet")
    form.add_argument("--latex", action="store_true", help="print a LaTeX document, for a paper")
    add("--html", type=Path, metavar="FILE", help="also write a page with charts, and each task in two runs")
    add("--out", type=Path, metavar="DIR", help="also write leaderboard.json, .md, .csv, .tex and .html here")
    add("--margin", metavar="POINTS", help="call two runs the same if they surely differ by no more than this")


def run_compare(args: argparse.Namespace) -> int:
    if args.html and args.html.suffix.lower() not in (".html", ".htm"):
        raise SetupError(f"--html takes the page to write, and {args.html} does not end in .html. Name a page.")
    sides = load_sides(args.paths)
    if len(sides) < 2:
        raise SetupError(f"{sides[0].path} holds one run. Give another to compare it with, or use `agentbench report`.")
    document = leaderboard_document(sides, Options.parse({"margin": args.margin}, "Bad option").margin)
    if args.html:
        write_atomic(args.html, leaderboard_page(document, sides, args.html.parent))
    if args.out:
        write_leaderboard_files(args.out, sides, document)
    print(_comparison_text(args, document).rstrip("\n"))
    return 0


def _comparison_text(args: argparse.Namespace, document: Metrics) -> str:
    if args.json or args.csv:
        return as_json(document) if args.json else leaderboard_csv(document)
    blocks = leaderboard_summary(document, in_detail=len(args.paths) > 1 and not args.latex)
    return (as_latex if args.latex else as_markdown if args.markdown else as_text)(blocks)


# agentbench review


def add_review_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    kinds = "a run folder, a junit file, a folder of shards or an experiment's folder"
    add("path", nargs="?", type=Path, metavar="RUN", help=f"{kinds} (default: the latest run)")
    add("task", nargs="?", metavar="TASK", help="an attempt, as the list names it")
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--accept", dest="state", action="store_const", const="accepted", help="count the pass")
    choice.add_argument("--reject", dest="state", action="store_const", const="rejected", help="make it unsolved")
    add("--reason", metavar="TEXT", help="why; every decision needs one")


def run_review(args: argparse.Namespace) -> int:
    path = args.path or RunFolder.latest(Path.cwd()).path
    is_deciding = args.state or args.reason is not None
    for line in decide(path, args.task, _decision(args)) if is_deciding else review_listing(path, args.task):
        print(printable(line))
    if is_deciding:
        refresh_leaderboard(path.parent if path.name == "junit.xml" else path)
    return 0


def _decision(args: argparse.Namespace) -> Decision:
    reason = (args.reason or "").strip()
    if not args.state:
        raise SetupError("--reason belongs to a decision. Add --accept or --reject.")
    if args.task is None:
        raise SetupError("A decision is about one pass. Give the run, then the task: agentbench review RUN TASK.")
    if not reason:
        raise SetupError("A decision needs a reason, for those who read the report. Add --reason TEXT.")
    if len(reason) > MAX_REASON_CHARACTERS:
        raise SetupError(f"A reason can have {MAX_REASON_CHARACTERS:,} characters at most. Shorten it.")
    return Decision(args.state, one_line(reason, MAX_LINE_CHARACTERS), _account(), now())


def _account() -> str | None:
    try:
        return one_line(getpass.getuser(), 80)
    except (KeyError, OSError):  # a container's user may have no name
        return None
