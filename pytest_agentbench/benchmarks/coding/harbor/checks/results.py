"""Checks on what the task's own tests reported: JUnit XML, and Harbor's reward files."""

import itertools
import re
from collections.abc import Iterator

from pydantic import Field

from pytest_agentbench.benchmarks.coding.harbor.checks.base import (
    Finding,
    Output,
    OutputCheck,
    Texts,
    brief,
    matches,
    share,
)
from pytest_agentbench.benchmarks.coding.harbor.rewards import read_rewards
from pytest_agentbench.benchmarks.coding.trials.results import Case, Outcome, read_junit
from pytest_agentbench.core.text import some

_MAX_NESTING = 32
_NESTING = re.compile(r"[$.+ ]")  # between a class and one inside it: on the JVM, in pytest, in .NET and in jest
_INSTANTIATED = re.compile(r"\w+(/\w+){1,2}")  # googletest's `Prefix/Name` and `Name/0`
# `adds(int, int)`, or Surefire's `adds{int, int}`. A bracket after a space is part of a name that is a sentence.
_SIGNATURE = re.compile(r"((?:[^({\[]|(?<= )[({])++)[({]([^)}]*+)[)}]")

Endings = dict[tuple[str, str], set[Outcome]]  # how each case ended, by its class and its name


class Tests(OutputCheck):
    """Scores the share of the listed tests that passed. One that never ran counts; one the agent added does not."""

    tests: Texts = Field(min_length=1)  # each is `package.Class#method`, or a whole class
    files: Texts = Field(["*.xml"])

    def run(self, output: Output) -> Finding:
        reports = {path: read_junit(data) for path, data in output.files.items() if matches(path, self.files)}
        cases = [case for report in reports.values() if report for case in report.cases]
        listed: dict[str, Endings] = {name.strip(): {} for name in self.tests}
        for case in cases:
            for name in listed.keys() & _names_for(case):
                listed[name].setdefault((case.classname, case.name), set()).add(case.outcome)
        unreadable = [path for path, report in reports.items() if report is None]
        unnamed = {case.classname: case.name for case in cases if case.name.startswith("[")}
        scores = {name: _passed_share(endings) for name, endings in listed.items()}
        failures = [
            f"{name} {_fate(endings) or _absence(name, unreadable, unnamed)}"
            for name, endings in listed.items()
            if scores[name] < 1
        ]
        return Finding(sum(scores.values()) / len(scores), share(failures, len(scores)).note)


def _names_for(case: Case) -> set[str]:
    """Every name in a scoring file that stands for this case."""
    if " " in case.name and case.classname in ("", case.name):
        # jest-junit gives one sentence for both. A part of it is no name, or `adds twice` could stand in for `adds`.
        title = case.name.strip()
        split = (f"{title[:at]}#{title[at + 1 :]}" for at in _places(re.compile(" "), title))
        return {title, f"{case.classname}#{case.name}".strip(), *split}
    classname = case.classname or case.name  # pytest, for a module that could not be collected
    classes = {classname, case.classname}
    if _INSTANTIATED.fullmatch(classname):
        classes |= {classname.rpartition("/")[0], *classname.split("/")}
    is_title = case.name.endswith(f" {classname}")  # mocha's reporter puts the test's own title where the class goes
    outer = [] if is_title else [classname[:at] for at in _places(_NESTING, classname)]
    return {*classes, *outer, *(f"{one}#{method}" for one in classes for method in _methods_for(case.name))}


def _methods_for(name: str) -> set[str]:
    """The case's name, and what is left of it without its parameters' values, and without their types too."""
    methods = {name, name.partition("[")[0].removesuffix("()")}
    if found := _SIGNATURE.match(name):
        methods |= {found[1], f"{found[1]}({found[2]})"}
    if _INSTANTIATED.fullmatch(name):
        methods.add(name.partition("/")[0])
    return methods


def _places(separator: re.Pattern[str], text: str) -> Iterator[int]:
    return (found.start() for found in itertools.islice(separator.finditer(text), _MAX_NESTING))


def _passed_share(cases: Endings) -> float:
    """The share of the cases that passed. One that ran twice must have passed both times."""
    return sum(endings == {"passed"} for endings in cases.values()) / len(cases) if cases else 0.0


def _fate(cases: Endings) -> str:
    endings = {outcome for outcomes in cases.values() for outcome in outcomes}
    return "failed" if "failed" in endings else "was skipped" if endings else ""


def _absence(name: str, unreadable: list[str], unnamed: dict[str, str]) -> str:
    """Why a test has no result. `unnamed` has, by class, a parameterized case whose method Gradle has left out."""
    if unreadable:
        return f"has no result that can be read: {some(unreadable, 3)} is not valid XML"
    if example := unnamed.get(name.partition("#")[0]):
        return f"did not run, or its results do not name it, like {brief(example)}; then list the whole class"
    return "did not run"


class Reward(OutputCheck):
    """A number that test.sh worked out."""

    key: str | None = None

    def run(self, output: Output) -> Finding:
        value = read_rewards(output.files, output.tests).main(self.key)
        return Finding(min(max(value, 0.0), 1.0), f"the reward is {value:g}")
