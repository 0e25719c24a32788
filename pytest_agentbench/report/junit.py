"""Writing, reading and editing junit files.

A `<testsuite>` has a property with the suite's plan, and each `<testcase>` has one with its result.
"""

import codecs
import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from urllib.parse import urlencode
from xml.etree.ElementTree import Element, TreeBuilder, XMLParser, fromstring, tostring
from xml.parsers import expat

from pydantic import ValidationError

from pytest_agentbench.core.causes import cause_of
from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.files import MIB, write_atomic
from pytest_agentbench.core.records import MAX_ATTEMPTS, Key, Plan, Result, check_format, parameter_id, to_json
from pytest_agentbench.core.review import are_copies
from pytest_agentbench.core.settings import first_problem
from pytest_agentbench.core.text import without_controls
from pytest_agentbench.report.runs import SuiteRun

PLAN, RESULT, STATUS = "agentbench.plan", "agentbench.result", "agentbench.status"
MAX_XML_BYTES = 2048 * MIB
MAX_XML_DEPTH = 64
_CHUNK = 8 * MIB
_OPTIONAL = (
    "blame",
    "correct",
    "message",
    "reruns",
    "usage",
    "judge_usage",
    "readings",
    "flags",
    "review",
    "abandoned_usage",
    "time_spent",
    "retries",
    "goal",
    "last_reply",
    "cause",
)
_ESCAPES = {"&": "&amp;", "<": "&lt;", ">": "&gt;", "'": "&apos;", "\n": "&#10;", "\t": "&#9;"}


def result_properties(result: Result) -> list[tuple[str, str]]:
    fields = result.key._asdict() | {"status": result.status, "score": result.score, "seconds": result.seconds}
    fields |= {name: value for name in _OPTIONAL if (value := getattr(result, name))}
    fields |= {} if result.steps is None else {"steps": result.steps}
    return [(STATUS, result.status), (RESULT, to_json(fields))]


def junit_xml(runs: Iterable[SuiteRun], *, strict: bool = False) -> bytes:
    """Make a junit file. `strict` suits Jenkins' junit-10.xsd, which allows properties only on a suite."""
    suites = (line for run in runs for line in _suite(run, strict))
    return "\n".join(['<?xml version="1.0" encoding="utf-8"?>', "<testsuites>", *suites, "</testsuites>\n"]).encode()


def _suite(run: SuiteRun, strict: bool) -> Iterator[str]:
    results = [result for _, attempts in run.by_task() for result in attempts]
    elements = [_element(result) for result in results]
    counts = {"tests": len(results), "failures": elements.count("failure"), "errors": elements.count("error")}
    seconds = sum(result.seconds or 0 for result in results)
    totals = _attributes(name=run.plan.suite, **counts, skipped=elements.count("skipped"), time=f"{seconds:.3f}")
    yield f"<testsuite {totals}>"
    yield _properties([(PLAN, to_json(run.plan)), *(result_properties(result)[1] for result in results if strict)])
    file, *classes, function = run.plan.test.split("::") if "::" in run.plan.test else ("", run.plan.test)
    classname = ".".join([file.removesuffix(".py").replace("/", "."), *classes])
    for result, element in zip(results, elements, strict=True):
        name = f"{function}[{parameter_id(result.task, result.attempt)}]"
        head = f"<testcase {_attributes(classname=classname, name=name, time=f'{result.seconds or 0:.3f}')}>"
        outcome = _outcome(element, result) if element else ""
        yield f"{head}{'' if strict else _properties(result_properties(result))}{outcome}</testcase>"
    yield "</testsuite>"


def failure_context(result: Result, folder_url: str = "") -> str:
    """The lines that follow a failure's message in an IDE or a junit viewer: its cause, goal, reply and page."""
    address = urlencode({result.suite: parameter_id(result.task, result.attempt)}, errors="replace")
    lines = {"Cause": result.cause, "Goal": result.goal, "Last reply": result.last_reply}
    lines["Page"] = f"{folder_url}report.html#{address}"
    return "\n".join(f"{label}: {text}" for label, text in lines.items() if text)


def _outcome(element: str, result: Result) -> str:
    message = result.message or result.status
    text = "" if element == "skipped" else f"{message}\n{failure_context(result)}"
    kind = {"type": result.cause} if result.cause else {}
    return f"<{element} {_attributes(message=message, **kind)}>{_escaped(text)}</{element}>"


def _element(result: Result) -> str:
    return "" if result.correct else {"agent": "failure", "infra": "error", None: "skipped"}[result.blame]


def _properties(pairs: Iterable[tuple[str, str]]) -> str:
    return f"<properties>{''.join(f'<property {_attributes(name=n, value=v)}/>' for n, v in pairs)}</properties>"


def _attributes(**values: object) -> str:
    """Format XML attributes, in single quotes so that JSON stays readable."""
    return " ".join(f"{name}='{_escaped(str(value))}'" for name, value in values.items())


def _escaped(text: str) -> str:
    text = without_controls(text)
    for character, entity in _ESCAPES.items():  # xml.sax.saxutils would import all of urllib for this
        text = text.replace(character, entity)
    return text


def read_junit(path: Path) -> list[SuiteRun]:
    """Read the runs in a junit file. Only properties count, because pytest's elements can mislead after a crash."""
    reader = _Reader(path)
    parser = expat.ParserCreate()
    parser.StartElementHandler, parser.EndElementHandler = reader.start, reader.end
    parser.StartDoctypeDeclHandler = reader.refuse_doctype
    try:
        if path.stat().st_size > MAX_XML_BYTES:
            raise ValueError(f"it is over the limit of {MAX_XML_BYTES // MIB} MiB")
        with path.open("rb") as file:
            parser.Parse(file.read(_CHUNK).removeprefix(codecs.BOM_UTF8).lstrip())
            while chunk := file.read(_CHUNK):
                parser.Parse(chunk)
            parser.Parse(b"", True)
    except OSError as problem:
        raise SetupError(f"Cannot read {path}: {problem.strerror}. Give a run folder or a junit file.") from None
    except (expat.ExpatError, ValueError, LookupError, RecursionError) as problem:
        cause = first_problem(problem) if isinstance(problem, ValidationError) else problem
        raise SetupError(f"{path} is not a usable junit file: {cause}. Give a whole one, or its run folder.") from None
    if not reader.runs:
        advice = "Give the junit file of a `pytest --bench` run; an experiment has one in each variant's folder."
        raise SetupError(f"{path} holds no benchmark results. {advice}")
    return reader.runs


def has_decisions(path: Path) -> bool:
    """A quick check of whether a junit file may hold a review decision, without parsing it."""
    return path.is_file() and path.stat().st_size <= MAX_XML_BYTES and b"decisions" in path.read_bytes()


class _Reader:
    def __init__(self, path: Path) -> None:
        self.runs: list[SuiteRun] = []
        self._path = path
        self._plans: list[Plan] = []
        self._results: dict[str, dict[Key, Result]] = {}
        self._depth = 0

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        self._depth += 1
        if self._depth > MAX_XML_DEPTH:
            raise ValueError(f"it is nested more than {MAX_XML_DEPTH} levels deep")
        name = attributes.get("name") if tag == "property" else None
        if name == RESULT:
            result = Result.parse(attributes.get("value", ""))
            if result.blame == "agent" and not result.cause:
                result.cause = cause_of(result)
            results = self._results.setdefault(result.suite, {})
            if result.key not in results or not results[result.key].scored:
                results[result.key] = result
        elif name == PLAN:
            document = json.loads(attributes.get("value", ""))
            check_format(document, self._path)
            self._plans.append(plan := Plan.model_validate(document))
            if len(plan.tasks) * plan.runs > MAX_ATTEMPTS:
                raise ValueError(f"it plans more than {MAX_ATTEMPTS:,} attempts")

    def end(self, tag: str) -> None:
        self._depth -= 1
        if (tag == "testsuite" and self._plans) or not self._depth:
            if orphans := self._results.keys() - {plan.suite for plan in self._plans}:
                raise ValueError(f"the {PLAN} property of {min(orphans)} has been removed from its <testsuite>")
            self.runs += [SuiteRun(plan, self._results.get(plan.suite, {})).marked(plan.flags) for plan in self._plans]
            self._plans, self._results = [], {}

    def refuse_doctype(self, *_: object) -> None:
        raise ValueError("it has a DOCTYPE, which junit files do not")


def replace_result(path: Path, versions: Sequence[Result]) -> None:
    """Replace results with their reviewed versions, and keep any other tests. `read_junit` must accept the file."""
    source = path.read_bytes().removeprefix(codecs.BOM_UTF8).lstrip()
    root = fromstring(source, XMLParser(target=TreeBuilder(insert_comments=True)))
    parents = {child: parent for parent in root.iter() for child in parent}
    for stored in root.findall(f".//property[@name='{RESULT}']"):
        old = Result.parse(stored.get("value", ""))
        if new := next((version for version in versions if are_copies(old, version)), None):
            stored.set("value", dict(result_properties(new))[RESULT])
            for case in _cases(stored, old, parents):
                _set_outcome(case, new, parents)
    write_atomic(path.resolve(), tostring(root, "utf-8", xml_declaration=True) + b"\n")


def _cases(stored: Element, result: Result, parents: dict[Element, Element]) -> list[Element]:
    """The testcase that has the property. In Jenkins' form the suite has it, and the testcase is found by name."""
    owner = parents.get(parents[stored], parents[stored])
    if owner.tag == "testcase":
        return [owner]
    ending = f"[{parameter_id(result.task, result.attempt)}]"
    cases = owner.findall("testcase") if owner.get("name") == result.suite else []
    return [case for case in cases if case.get("name", "").endswith(without_controls(ending))]


def _set_outcome(case: Element, result: Result, parents: dict[Element, Element]) -> None:
    """Update the testcase's `<failure>` and its ancestors' totals, which are what CI servers read."""
    for status in case.findall(f".//property[@name='{STATUS}']"):
        status.set("value", without_controls(result.status))
    for failure in (failures := case.findall("failure")):
        case.remove(failure)
    if not result.correct:
        case.append(Element("failure", message=without_controls(result.message)))
    holder = case
    while (above := parents.get(holder)) is not None:
        if (total := (holder := above).get("failures", "")).isdecimal():
            holder.set("failures", str(max(int(total) - len(failures) + (not result.correct), 0)))
