"""`--bench harbor`: finding, selecting, checking and linting its tasks."""

import contextlib
import filecmp
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

from pytest_agentbench.benchmarks.base import Checks
from pytest_agentbench.benchmarks.coding.android_bench.scoring import VERIFIER_FLAGS
from pytest_agentbench.benchmarks.coding.base import CodingBenchmark
from pytest_agentbench.benchmarks.coding.harbor import community
from pytest_agentbench.benchmarks.coding.harbor.community import CommunityStages
from pytest_agentbench.benchmarks.coding.harbor.compose import MAIN, NoCompose
from pytest_agentbench.benchmarks.coding.harbor.output_checks import PROMPTS, SCREENSHOT, grade_screen
from pytest_agentbench.benchmarks.coding.harbor.recipe import Layout, Recipe, copied_files, read_recipe
from pytest_agentbench.benchmarks.coding.harbor.rubric import Kinds, Rubric, answer_key, check_kinds, read_rubric
from pytest_agentbench.benchmarks.coding.harbor.settings import HarborSettings
from pytest_agentbench.benchmarks.coding.harbor.source_checks import Cheats
from pytest_agentbench.benchmarks.coding.harbor.stack import first_layer, recipes_of
from pytest_agentbench.benchmarks.coding.harbor.stages import HarborStages
from pytest_agentbench.benchmarks.coding.harbor.steps import StepsStages
from pytest_agentbench.benchmarks.coding.harbor.tasks import SCORING_FILE, HarborTask, absent_files, load_tasks
from pytest_agentbench.benchmarks.coding.linting import Remark, stray_keys
from pytest_agentbench.benchmarks.coding.verdict import PROGRAM_REPLACED
from pytest_agentbench.core.attempt import Attempt
from pytest_agentbench.core.bundled import FIXTURES
from pytest_agentbench.core.digests import digest
from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.files import from_folder
from pytest_agentbench.core.records import Flag, Reading
from pytest_agentbench.core.settings import pick
from pytest_agentbench.core.text import count, one_line, some
from pytest_agentbench.core.user_code import users_module
from pytest_agentbench.models.messages import small_picture
from pytest_agentbench.runtime.containers import Spec
from pytest_agentbench.runtime.containers.recipes import ImageRecipe

T = TypeVar("T")

ANDROID_BENCH_2, REWARD = "android-bench-2", "reward"
LEAKED = "answers_in_image"
_MOST_NAMED = 1000


class Harbor(CodingBenchmark[HarborSettings, HarborTask]):
    name = "harbor"
    settings_class = HarborSettings
    has_practice = True
    shown = ("task_set_version", "scored_by", "provider", "interface", "budget", "runs_in", "judge_model")
    agent_homes = (*CodingBenchmark.agent_homes, f"{__package__}.stages")
    flags = dict(CodingBenchmark.flags) | {
        **VERIFIER_FLAGS,
        "blocked": Flag("a screen to be judged was not reached", "Check the script that captures the screens."),
        "model_judged": Flag("part of the score is a model's verdict"),
        PROGRAM_REPLACED: Flag("a program that the verifier may call was replaced or shadowed", serious=True),
        LEAKED: Flag("the task's Dockerfile puts its solution or tests in the agent's image", serious=True),
        "planted_reward": Flag("the code under test wrote a reward.json, which was passed over", serious=True),
    }

    def load(self) -> Sequence[HarborTask]:
        if self.demo and self.settings.tasks_dir:
            raise SetupError("--bench-demo runs the practice task. Leave it out to run those in tasks_dir.")
        absent = {} if self.demo else absent_files(self._root.resolve(), self.say, fetch=not self.offline)
        tasks = load_tasks(self._root)
        for path, message in absent.items():
            tasks = [replace(task, fault=message) if path.is_relative_to(task.folder) else task for task in tasks]
            if path.is_dir() and not any(path.is_relative_to(task.folder) for task in tasks):
                self.notes.append(f"Tasks may be missing. {message}")
        return tasks

    def select(self, tasks: Sequence[HarborTask]) -> Sequence[HarborTask]:
        excluded, any_scoring = self.unselected_ids, self.settings.scoring != ANDROID_BENCH_2
        if not (any_scoring or any(task.has_scoring_file for task in tasks)):
            raise SetupError(f"No task has a tests/{SCORING_FILE}. Add one, or leave out scoring={ANDROID_BENCH_2}.")
        tasks = super().select([t for t in tasks if t.id not in excluded and (any_scoring or t.has_scoring_file)])
        if excluded:
            self.notes.append(f"Left out by exclude_ids: {some(sorted(excluded), _MOST_NAMED)}.")
        if self.settings.skip_unsupported:
            tasks = self._supported(tasks)
        if any(task.config.environment.storage_mb for task in tasks):
            self.notes.append("The tasks' storage_mb is not enforced: their containers share the engine's disk.")
        if self._any_is_judged(tasks):
            self.notes.append("Screens are judged by a model. Its cost is counted apart from the agent's.")
        return tasks

    def excluded_ids(self) -> set[str]:
        return pick(self.settings.exclude_ids, (task.id for task in self.all_tasks), "ID in exclude_ids")

    def how_to_leave_out(self, task: HarborTask) -> str:
        if self.settings.exclude_ids:  # a second --bench-param would replace those
            return "its ID added to exclude_ids"
        return f"--bench-param {shlex.quote(f'exclude_ids={task.id}')}"

    def dataset(self) -> dict[str, Any]:
        facts = {"dataset_sha256": self._checksum, "scored_by": self.scoring}
        if (judge := self.settings.judge) and self._any_is_judged(self.tasks):
            facts |= {"judge_model": judge.name or "", "judge_sha256": digest([PROMPTS, judge.params])}
        return facts

    def facts(self) -> dict[str, Any]:
        """Return the facts that a report of Android Bench 2.0 must name, besides the agent, model and date."""
        label = self.settings.task_set or self._root.resolve().name
        facts = {"task_set_version": f"{label} {self._checksum[:12]}", "runs_in": self._environment()}
        if self.choice.model_name:
            interface = self.settings.tool_interface if self.choice.agent_kind.calls_model else "the agent's own"
            facts |= {"provider": self._provider(), "interface": interface}
        return facts | super().facts() | {"budget": self._budget()}

    def checks(self) -> Checks:
        own = {"data": self._check_tasks, "judge": self._check_judge}
        return {**own, self.engine.title: self.engine.check, "KVM": self._check_kvm}

    def diagnoses(self) -> Checks:
        recipes, given = self._readable(self.recipe, self.planned).values(), self.settings
        configs = [layout.config for recipe in recipes for layout in recipe.layouts]
        memory_mb = given.memory_mb or max((one.memory_mb or Spec.memory_mb for one in configs), default=Spec.memory_mb)
        cpus = given.cpus or max((one.cpus or 0 for one in configs), default=0) or None
        devices = [given.kvm_device] if any(recipe.needs_kvm for recipe in recipes) else []
        own: Checks = {"judge's answer": self._ask_judge} if given.judge else {}
        return own | self.engine.diagnoses(Spec("", memory_mb=memory_mb, cpus=cpus, devices=devices))

    def lint(self, task: HarborTask) -> Iterator[Remark]:
        checks = (self._check_instruction, self.rubric, self.reference_agent("oracle").check_task)
        for check in checks[: 1 if task.fault else None]:
            yield from (Remark("error", fault) for fault in _faults([task], check).values())
        for recipe in self._readable(self.recipe, [task]).values():
            yield from leaks(task, recipe.agent)
            yield from community.lint(task)
        rubric = self._readable(self.rubric, [task]).get(task.id)
        yield from (Remark("warning", text) for text in warnings(task, rubric))

    def images_of(self, task: HarborTask) -> Sequence[ImageRecipe]:
        return recipes_of(self, task.id, answer_key(task.tests, self.rubric(task)), self.recipe(task).layouts)

    def expected_length(self, task: HarborTask) -> float:
        return sum(self.settings.agents_seconds(part.config) for part in task.parts)

    def shared_layers(self, task: HarborTask) -> str:
        return first_layer(task.folder / "environment") or task.id

    def stages_of(self, task: HarborTask, attempt: Attempt, purpose: str = "attempt") -> HarborStages:
        found = (
            () if self.choice.agent_kind.is_control or purpose != "attempt" else leaks(task, self.recipe(task).agent)
        )
        if certain := [remark.message for remark in found if remark.level == "error"]:
            attempt.flags.add(LEAKED)
            attempt.details.setdefault("evidence", {})[LEAKED] = certain
        kind = CommunityStages if community.community_task(task) else StepsStages if task.config.steps else HarborStages
        return kind(self, task, attempt, purpose, self.rubric(task))

    @property
    def readings(self) -> Mapping[str, Reading]:  # type: ignore[override]
        if self.scoring == ANDROID_BENCH_2:
            return {"completion": Reading("completion rate")}
        return {"reward": Reading("mean reward")}

    @cached_property
    def scoring(self) -> str:
        """How the tasks are scored. It holds for the whole run, since the two kinds of score never pool."""
        plain = [task.id for task in self.tasks if not task.has_scoring_file]
        if self.settings.scoring == REWARD or len(plain) == len(self.tasks):
            return REWARD
        if plain:
            raise SetupError(
                f"Some tasks have a tests/{SCORING_FILE} and others do not ({some(plain, 3)}), and their scores cannot "
                f"be pooled. Add --bench-param scoring={ANDROID_BENCH_2} to run the former, "
                f"or scoring={REWARD} to score all by their reward files."
            )
        return ANDROID_BENCH_2

    def recipe(self, task: HarborTask) -> Recipe:
        community.community_task(task)  # refuses one that nothing can score
        return read_recipe(task, self.settings.pass_env)

    def rubric(self, task: HarborTask) -> Rubric | None:
        """The task's scoring file, or None if the task is scored by its reward."""
        if self.settings.scoring == REWARD or not task.has_scoring_file:
            return None
        return read_rubric(task.tests / SCORING_FILE, self._kinds)

    @cached_property
    def _root(self) -> Path:
        if self.demo:
            return FIXTURES / "harbor"
        return from_folder(self.config.cwd, self.settings.tasks_dir or self.config.data / "harbor")

    @cached_property
    def _kinds(self) -> Kinds:
        return check_kinds(self.settings.check_plugins, self.config.cwd)

    def own_files(self) -> Sequence[Path]:
        modules = (users_module(name, self.config.cwd) for name in self.settings.check_plugins)
        return [Path(module.__file__) for module in modules if module.__file__]

    @cached_property
    def _checksum(self) -> str:
        return digest({task.id: task.checksum() for task in self.all_tasks})

    def _any_is_judged(self, tasks: Sequence[HarborTask]) -> bool:
        return any(rubric and rubric.judged for rubric in self._readable(self.rubric, tasks).values())

    def _readable(self, read: Callable[[HarborTask], T], tasks: Sequence[HarborTask]) -> dict[str, T]:
        """Return `read(task)` by task ID, skipping faulty tasks, which the data check or the lint reports."""
        found = {}
        for task in tasks:
            with contextlib.suppress(SetupError):
                found[task.id] = read(task)
        return found

    def _provider(self) -> str:
        url = self.model.endpoint.base_url if self.choice.needs_model else self.config.options.model.base_url
        return urlsplit(url or "").hostname or "the agent's own"

    def _budget(self) -> str:
        given = self.settings
        seconds = _span([given.agents_seconds(part.config) for task in self.tasks for part in task.parts])
        if not self.agent.is_metered:
            return f"{seconds} s"
        cost = "no cost limit" if given.cost_limit is None else f"${given.cost_limit:g}"
        return f"{count(given.step_limit, 'step')}, {cost}, {seconds} s"

    def _environment(self) -> str:
        """Describe the container engine and the agent's network modes, as task.toml or the settings ask.

        Details of the engine and the images are recorded as they are used.
        """
        networks = sorted({self.settings.agents_network(part.config) for task in self.tasks for part in task.parts})
        hosts = ", package hosts" if self.settings.agent_network == "packages" else ""
        return f"{self.engine.title}, {' and '.join(networks)}{hosts}"

    def _supported(self, tasks: Sequence[HarborTask]) -> list[HarborTask]:
        faults = _faults(tasks, self.recipe, self.rubric)
        if tasks and len(faults) == len(tasks):
            raise SetupError(f"No task can be run.{self._listed(faults)}")
        if faults:
            self.notes.append(f"Left out, as unsupported: {len(faults)} of {count(len(tasks), 'task')}.")
            self.notes += (f"Left out {name}: {self._shortened(fault)}" for name, fault in faults.items())
        return [task for task in tasks if task.id not in faults]

    def _check_tasks(self) -> str:
        readable = self.recipe if self.choice.agent_kind.is_control else self._check_instruction  # they read none
        unsupported = _faults(self.planned, self.recipe, self.rubric)
        if not (faults := _faults(self.planned, readable, self.rubric, self.agent.check_task)):
            return f"{count(len(self.planned), 'task')}, scored by {self.scoring}"
        if not self.planned[1:]:
            raise SetupError(*faults.values())
        others = ",".join([*self.settings.exclude_ids, *(name for name in faults if name not in unsupported)])
        params = {"skip_unsupported=true": bool(unsupported), f"exclude_ids={others}": faults != unsupported}
        offer = " ".join(f"--bench-param {shlex.quote(param)}" for param, is_needed in params.items() if is_needed)
        advice = f"\nTo run the others, add {offer}. The report will say so." if len(faults) < len(self.planned) else ""
        raise SetupError(f"{len(faults)} of {len(self.planned)} tasks cannot be run.{self._listed(faults)}{advice}")

    def _listed(self, faults: Mapping[str, str]) -> str:
        return "".join(f"\n  {one_line(name)}: {self._shortened(fault)}" for name, fault in faults.items())

    def _shortened(self, fault: str) -> str:
        return one_line(fault.replace(f"{self._root.resolve()}/", ""), 600)

    def _check_instruction(self, task: HarborTask) -> None:
        self.recipe(task)
        if empty := [part for part in task.parts if not part.instruction]:
            raise SetupError(f"{empty[0].home / 'instruction.md'} is empty. Write the agent's task in it.")

    def _check_judge(self) -> str:
        return self.check_judge() if self._any_is_judged(self.tasks) else "not needed"

    def _ask_judge(self) -> str:
        grade_screen(self.judge, None, SCREENSHOT, small_picture(), small_picture())
        return f"{self.judge.name} gives a verdict on two pictures"

    def _check_kvm(self) -> str:
        recipes = self._readable(self.recipe, self.planned)
        if not (users := [name for name, recipe in recipes.items() if recipe.needs_kvm]):
            return "not needed"
        if self.engine.lacks_device(device := self.settings.kvm_device):
            raise SetupError(f"{users[0]} needs {device}, which this machine lacks. Use one that has KVM.")
        return device


def _faults(tasks: Sequence[HarborTask], *checks: Callable[[HarborTask], object]) -> dict[str, str]:
    """Run the checks on each task, and return the message of its first failed check by task ID."""
    faults = {}
    for task in tasks:
        try:
            for check in checks:
                check(task)
        except NoCompose:
            raise
        except SetupError as problem:
            faults[task.id] = str(problem)
    return faults


def _span(values: list[float]) -> str:
    return f"{min(values):g}" + (f" to {max(values):g}" if max(values) > min(values) else "")


# What in a Harbor task's files is allowed, but probably not meant.


def warnings(task: HarborTask, rubric: Rubric | None) -> Iterator[str]:
    yield from (f"task.toml: {remark.message}" for remark in stray_keys(task.config) if remark.level == "warning")
    if any(part.config.verifier.separate and not part.config.artifacts for part in task.parts):
        yield "The verifier is separate and `artifacts` is empty, so it gets only /logs/artifacts from the agent."
    if rubric is None:
        return
    if unused := rubric.weights.keys() - {check.component for check in rubric.checks}:
        yield f"scoring.toml: {some(sorted(unused))} has a weight but no checks, so it is left out."
    if not any(isinstance(check, Cheats) for check in rubric.checks):
        yield 'scoring.toml has no constraint of the kind "cheats", so the patch is not inspected for them.'
    if not rubric.build:
        yield "scoring.toml has no `build` command, so code that does not build can earn partial credit."


# A solution or hidden test that gets into the agent's image.

_SHORTEST_COPY = 20  # bytes; shorter files are alike by chance


def leaks(task: HarborTask, layout: Layout) -> Iterator[Remark]:
    """Report solution and test files that the agent's image may contain.

    A file that is certainly in the image is an error. A duplicate of its content may be intended, so that is only a
    warning, as is a file that reaches only an earlier build stage or a RUN.
    """
    hidden = {path.resolve() for folder in task.hidden_folders for path in folder.rglob("*") if path.is_file()}
    build = layout.services[MAIN].build
    certain, staged = copied_files(build) if build else (set(layout.upload.rglob("*") if layout.upload else ()), set())

    def listed(paths: Iterable[Path]) -> str:
        return some(sorted(path.relative_to(task.folder.resolve()).as_posix() for path in paths), 3)

    if found := certain & hidden:
        yield Remark("error", f"The Dockerfile copies {listed(found)} into the agent's image. Copy less.")
    if found := staged & hidden - certain:
        yield Remark(
            "warning", f"An earlier stage or a RUN of the Dockerfile gets {listed(found)}. Keep it from the agent."
        )
    if found := _copies_of({path for path in hidden if _gives_away(path, task)}, certain - hidden):
        yield Remark(
            "warning", f"The agent's image has a copy of {listed(found)}. Remove it, unless the agent may see it."
        )


def _gives_away(path: Path, task: HarborTask) -> bool:
    """Whether a copy of this hidden file would reveal the answer: a solution, or a file with "test" in its name.

    Other files do not count, since tests often hold the same input data as the image. Nor do very short files.
    """
    is_solution = "solution" in path.relative_to(task.folder.resolve()).parts[:3]
    return path.stat().st_size >= _SHORTEST_COPY and (is_solution or "test" in path.name.lower())


def _copies_of(hidden: set[Path], shown: set[Path]) -> set[Path]:
    by_size: dict[int, list[Path]] = {}
    for path in filter(Path.is_file, shown):
        by_size.setdefault(path.stat().st_size, []).append(path)
    return {a for a in hidden if any(filecmp.cmp(a, b, shallow=False) for b in by_size.get(a.stat().st_size, ()))}
