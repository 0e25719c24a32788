"""Running a Gradle test command in a container, and reading test results from our listener and from JUnit XML."""

import hmac
import re
import secrets
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit
from uuid import uuid4
from xml.parsers import expat

from pytest_agentbench.benchmarks.coding import loose_json
from pytest_agentbench.core.clock import timed
from pytest_agentbench.core.errors import InfraError
from pytest_agentbench.core.files import MIB
from pytest_agentbench.core.text import one_line, some
from pytest_agentbench.runtime.containers import Output, Sandbox, TooLarge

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
    """Parse JUnit XML, taking every `testcase` at any depth. None if it is broken, has a DTD, or exceeds a limit."""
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
    """A test case's outcome according to its `status` and `result` attributes.

    A disabled test often has only an attribute, such as `status="notrun"`, and no `skipped` element.
    """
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
    """The test results that our Gradle test listener wrote to its file, and signs of crashes or forgery in it."""

    cases: list[GradleCase] = field(default_factory=list)
    died: list[str] = field(default_factory=list)  # the Gradle tasks whose test process did not reach its end
    forged: list[str] = field(default_factory=list)  # lines that the listener did not write


def read_listener(data: bytes, key: str) -> Heard:
    """Parse the file of results that our Gradle test listener wrote.

    Only lines signed with `key` count, and a pass only if its task's test processes ran to their end. A last line that
    a kill has cut short is skipped.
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


# Running a test command, and collecting only the results that it produced.

TEST_WORKERS = 4
DISTRIBUTIONS_HOST = "services.gradle.org"
GUARD = "agentbench-guard.gradle"
_LISTENER = Path(__file__).with_name("listener.gradle")
_CHORE_SECONDS = 600
_CLEAR = "find . -name androidTest-results -prune -exec rm -rf {} +"
# Neither JSON nor XML can hold a NUL, so one parts the files.
_COLLECT = r"""
[ ! -f "$0" ] || tr -d '\000' <"$0"
[ -z "$1" ] || find . -path '*/androidTest-results/connected/*' -name '*.xml' -type f -exec sh -c '
    for file; do printf "\0%s\0" "${file#./}"; tr "\000" "\001" <"$file"; done' sh {} +
"""
_INSTALL = 'home=${GRADLE_USER_HOME:-~/.gradle}/init.d; mkdir -p "$home" && cat >"$home/$0" && printf %s "$home/$0"'
_FAILED_DOWNLOAD = re.compile(
    r"> Could not (?:GET|HEAD) '(https?://[^'\s]{1,2000})'"
    r"|^Downloading (https?://\S{1,2000})\n(?:[^\n]{0,400}\n){0,2}Exception in thread \"main\" javax?\.(?:net|io)\."
    r"(?!FileNotFoundException|[^\n]{0,400}response code: 404)",
    re.MULTILINE,
)
_COMPILER_ERROR = re.compile(
    r"[^/\s]{1,200}\.java:\d{1,9}: error: .*|^e: .*|^An exception has occurred in the compiler", re.M
)
_FAILED_COMPILATION = re.compile(
    r"Compilation (?:failed|error)|^e: (?:file:|/|\[ksp\])|\.java:\d{1,9}: error: ", re.MULTILINE
)


@dataclass(frozen=True)
class GradleRun:
    output: Output
    jvm: list[GradleCase]
    device: list[Report]  # one for each XML file of a connected test task
    died: list[str] = field(default_factory=list)  # Gradle tasks whose passes do not count
    forged: list[str] = field(default_factory=list)  # lines of results that Gradle did not write
    unreadable: list[str] = field(default_factory=list)  # XML files
    command: str = ""  # as it was run


def run_tests(
    container: Sandbox, command: str, only: Collection[str], *, on_device: bool, timeout: float, **options: Any
) -> GradleRun:
    """Run the JVM tests of the classes in `only`, or else all. Options are added to the end of `command`.

    The listener makes the test tasks run, and Gradle compiles only what has changed since the build. XML is read only
    if the command tests `on_device`: after any other, only the code under test can have written it.
    """
    stem, key, workdir = f"/tmp/{uuid4().hex}", secrets.token_hex(), options["workdir"]
    files = {"gradle": _LISTENER.read_bytes(), "key": key.encode(), "only": "\n".join(sorted(only)).encode()}
    container.write_files({f"{stem}.{suffix}": data for suffix, data in files.items()})
    container.run(_CLEAR, workdir=workdir, timeout=_CHORE_SECONDS).check("remove old test results")
    command = f"{command.rstrip()} --init-script={stem}.gradle -Dorg.gradle.workers.max={TEST_WORKERS}"
    before = container.processes()
    with timed("tests"):
        output = container.run(["bash", "-c", command], timeout=timeout, **options)
    container.kill_others(before)  # a process that the tests left could write XML, or read the next command's key
    try:
        collect = ["sh", "-c", _COLLECT, f"{stem}.jsonl", "xml" if on_device else ""]
        found = container.capture(collect, workdir=workdir, timeout=_CHORE_SECONDS, limit=MAX_RESULT_BYTES)
    except TooLarge:
        found, output = Output(0, ""), Output(1, f"{output.text}\nThe results are over {MAX_RESULT_BYTES:,} bytes.")
    return replace(_read_run(output, found.data, key), command=command)


def _read_run(output: Output, collected: bytes, key: str) -> GradleRun:
    lines, *files = collected.split(b"\0")
    heard = read_listener(lines, key)
    reports = {name: read_junit(data) for name, data in zip(files[::2], files[1::2], strict=False)}
    unreadable = [name.decode(errors="replace") for name, report in reports.items() if report is None]
    return GradleRun(output, heard.cases, list(filter(None, reports.values())), heard.died, heard.forged, unreadable)


def install_guard(container: Sandbox, user: str | None, env: Mapping[str, str]) -> list[str]:
    """Have every Gradle build of `user` fail if a test process dies. Returns the path of the file, if it has a place.

    Left alone, Gradle reports success when the code under test exits with status 0.
    """
    command = ["sh", "-c", _INSTALL, GUARD]
    done = container.query(command, stdin=_LISTENER.read_bytes(), timeout=_CHORE_SECONDS, user=user, env=env)
    return [done.data.decode(errors="replace")] if done.ok else []


def raise_for_failed_download(log: str, named_by_the_agent: Callable[[str], bool], status: str) -> None:
    """Raise `InfraError` if Gradle's log shows a failed download, which says nothing about the agent's work.

    Nothing is raised if the agent chose the host, or if the code does not compile anyway.
    """
    hosts = set() if failed_to_compile(log) else unreachable_hosts(log)
    # A patch that changes the wrapper's version has that host in its line, but has not chosen it.
    if hosts and not any(map(named_by_the_agent, hosts - {DISTRIBUTIONS_HOST})):
        raise InfraError(f"Gradle could not download from {some(sorted(hosts))}. Check the network.", status=status)


def unreachable_hosts(log: str) -> set[str]:
    """The hosts that Gradle or its wrapper failed to download from. A file that a host lacks gives another message."""
    urls = (found[1] or found[2] for found in _FAILED_DOWNLOAD.finditer(log))
    return {urlsplit(re.sub(r"[^!-Z^-~]", "", url)).netloc for url in urls}


def failed_to_compile(log: str) -> bool:
    return bool(_FAILED_COMPILATION.search(log))


def failure_in(log: str) -> str:
    """One line on why a build failed: the compiler's first error, else Gradle's summary, else the end of the log.

    The compiler's error comes first because Gradle's summary only refers to it.
    """
    error = _COMPILER_ERROR.search(log)
    _, found, summary = log.partition("* What went wrong:")
    return one_line(error[0] if error else summary.partition("* Try:")[0] if found else log[-200:], 300)


def is_gradle_command(command: str) -> bool:
    """Whether the shell command ends in a call of Gradle, so that options added to its end would go to Gradle."""
    last = re.split(r"[;&|\n]", re.sub(r"""'[^']*'|"[^"]*"|\d?>&\d|\\\n""", " ", command.strip()))[-1]
    return bool(re.search(r"(^|[\s/])gradlew?(\s|$)", last))
