"""The pages of a run in progress, which keep themselves current from small files beside them.

A page is written once, and `now.js` holds only what is going on. Each attempt's row and details are added once it ends,
so the work of a refresh does not grow with the run. The final pages replace all of it.
"""

import contextlib
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from uuid import uuid4

from pytest_agentbench.core.activity import Activity, RunningAttempt
from pytest_agentbench.core.experiment import Experiment
from pytest_agentbench.core.folder import RunFolder, RunState
from pytest_agentbench.core.ledger import Ledger
from pytest_agentbench.core.records import Result, to_json
from pytest_agentbench.report.document import describe_setup
from pytest_agentbench.report.html import attempts, pages
from pytest_agentbench.report.runs import runs_of

REFRESH_SECONDS = 2.0
HEARTBEAT_SECONDS = 10.0  # when nothing has changed
SILENCE_SECONDS = 60.0  # after which the page takes the run for killed
SHEET = 50  # rows in a file


class LivePage(ABC):
    """Keeps a page current, from `start` until `close`. A failed write never harms the run."""

    def __init__(self, path: Path, files: Path) -> None:
        self._path, self._files = path, files
        self._edition, self._written = "", 0.0
        self._news: dict[str, Any] = {}
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._keep_current, daemon=True, name="live page")

    @abstractmethod
    def _page(self, settings: str) -> bytes:
        """Render the page. `settings` is JSON for its scripts."""

    @abstractmethod
    def _latest(self) -> dict[str, Any]:
        """What the page is to show now."""

    def start(self) -> None:
        self.write_page()
        self._thread.start()

    def close(self) -> None:
        """Stop updating the page. Call this before the final one is written."""
        self._closed.set()
        if self._thread.is_alive():
            self._thread.join()

    def write_page(self) -> None:
        with contextlib.suppress(OSError):
            settings = to_json({"id": uuid4().hex, "sheet": SHEET, "silence": SILENCE_SECONDS})
            self._edition = pages.publish(self._path, self._page(settings), self._files)
            pages.remove_bundles(self._files, pages.LIVE)  # of a run that was killed

    def refresh(self) -> None:
        with contextlib.suppress(OSError):
            if (news := self._latest()) != self._news or time.time() - self._written >= HEARTBEAT_SECONDS:
                pages.write_bundle(self._files, "now", to_json(news | {"edition": self._edition, "time": time.time()}))
                self._news, self._written = news, time.time()

    def _keep_current(self) -> None:
        while not self._closed.is_set():
            self.refresh()
            self._closed.wait(REFRESH_SECONDS)


class LiveReport(LivePage):
    """One run folder's report.html."""

    def __init__(self, ledger: Ledger, activity: Activity) -> None:
        self._ledger, self._activity = ledger, activity
        self._folder = RunFolder(out := ledger.folder.path.resolve())
        super().__init__(out / "report.html", out / attempts.FILES)
        self._urls = attempts.FileUrls(out, copy=False)
        self._bundles = pages.Bundles(out, f"{pages.LIVE}-details")
        self._sheet: list[Any] = []  # the last rows
        self._rows = 0

    def _page(self, settings: str) -> bytes:
        ledger = self._ledger
        runs = [run for run in runs_of(ledger.plans.values(), ledger.state, ledger.folder) if run.plan.own_tasks()]
        data = {"listings": to_json([pages.listing(run, pages.Details().row) for run in runs]), "live": settings}
        suites = [{"name": run.plan.suite, "setup": describe_setup(run.plan.setup, run.plan.shown)} for run in runs]
        values = {"title": f"{', '.join(ledger.plans)} (in progress)", "command": ledger.resume_command}
        return pages.render("live.html", (*pages.REPORT_ASSETS, "live.js"), data, suites=suites, **values)

    def _latest(self) -> dict[str, Any]:
        while (ended := self._next_results()) and not self._closed.is_set():
            sheet = [*self._sheet, *map(self._entry, ended)]
            self._bundles.close()
            pages.write_bundle(self._files, f"{pages.LIVE}-rows-{self._rows // SHEET}", to_json(sheet))
            self._rows, self._sheet = self._rows + len(ended), sheet if len(sheet) < SHEET else []
        running = [self._running(attempt) for attempt in self._activity.running()]
        return {
            "rows": self._rows,
            "running": running,
            "cost": self._activity.cost_usd,
            "stopped": self._ledger.stopped,
        }

    def _next_results(self) -> list[Result]:
        return self._activity.ended[self._rows : self._rows + SHEET - len(self._sheet)]

    def _entry(self, result: Result) -> list[Any]:
        found = attempts.described(str(self._folder.attempt_path(result.key)), self._folder.path, result, self._urls)
        return [result.key, pages.row_of(result, self._bundles.add(found) if found else None)]

    def _running(self, attempt: RunningAttempt) -> dict[str, Any]:
        shown = attempts.latest_steps(attempt, self._folder.attempt_path(attempt.key), self._folder.path, self._urls)
        return {"key": attempt.key, "since": attempt.since, "doing": attempt.doing, "step": attempt.step, **shown}


class LiveLeaderboard(LivePage):
    """An experiment's leaderboard.html: how far each variant has come, the stored ones included."""

    def __init__(self, experiment: Experiment, activities: Mapping[str, Activity]) -> None:
        super().__init__(experiment.path / "leaderboard.html", experiment.path / attempts.LEADERBOARD_FOLDER)
        self._ledgers = experiment.ledgers
        self._activities = {
            name: activities.get(name) or _stored(experiment.path / name) for name in experiment.variants
        }

    def _page(self, settings: str) -> bytes:
        ledger = next(iter(self._ledgers.values()))
        values = {"title": f"Leaderboard: {', '.join(ledger.plans)} (in progress)", "command": ledger.resume_command}
        assets = ("leaderboard.css", "live_leaderboard.js")
        return pages.render("live_leaderboard.html", assets, {"live": settings}, suites=ledger.plans, **values)

    def _latest(self) -> dict[str, Any]:
        return {"variants": [self._variant(name, activity) for name, activity in self._activities.items()]}

    def _variant(self, name: str, activity: Activity) -> dict[str, Any]:
        counts, ledger = activity.counts(), self._ledgers.get(name)
        figures = {"passed": counts[None], "unsolved": counts["agent"], "errors": counts["infra"]}
        running = [[attempt.doing, attempt.is_held] for attempt in activity.running()]
        state = {"isStored": not ledger, "stopped": ledger and ledger.stopped, "running": running}
        state["isSettled"] = ledger and ledger.is_stopped() and not ledger.stopped
        return {"name": name, "planned": activity.planned, "cost": activity.cost_usd, **figures, **state}


def _stored(path: Path) -> Activity:
    plans = RunFolder(path).read_manifest()[1].values()
    return Activity(RunState.read(RunFolder(path), plans), {key for plan in plans for key in plan.attempts()})


def live_pages(experiment: Experiment, activities: Mapping[str, Activity]) -> list[LivePage]:
    """A report for each variant that runs, and a leaderboard if the experiment will end with one."""
    found: list[LivePage] = []
    if len(experiment.variants) > 1 and not any(plan.shard for plan in experiment.shared.plans):
        with contextlib.suppress(OSError):
            (experiment.path / attempts.SHARED_IMAGES).mkdir(parents=True, exist_ok=True)  # the reports look for it
            found.append(LiveLeaderboard(experiment, activities))
    return [*(LiveReport(ledger, activities[name]) for name, ledger in experiment.ledgers.items()), *found]
