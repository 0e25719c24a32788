"""The labels that say which process a container or network belongs to, and which images are ours."""

import contextlib
import hashlib
import os
import re
import socket
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal
from uuid import uuid4

SCOPE_VARIABLE = "AGENTBENCH_SCOPE"
OWNER, NAME, SCOPE, HOST, PID, STARTED, KEEP, PURPOSE = (
    f"agentbench.{name}" for name in ("owner", "name", "scope", "host", "pid", "started", "keep", "purpose")
)
IMAGE, INPUTS = "agentbench.image", "agentbench.inputs"

Kind = Literal["container", "network", "volume", "image", "pod", "lease"]
State = Literal["abandoned", "kept", "in use", "on another host"]


def scope() -> str:
    """The name of this job's scope. A run cleans up only within its scope, so that jobs can share an engine."""
    return os.environ.get(SCOPE_VARIABLE, "").strip()


def scoped(tag: str) -> str:
    """The image's tag in this scope. Scopes have separate tags, so that no job removes another's image."""
    return f"{tag}_{hashlib.sha256(os.fsencode(scope())).hexdigest()[:12]}" if scope() else tag


def is_in_scope(tag: str) -> bool:
    return tag.endswith(scoped(""))


def is_own_image(tag: str, labels: Mapping[str, str]) -> bool:
    """Whether the harness made this image. Labels alone do not show it: a user's image built on ours inherits them."""
    return INPUTS in labels and re.sub(r"_[0-9a-f]{12}$", "", tag) == labels.get(IMAGE)


def new_name() -> str:
    return f"agentbench-{uuid4().hex[:12]}"


def labels(owner: str, name: str, *, keep: bool, purpose: str) -> dict[str, str]:
    process = {OWNER: owner, HOST: host(), PID: str(os.getpid()), STARTED: _started(os.getpid()) or ""}
    return process | {NAME: name, SCOPE: scope(), KEEP: "yes" if keep else "", PURPOSE: purpose}


@dataclass(frozen=True)
class Owned:
    """A container, network or other object that a run created, with the labels that name its owner."""

    kind: Kind
    name: str
    labels: Mapping[str, str]

    @property
    def is_ours(self) -> bool:
        """Whether the harness made it. Labels must name it, since a user's container may inherit an image's."""
        return self.kind == "image" or self.labels.get(NAME) == self.name

    @property
    def state(self) -> State:
        here = self.labels.get(HOST) == host()
        if here and _is_alive(int(self.labels[PID]), self.labels[STARTED]):
            return "in use"
        if self.labels.get(KEEP):
            return "kept"
        return "abandoned" if here else "on another host"


def host() -> str:
    """Name this host and its PID namespace, outside which a process ID means something else."""
    place = hashlib.sha256()  # hosts that share an engine may well share a name
    with contextlib.suppress(OSError):
        place.update(bytes(Path("/proc/self/ns/pid").readlink()))
        place.update(Path("/etc/machine-id").read_bytes())
    return f"{socket.gethostname()} {place.hexdigest()[:12]}"


def _started(pid: int) -> str | None:
    """When the process began, which tells it from a later one with its ID. None where the system does not say."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_text(errors="replace").rpartition(")")[2].split()
    except OSError:
        return None
    return "ended" if fields[0] == "Z" else fields[19]


def _is_alive(pid: int, started: str) -> bool:
    try:
        with contextlib.suppress(PermissionError):  # another user's
            os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return _started(pid) in (None, started)
