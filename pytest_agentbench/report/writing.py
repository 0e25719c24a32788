"""Writing a run's report files."""

from collections.abc import Sequence
from pathlib import Path

from pytest_agentbench.core.files import write_atomic
from pytest_agentbench.core.ledger import Ledger
from pytest_agentbench.core.records import to_json
from pytest_agentbench.report.document import as_markdown
from pytest_agentbench.report.html.pages import write_report_page
from pytest_agentbench.report.junit import junit_xml
from pytest_agentbench.report.metrics import Metrics, metrics_document
from pytest_agentbench.report.runs import SuiteRun, runs_of
from pytest_agentbench.report.summary import summary


def seal_and_report(ledger: Ledger) -> Metrics:
    """End a run that a command has made, and write its report files."""
    ledger.seal()
    runs = runs_of(ledger.plans.values(), ledger.state, ledger.folder)
    document = metrics_document(runs)
    write_report_files(ledger.folder.path, runs, document)
    return document


def write_report_files(
    out: Path, runs: Sequence[SuiteRun], document: Metrics, *, copy_images: bool = False, keep_details: bool = False
) -> None:
    """Write the junit, JSON, Markdown and HTML reports.

    With `copy_images`, the page needs nothing outside `out`. With `keep_details`, it shows the attempts' details as
    the page that it replaces did: the folders that they came from may be on other machines.
    """
    write_atomic(out / "junit.xml", junit_xml(runs))
    write_atomic(out / "metrics.json", f"{to_json(document, 1)}\n".encode())
    write_atomic(out / "summary.md", as_markdown(summary(document)).encode())
    write_report_page(out, runs, document, copy_images=copy_images, keep_details=keep_details)
