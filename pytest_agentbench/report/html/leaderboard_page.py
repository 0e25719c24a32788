"""leaderboard.html. Its tables and chart are plain HTML; a script lists the tasks, and shows one in two runs."""

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

from pytest_agentbench.core.records import Result, parameter_id, to_json
from pytest_agentbench.core.text import one_line
from pytest_agentbench.report import comparison as words
from pytest_agentbench.report import leaderboard_summary
from pytest_agentbench.report.document import Block, dollars
from pytest_agentbench.report.html.pages import embedded, render
from pytest_agentbench.report.loading import Side
from pytest_agentbench.report.metrics import Metrics
from pytest_agentbench.report.runs import SuiteRun, outcome_of

MOST_CHARACTERS = 200  # of an attempt's message
LOGARITHMIC_FROM = 10  # the dearest run's cost over the cheapest's
MOST_TICKS = 5
LABEL_HEIGHT, LABEL_WIDTH = 5.5, 40


def leaderboard_page(document: Metrics, sides: Sequence[Side], out: Path, more: Sequence[Block] = ()) -> bytes:
    """The page for the folder `out`, from which it links to the runs' own reports."""
    by_label = {side.label: side for side in sides}
    listings = [
        {"suite": name, "runs": [_listing(by_label[place["run"]], name, out) for place in suite["ranking"]]}
        for name, suite in document["suites"].items()
    ]
    title = f"Leaderboard: {', '.join(document['suites'])}"
    values: dict[str, Any] = {"document": document, "more": more, "listings": embedded(to_json(listings))}
    values |= {"board": leaderboard_summary, "words": words, "title": title}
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
    """Where to look for this result's report.html: its run folder if that is known, or else at the path `given`."""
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


@dataclass
class Dot:
    """A run in the chart of score against cost. Positions are in percent, from the top left."""

    label: str
    x: float
    y: float
    interval: tuple[float, float] | None
    kind: str  # frontier, behind, or unsure if the score or the cost is only a lower bound
    label_y: float = 0

    @property
    def is_labelled_left(self) -> bool:
        return self.x > 100 - LABEL_WIDTH


@dataclass(frozen=True)
class Chart:
    dots: list[Dot]
    frontier: list[Dot]
    ticks: list[tuple[float, str]]
    is_logarithmic: bool


def cost_chart(suite: Metrics) -> Chart | None:
    """The chart of score against cost, or None if no run has both."""
    costs = {label: run["per_attempt"]["cost_usd"] for label, run in suite["runs"].items()}
    costs = {label: cost for label, cost in costs.items() if cost is not None}
    if not costs:
        return None
    low, high = min(costs.values()), max(costs.values())
    is_logarithmic = high >= LOGARITHMIC_FROM * low > 0
    across, ticks = _logarithmic(low, high) if is_logarithmic else _linear(high)
    places = [place for place in suite["ranking"] if place["run"] in costs]
    dots = {place["run"]: _dot(suite, place, across(costs[place["run"]])) for place in places}
    _spread_labels(list(dots.values()))
    frontier = [dots[label] for label in suite["frontier"]]
    return Chart(list(dots.values()), frontier, [(across(tick), dollars(tick)) for tick in ticks], is_logarithmic)


def _dot(suite: Metrics, place: Metrics, x: float) -> Dot:
    run = suite["runs"][label := place["run"]]
    is_unsure = not run["complete"] or run["usage"]["cost_is_lower_bound"]
    kind = "frontier" if label in suite["frontier"] else "unsure" if is_unsure else "behind"
    has_interval = run["ci95"] and suite["shared_tasks"] in (0, run["tasks"])  # it is of the run's own tasks
    interval = (_from_top(run["ci95"][0]), _from_top(run["ci95"][1])) if has_interval else None
    return Dot(label, x, _from_top(place["pass_at_1"]), interval, kind)


def _from_top(rate: float) -> float:
    return round(100 - 100 * rate, 2)


def _linear(high: float) -> tuple[Callable[[float], float], list[float]]:
    least = (high or 1) / (MOST_TICKS - 1)
    step = next(size for digit in (1, 2, 5, 10) if (size := digit * 10.0 ** math.floor(math.log10(least))) >= least)
    steps = max(math.ceil(high / step), 1)
    return lambda cost: round(100 * cost / (step * steps), 2), [step * number for number in range(steps + 1)]


def _logarithmic(low: float, high: float) -> tuple[Callable[[float], float], list[float]]:
    first, last = math.floor(math.log10(low)), math.ceil(math.log10(high))
    powers = range(first, last + 1, math.ceil((last + 1 - first) / MOST_TICKS))
    return lambda cost: round(100 * (math.log10(cost) - first) / (last - first), 2), [10.0**n for n in powers]


def _spread_labels(dots: Sequence[Dot]) -> None:
    """Offset each label away from the frontier's line, then push overlapping labels down while there is room."""
    for dot in dots:
        dot.label_y = dot.y + LABEL_HEIGHT * (-0.6 if dot.is_labelled_left else 0.6)
    placed: list[Dot] = []
    for dot in sorted(dots, key=lambda dot: dot.label_y):
        near = [other.label_y + LABEL_HEIGHT for other in placed if abs(other.x - dot.x) < LABEL_WIDTH]
        dot.label_y = round(min(max([dot.label_y, *near]), 100 - LABEL_HEIGHT / 2), 2)
        placed.append(dot)
