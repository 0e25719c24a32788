"""Filling in the templates. The summary is plain HTML; scripts draw the list of attempts from embedded data."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from markupsafe import Markup

from pytest_agentbench.core.files import write_atomic
from pytest_agentbench.core.records import to_json
from pytest_agentbench.report.document import Line, Table
from pytest_agentbench.report.html.images import PageImages
from pytest_agentbench.report.html.listing import LIVE, Details, details_in, listing, packed_details, remove_bundles
from pytest_agentbench.report.html.rendering import embedded, render
from pytest_agentbench.report.html.unfinished import causes, resume_commands
from pytest_agentbench.report.metrics import Metrics, awaiting
from pytest_agentbench.report.runs import SuiteRun
from pytest_agentbench.report.summary import setup_line, stop_line, suite_summary
from pytest_agentbench.report.wording import describe_setup

SCRIPTS = (
    *("elements.js", "bundles.js", "values.js", "screens.js", "steps.js", "player.js", "attempt.js"),
    *("filters.js", "list.js", "place.js", "page.js"),
)


def write_report_page(
    out: Path, runs: Sequence[SuiteRun], document: Metrics, *, copy_images: bool, keep_details: bool
) -> None:
    """Write report.html, and beside it whatever is too large to embed."""
    shown = [run for run in runs if run.plan.suite in document["suites"]]
    kept = details_in(out / "report.html") if keep_details else None
    details = kept or packed_details(out, shown, PageImages(out, copy=copy_images))
    suites = [_suite(run, document["suites"][run.plan.suite]) for run in shown]
    data = {"listings": _listings(shown, details), "first_bundle": embedded(details.first_bundle)}
    title = ", ".join(document["suites"]) or "No tasks"
    write_atomic(
        out / "report.html", render("report.html", SCRIPTS, title=title, suites=suites, awaiting=awaiting, **data)
    )
    remove_bundles(out, LIVE)  # which tells a live page that is still open to load this one


def write_live_page(out: Path, runs: Sequence[SuiteRun], settings: Mapping[str, Any], command: str | None) -> None:
    """Write the report.html of a run in progress. `settings` are for live.js, and `command` resumes the run."""
    shown = [run for run in runs if run.plan.own_tasks()]
    suites = [{"name": run.plan.suite, "setup": describe_setup(run.plan.setup, run.plan.shown)} for run in shown]
    data = {"listings": _listings(shown, Details()), "live": embedded(to_json(settings)), "suites": suites}
    title = f"{', '.join(run.plan.suite for run in runs)} (in progress)"
    page = render("live.html", (*SCRIPTS, "live.js"), title=title, commands=[command] if command else [], **data)
    write_atomic(out / "report.html", page)


def _listings(runs: Sequence[SuiteRun], details: Details) -> Markup:
    return embedded(to_json([listing(run, details) for run in runs]))


def _suite(run: SuiteRun, metrics: Metrics) -> dict[str, Any]:
    """The terminal's summary, rearranged: warnings go first, and a plot replaces the table of categories."""
    blocks = list(suite_summary(run.plan.suite, metrics))
    headline, *lines = [block for block in blocks if isinstance(block, Line)]
    setup = setup_line(metrics)
    lines = [line for line in lines if line not in (setup, stop_line(metrics))]
    *tables, statuses = [block for block in blocks if isinstance(block, Table) and block.headers[0] != "category"]
    return {
        "name": run.plan.suite,
        "metrics": metrics,
        "headline": headline.text,
        "setup": setup.text,
        "facts": [line for line in lines if line.tone != "warning"],
        "warnings": [line for line in lines if line.tone == "warning"],
        "statuses": statuses,
        "tables": tables,
        "causes": [] if metrics["complete"] else causes(run),
        "commands": [] if metrics["complete"] else resume_commands(run),
    }
