"""Reading a task's Compose file with `docker compose config`, and the keys we support. Any other key is refused."""

import functools
import graphlib
import json
import os
import re
import shlex
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator, model_validator

from pytest_agentbench.benchmarks.coding.harbor.config import Healthcheck, Variables
from pytest_agentbench.benchmarks.coding.loose_json import mapping
from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.files import map_leaves, parse_yaml, read_text
from pytest_agentbench.core.secrets import scrub
from pytest_agentbench.core.settings import validated
from pytest_agentbench.core.text import one_line, some

MAIN = "main"
KVM = "/dev/kvm"
MAX_SERVICES, MAX_NETWORKS = 32, 8
_SECONDS = {"ns": 1e-9, "µs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}


def _as_seconds(text: object) -> float:
    return sum(float(number) * _SECONDS[unit] for number, unit in re.findall(r"([\d.]+)([nµm]?s|m|h)", str(text)))


Duration = Annotated[float, BeforeValidator(_as_seconds)]
Size = Annotated[int, BeforeValidator(lambda size: int(size) >> 20), Field(gt=0)]  # from bytes to megabytes
Pairs = Annotated[dict[str, str], BeforeValidator(lambda given: {k: v for k, v in given.items() if v is not None})]


class Node(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True, allow_inf_nan=False, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _only_known_keys(cls, given: Any) -> Any:
        if not isinstance(given := given or {}, dict):
            return given
        given = {key: value for key, value in given.items() if value not in (None, {}) and not key.startswith("x-")}
        if unknown := [key for key in given if key not in cls.model_fields]:
            raise ValueError(f"pytest-agentbench does not run {some(unknown, 10)}. Remove that, or leave the task out.")
        return given


class Build(Node):
    context: str = "."
    dockerfile: str = "Dockerfile"
    args: Pairs = {}
    target: str | None = None


class Volume(Node):
    type: Literal["bind", "volume"]
    source: str = ""  # none for a volume that only this service has
    target: str = Field(pattern="^/")
    read_only: bool = False
    bind: dict[str, Any] = {}  # its options mean nothing to a copy


class Probe(Node):
    test: list[str] = []
    interval: Duration = 30
    timeout: Duration = 30
    retries: int = Field(3, ge=0)
    start_period: Duration = 0
    start_interval: Duration = 5
    disable: bool = False

    @model_validator(mode="after")
    def _has_a_test(self) -> Self:
        if not self.is_off and not (self.test[1:] and self.test[0] in ("CMD", "CMD-SHELL")):
            raise ValueError("test must be a command, or a list that starts with CMD or CMD-SHELL.")
        return self

    @property
    def is_off(self) -> bool:
        return self.disable or self.test == ["NONE"]

    def healthcheck(self) -> Healthcheck:
        return Healthcheck.model_construct(
            command=shlex.join(self.test[1:]) if self.test[0] == "CMD" else " ".join(self.test[1:]),
            interval_sec=self.interval,
            timeout_sec=self.timeout or 30,
            start_period_sec=self.start_period,
            start_interval_sec=self.start_interval,
            retries=self.retries,
        )


class Limits(Node):
    cpus: float | None = Field(default=None, gt=0)
    memory: Size | None = None
    pids: int | None = Field(default=None, gt=0)


class Resources(Node):
    limits: Limits = Limits()


class Deploy(Node):
    resources: Resources = Resources()


class Dependency(Node):
    condition: Literal["service_started", "service_healthy", "service_completed_successfully"] = "service_started"
    required: Literal[True] = True


class Membership(Node):
    aliases: list[str] = []


class Service(Node):
    image: str | None = None
    build: Build | None = None
    command: list[str] | None = None
    entrypoint: list[str] | None = None
    environment: Pairs = {}
    working_dir: str | None = None
    user: str | None = None
    hostname: str | None = None
    init: bool = True  # every container gets an init process
    expose: list[str] = []  # in Compose too, services reach all of each other's ports
    devices: list[str] = []
    volumes: list[Volume] = []
    sysctls: Pairs = {}
    network_mode: Literal["none"] | None = None
    networks: dict[str, Membership] = {"default": Membership()}
    container_name: str | None = None  # only as one more host name
    depends_on: dict[str, Dependency] = {}
    healthcheck: Probe | None = None
    cpus: float | None = Field(default=None, gt=0)
    mem_limit: Size | None = None
    shm_size: Size | None = None
    deploy: Deploy = Deploy()

    @property
    def copies(self) -> list[Volume]:
        """The service's bind mounts, which are the task's own files and are copied into the container."""
        return [volume for volume in self.volumes if volume.type == "bind"]

    def host_names(self, name: str, network: str) -> list[str]:
        return [name, *filter(None, [self.container_name]), *self.networks[network].aliases]

    @field_validator("devices", mode="before")
    @classmethod
    def _only_kvm(cls, given: list[Any]) -> list[str]:
        """Refuse any device but /dev/kvm. Accepts mappings, and the strings that older Compose versions print."""
        devices = [one if isinstance(one, str) else f"{one.get('source')}:{one.get('target')}" for one in given]
        if others := [name for name in devices if not re.fullmatch(f"{KVM}(:{KVM})?(:[rwm]+)?", name)]:
            raise ValueError(f"only {KVM} is passed to a container, not {some(others)}. Remove that.")
        return devices

    @field_validator("sysctls")
    @classmethod
    def _only_of_the_network(cls, sysctls: dict[str, str]) -> dict[str, str]:
        if others := [name for name in sysctls if not name.startswith("net.")]:
            raise ValueError(f"only net.* values are set in a container, not {some(others)}. Remove that.")
        return sysctls


class NamedVolume(Node):
    name: str | None = None  # each attempt gets a new one, whatever its name
    driver: Literal["local"] = "local"


class Network(Node):
    name: str | None = None  # the same
    driver: Literal["bridge"] = "bridge"
    internal: bool = False


class Compose(Node):
    name: str | None = None
    services: dict[str, Service] = Field(default={MAIN: Service()}, max_length=MAX_SERVICES)
    volumes: dict[str, NamedVolume] = {}
    networks: dict[str, Network] = Field(default={}, max_length=MAX_NETWORKS)


def runnable(model: object, path: Path) -> Compose:
    """Validate the parsed output of `docker compose config`, and order each service after its dependencies."""
    compose = validated(Compose, model, str(path))
    order = graphlib.TopologicalSorter({name: service.depends_on for name, service in compose.services.items()})
    return compose.model_copy(update={"services": {name: compose.services[name] for name in order.static_order()}})


# Having `docker compose config` read a Compose file. It needs no engine, and gets no file or variable unasked.

_COMPOSE_SECONDS = 120
_UNSET_IMAGE = "agentbench-main"  # as in Harbor, the file is laid over one that has the main service
_DOCKERS_OWN = ("PATH", "HOME", "DOCKER_CONFIG")


class NoCompose(SetupError):
    """Raised when `docker compose` does not work. That is the machine's fault, so no task is left out for it."""


def read_compose(path: Path, variables: Variables, own_path: Callable[[Path], str]) -> Compose:
    """Read and validate a task's Compose file, with its variables filled in.

    `own_path` resolves the path of each env file, and raises if the file is outside the task's folder.
    """
    text = read_text(path)
    given = mapping(parse_yaml(text, str(path)))
    defaults = [own_path(file) for file in [path.parent / ".env"] if file.is_file()]
    env_files = [own_path(path.parent / name) for name in _other_files(given, path)]
    names = set(_variable_names([given, *(read_text(Path(file)) for file in (*defaults, *env_files))]))
    values = {name: value for name in sorted(names) if (value := variables.get(name)) is not None}
    printed = _config(path, text, tuple(defaults), "".join(f'{k}="{_escaped(v)}"\n' for k, v in values.items()))
    model = map_leaves(json.loads(printed), lambda leaf: leaf.replace("$$", "$") if isinstance(leaf, str) else leaf)
    if mapping(main := model["services"].get(MAIN)).get("image") == _UNSET_IMAGE:
        del main["image"]
    elif not main:
        raise SetupError(f"{path} switches the service {MAIN} off. Remove its profiles.")
    return runnable(model, path)


def _other_files(given: dict[str, Any], path: Path) -> Iterator[str]:
    """Yield the paths of the `env_file` entries.

    Other keys that name a file, such as `include`, are refused, since Compose would fetch that file from anywhere.
    """
    refused = ["include"] if "include" in given else []
    for service in map(mapping, mapping(given.get("services")).values()):
        refused += ["label_file"] if "label_file" in service else []
        refused += ["extends.file"] if "file" in mapping(service.get("extends")) else []
        entries = service.get("env_file") or []
        for entry in entries if isinstance(entries, list) else [entries]:
            name = str(entry.get("path") if isinstance(entry, dict) else entry)
            if re.search("[$~]", name):
                refused.append("env_file with $ or ~")
            elif mapping(entry).get("required") is not False or (path.parent / name).exists():
                yield name
    if refused:
        raise SetupError(f"{path}: pytest-agentbench does not run {refused[0]}. Remove that, or leave the task out.")


def _variable_names(node: object) -> Iterator[str]:
    """Yield the variables that Compose data refers to: `$NAME`, and bare names as under `environment` and `args`."""
    if isinstance(node, str):
        yield from filter(None, re.findall(r"\$\$|\$\{?([A-Za-z_]\w*)", node, re.ASCII))
    elif isinstance(node, dict):
        for key, value in node.items():
            yield from _variable_names([key] if value is None else value)
    elif isinstance(node, list):
        for item in node:
            yield from [item] if isinstance(item, str) and item.isidentifier() else _variable_names(item)


def _escaped(value: str) -> str:
    return re.sub(r'[\\"$]', r"\\\g<0>", value)


@functools.lru_cache(4096)
def _config(path: Path, text: str, defaults: tuple[str, ...], values: str) -> str:
    """Run `docker compose config` on a Compose file's text, and return the JSON that it prints.

    The task's variables (`values`) go in an env file: in the command's environment, they could choose which program
    runs.
    """
    with TemporaryDirectory() as scratch:
        base, own, env = (Path(scratch, name) for name in ("base.yaml", path.name, "env"))
        base.write_text(json.dumps({"services": {MAIN: {"image": _UNSET_IMAGE}}}), encoding="utf-8")
        own.write_text(text, encoding="utf-8")
        env.write_text(values, encoding="utf-8", errors="surrogateescape")
        options = [f"--project-directory={path.parent}", "--project-name=task", f"--file={base}", f"--file={own}"]
        done = _compose(*options, *(f"--env-file={file}" for file in (*defaults, env)), "config", "--format=json")
    if done.returncode == 0:
        return done.stdout
    if not has_compose():
        raise NoCompose(
            f"Reading {path} needs Docker's Compose plugin, and `docker compose version` fails here. "
            "Install the docker command and the package docker-compose-plugin or docker-compose."
        )
    said = " ".join(line for line in done.stderr.splitlines() if "level=warning" not in line)
    raise SetupError(f"Compose refuses {path}: {one_line(scrub(said).replace(f'{scratch}/', ''))}. Correct it.")


@functools.cache
def has_compose() -> bool:
    return _compose("version").returncode == 0


def _compose(*words: str) -> subprocess.CompletedProcess[str]:
    command, env = ["docker", "compose", *words], {k: v for k, v in os.environ.items() if k in _DOCKERS_OWN}
    try:
        return subprocess.run(
            command, env=env, input="", capture_output=True, encoding="utf-8", timeout=_COMPOSE_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as problem:
        return subprocess.CompletedProcess(command, 1, "", str(problem))
