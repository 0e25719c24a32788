"""What a container is started with. There is no way to ask for privileges, host folders or the engine's socket."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import ceil
from pathlib import Path
from typing import Any

from pytest_agentbench.errors import SetupError
from pytest_agentbench.files import MIB

IDLE = ("sleep", "infinity")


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
    network: str = "none"  # "none", "bridge", or a name from `Engine.network`
    aliases: Sequence[str] = ()  # its host names on a named network
    hostname: str | None = None
    ports: Mapping[int, int | None] = field(default_factory=dict)  # its port: ours on 127.0.0.1, or None for any
    devices: Sequence[str] = ()  # such as "/dev/kvm"
    lifetime: float | None = None  # seconds after which it stops, even if this machine has lost sight of it
    keep: bool = False  # leave it running for the user to inspect
    purpose: str = ""  # such as the task's ID; `agentbench cleanup` shows it

    def __post_init__(self) -> None:
        if self.network == "host" or ":" in self.network:
            raise SetupError(f"A container may not share the network {self.network!r}. Use bridge or none.")
        if self.ports and self.network == "none":
            raise SetupError("A container without a network cannot publish ports. Use the network bridge.")
        if min(self.memory_mb, self.pids) <= 0:
            raise SetupError("A container's limits on memory and processes must be above 0.")
        for path in self._host_devices():
            if not path.resolve().is_relative_to("/dev") or path.is_block_device() or path.is_dir():
                raise SetupError(f"{path} may not be given to a container. Name a character device, such as /dev/kvm.")

    def request(self, api: Any, engine_cpus: int) -> dict[str, Any]:
        """Arguments for the SDK's `create_container`."""
        entrypoint, command = self._program(api)
        endpoint = {self.network: api.create_endpoint_config(aliases=list(self.aliases))}
        return {
            "image": self.image,
            "entrypoint": entrypoint,
            "command": command or None,
            "detach": True,
            "environment": dict(self.env),
            "user": self.user,
            "working_dir": self.workdir,
            "hostname": self.hostname,
            "ports": list(self.ports),
            "host_config": self._host_config(api, engine_cpus),
            "networking_config": api.create_networking_config(endpoint) if self.aliases else None,
        }

    def _program(self, api: Any) -> tuple[list[str] | None, list[str]]:
        entrypoint, command = self.entrypoint, self.command
        if self.lifetime is None:
            return None if entrypoint is None else list(entrypoint) or [""], list(command)
        if entrypoint is None:
            image = api.inspect_image(self.image)["Config"]
            entrypoint, command = image.get("Entrypoint") or (), command or image.get("Cmd") or ()
        return ["timeout", "-s", "KILL", str(ceil(self.lifetime)), *entrypoint], list(command)

    def _host_config(self, api: Any, engine_cpus: int) -> Any:
        return api.create_host_config(
            init=True,
            mem_limit=self.memory_mb * MIB,
            memswap_limit=self.memory_mb * MIB,
            pids_limit=self.pids,
            nano_cpus=round(min(self.cpus, engine_cpus) * 1e9) if self.cpus else None,
            shm_size=self.shm_mb * MIB if self.shm_mb else None,
            sysctls=dict(self.sysctls),
            network_mode=self.network,
            port_bindings={inner: ("127.0.0.1", outer) for inner, outer in self.ports.items()},
            devices=list(self.devices),
            # So that a user other than root can open them.
            group_add=sorted({path.stat().st_gid for path in self._host_devices() if path.exists()} - {0}),
            log_config={"type": "json-file", "config": {"max-size": "16m", "max-file": "2"}},
        )

    def _host_devices(self) -> list[Path]:
        return [Path(device.partition(":")[0]) for device in self.devices]
