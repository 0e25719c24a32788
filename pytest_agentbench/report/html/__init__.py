"""Pages that open from disk, with no server and no network."""

from pytest_agentbench.report.html.pages import comparison_page, write_report_page

__all__ = ["comparison_page", "write_report_page"]
