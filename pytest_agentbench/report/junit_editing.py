"""Changing a result inside a junit file, which may also hold the user's other tests."""

import codecs
from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, TreeBuilder, XMLParser, fromstring, tostring

from pytest_agentbench.core.files import write_atomic
from pytest_agentbench.core.records import Result, parameter_id
from pytest_agentbench.core.review import are_copies
from pytest_agentbench.core.text import without_controls
from pytest_agentbench.report.junit import RESULT, STATUS, result_properties


def replace_result(path: Path, versions: Sequence[Result]) -> None:
    """Put each reviewed pass in the place of its copies. `read_junit` must have accepted the file."""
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
    """Make the testcase, and the totals above it, say what the result says: CI servers read those."""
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
