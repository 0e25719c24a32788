"""`agentbench export`: episodes for training, or attempts for a spreadsheet."""

import argparse
from functools import partial
from pathlib import Path

from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.text import canonical, printable
from pytest_agentbench.report.document import as_csv, passes_awaiting
from pytest_agentbench.report.export import EPISODES, export_episodes
from pytest_agentbench.report.loading import load_sides
from pytest_agentbench.report.rows import IDENTITY, Chosen, choose
from pytest_agentbench.report.runs import OUTCOMES, outcome_of


def add_export_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", nargs="+", metavar="[NAME=]RUN", help="run folders, folders of shards or an experiment's folder")
    form = parser.add_mutually_exclusive_group(required=True)
    form.add_argument("--out", type=Path, metavar="DIR", help=f"write {EPISODES} and its images here")
    form.add_argument("--csv", action="store_true", help="print a row for each attempt")
    add_many = partial(add, action="append", default=[])
    add_many(
        "--only", type=canonical, choices=OUTCOMES, help="an outcome to take (default: scored episodes; every row)"
    )
    add_many("--task", metavar="PATTERN", help="a task's ID, in which * stands for any text")
    add_many("--category", metavar="NAME", help="a category of tasks")
    add("--embed-images", action="store_true", help="put the images in the lines, as data URLs")


def run_export(args: argparse.Namespace) -> int:
    attempts = choose(load_sides(args.paths), args.task, args.category)
    chosen = [one for one in attempts if not args.only or outcome_of(one.result) in args.only]
    if args.csv:
        print(as_csv([one.row() for one in chosen], IDENTITY), end="")
        return 0
    notes = _write([one for one in chosen if args.only or one.result.scored], args.out, embed=args.embed_images)
    waiting = sum(one.result.awaits_review for one in attempts)
    if waiting and "passed" in args.only and "awaiting" not in args.only:
        notes.append(f"Left out: {passes_awaiting(waiting)}. Decide with `agentbench review`, or add --only awaiting.")
    print(printable("\n".join(notes)))
    return 0


def _write(chosen: list[Chosen], out: Path, *, embed: bool) -> list[str]:
    if (out / EPISODES).exists():
        raise SetupError(f"{out} already has {EPISODES}, which an export would replace. Choose another --out.")
    if not chosen:
        raise SetupError("No attempt is of those chosen. `agentbench export RUN --csv` lists them with their outcomes.")
    return export_episodes(chosen, out, embed_images=embed)
