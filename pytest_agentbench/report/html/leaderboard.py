"""The leaderboard's page. Its figures are plain HTML; a script lists the tasks, and opens one in two runs."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

from pytest_agentbench.core.records import Result, parameter_id, to_json
from pytest_agentbench.core.text import one_line
from pytest_agentbench.report import comparison_summary, leaderboard_summary
from pytest_agentbench.report.document import Block
from pytest_agentbench.report.html.cost_chart import cost_chart
from pytest_agentbench.report.html.rendering import embedded, render
from pytest_agentbench.report.loading import Side
from pytest_agentbench.report.metrics import Metrics
from pytest_agentbench.report.runs import SuiteRun, outcome_of
from pytest_agentbench.report.wording import dollars

MOST_CHARACTERS = 200  # of an attempt's message


def leaderboard_page(document: Metrics, sides: Sequence[Side], out: Path, more: Sequence[Block] = ()) -> bytes:
    """The page for the folder `out`, from which it links to the runs' own reports."""
    by_label = {side.label: side for side in sides}
    listings = [
        {"suite": name, "runs": [_listing(by_label[place["run"]], name, out) for place in suite["ranking"]]}
        for name, suite in document["suites"].items()
    ]
    title = f"Leaderboard: {', '.join(document['suites'])}"
    values: dict[str, Any] = {"document": document, "more": more, "listings": embedded(to_json(listings))}
    values |= {"board": leaderboard_summary, "words": comparison_summary, "title": title}
    values |= {"chart_of": cost_chart, "link": _link, "reach": _reach, "dollars": dollars}
    return render("leaderboard.html", ("leaderboard.css", "leaderboard.js"), "frame-src 'self' file:; ", **values)


def _listing(side: Side, suite: str, out: Path) -> dict[str, Any]:
    """A run's attempts by task. Rows are lists, which leaderboard.js names, since keys would fill most of the page."""
    run = side.runs[suite]
    reports: dict[Path, int] = {}

    def row(result: Result) -> list[Any]:
        cost = result.usage.cost_usd if result.usage else None
        figures = ["" if result.seconds is None else f"{result.seconds:,.2f} s", "" if cost is None else dollars(cost)]
        report = reports.setdefault(_home_of(result, run, side.path), len(reports))
        words = one_line(result.message, MOST_CHARACTERS), ", ".join(filter(None, figures))
        return [parameter_id(result.task, result.attempt), outcome_of(result), result.status, *words, report]

    tasks = [[task.id, [row(result) for result in results]] for task, results in run.by_task()]
    return {"label": side.label, "tasks": tasks, "reports": [_report_url(folder, out) for folder in reports]}


def _home_of(result: Result, run: SuiteRun, given: Path) -> Path:
    """The folder whose report shows this result. A merged report's folder has one, though it is no run folder."""
    folder = run.folder_of(result.key)
    return folder.path if folder else given.parent if given.name == "junit.xml" else given


def _report_url(folder: Path, out: Path) -> str | None:
    if not (folder / "report.html").is_file():
        return None
    path = os.path.relpath(folder.resolve() / "report.html", out.resolve())
    return quote(path.replace(os.sep, "/"), errors="surrogateescape")


def _link(suite: str, task: str, left: str, right: str) -> str:
    return "#" + urlencode({"suite": suite, "task": task, "left": left, "right": right}, errors="replace")


def _reach(comparison: Metrics) -> float:
    """How far a plot of differences must extend on each side of zero."""
    tests = [comparison, *comparison["categories"].values()]
    ends = [abs(end) for test in tests for end in (*(test["ci95"] or ()), test["difference"] or 0)]
    return next((reach for reach in (0.1, 0.2, 0.3, 0.5) if max(ends) <= reach), 1.0)
