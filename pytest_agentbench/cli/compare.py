"""`agentbench compare`: a leaderboard of runs, with every pair tested."""

import argparse
from pathlib import Path

from pytest_agentbench.cli.common import as_json
from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.files import write_atomic
from pytest_agentbench.report.document import as_latex, as_markdown, as_text
from pytest_agentbench.report.html.leaderboard_page import leaderboard_page
from pytest_agentbench.report.leaderboard import leaderboard_document
from pytest_agentbench.report.leaderboard_summary import leaderboard_summary
from pytest_agentbench.report.loading import load_sides
from pytest_agentbench.report.metrics import Metrics
from pytest_agentbench.report.writing import leaderboard_csv, write_leaderboard_files


def add_arguments(parser: argparse.ArgumentParser) -> None:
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


def run(args: argparse.Namespace) -> int:
    if args.html and args.html.suffix.lower() not in (".html", ".htm"):
        raise SetupError(f"--html takes the page to write, and {args.html} does not end in .html. Name a page.")
    sides = load_sides(args.paths)
    if len(sides) < 2:
        raise SetupError(f"{sides[0].path} holds one run. Give another to compare it with, or use `agentbench report`.")
    document = leaderboard_document(sides)
    if args.html:
        write_atomic(args.html, leaderboard_page(document, sides, args.html.parent))
    if args.out:
        write_leaderboard_files(args.out, sides, document)
    print(_text(args, document).rstrip("\n"))
    return 0


def _text(args: argparse.Namespace, document: Metrics) -> str:
    if args.json or args.csv:
        return as_json(document) if args.json else leaderboard_csv(document)
    blocks = leaderboard_summary(document, in_detail=len(args.paths) > 1 and not args.latex)
    return (as_latex if args.latex else as_markdown if args.markdown else as_text)(blocks)
