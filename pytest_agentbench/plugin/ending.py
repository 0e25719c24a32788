"""The end of a run: its report files, its gates, its exit status and its closing lines."""

import contextlib
import shlex
from collections.abc import Container, Iterator, Mapping

import pytest

from pytest_agentbench.benchmarks.coding.linting import remark_lines, remarks_of
from pytest_agentbench.core.config import Config, Options, naming
from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.experiment import Experiment, variants_in
from pytest_agentbench.core.folder import RunFolder
from pytest_agentbench.core.ledger import Ledger
from pytest_agentbench.core.records import Plan, Result
from pytest_agentbench.core.text import count, printable, some
from pytest_agentbench.plugin.console import problems, shown_path
from pytest_agentbench.plugin.resuming import remove_private_arguments, resume_command, selection
from pytest_agentbench.report.document import Line, terminal_lines
from pytest_agentbench.report.gates import GateResult, Gates
from pytest_agentbench.report.metrics import Metrics, awaiting, metrics_document
from pytest_agentbench.report.runs import runs_of
from pytest_agentbench.report.summary import brief_summary
from pytest_agentbench.report.writing import write_leaderboard, write_report_files

MOST_TRACEBACKS = 3
LEADERBOARD = "leaderboard.html"


class Ending:
    """Concludes a session's runs, and prints their summary."""

    def __init__(
        self, config: pytest.Config, experiment: Experiment, choices: Config, plans: Mapping[str, list[Plan]]
    ) -> None:
        """Raises `SetupError` for a baseline that cannot be used, before the run has cost anything."""
        self._config, self._experiment, self._choices = config, experiment, choices
        self.gates = {variant: _gates(variant, choices.options, its_plans) for variant, its_plans in plans.items()}
        self._reports: dict[str, _Report] = {}
        self._verdicts: list[GateResult] = []
        self._leaderboard: list[Line] = []
        self._is_unwritten = False

    def conclude(self, session: pytest.Session, other_failures: int) -> dict[str, Metrics]:
        """Write the report files, and set the exit status. Returns the metrics of each variant that has a report."""
        ledgers = self._experiment.ledgers
        for ledger in ledgers.values():
            ledger.seal()
        reports = self._reports = {name: _Report(ledger, self.gates[name]) for name, ledger in ledgers.items()}
        self._is_unwritten = any(report.write_error for report in reports.values())
        self._leaderboard = self._rank() if len(self._experiment.variants) > 1 else []
        for variant, report in reports.items():
            self._verdicts += [GateResult(ok, f"{variant}: {why}" if variant else why) for ok, why in report.verdicts]
        if self._verdicts and other_failures:
            self._verdicts.append(GateResult(False, f"{count(other_failures, 'other test')} failed"))
        self._set_exit_status(session)
        return {variant: report.document for variant, report in reports.items() if not report.write_error}

    def _rank(self) -> list[Line]:
        if self._choices.options.shard:
            return [Line("A shard has no leaderboard. Merge each variant's shards, then use `agentbench compare`.")]
        out = shown_path(self._config, self._experiment.path)
        try:
            folders = [self._experiment.path / variant for variant in self._experiment.variants]
            lines = list(map(Line, write_leaderboard(folders, self._experiment.path).splitlines()))
        except OSError as problem:
            self._is_unwritten = True
            return [Line(_unwritten("leaderboard", problem), "warning")]
        has_page = (self._experiment.path / LEADERBOARD).exists()
        return [*lines, Line(""), Line(f"Leaderboard: {out / LEADERBOARD}")] if has_page else lines

    def _set_exit_status(self, session: pytest.Session) -> None:
        if session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED:  # a shard with no tasks
            session.exitstatus = pytest.ExitCode.OK
        if session.exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
            failed = not all(v.passed for v in self._verdicts) if self._verdicts else bool(session.exitstatus)
            cut_short = any(report.ledger.stopped and not report.is_concluded for report in self._reports.values())
            session.exitstatus = pytest.ExitCode(int(failed or cut_short or self._is_unwritten))

    @contextlib.contextmanager
    def without_repeated_errors(self, terminal: pytest.TerminalReporter, attempts: Container[str]) -> Iterator[None]:
        """Hide most attempts' errors from pytest's summary, since `show` lists them briefly. A few tracebacks stay."""
        errors = terminal.stats.get("error")
        if not errors:
            yield
            return
        listed = {id(r) for r in errors if r.nodeid in attempts and r.when != "teardown"}
        tracebacks = {r.traceback: r for r in errors if id(r) in listed and vars(r).get("traceback")}
        others = [report for report in errors if id(report) not in listed]
        terminal.stats["error"] = [*others, *list(tracebacks.values())[:MOST_TRACEBACKS]]
        try:
            yield
        finally:
            terminal.stats["error"] = errors

    def show(self, terminal: pytest.TerminalReporter, selected: int) -> None:
        for variant, report in self._reports.items():
            terminal.write_sep("=", f"agentbench: {printable(variant)}" if variant else "agentbench")
            _write(terminal, report.lines(self._config, is_validating=self._choices.validating))
        if self._leaderboard:
            terminal.write_sep("=", "agentbench leaderboard")
        _write(terminal, [*self._leaderboard, *self._closing_lines(selected)])

    def _closing_lines(self, selected: int) -> Iterator[Line]:
        yield from (Line(str(verdict), "strong" if verdict.passed else "warning") for verdict in self._verdicts)
        reports = list(self._reports.values())
        for report in reports:
            if any(map(awaiting, report.document["suites"].values())):
                folder = shown_path(self._config, report.ledger.folder.path)
                yield Line(f"To review: agentbench review {shlex.quote(str(folder))}", "strong")
        unfinished = [report for report in reports if not report.is_complete]
        if not (unfinished or self._is_unwritten):
            remove_private_arguments(self._config)
            return
        planned = sum(len(plan.own_tasks()) * plan.runs for one in reports for plan in one.ledger.plans.values())
        instead = (unfinished or reports)[0].ledger.selection if selected < planned else None
        if (shared := self._experiment.shared).refusal:  # a resume would be refused too
            return
        if shared.max_cost is not None and shared.cost_usd >= shared.max_cost:
            yield Line("The budget is spent. Raise --bench-max-cost, or max_cost, before you resume.", "warning")
        if instead and instead == selection(self._config):
            yield Line("This selection has some tasks for only some variants. To finish, resume with them for all.")
            return
        if all(report.is_concluded for report in reports) and not self._is_unwritten:
            command = resume_command(self._config, self._experiment.path, instead=instead, to_the_end=True)
            unset = "" if self._config.option.bench_stop_early else ", unset stop_early and run"
            yield Line(f"For the whole score{unset}: {command}")
        else:
            command = resume_command(self._config, self._experiment.path, instead=instead)
            yield Line(f"To finish the run: {command}", "strong")


class _Report:
    """One variant's results. Making it writes their files, and applies the gates."""

    def __init__(self, ledger: Ledger, gates: Gates) -> None:
        runs = runs_of(ledger.plans.values(), ledger.state, ledger.folder)
        self.ledger, self.document, self.write_error = ledger, metrics_document(runs), ""
        try:
            write_report_files(ledger.folder.path, runs, self.document)
        except OSError as problem:
            self.write_error = _unwritten("report files", problem)
        self.verdicts = gates.judge(runs, self.document)
        suites = self.document["suites"].values()
        self.is_complete = all(metrics["complete"] for metrics in suites)
        self.is_concluded = all(metrics["complete"] or "settled" in metrics for metrics in suites)

    def lines(self, config: pytest.Config, *, is_validating: bool) -> list[Line]:
        results = list(self.ledger.state.results.values())
        lines = list(map(Line, self._remarks() if is_validating else problems(results, self.ledger.stopped)))
        if lines:
            lines.append(Line(""))
        page = shown_path(config, self.ledger.folder.path) / "report.html"
        last = Line(self.write_error, "warning") if self.write_error else Line(f"Report: {page}")
        for name, metrics in self.document["suites"].items():
            lines += [*terminal_lines(brief_summary(name, metrics)), Line("")]
        return [*lines[:-1], last]

    def _remarks(self) -> Iterator[str]:
        tasks: dict[str, list[list[str]]] = {}
        for key in (key for plan in self.ledger.plans.values() for key in plan.attempts()):
            tasks.setdefault(key.task, []).append(remarks_of(self.ledger.folder.read_result(key) or Result(*key)))
        return remark_lines(tasks, "checked")


def _gates(variant: str, options: Options, plans: list[Plan]) -> Gates:
    """A variant's gates. Its baseline is the variant of the same name in an earlier experiment, or one plain run."""
    baseline = options.baseline
    with naming(variant):
        if baseline and variant and (baseline / variant).is_dir():
            baseline /= variant
        elif baseline and variant and (others := variants_in(RunFolder(baseline))):
            raise SetupError(
                f"The baseline {baseline} has {some(others)} only. Name one run, or leave this variant out."
            )
        return Gates(options, baseline, plans)


def _unwritten(what: str, problem: OSError) -> str:
    return f"The {what} could not be written: {problem.strerror}. Make room, then resume."


def _write(terminal: pytest.TerminalReporter, lines: list[Line]) -> None:
    for line in lines:
        terminal.write_line(printable(line.text), bold=line.tone != "plain", red=line.tone == "warning")
