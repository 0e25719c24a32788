"""The page of a run in progress, which keeps itself current from small files in report-files/.

The page is written once. Each attempt's row and details are added once it ends, and `live-now.js` holds only what is
running, so the work of a refresh does not grow with the run. The final report replaces all of it.
"""

import contextlib
import threading
import time
from typing import Any
from uuid import uuid4

from pytest_agentbench.core.activity import Activity, RunningAttempt
from pytest_agentbench.core.folder import RunFolder
from pytest_agentbench.core.ledger import Ledger
from pytest_agentbench.core.records import Result, to_json
from pytest_agentbench.report.html.attempts import FileUrls, described, latest_steps
from pytest_agentbench.report.html.pages import LIVE, Bundles, remove_bundles, row_of, write_bundle, write_live_page
from pytest_agentbench.report.runs import runs_of

REFRESH_SECONDS = 2.0
HEARTBEAT_SECONDS = 10.0  # when nothing has changed
SILENCE_SECONDS = 60.0  # after which the page takes the run for killed
SHEET = 50  # rows in a file


class LivePage:
    """Keeps one run folder's report.html current, from `start` until `close`. A failed write never harms the run."""

    def __init__(self, ledger: Ledger, activity: Activity) -> None:
        self._ledger, self._activity = ledger, activity
        self._folder = RunFolder(ledger.folder.path.resolve())
        self._urls = FileUrls(self._folder.path, copy=False)
        self._bundles = Bundles(self._folder.path, f"{LIVE}-details")
        self._id = uuid4().hex
        self._sheet: list[Any] = []  # the last rows
        self._rows = 0
        self._now: dict[str, Any] = {}
        self._written = 0.0
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._keep_current, daemon=True, name="live page")

    def start(self) -> None:
        self.write_page()
        self._thread.start()

    def close(self) -> None:
        """Stop updating the page. Call this before the final report is written."""
        self._closed.set()
        if self._thread.is_alive():
            self._thread.join()

    def write_page(self) -> None:
        ledger = self._ledger
        settings = {"id": self._id, "sheet": SHEET, "seconds": REFRESH_SECONDS / 2, "silence": SILENCE_SECONDS}
        with contextlib.suppress(OSError):
            runs = runs_of(ledger.plans.values(), ledger.state, ledger.folder)
            write_live_page(self._folder.path, runs, settings, ledger.resume_command)
            remove_bundles(self._folder.path, LIVE)  # of a run that was killed
            self._write_now()

    def refresh(self) -> None:
        with contextlib.suppress(OSError):
            while (ended := self._next_results()) and not self._closed.is_set():
                self._add_rows(ended)
            self._write_now()

    def _keep_current(self) -> None:
        while not self._closed.is_set():
            self.refresh()
            self._closed.wait(REFRESH_SECONDS)

    def _next_results(self) -> list[Result]:
        return self._activity.ended[self._rows : self._rows + SHEET - len(self._sheet)]

    def _add_rows(self, results: list[Result]) -> None:
        sheet = [*self._sheet, *map(self._entry, results)]
        self._bundles.close()
        write_bundle(self._folder.path, f"{LIVE}-rows-{self._rows // SHEET}", to_json(sheet))
        self._rows, self._sheet = self._rows + len(results), sheet if len(sheet) < SHEET else []

    def _entry(self, result: Result) -> list[Any]:
        found = described(str(self._folder.attempt_path(result.key)), self._folder.path, result, self._urls)
        return [result.key, row_of(result, found and self._bundles.add(found.json)), found.words if found else ""]

    def _write_now(self) -> None:
        now = {"id": self._id, "rows": self._rows, "cost": self._activity.cost_usd, "stopped": self._ledger.stopped}
        now["running"] = [self._running(attempt) for attempt in self._activity.running()]
        if now != self._now or time.time() - self._written >= HEARTBEAT_SECONDS:
            write_bundle(self._folder.path, f"{LIVE}-now", to_json(now | {"time": time.time()}))
            self._now, self._written = now, time.time()

    def _running(self, attempt: RunningAttempt) -> dict[str, Any]:
        shown = latest_steps(attempt, self._folder.attempt_path(attempt.key), self._folder.path, self._urls)
        return {"key": attempt.key, "since": attempt.since, "doing": attempt.doing, "step": attempt.step, **shown}
