"""Test results, from JUnit XML and from the lines that our Gradle listener writes."""

import hmac
from dataclasses import dataclass, field
from typing import Literal
from xml.parsers import expat

from pytest_agentbench.benchmarks.coding import loose_json
from pytest_agentbench.core.files import MIB

MAX_RESULT_BYTES = 64 * MIB
MAX_XML_DEPTH = 64

Outcome = Literal["passed", "failed", "skipped"]
_GRADLE_OUTCOMES: dict[str, Outcome] = {"SUCCESS": "passed", "FAILURE": "failed", "SKIPPED": "skipped"}
# What a testcase's `status` or `result` may say if it is to pass. Runners have many more words for not running a test.
_RAN = {"", "run", "completed", "ok", "pass", "passed", "success", "successful", "succeeded"}


@dataclass(slots=True)
class Case:
    classname: str
    name: str
    outcome: Outcome = "passed"


@dataclass
class Report:
    cases: list[Case] = field(default_factory=list)
    properties: dict[str, str] = field(default_factory=dict)  # the root element's own


@dataclass(frozen=True, slots=True)
class GradleCase:
    module: str  # such as ":app"
    task: str  # such as "testDebugUnitTest"
    test: str  # Gradle's description, such as "Test adds(demo.CalcTest)"
    outcome: Outcome


def read_junit(data: bytes) -> Report | None:
    """Every `testcase`, at any depth. None if the XML is broken, declares a DTD, or is past a limit."""
    if len(data) > MAX_RESULT_BYTES:
        return None
    reader, parser = _JUnitReader(), expat.ParserCreate()
    parser.StartElementHandler, parser.EndElementHandler = reader.start, reader.end
    parser.StartDoctypeDeclHandler = _refuse
    try:
        parser.Parse(data, True)
    except (expat.ExpatError, ValueError, LookupError):
        return None
    return reader.report


def _refuse(*_: object) -> None:
    raise ValueError("not a test report")


def _stated_outcome(attributes: dict[str, str]) -> Outcome:
    """A disabled test often has only an attribute, such as `status="notrun"`, and no `skipped` element."""
    words = {attributes.get(key, "").strip().lower() for key in ("status", "result")} - _RAN
    if any(word.startswith(("fail", "error")) for word in words):
        return "failed"
    return "skipped" if words else "passed"


class _JUnitReader:
    def __init__(self) -> None:
        self.report = Report()
        self._open: list[Case | None] = []
        self._suite = ""

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        parent, case = self._open[-1] if self._open else None, None
        if len(self._open) >= MAX_XML_DEPTH:
            _refuse()
        if tag == "testsuite":
            self._suite = attributes.get("name", "")
        elif tag == "testcase":
            classname, name = attributes.get("classname", ""), attributes.get("name", "")
            # googletest reports a failure in a suite's set-up or teardown as a case without any name.
            case = Case(classname if classname or name else self._suite, name, _stated_outcome(attributes))
            self.report.cases.append(case)
        elif parent and tag in ("failure", "error"):
            parent.outcome = "failed"
        elif parent and tag in ("skipped", "ignored") and parent.outcome == "passed":
            parent.outcome = "skipped"
        elif tag == "property" and len(self._open) == 2:
            self.report.properties[attributes.get("name", "")] = attributes.get("value", "")
        self._open.append(case)

    def end(self, _: str) -> None:
        self._open.pop()


@dataclass
class Heard:
    """What the listener's file holds."""

    cases: list[GradleCase] = field(default_factory=list)
    died: list[str] = field(default_factory=list)  # the Gradle tasks whose test process did not reach its end
    forged: list[str] = field(default_factory=list)  # lines that the listener did not write


def read_listener(data: bytes, key: str) -> Heard:
    """Only lines signed with `key` count, and a pass only if its task's test processes ran to their end.

    A last line that a kill has cut short is passed over.
    """
    heard, ended = Heard(), set()
    for line in data.split(b"\n")[:-1]:
        signature, _, text = line.partition(b" ")
        if not hmac.compare_digest(signature, hmac.new(key.encode(), text, "sha256").hexdigest().encode()):
            heard.forged.append(line[:200].decode(errors="replace"))
            continue
        match loose_json.parse(text):
            case {"module": str(module), "task": str(task), "test": str(test), "result": str(result)}:
                heard.cases.append(GradleCase(module, task, test, _GRADLE_OUTCOMES.get(result, "failed")))
            case {"module": str(module), "task": str(task), "result": "ENDED"}:
                ended.add((module, task))
    died = {(case.module, case.task) for case in heard.cases} - ended
    heard.cases = [case for case in heard.cases if case.outcome != "passed" or (case.module, case.task) in ended]
    heard.died = sorted(f"{module.rstrip(':')}:{task}" for module, task in died)
    return heard
