"""`agentbench rescore` for a coding run: its stored changes, verified by today's tasks, with no agent."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pytest_agentbench.benchmarks.base import built_in
from pytest_agentbench.benchmarks.coding.base import NOT_READ_NOTE, CodingBenchmark
from pytest_agentbench.benchmarks.coding.passes import READING
from pytest_agentbench.benchmarks.coding.stages import PATCH_FILE
from pytest_agentbench.benchmarks.coding.verdict import Stage
from pytest_agentbench.core import events
from pytest_agentbench.core.attempt import Attempt, agent_identity
from pytest_agentbench.core.config import Config
from pytest_agentbench.core.errors import AgentError, FatalError, InfraError, SetupError
from pytest_agentbench.core.folder import RunFolder, RunState
from pytest_agentbench.core.ledger import Ledger
from pytest_agentbench.core.records import Plan, Result, to_json
from pytest_agentbench.core.settings import OPERATIONAL
from pytest_agentbench.core.text import some

_AGENTS_FILES = ("patch.diff", "change.*", "collected/*", "image-*", "agent-*")  # in artifacts/


class CodingRescorer:
    """Verifies a coding run's stored work again. As on a resume, each attempt starts from the agent's checkpoint."""

    def __init__(self, source: RunFolder, plan: Plan, flags: Mapping[str, Any], ledger: Ledger) -> None:
        """Rebuild the benchmark from the plan. `flags` are the command's options, whose parameters override it."""
        kind, self._source, self._ledger = built_in(plan.suite.removesuffix("-practice")), source, ledger
        assert kind and issubclass(kind, CodingBenchmark)
        names = kind.settings_class.model_fields.keys() - {"patches", "keep_environment"}
        params = [
            f"{name}={to_json(value)}" for name, value in (plan.setup | plan.environment).items() if name in names
        ]
        agent, is_demo = plan.setup["agent"], plan.suite.endswith("-practice")
        given = {"agent": "oracle" if agent == "oracle" else "noop", "demo": is_demo}
        config = Config.load({**flags, **given, "param": [*params, *(flags.get("param") or ())]}, Path.cwd())
        config.check_names({kind.name: kind.settings_class})
        bench = self.bench = kind(config, ledger.run)
        if (judge := plan.setup.get("judge_model")) and not bench.settings.judge:
            raise SetupError(
                f"This run had the judge {judge}, whose endpoint is not stored. Give it again, as --param judge.name="
                f"{judge} with any other keys that it had. What it has read is not paid for twice."
            )
        bench.stored_agent, self._tasks = agent, {task.id: task for task in bench.all_tasks}
        if bench.reads_passes:  # so that a judge that is set up wrongly is refused before anything is verified
            bench.check_judge()
        if absent := [task.id for task in plan.tasks if task.id not in self._tasks and task.id not in plan.left_out]:
            raise SetupError(f"The tasks no longer include {some(absent)}. Give --param tasks_dir=FOLDER.")
        self.plan, self._stored = self._new_plan(plan), RunState.read(source, plans=()).checkpoints

    def _new_plan(self, old: Plan) -> Plan:
        bench, operational = self.bench, self.bench.settings.fields_with(OPERATIONAL)
        facts = {name: value for name, value in bench.facts().items() if name in ("judge_model", "task_set_version")}
        setup = old.setup | bench.settings.model_dump(exclude=operational) | bench.dataset() | facts
        notes = [note for note in old.notes if note != NOT_READ_NOTE]
        notes += [NOT_READ_NOTE] if bench.has_work_to_read and not bench.reads_passes else []
        notes.append(f"These are the stored changes of {self._source.path.name}, verified again.")
        paths = bench.settings.model_dump(mode="json", include={"tasks_dir"})
        new = {"setup": json.loads(to_json(setup)), "environment": old.environment | paths, "notes": notes}
        return old.model_copy(update=new | {"flags": {**old.flags, **bench.flags}, "observed": {}, "stopped": None})

    def rescore(self, old: Result) -> bool:
        """Give the attempt its new result. Returns False, and keeps the old one, if its work cannot be verified."""
        files = self._source.attempt_path(old.key)
        has_patch = self.plan.suite.startswith("android-bench") and (files / PATCH_FILE).is_file()
        attempt = self._resumed(old) if has_patch or Stage.AGENT in self._stored.get(old.key, ()) else None
        self._ledger.state.inherit(old)  # after the start, which would count this usage as abandoned
        if attempt and self._verify(attempt):
            return True
        if old.scored or old.blame:  # or else it was never run
            self._ledger.run.log.emit(events.Finished(old.key, old))
        return False

    def _resumed(self, old: Result) -> Attempt:
        key, log, files = old.key, self._ledger.run.log, self._source.attempt_path(old.key)
        for name, state in self._stored.get(key, {}).items():
            if name == Stage.AGENT or name.startswith("masks of "):
                log.emit(events.Checkpointed(key, name, state))
        identity = agent_identity(self.plan.setup["agent"], self.plan.setup["model"])
        attempt = Attempt(key, self._ledger.run, identity, self._tasks[key.task])
        for path in (path for pattern in _AGENTS_FILES for path in files.glob(f"artifacts/{pattern}")):
            log.emit(events.Saved(key, path.relative_to(files).as_posix(), path.read_bytes()))
        attempt.details |= {READING: old.details[READING]} if READING in old.details else {}
        attempt.clock.follow()
        return attempt

    def _verify(self, attempt: Attempt) -> bool:
        try:
            trial = self.bench.new_trial(attempt.given, attempt)
            with trial.scoring_errors():
                work = trial.stages.work_again()
            if work is not None:
                verdict = trial.verify(work)
                attempt.finish(None if verdict.passed else "agent", "" if verdict.passed else verdict.reason)
            return work is not None
        except FatalError:
            raise
        except (AgentError, InfraError) as problem:
            attempt.finish("agent" if isinstance(problem, AgentError) else "infra", str(problem), problem.status)
            return True
