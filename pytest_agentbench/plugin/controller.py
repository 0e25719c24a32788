"""The process that owns the run: it opens the folder, serves the workers, and ends with the report."""

import contextlib
import json
import os
import shlex
import sys
import threading
import traceback
from collections.abc import Callable, Generator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from pytest_agentbench.core.config import Config, Options, Source
from pytest_agentbench.core.errors import AgentbenchError, SetupError
from pytest_agentbench.core.events import Finished
from pytest_agentbench.core.experiment import Experiment, Stored, stored_plans
from pytest_agentbench.core.flags import models_in
from pytest_agentbench.core.folder import RunFolder, RunState
from pytest_agentbench.core.interrupts import handling_endings, interrupt
from pytest_agentbench.core.link import Carrier
from pytest_agentbench.core.records import RUN_ERROR, Key, Plan, Result, to_json
from pytest_agentbench.core.text import one_line
from pytest_agentbench.plugin.console import Console, header, shown_path
from pytest_agentbench.plugin.internals import add_junit_property, hand_out_items_singly, was_interrupted
from pytest_agentbench.plugin.ordering import VariantScheduler
from pytest_agentbench.plugin.resuming import note_variables, selection
from pytest_agentbench.plugin.workers import COORDINATOR, Place, Workers
from pytest_agentbench.report.junit import PLAN, STATUS, failure_context, result_properties

if TYPE_CHECKING:
    from pytest_agentbench.plugin.ending import Ending
    from pytest_agentbench.plugin.progress import Watch
    from pytest_agentbench.report.estimates import Forecasts

VARIANT = "agentbench.variant"


class Controller:
    """The pytest plugin of the one process that writes the run: pytest itself, or xdist's controller."""

    def __init__(self, config: pytest.Config, home: Path, variants: Callable[[], list[Config]]) -> None:
        self._config, self._home, self._variants = config, home, variants
        self._console = Console(config)
        self._experiment = Experiment(self._console.say)
        self.workers = Workers(self.carrier)
        self._lock = threading.RLock()
        self._checked: set[str] = set()
        self._threaded: set[str] = set()
        self._places: dict[str, Place] = {}  # by node ID
        self._replayed: list[str] = []
        self._random_order: list[Key] = []
        self._remarks: list[str] = []  # for the header
        self._earlier_seconds: dict[str, dict[str, float]] = {}  # by suite
        self._reported: set[Place] = set()
        self._other_failures = 0
        self._is_refused = False
        self._announced: set[Place] = set()  # to the hook, or scored before a resume
        self._has_begun = False
        self._watch: Watch | None = None
        self._ending: Ending | None = None
        self._cleanup = contextlib.ExitStack()
        self._cleanup.callback(self._console.close)
        self._cleanup.callback(self._experiment.close)

    def carrier(self, variant: str) -> Carrier:
        """Return a function `(part, method, *args)` that calls this variant's ledger.

        If `variant` is `COORDINATOR`, it calls this controller instead.
        """
        return self._coordinate if variant == COORDINATOR else self._experiment.ledger(variant).carry_out

    def _coordinate(self, _part: str, method: str, /, *args: Any) -> Any:
        with self._lock:
            return getattr(self, method)(*args)

    def _options(self) -> Options:
        """The options that are the same for every variant, such as `out`."""
        return self._variants()[0].options

    @cached_property
    def _forecasts(self) -> "Forecasts":
        from pytest_agentbench.report.estimates import Forecasts  # brings numpy, which listing tests must not wait for

        options = self._options()
        return Forecasts([options.out if options.resume else None, options.baseline], self._home)

    def source(self) -> tuple[Any, ...]:
        return tuple(Source.read(self._config.option.bench_config, self._config.invocation_params.dir, self._home))

    def models(self) -> list[str]:
        defaults = self._config.getini("addopts"), shlex.split(os.environ.get("PYTEST_ADDOPTS", ""))
        return models_in(*defaults, list(map(str, self._config.invocation_params.args)))

    def _stored(self) -> Stored:
        options, names = self._options(), [config.variant for config in self._variants()]
        return stored_plans(names, options.out, self._home, resume=options.resume)

    def check_folder(self) -> None:
        self._stored()

    def stored_tasks(self) -> dict[str, list[str]]:
        """The task IDs of the run that is being resumed, by suite. Its variants all have the same."""
        variants = self._stored().values() if self._options().resume else ()
        return {name: [task.id for task in plan.tasks] for plans in variants for name, plan in plans.items()}

    def resumed_tasks(self, suite: str) -> dict[str, bool]:
        """Whether each task of the run that is being resumed has a score in any variant, by ID."""
        if not (tasks := self.stored_tasks().get(suite)):
            return {}
        path, scored = RunFolder.to_resume(self._options().out, self._home).path, set()
        for variant, plans in self._stored().items():
            results = RunState.read(RunFolder(path / variant), plans.values()).results.values()
            scored |= {result.task for result in results if result.scored and result.suite == suite}
        return {task: task in scored for task in tasks}

    def earlier_seconds(self, suite: str, tasks: list[str]) -> dict[str, float]:
        """How long the tasks took before. It is read once, since every worker must put them in the same order."""
        if suite not in self._earlier_seconds:
            self._earlier_seconds[suite] = self._forecasts.seconds(suite, tasks)
        return self._earlier_seconds[suite]

    def folder_url(self, variant: str) -> str:
        return f"{self._experiment.ledgers[variant].folder.path.absolute().as_uri()}/"

    def replayed(self) -> list[str]:
        """The node IDs of the attempts that had a score when the run was opened."""
        return self._replayed

    def random_order(self) -> dict[Key, int]:
        """The position of each attempt that must run in random order, for `--bench-stop-early`."""
        return {key: position for position, key in enumerate(self._random_order)}

    def mark_checked(self, name: str) -> None:
        self._checked.add(name)

    def is_checked(self, name: str) -> bool:
        return name in self._checked

    def unscored(self) -> list[str]:
        """The node IDs of the attempts that have no score yet."""
        return [node for node, place in self._places.items() if not self._is_scored(place)]

    def refuse(self, reason: str) -> None:
        """Stop every variant, and end as a usage error does."""
        self._is_refused = True
        self._experiment.shared.stop(reason)

    def _is_scored(self, place: Place) -> bool:
        return self._experiment.ledgers[place[0]].state.is_scored(place[1])

    def _result(self, place: Place) -> Result:
        return self._experiment.ledgers[place[0]].state.result(place[1])

    def _call_hook(self, name: str, **arguments: object) -> None:
        try:
            with self._console.unpinned():
                getattr(self._config.hook, name)(config=self._config, **arguments)
        except (Exception, SystemExit, pytest.fail.Exception, pytest.skip.Exception) as problem:
            frame = traceback.extract_tb(problem.__traceback__)[-1]
            where = f"{Path(frame.filename).name}:{frame.lineno}"
            self._console.say(f"The hook {name} raised {one_line(repr(problem))} at {where}. The run is not affected.")

    def open(self, plans_json: str, places: dict[str, Place], threaded: set[str]) -> dict[str, str | None]:
        """Open the run, or check that a later worker has the same plans as the first.

        `threaded` has the suites whose predictions may be made in threads.
        Returns the attempts that are already scored, by node ID: None for one that passed, else its message.
        """
        plans = [Plan.model_validate(plan) for plan in json.loads(plans_json)]
        if not self._ending:
            self._open(plans, places)
            self._places = places
            self._replayed = [node for node, place in places.items() if self._is_scored(place)]
            self._threaded = threaded
        ledgers = self._experiment.ledgers
        for plan in plans:
            first = ledgers[plan.variant].plans.get(plan.suite) if plan.variant in ledgers else None
            if changes := first.differences(plan) if first else {"the suite": plan.suite}:
                raise SetupError(f"The workers differ in {', '.join(changes)}. Give each the same data and variables.")
        return {node: self._failure(place) for node, place in self._places.items() if self._is_scored(place)}

    def _failure(self, place: Place) -> str | None:
        result = self._result(place)
        return None if result.correct else f"{result.message}\n{failure_context(result, self.folder_url(place[0]))}"

    def _open(self, plans: list[Plan], places: dict[str, Place]) -> None:
        from pytest_agentbench.plugin.ending import Ending
        from pytest_agentbench.plugin.progress import Watch

        options, experiment = self._options(), self._experiment
        if self._config.getoption("dist", None) == "each":
            raise SetupError("--dist each would run every attempt on every worker. Use --bench-runs for repeats.")
        grouped = {one.variant: [plan for plan in plans if plan.variant == one.variant] for one in self._variants()}
        selected = {variant: its_plans for variant, its_plans in grouped.items() if its_plans}
        ending = Ending(self._config, experiment, self._variants()[0], selected)
        experiment.shared.max_cost = options.max_cost
        experiment.open(selected, options.out, self._home, resume=options.resume, selection=selection(self._config))
        for variant, ledger in experiment.ledgers.items():
            self._announced |= {(variant, key) for key, result in ledger.state.results.items() if result.scored}
        note_variables(self._config, Source(*self.source()), self._variants())
        self._ending = ending
        if options.stop_early:
            self._stop_early(ending)
        self._watch = Watch(self._config, self._console, experiment, places.values())
        self._cleanup.callback(self._watch.close)

    def _stop_early(self, ending: "Ending") -> None:
        from pytest_agentbench.plugin.stopping import stop_when_settled

        self._random_order, self._remarks = stop_when_settled(self._experiment.ledgers, ending.gates, self._forecasts)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_logstart(self) -> Generator[None]:
        """Announce the run. In every mode, this is the first hook on the main thread once the plan is known."""
        if self._watch and not self._has_begun:
            self._has_begun = True
            self._cleanup.enter_context(handling_endings(interrupt))
            self._announce()
            self._watch.progress.start()
        return (yield)

    def _announce(self) -> None:
        ledgers, workers = self._experiment.ledgers, len(self._config.getoption("tx", None) or ())
        for variant, ledger in ledgers.items():
            for plan in ledger.plans.values():
                earlier = sum(one.scored and one.suite == plan.suite for one in list(ledger.state.results.values()))
                named = plan.model_copy(update={"suite": f"{plan.suite} ({variant})"}) if variant else plan
                for line in header(named, earlier if self._options().resume else 0):
                    self._console.say(line)
                if plan.suite not in ledger.settled and (estimate := self._estimate(plan, workers)):
                    self._console.say(f"  estimate: {estimate}")
        for remark in self._remarks:
            self._console.say(f"  {remark}")
        parallel = f"; {workers} workers, each with one attempt at a time" if workers else ""
        self._console.say(f"  run folder {shown_path(self._config, self._experiment.path)}{parallel}")
        for variant, ledger in ledgers.items():
            plans = list(ledger.plans.values())
            self._call_hook("pytest_agentbench_run_started", plans=plans, folder=ledger.folder.path, variant=variant)

    def _estimate(self, plan: Plan, workers: int) -> str | None:
        if not (earlier := self._forecasts.closest(plan.suite, plan.setup.get("agent"), plan.setup.get("model"))):
            return None
        to_run = [key.task for key in plan.attempts() if not self._is_scored((plan.variant, key))]
        at_once = workers or (self._options().concurrency if plan.suite in self._threaded else 1)
        return earlier.describe(plan.own_tasks(), to_run, at_once) if to_run else None

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> Generator[None]:
        """Put the stored result in the user's own junit file, which pytest writes from teardown reports."""
        place = self._places.get(report.nodeid)
        if place is None:
            self._other_failures += report.failed
        elif report.when == "teardown":
            report.user_properties = [*report.user_properties, *_junit_properties(place[0], self._result(place))]
        yield
        if place and report.when == "teardown":  # only now: an interrupt may keep the report from the junit writer
            self._reported.add(place)
            if not getattr(report, "runs_again", False):
                self._announce_result(place)
        if place and report.when not in ("setup", "call", "teardown"):  # a crash, which no teardown follows
            node = getattr(report, "node", None)
            teardown = pytest.TestReport(
                report.nodeid, report.location, {}, "passed", None, "teardown", node=node, runs_again=report.skipped
            )
            self._config.hook.pytest_runtest_logreport(report=teardown)

    def _announce_result(self, place: Place) -> None:
        is_heard = self._config.hook.pytest_agentbench_attempt_finished.get_hookimpls()
        (variant, key), run = place, self._experiment.ledgers[place[0]].folder
        if is_heard and place not in self._announced and (result := run.read_result(key)):
            self._announced.add(place)
            folder = run.attempt_path(key)
            self._call_hook("pytest_agentbench_attempt_finished", result=result, folder=folder, variant=variant)

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: list[str]) -> None:
        ids[:] = map(sys.intern, ids)  # xdist keeps every worker's list
        variants = [self._places[node][0] if node in self._places else "" for node in ids]
        hand_out_items_singly(self._config, VariantScheduler(variants).pick if any(variants) else None)

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_handlecrashitem(self, crashitem: str, report: pytest.TestReport, sched: Any) -> bool | None:
        """Store a worker's crash as an infra error. The attempt runs again, unless its agent may have caused it."""
        if crashitem not in self._places:
            return None
        variant, key = self._places[crashitem]
        ledger, message = self._experiment.ledgers[variant], "Its pytest worker crashed or was killed."
        with contextlib.suppress(AgentbenchError, NotImplementedError):  # only some schedulers take an item back
            ledger.run.log.emit(Finished(key, Result(*key, status=RUN_ERROR, blame="infra", message=message)))
            has_acted = key in ledger.state.at_risk and ledger.state.at_risk[key].has_acted
            result, limit = ledger.state.result(key), ledger.plans[key.suite].setup["max_reruns"]
            if result.reruns < limit and not (result.scored or ledger.stopped or has_acted):
                sched.mark_test_pending(crashitem)
                report.outcome, report.longrepr = "skipped", (report.location[0], 0, f"{message} It runs again.")
        return True  # so that no plugin that reruns failures gives it another try

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        """End the run if the worker was interrupted. xdist would take it for a crashed one, and replace it."""
        if was_interrupted(node):
            raise KeyboardInterrupt

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> tuple[str, str, str] | None:
        """Count failed attempts as "unsolved". That is no fault, and pytest's list of failures takes quadratic time."""
        if report.failed and report.nodeid in self._places:
            return ("unsolved", "F", "FAILED") if report.when == "call" else ("error", "E", "ERROR")
        return None

    @pytest.hookimpl(tryfirst=True)
    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self._experiment.shared.stop(f"{str(excinfo.value) or 'Interrupted'}.")
        if self._ending and not self._config.option.fulltrace:
            # A signal can land on an instruction that has no line number, and pytest cannot format that frame.
            excinfo.traceback = excinfo.traceback[:1]

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None]:
        """End the run after fixture teardown, xdist's shutdown and pytest's junit writer, but before the summary."""
        if session.shouldfail:
            self._experiment.shared.stop(f"{session.shouldfail}.")
        if len(self._reported) < len(self._places):
            self._experiment.shared.stop("pytest ended before every attempt had run; its own output says why.")
        self.workers.interrupt()
        try:
            self._complete_users_junit()
            return (yield)
        finally:
            if self._ending:
                with handling_endings(lambda *_: None):
                    if self._watch:
                        self._watch.close()
                    reported = self._ending.conclude(session, self._other_failures)
                if self._is_refused or self._experiment.shared.refusal:
                    session.exitstatus = pytest.ExitCode.USAGE_ERROR
                for variant, metrics in reported.items():
                    folder = self._experiment.ledgers[variant].folder.path
                    self._call_hook("pytest_agentbench_report_ready", metrics=metrics, folder=folder, variant=variant)

    def _complete_users_junit(self) -> None:
        """Add the plans to the user's --junitxml file, with any result that no testcase carries.

        An experiment's are in its variants' own files instead.
        """
        ledger = self._experiment.ledgers.get("")
        if not (ledger and self._config.getoption("xmlpath", None)):
            return
        for plan in ledger.plans.values():
            add_junit_property(self._config, PLAN, to_json(plan.model_copy(update={"stopped": ledger.stopped})))
            for key in (key for key in plan.attempts() if ("", key) not in self._reported):
                if (result := ledger.state.result(key)) != Result(*key):
                    add_junit_property(self._config, *result_properties(result)[1])

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> Generator[None]:
        if not self._ending:
            return (yield)
        with self._ending.without_repeated_errors(terminalreporter, self._places):
            yield
        self._ending.show(terminalreporter, len(self._places))
        return None

    def pytest_unconfigure(self) -> None:
        self._cleanup.close()


def _junit_properties(variant: str, result: Result) -> list[tuple[str, str]]:
    """A result's junit properties. A variant gives only its status, so that an experiment cannot pass for one run."""
    return [(STATUS, result.status), (VARIANT, variant)] if variant else result_properties(result)
