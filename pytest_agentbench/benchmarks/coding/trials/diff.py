"""The patch, taken by the harness against a base that it recorded before the agent started."""

from dataclasses import dataclass
from pathlib import Path

from pytest_agentbench.benchmarks.coding.trials.patches import MAX_PATCH_BYTES
from pytest_agentbench.core.errors import AgentError
from pytest_agentbench.core.files import MIB
from pytest_agentbench.core.text import one_line
from pytest_agentbench.runtime.containers import Output, Sandbox, TooLarge

_SCRIPT = Path(__file__).with_name("snapshot.sh")
_STORE = "/var/lib/agentbench-base"
_SECONDS = 900


@dataclass(frozen=True)
class Baseline:
    """Needs git in the image, but no repository."""

    container: Sandbox
    workdir: str
    tree: str

    @classmethod
    def record(cls, container: Sandbox, workdir: str) -> "Baseline":
        done = _snapshot(container, workdir).check(f"record the files in {workdir}")
        return cls(container, workdir, done.data.decode().strip())

    def diff(self) -> bytes:
        """New, deleted and binary files too, committed or not. Raises `AgentError` if the agent made it impossible."""
        try:
            done = _snapshot(self.container, self.workdir, self.tree)
        except TooLarge:
            raise AgentError(f"The patch is over the limit of {MAX_PATCH_BYTES // MIB} MiB.") from None
        if not done.ok and "No space left" not in done.text:
            raise AgentError(f"The agent left {self.workdir} unreadable: {one_line(done.text[-300:])}")
        return done.check("take the patch").data


def _snapshot(container: Sandbox, workdir: str, *base: str) -> Output:
    command = ["sh", "-c", _SCRIPT.read_text(encoding="utf-8"), _STORE, *base]
    return container.query(command, timeout=_SECONDS, limit=MAX_PATCH_BYTES, user="0", workdir=workdir)
