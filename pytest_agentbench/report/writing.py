"""Writing the report files of a run, and the leaderboard files of several."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.files import read_json, write_atomic
from pytest_agentbench.core.folder import LEADERBOARD_FILES
from pytest_agentbench.core.ledger import Ledger
from pytest_agentbench.core.records import to_json
from pytest_agentbench.report.document import Block, Line, as_csv, as_latex, as_markdown, as_text
from pytest_agentbench.report.html.attempts import LEADERBOARD_FOLDER
from pytest_agentbench.report.html.leaderboard_page import leaderboard_page
from pytest_agentbench.report.html.pages import publish, write_report_page
from pytest_agentbench.report.junit import junit_xml
from pytest_agentbench.report.leaderboard import leaderboard_document
from pytest_agentbench.report.leaderboard_summary import brief_leaderboard, leaderboard_summary, left_out, other_scores
from pytest_agentbench.report.loading import Side, load_runs
from pytest_agentbench.report.metrics import Metrics, awaiting, metrics_document
from pytest_agentbench.report.runs import SuiteRun, runs_of
from pytest_agentbench.report.summary import summary


def seal_and_report(ledger: Ledger) -> Metrics:
    """End a run that a command such as `rescore` has made, write its report files, and return its metrics."""
    ledger.seal()
    runs = runs_of(ledger.plans.values(), ledger.state, ledger.folder)
    document = metrics_document(runs)
    write_report_files(ledger.folder.path, runs, document)
    return document


def write_report_files(
    out: Path, runs: Sequence[SuiteRun], document: Metrics, *, copy_images: bool = False, keep_details: bool = False
) -> None:
    """Write the junit, JSON, Markdown and HTML reports.

    With `copy_images`, the page needs nothing outside `out`. With `keep_details`, the attempts' details are taken
    from the existing page, because the folders that they came from may be on other machines.
    """
    write_atomic(out / "junit.xml", junit_xml(runs))
    write_atomic(out / "metrics.json", f"{to_json(document, 1)}\n".encode())
    write_atomic(out / "summary.md", as_markdown(summary(document)).encode())
    write_report_page(out, runs, document, copy_images=copy_images, keep_details=keep_details)


def write_leaderboard(folders: Sequence[Path], out: Path) -> str:
    """Write `leaderboard.*` in `out`, naming each run by its folder, and return the text for the terminal.

    A folder that holds no run is left out. If the rest cannot be compared, the text says why, and `out` is left with no
    leaderboard, since an earlier one would be out of date.
    """
    sides, problems = [], []
    for folder in folders:
        try:
            sides.append(Side.of(folder.name, Path(os.path.relpath(folder)), load_runs([folder])))
        except SetupError as problem:
            problems.append(Line(f"{folder.name} is left out. {problem}", "warning"))
    try:
        document = leaderboard_document(sides)
    except SetupError as problem:
        for name in (*LEADERBOARD_FILES, f"{LEADERBOARD_FOLDER}/now.js"):
            (out / name).unlink(missing_ok=True)
        return as_text([*problems, Line(f"No leaderboard. {problem}")])
    write_leaderboard_files(out, sides, document, problems)
    return as_text([*brief_leaderboard(document), *left_out(document), *problems])


def write_leaderboard_files(out: Path, sides: Sequence[Side], document: Metrics, more: Sequence[Block] = ()) -> None:
    blocks = [*leaderboard_summary(document, in_detail=False), *more]
    texts = f"{to_json(document, 1)}\n", as_markdown(blocks), leaderboard_csv(document), as_latex(blocks)
    *names, page = LEADERBOARD_FILES
    for name, text in zip(names, texts, strict=True):
        write_atomic(out / name, text.encode())
    publish(out / page, leaderboard_page(document, sides, out, more), out / LEADERBOARD_FOLDER)


def refresh_leaderboard(run: Path) -> None:
    """Write the leaderboard beside a run folder again, if it ranks that run and no runs but the folder's neighbours."""
    home = run.resolve().parent
    try:
        labels = list(next(iter(read_json(home / "leaderboard.json")["suites"].values()))["runs"])
    except (SetupError, LookupError, TypeError, AttributeError, StopIteration):  # none, or another program's
        return
    if run.resolve().name in labels and set(labels) <= {folder.name for folder in home.iterdir()}:
        write_leaderboard([home / label for label in labels], home)


def leaderboard_csv(document: Metrics) -> str:
    """A row for each run of each suite, in the order of the ranking. Rates are from 0 to 1."""
    return as_csv([row for name, suite in document["suites"].items() for row in _rows(name, suite)])


def _rows(name: str, suite: Metrics) -> Iterator[Metrics]:
    for place in suite["ranking"]:
        run = suite["runs"][place["run"]]
        low, high = run["ci95"] or (None, None)
        yield {
            "suite": name,
            "rank": place["rank"],
            "run": place["run"],
            "groups": " ".join(place["groups"]),
            **{field: run[field] for field in ("agent", "model", "path", "tasks", "planned", "scored", "passed")},
            "complete": run["complete"],
            "awaiting_review": awaiting(run),
            "pass_at_1": run["pass_at_1"],
            "ci95_low": low,
            "ci95_high": high,
            "ci_method": run["ci95"] and run["ci_method"],
            "shared_pass_at_1": place["pass_at_1"],
            "mean_score": run["mean_score"],
            "cost_usd": run["usage"]["cost_usd"],
            "cost_per_solved_usd": run["cost_per_solved_usd"],
            "cost_is_lower_bound": run["usage"]["cost_is_lower_bound"],
            **{f"{field}_per_attempt": value for field, value in run["per_attempt"].items()},
            **{f"{field}_seconds": value for field, value in run["latency_seconds"].items()},
            "frontier": place["run"] in suite["frontier"],
            "notes": " ".join(filter(None, [run["stopped"], *run["warnings"], *run["notes"]])),
            **{f"reading: {label}": value for label, value in other_scores(run).items()},
            **{f"category: {category}": rates["pass_at_1"] for category, rates in run["categories"].items()},
        }
