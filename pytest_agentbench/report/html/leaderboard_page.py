"""leaderboard.html. Its tables are plain HTML. Scripts draw the chart, compare two runs, and show a task in both."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from pytest_agentbench.core.records import Result, to_json
from pytest_agentbench.report import comparison as words
from pytest_agentbench.report import leaderboard_summary as board
from pytest_agentbench.report.document import Block, dollars
from pytest_agentbench.report.html.pages import listing, render, row_of, trouble
from pytest_agentbench.report.loading import Side
from pytest_agentbench.report.metrics import Metrics

ASSETS = ("leaderboard.css", "chart.js", "pair.js", "beside.js", "leaderboard.js")


def leaderboard_page(document: Metrics, sides: Sequence[Side], out: Path, more: Sequence[Block] = ()) -> bytes:
    """The page for the folder `out`, from which it links to the runs' own reports."""
    by_label = {side.label: side for side in sides}
    suites = {
        name: {
            "runs": [_run(by_label[place["run"]], name, suite, place, out) for place in suite["ranking"]],
            "baseline": document["baseline"],
            "frontier": suite["frontier"],
            "verdicts": list(board.pair_verdicts(suite)),
        }
        for name, suite in document["suites"].items()
    }
    values: dict[str, Any] = {"document": document, "listed": suites, "more": more}
    values |= {"board": board, "words": words, "reach": _reach, "dollars": dollars}
    data = {"listings": to_json(list(suites.values()))}
    return render("leaderboard.html", ASSETS, data, title=f"Leaderboard: {', '.join(suites)}", **values)


def _run(side: Side, name: str, suite: Metrics, place: Metrics, out: Path) -> dict[str, Any]:
    """One run's attempts, and its dot in the chart. The place in an attempt's row is an index of `reports`."""
    run, metrics = side.runs[name], suite["runs"][side.label]
    homes: dict[Path, int] = {}

    def row(result: Result) -> list[Any]:
        folder = run.folder_of(result.key)
        home = folder.path if folder else side.path.parent if side.path.name == "junit.xml" else side.path
        return row_of(result, homes.setdefault(home, len(homes)))

    listed = listing(run, row) | {"label": side.label, "trouble": trouble(run, metrics), "dot": None}
    if metrics["complete"] and (cost := metrics["per_attempt"]["cost_usd"]) is not None:
        interval = metrics["ci95"] if suite["shared_tasks"] in (0, metrics["tasks"]) else None  # it is of its own tasks
        is_bound = metrics["usage"]["cost_is_lower_bound"]
        listed["dot"] = {"rate": place["pass_at_1"], "interval": interval, "cost": cost, "isLowerBound": is_bound}
    return listed | {"reports": [_report_url(home, out) for home in homes]}


def _report_url(folder: Path, out: Path) -> str | None:
    if not (folder / "report.html").is_file():
        return None
    path = os.path.relpath(folder.resolve() / "report.html", out.resolve())
    return quote(path.replace(os.sep, "/"), errors="surrogateescape")


def _reach(comparison: Metrics) -> float:
    """How far a plot of differences must extend on each side of zero."""
    tests = [comparison, *comparison["categories"].values()]
    ends = [abs(end) for test in tests for end in (*(test["ci95"] or ()), test["difference"] or 0)]
    return next((reach for reach in (0.1, 0.2, 0.3, 0.5) if max(ends) <= reach), 1.0)
