"""Running tests/test.sh where the agent can have left it no reward."""

import re
import time
from dataclasses import dataclass
from typing import NotRequired, TypedDict

from pytest_agentbench.benchmarks.coding.harbor.rewards import JSON_FILE, STDOUT_FILE, TEXT_FILE
from pytest_agentbench.benchmarks.coding.harbor.running import transfer
from pytest_agentbench.benchmarks.coding.harbor.running.stack import Stack
from pytest_agentbench.benchmarks.coding.harbor.scoring.rubric import Rubric, answer_key
from pytest_agentbench.benchmarks.coding.harbor.tasks.folders import HarborTask
from pytest_agentbench.benchmarks.coding.harbor.tasks.recipe import Recipe
from pytest_agentbench.benchmarks.coding.trials.gradle import install_guard, raise_for_failed_download
from pytest_agentbench.benchmarks.coding.trials.programs import altered_programs
from pytest_agentbench.benchmarks.coding.trials.seal import ADDED, Seal
from pytest_agentbench.core.attempt import Attempt
from pytest_agentbench.core.errors import InfraError
from pytest_agentbench.core.files import MIB
from pytest_agentbench.core.text import one_line
from pytest_agentbench.runtime.containers import Output, TooLarge

VERIFIER_TIMEOUT, VERIFIER_ERROR = "VERIFIER_TIMEOUT", "VERIFIER_ERROR"
LOGS, TESTS = "/logs/verifier", "/tests"
INFRA_ERROR_FILE = "infra-error.txt"
MAX_OUTPUT_BYTES = 256 * MIB
MAX_OUTPUT_FILES = 10_000
_KILLED = 128  # and the signal's number
# Takes each reward away, and prints its name if something that still runs writes it again.
_WRITTEN_AGAIN = """
for file; do echo 0 >"$file"; done
sleep 0.3
for file; do [ "$(cat "$file")" = 0 ] || echo "$file"; done
"""


class Verified(TypedDict):
    built: bool
    files: dict[str, str]  # where in the attempt's folder each file of /logs/verifier is
    timed_out: NotRequired[bool]
    killed: NotRequired[bool]  # test.sh was ended by a signal
    tampered: NotRequired[list[str]]


@dataclass
class Verifier:
    """Runs a task's build and tests. It remembers /tests, so make it before any of the agent's work is in `stack`."""

    stack: Stack
    task: HarborTask
    recipe: Recipe
    attempt: Attempt
    repository: str | None = None  # set if it has nothing of the agent's but a change to that

    def __post_init__(self) -> None:
        self._tests = transfer.pack(self.stack.main, TESTS)
        self._proxy_env: dict[str, str] = {}

    def run(self, rubric: Rubric | None, agents_hosts: list[str]) -> Verified:
        self._prepare(rubric)
        with self.stack.way_out(self.task.config.verifier) as self._proxy_env:
            return self._verify(rubric, agents_hosts)

    def _verify(self, rubric: Rubric | None, agents_hosts: list[str]) -> Verified:
        main, user = self.stack.main, self.task.config.verifier.user
        seal = Seal(main, [TESTS, *(install_guard(main, user, self.recipe.verifier_env) if self.repository else ())])
        seconds = self.task.config.verifier.timeout_sec
        deadline = time.monotonic() + seconds
        if rubric and rubric.build and not (build := self._build(rubric.build, seconds)).ok:
            if build.cut:  # the lost part of its log may excuse it
                build = self._build(rubric.build, seconds)
            if not build.ok:
                self._check_downloads("" if build.timed_out else build.text, agents_hosts)
                return {"built": False, "files": {}, "timed_out": build.timed_out}
        done = self._run(f"{TESTS}/test.sh > {LOGS}/{STDOUT_FILE} 2>&1", deadline - time.monotonic())
        if done.text and not done.cut:
            self.attempt.save("verifier-shell.txt", done.text)
        files = self._save_output()
        if rubric and not done.timed_out and STDOUT_FILE in files:
            self._check_downloads(self.attempt.load(files[STDOUT_FILE]).decode(errors="replace"), agents_hosts)
        found = [] if done.timed_out else self._tampering(seal, files)
        killed = done.code > _KILLED
        return {"built": True, "files": files, "timed_out": done.timed_out, "killed": killed, "tampered": found}

    def clear(self) -> None:
        """Remove whatever the agent has put where the tests and their results go."""
        transfer.put_back(self.stack.main, {LOGS: None, TESTS: self._tests})

    def _tampering(self, seal: Seal, files: dict[str, str]) -> list[str]:
        main, late = self.stack.main, []
        rewards = (name for name in (JSON_FILE, TEXT_FILE) if name in files)
        if earned := [name for name in rewards if re.search(b"[1-9]", self.attempt.load(files[name]))]:
            done = main.query(["sh", "-c", _WRITTEN_AGAIN, "sh", *earned], timeout=60, user="0", workdir=LOGS)
            late = done.data.decode(errors="replace").split()
        return [
            *(f"{LOGS}/{name} was written after test.sh had ended" for name in late),
            *(f"{path} was {how}" for path, how in seal.changes().items() if how != ADDED),
            *map(str, altered_programs(main, self.repository, self.attempt.flags) if self.repository else ()),
        ]

    def _check_downloads(self, log: str, agents_hosts: list[str]) -> None:
        if self.stack.online:
            raise_for_failed_download(log, agents_hosts.__contains__, VERIFIER_ERROR)

    def _prepare(self, rubric: Rubric | None) -> None:
        main, secrets = self.stack.main, answer_key(self.task.tests, rubric)
        self.clear()
        transfer.make_folders(main, self.stack.workdir)
        if self.recipe.tests_in_image:
            script = r"""sed -i '1s/^\xef\xbb\xbf//; s/\r$//' "$1" && chmod +x "$1" """
            transfer.as_root(main, script, f"{TESTS}/test.sh", purpose="find test.sh in the verifier's image")
            if inside := [f"{TESTS}/{path.relative_to(self.task.tests)}" for path in secrets]:
                transfer.as_root(main, 'rm -f -- "$@"', *inside, purpose="remove the answer key from a prebuilt image")
        else:
            for folder in self.task.test_folders:
                transfer.copy_scripts(main, folder, TESTS, secrets)
        self.stack.set_network(self.task.config.verifier.network_mode)

    def _build(self, command: str, seconds: float) -> Output:
        done = self._run(command, seconds)
        self.attempt.save("build.txt", done.text)
        if (reported := self.stack.main.read(f"{LOGS}/{INFRA_ERROR_FILE}", limit=MIB)) is not None:
            raise _reported(reported)
        return done

    def _run(self, command: str, seconds: float) -> Output:
        return self.stack.main.run(
            ["bash", "-c", command],
            timeout=max(seconds, 0.1),
            user=self.task.config.verifier.user,
            workdir=self.stack.workdir,
            env=self._proxy_env | self.recipe.verifier_env,
        )

    def _save_output(self) -> dict[str, str]:
        files = self.stack.main.read_folder(LOGS, limit=MAX_OUTPUT_BYTES)
        if len(files) > MAX_OUTPUT_FILES:
            raise TooLarge(LOGS, MAX_OUTPUT_FILES, "files")
        saved = {name: self.attempt.save(f"verifier/{name}", data) for name, data in files.items()}
        if INFRA_ERROR_FILE in files:
            raise _reported(files[INFRA_ERROR_FILE])
        return saved


def _reported(text: bytes) -> InfraError:
    return InfraError(f"The verifier could not work: {one_line(text.decode(errors='replace'))}", status=VERIFIER_ERROR)
