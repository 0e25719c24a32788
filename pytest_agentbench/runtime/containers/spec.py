"""What a container is started with. There is no way to ask for privileges, host folders or the engine's socket."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import ceil
from pathlib import Path
from typing import Any, NamedTuple

from pytest_agentbench.core.errors import SetupError

IDLE = ("sleep", "infinity")


class Mount(NamedTuple):
    volume: str  # a name from `Backend.volume`
    target: str
    read_only: bool = False


@dataclass(frozen=True)
class Spec:
    image: str
    command: Sequence[str] = IDLE  # empty: the image's own
    entrypoint: Sequence[str] | None = None  # None: the image's own
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    user: str | None = None
    workdir: str | None = None
    memory_mb: int = 8192
    pids: int = 8192  # threads count too
    cpus: float | None = None  # more than the engine has means all of them
    shm_mb: int | None = None
    sysctls: Mapping[str, str] = field(default_factory=dict)  # the engine takes only those of its own namespaces
    network: str = "none"  # "none", "bridge", or a name from `Backend.network`
    aliases: Sequence[str] = ()  # its host names on a named network
    hostname: str | None = None
    ports: Mapping[int, int | None] = field(default_factory=dict)  # its port: ours on 127.0.0.1, or None for any
    devices: Sequence[str] = ()  # such as "/dev/kvm"
    lifetime: float | None = None  # seconds after which it stops, even if this machine has lost sight of it
    keep: bool = False  # leave it running for the user to inspect
    purpose: str = ""  # such as the task's ID; `agentbench cleanup` shows it
    mounts: Sequence[Mount] = ()

    def __post_init__(self) -> None:
        if self.network == "host" or ":" in self.network:
            raise SetupError(f"A container may not share the network {self.network!r}. Use bridge or none.")
        if self.ports and self.network == "none":
            raise SetupError("A container without a network cannot publish ports. Use the network bridge.")
        if min(self.memory_mb, self.pids) <= 0:
            raise SetupError("A container's limits on memory and processes must be above 0.")
        if paths := [mount.volume for mount in self.mounts if "/" in mount.volume]:
            raise SetupError(f"{paths[0]} may not be mounted in a container. Copy its files in.")
        for path in self.host_devices:
            if not path.resolve().is_relative_to("/dev") or path.is_block_device() or path.is_dir():
                raise SetupError(f"{path} may not be given to a container. Name a character device, such as /dev/kvm.")

    @property
    def host_devices(self) -> list[Path]:
        return [Path(device.partition(":")[0]) for device in self.devices]

    def program(self, image: Mapping[str, Any]) -> list[str]:
        """All the words of its own command, with the limit on its life. `image` is the image's config."""
        words = [*(self.entrypoint or ()), *self.command]
        if self.entrypoint is None:
            words = [*(image.get("Entrypoint") or ()), *(self.command or image.get("Cmd") or ())]
        words = words[words[:1] == [""] :]  # an empty entry point stands for none
        return words if self.lifetime is None else ["timeout", "-s", "KILL", str(ceil(self.lifetime)), *words]
