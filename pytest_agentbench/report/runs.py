"""A suite's plan with its results, and the merging of shards."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce

from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.folder import RunFolder, RunState
from pytest_agentbench.core.records import Flag, Key, Plan, PlannedTask, Result, Retry
from pytest_agentbench.core.review import keeping_serious, marked, unsolved, updated
from pytest_agentbench.core.text import count, some

OUTCOMES = ("passed", "awaiting", "unsolved", "error", "unrun")


@dataclass
class SuiteRun:
    """What every report is made from: the plan of one suite in one run, and the results that it has."""

    plan: Plan
    results: dict[Key, Result]
    folders: list[RunFolder] = field(default_factory=list)  # where details may be found
    starts: dict[Key, str] = field(default_factory=dict)  # in a merged run, when each result's own run started

    def started(self, key: Key) -> str:
        return self.starts.get(key, self.plan.started)

    def folder_of(self, key: Key) -> RunFolder | None:
        """The run folder, with links resolved, that holds the result in use. A shard that ran twice has two."""
        return self._folders_by_start.get(self.started(key))

    @cached_property
    def _folders_by_start(self) -> dict[str, RunFolder]:
        plans = [(folder.read_manifest()[1].get(self.plan.suite), folder) for folder in reversed(self.folders)]
        return {plan.started: RunFolder(folder.path.resolve()) for plan, folder in plans if plan}

    def by_task(self) -> Iterator[tuple[PlannedTask, list[Result]]]:
        """Each task with a result for every planned attempt. A missing result is given as not run."""
        suite, numbers = self.plan.suite, range(1, self.plan.runs + 1)
        for task in self.plan.own_tasks():
            keys = (Key(suite, task.id, number) for number in numbers)
            yield task, [self.results.get(key) or Result(*key) for key in keys]

    def marked(self, flags: Mapping[str, Flag]) -> "SuiteRun":
        """A copy in which each pass with a serious flag has a review. Earlier releases did not store reviews."""
        if not any(flag.serious for flag in flags.values()):
            return self
        return replace(self, results={key: marked(one, flags, self.plan.started) for key, one in self.results.items()})

    def without_awaiting(self) -> "SuiteRun":
        """The run as it would be if every pass that awaits review were rejected."""
        waiting = {key: unsolved(result) for key, result in self.results.items() if result.awaits_review}
        return replace(self, results=self.results | waiting) if waiting else self

    def with_decisions_of(self, other: "SuiteRun") -> "SuiteRun":
        """A copy that also has the review decisions which `other` holds for the same results."""
        results = dict(self.results)
        for key, copy in other.results.items():
            if copy.review and key in results:
                if copy.review.origin == self.plan.started:  # a merged file knows only when its first shard started
                    copy = replace(copy, review=replace(copy.review, origin=self.started(key)))
                results[key] = updated(results[key], self.started(key), copy)
        return replace(self, results=results)


def outcome_of(result: Result) -> str:
    """Classify a result as one of `OUTCOMES`."""
    if result.correct:
        return "awaiting" if result.awaits_review else "passed"
    return {"agent": "unsolved", "infra": "error", None: "unrun"}[result.blame]


def runs_of(plans: Iterable[Plan], state: RunState, folder: RunFolder) -> list[SuiteRun]:
    return [SuiteRun(plan, {key: state.result(key) for key in plan.attempts()}, [folder]) for plan in plans]


def merge(runs: Iterable[SuiteRun]) -> list[SuiteRun]:
    """Merge shards into one run for each suite. Its plan covers every shard, even those that are missing."""
    by_suite: dict[str, list[SuiteRun]] = {}
    for run in sorted(runs, key=lambda run: run.plan.started):
        by_suite.setdefault(run.plan.suite, []).append(run)
    return [_merge_suite(parts) for _, parts in sorted(by_suite.items())]


def _merge_suite(parts: list[SuiteRun]) -> SuiteRun:
    first = parts[0].plan
    tasks: dict[str, PlannedTask] = {}
    observed: dict[str, list[str]] = {}
    for part in parts:
        _check_same_setup(first, part.plan)
        tasks |= {task.id: task for task in part.plan.tasks}
        for name, values in part.plan.observed.items():
            observed[name] = list(dict.fromkeys([*observed.get(name, []), *values]))
    flags = reduce(keeping_serious, (part.plan.flags for part in parts))
    results, started, repeated = _earliest_scored(
        [part if part.plan.flags == flags else part.marked(flags) for part in parts]
    )
    notes = list(dict.fromkeys(note for part in parts for note in part.plan.notes))
    if repeated:
        notes.append(f"{count(repeated, 'attempt')} were scored in more than one run; only the earliest score counts.")
    causes = [*_missing_shards(parts), *(part.plan.stopped for part in parts if part.plan.stopped)]
    changes = {"tasks": list(tasks.values()), "shard": None, "notes": notes, "observed": observed, "flags": flags}
    scored = {result.task for result in results.values() if result.scored}
    left_out = {task: why for part in parts for task, why in part.plan.left_out.items() if task not in scored}
    results = {key: result for key, result in results.items() if key.task not in left_out}
    plan = first.model_copy(
        update={**changes, "left_out": left_out, "stopped": " ".join(dict.fromkeys(causes)) or None}
    )
    return SuiteRun(plan, results, [folder for part in parts for folder in part.folders], started)


def _check_same_setup(first: Plan, other: Plan) -> None:
    pairs = first.differences(other) | {"runs": (first.runs, other.runs)}
    if first.variant and other.variant:  # they may differ in nothing that the setup has, such as their endpoints
        pairs = {"the variant": (first.variant, other.variant)} | pairs
    if changes := [f"{name} is {one!r} and {another!r}" for name, (one, another) in pairs.items() if one != another]:
        raise SetupError(
            f"These runs of {first.suite} cannot be merged: {'; '.join(changes)}. "
            "Report them one at a time, or use `agentbench compare`."
        )


def _earliest_scored(parts: list[SuiteRun]) -> tuple[dict[Key, Result], dict[Key, str], int]:
    """Pick each attempt's earliest score, note when its run started, and count those scored more than once.

    Picking the best would turn pass@1 into best-of-n whenever CI ran a shard again.
    """
    results: dict[Key, Result] = {}
    started: dict[Key, str] = {}
    repeated: set[Key] = set()
    for part in parts:
        for key, result in part.results.items():
            held = results.get(key)
            if held is None or _completeness(result) > _completeness(held):
                if held and held.blame and started[key] != part.plan.started:  # CI ran the shard again, from nothing
                    result = replace(result, retries=(*result.retries, Retry("restart", held.message)))
                results[key], started[key] = result, part.plan.started
            elif (reviewed := updated(held, started[key], result)) is not held:
                results[key] = reviewed
            elif result.scored and started[key] != part.plan.started:
                repeated.add(key)
    return results, started, len(repeated)


def _completeness(result: Result) -> int:
    return 2 if result.scored else 1 if result.blame else 0


def _missing_shards(parts: list[SuiteRun]) -> list[str]:
    shards = {part.plan.shard or (1, 1) for part in parts}
    missing = [f"{i}/{n}" for n in sorted({n for _, n in shards}) for i in range(1, n + 1) if (i, n) not in shards]
    return [f"Missing shards: {some(missing)}."] if missing else []
