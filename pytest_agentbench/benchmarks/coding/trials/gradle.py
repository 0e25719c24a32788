"""Running a Gradle test command in a container, and collecting only the results that it produced."""

import re
import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit
from uuid import uuid4

from pytest_agentbench.benchmarks.coding.trials.results import (
    MAX_RESULT_BYTES,
    GradleCase,
    Report,
    read_junit,
    read_listener,
)
from pytest_agentbench.core.errors import InfraError
from pytest_agentbench.core.text import some
from pytest_agentbench.runtime.containers import Output, Sandbox, TooLarge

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


def run_tests(
    container: Sandbox, command: str, *, workdir: str, timeout: float, env: Mapping[str, str], on_device: bool
) -> GradleRun:
    """Options are added to the end of `command`, which must therefore end in one call of Gradle.

    XML is read only if the command tests `on_device`: after any other, only the code under test can have written it.
    """
    stem, key = f"/tmp/{uuid4().hex}", secrets.token_hex()
    container.write_files({f"{stem}.gradle": _LISTENER.read_bytes(), f"{stem}.key": key.encode()})
    container.run(_CLEAR, workdir=workdir, timeout=_CHORE_SECONDS).check("remove old test results")
    options = f"--init-script={stem}.gradle --rerun-tasks -Dorg.gradle.workers.max={TEST_WORKERS}"
    before = container.processes()
    output = container.run(["bash", "-c", f"{command.rstrip()} {options}"], workdir=workdir, env=env, timeout=timeout)
    container.kill_others(before)  # a process that the tests left could write XML, or read the next command's key
    try:
        collect = ["sh", "-c", _COLLECT, f"{stem}.jsonl", "xml" * on_device]
        found = container.capture(collect, workdir=workdir, timeout=_CHORE_SECONDS, limit=MAX_RESULT_BYTES)
    except TooLarge:
        return GradleRun(Output(1, f"{output.text}\nThe results are over {MAX_RESULT_BYTES:,} bytes."), [], [])
    return _read_run(output, found.data, key)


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
    """A download that failed is no verdict, unless the agent chose its host or the code does not compile anyway."""
    hosts = set() if failed_to_compile(log) else unreachable_hosts(log)
    # A patch that changes the wrapper's version has that host in its line, but has not chosen it.
    if hosts and not any(map(named_by_the_agent, hosts - {DISTRIBUTIONS_HOST})):
        raise InfraError(f"Gradle could not download from {some(sorted(hosts))}. Check the network.", status=status)


def unreachable_hosts(log: str) -> set[str]:
    """Where Gradle or its wrapper failed to download from. What does not exist there is another message."""
    urls = (found[1] or found[2] for found in _FAILED_DOWNLOAD.finditer(log))
    return {urlsplit(re.sub(r"[^!-Z^-~]", "", url)).netloc for url in urls}


def failed_to_compile(log: str) -> bool:
    return bool(_FAILED_COMPILATION.search(log))
