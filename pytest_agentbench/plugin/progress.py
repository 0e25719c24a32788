"""Showing how far the runs have come: a live bar in a terminal, plain lines in a log, and the live pages."""

import threading
import time
from collections.abc import Collection, Sequence
from datetime import timedelta
from typing import NamedTuple

import pytest

from pytest_agentbench.core.activity import Activity, RunningAttempt
from pytest_agentbench.core.clock import now
from pytest_agentbench.core.experiment import Experiment
from pytest_agentbench.core.ledger import Ledger
from pytest_agentbench.core.records import parameter_id
from pytest_agentbench.core.text import count
from pytest_agentbench.plugin.console import Console
from pytest_agentbench.plugin.resuming import public_resume_command
from pytest_agentbench.plugin.workers import Place
from pytest_agentbench.report.html.live import live_pages

PROGRESS_SECONDS = 15.0
TICK_SECONDS = 0.5


class Watched(NamedTuple):
    """A run to show. The label may be empty if it is the only one."""

    label: str
    ledger: Ledger
    activity: Activity

    @property
    def done(self) -> int:
        return self.activity.counts().total()

    @property
    def to_do(self) -> int:
        return 0 if self.ledger.is_stopped() else max(self.activity.planned - self.done, 0)

    def figures(self) -> str:
        blames, cost = self.activity.counts(), self.activity.cost_usd
        scored = blames[None] + blames["agent"]
        parts = [f"{blames.total()}/{self.activity.planned} done"]
        parts += [f"running score {blames[None] / scored:.1%}"] if scored else []
        parts += [count(blames["infra"], "infra error")] if blames["infra"] else []
        parts += [f"${cost:.2f}"] if cost else []
        parts += ["stopped"] if self.ledger.stopped else ["settled"] if self.ledger.is_stopped() else []
        return ", ".join(parts)


class Progress:
    """Shows the runs' progress, from a thread of its own, so that it moves even while every task is slow."""

    def __init__(self, console: Console, runs: Sequence[Watched]) -> None:
        self._console, self._runs = console, runs
        self._running: list[tuple[str, RunningAttempt]] = []  # with their runs' labels
        self._done = self._replayed = sum(run.done for run in runs)
        self._elapsed = self._worked = 0.0
        self._held_up = 0.0  # seconds in which some attempt has been held up, and none has ended
        self._pace: float | None = None  # seconds of work for an attempt
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._show, daemon=True, name="progress")

    def start(self) -> None:
        self._thread.start()

    def end(self) -> None:
        self._ended.set()
        if self._thread.is_alive():
            self._thread.join()
        self._console.pin("")

    def advance(self, seconds: float) -> None:
        """Update the figures after so many seconds. The pace changes when an attempt ends, and leaves out outages."""
        self._running = [(run.label, attempt) for run in self._runs for attempt in run.activity.running()]
        self._elapsed += seconds
        if any(attempt.is_held for _, attempt in self._running):
            self._held_up += seconds
        else:
            self._worked, self._held_up = self._worked + seconds, 0.0
        if (done := sum(run.done for run in self._runs)) > self._done:
            # If attempts end while others wait, as with fewer phones than workers, that is the run's usual pace.
            self._worked, self._held_up = self._worked + self._held_up, 0.0
            self._done, self._pace = done, self._worked / (done - self._replayed)

    def line(self) -> str:
        runs = "; ".join(f"{run.label}: {run.figures()}" if run.label else run.figures() for run in self._runs)
        return f"agentbench: {runs}{';' if len(self._runs) > 1 else ','} {self._times()}"

    def _times(self) -> str:
        to_do = sum(run.to_do for run in self._runs)
        left = f", about {_duration(self._pace * to_do)} left" if self._pace is not None and to_do else ""
        return f"{_duration(self._elapsed)} elapsed{left}"

    def _show(self) -> None:
        last, next_line = now(), PROGRESS_SECONDS
        while not self._ended.wait(TICK_SECONDS):
            self.advance((moment := now()) - last)
            last = moment
            if self._console.is_terminal:
                self._draw()
            elif self._elapsed >= next_line:
                self._console.say(self.line())
                # Less often as the hours pass, to keep a CI log short.
                next_line = self._elapsed + min(max(PROGRESS_SECONDS, self._elapsed / 20), 120)

    def _draw(self) -> None:
        from pytest_agentbench.plugin.bar import drawn  # brings rich

        runs = [(run.label, run.done, run.activity.planned, run.figures()) for run in self._runs]
        attempts = [_cells(label, attempt) for label, attempt in self._running]
        self._console.pin(drawn(runs, self._times(), attempts, self._console.size()))


def _cells(label: str, attempt: RunningAttempt) -> tuple[str, str, str]:
    name = f"{label} {parameter_id(attempt.key.task, attempt.key.attempt)}".strip()
    state = f"step {attempt.step}, {attempt.doing}" if attempt.step else attempt.doing
    return name, _duration(max(time.time() - attempt.since, 0)), state


def _duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


class Watch:
    """Starts the progress display and the live pages. Close it before the final reports are written."""

    def __init__(
        self, config: pytest.Config, console: Console, experiment: Experiment, selected: Collection[Place]
    ) -> None:
        ledgers, runs = experiment.ledgers, []
        planned = sum(len(plan.own_tasks()) * plan.runs for one in ledgers.values() for plan in one.plans.values())
        for variant, ledger in ledgers.items():
            instead = ledger.selection if len(selected) < planned else None
            ledger.keep_resume_command(public_resume_command(config, experiment.path, instead=instead))
            activity = Activity(ledger.state, {key for name, key in selected if name == variant})
            ledger.listeners.append(activity.note)
            runs.append(Watched(variant, ledger, activity))
        self.progress = Progress(console, runs)
        self._pages = live_pages(experiment, {run.label: run.activity for run in runs})
        for page in self._pages:
            page.start()

    def close(self) -> None:
        self.progress.end()
        for page in self._pages:
            page.close()
