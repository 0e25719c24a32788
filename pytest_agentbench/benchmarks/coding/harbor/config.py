"""task.toml, as Harbor 0.26 defines it, and the `${NAME}` variables in a task's files."""

# ruff: noqa: RUF012 (pydantic copies defaults, and ruff does not see that a Table is a pydantic model)

import math
import os
import re
import tomllib
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from pytest_agentbench.benchmarks.coding.linting import Table
from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.files import MIB, read_text
from pytest_agentbench.core.secrets import is_secret_name, remember_named
from pytest_agentbench.core.text import canonical

MAX_SECONDS = 30 * 86400
MAX_STEPS = 100
_MEGABYTES = {"k": 1 / 1024, "m": 1, "g": 1024}


def megabytes(size: object) -> int:
    found = re.fullmatch(r"(\d{1,12}(?:\.\d{1,6})?) ?([kmg])(?:i?b)?", str(size).strip().lower())
    if not found:
        raise ValueError(f"{size!r} is not a size. Write it as 512M or 2G.")
    return int(float(found[1]) * _MEGABYTES[found[2]])


def _loosely(choice: object) -> object:
    return canonical(choice).replace("_", "-") if isinstance(choice, str) else choice


def _without_parents(path: str) -> str:
    if ".." in path.split("/") or not path.strip("/"):
        raise ValueError(f"{path!r} must name a file or folder below /, without '..'.")
    return path.rstrip("/")


def _host(given: str) -> str:
    host = given.strip().lower().rstrip(".")
    if not re.fullmatch(r"(\*\.)?[a-z\d-]{1,63}(\.[a-z\d-]{1,63})*|[\da-f]*:[\da-f]*:[\da-f:.]*|[\da-f:.]+/\d+", host):
        raise ValueError(f"{given[:80]!r} is not a host's name or address. Leave out any scheme, port and path.")
    return host


def _folder_name(name: str) -> str:
    if not re.fullmatch(r'[^<>:"/\\|?*\x00-\x1f]{1,200}(?<![. ])', name):
        raise ValueError(f"{name[:80]!r} cannot be a step's folder. Use letters, digits and hyphens.")
    return name


Hosts = list[Annotated[str, AfterValidator(_host)]]
Seconds = Annotated[float, Field(gt=0, le=MAX_SECONDS)]
Pause = Annotated[float, Field(ge=0, le=MAX_SECONDS)]
NetworkMode = Annotated[Literal["public", "no-network", "allowlist"], BeforeValidator(_loosely)]


class Networked(Table):
    network_mode: NetworkMode | None = None
    allowed_hosts: Hosts = []

    @model_validator(mode="after")
    def _uses_its_hosts(self) -> Self:
        if self.allowed_hosts and self.network_mode != "allowlist":
            raise ValueError('allowed_hosts has no effect. Set network_mode = "allowlist" beside it.')
        return self

    def unsupported(self) -> Iterator[str]:
        yield from (f"allowed_hosts with the range {host}" for host in self.allowed_hosts if "/" in host)


class Healthcheck(Table):
    command: str
    interval_sec: Pause = 5
    timeout_sec: Seconds = 30
    start_period_sec: Pause = 0
    start_interval_sec: Pause = 5
    retries: int = Field(3, ge=0)


class Environment(Networked):
    docker_image: str | None = None
    build_timeout_sec: Seconds = 600
    os: Annotated[Literal["linux", "windows"], BeforeValidator(_loosely)] = "linux"
    cpus: float | None = Field(default=None, gt=0)
    memory_mb: int | None = Field(default=None, gt=0)
    storage_mb: int | None = None
    workdir: str | None = None
    env: dict[str, str] = {}
    healthcheck: Healthcheck | None = None
    network_mode: NetworkMode = "public"
    allow_internet: bool | None = None  # the older form of network_mode
    gpus: int | None = None
    gpu_types: list[str] = []
    tpu: dict[str, Any] | None = None
    mcp_servers: list[Any] = []
    skills_dir: str | None = None

    @classmethod
    def _current_form(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        keys = dict(given)
        for name in ("memory", "storage"):
            if name in keys and keys.setdefault(f"{name}_mb", size := megabytes(keys.pop(name))) != size:
                raise ValueError(f"{name} and {name}_mb disagree. Keep one.")
        if not isinstance(online := keys.get("allow_internet", True), bool):
            raise ValueError("allow_internet must be true or false, without quotes.")
        return keys if online else {"network_mode": "no-network"} | keys

    def unsupported(self) -> Iterator[str]:
        yield from (name for name in ("gpus", "tpu", "mcp_servers", "skills_dir") if getattr(self, name))
        if self.os != "linux":
            yield f'os = "{self.os}"'
        yield from super().unsupported()


class Phase(Networked):
    user: str | None = None

    def network(self, environment: Environment) -> Networked:
        """The table that decides this phase's network."""
        return self if self.network_mode else environment

    def amended(self, step: Self) -> Self:
        """Return a copy of this phase's settings, overridden by those that `step` sets."""
        given = {name: getattr(step, name) for name in step.model_fields_set & type(self).model_fields.keys()}
        return self.model_copy(update=given | ({"allowed_hosts": step.allowed_hosts} if step.network_mode else {}))


class Agent(Phase):
    timeout_sec: Seconds | None = None


class Collect(Table):
    command: str
    service: str = "main"
    timeout_sec: Seconds = 60
    user: str | None = None


class Verifier(Phase):
    timeout_sec: Seconds = 600
    env: dict[str, str] = {}
    environment_mode: Annotated[Literal["shared", "separate"], BeforeValidator(_loosely)] | None = None
    environment: Environment | None = None
    collect: list[Collect] = []
    restart_environment: bool = False  # Harbor ignores it, but many published tasks set it to false

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.environment_mode == "shared" and self.environment:
            raise ValueError('a shared verifier cannot have its own environment. Set environment_mode = "separate".')
        return self

    @property
    def separate(self) -> bool:
        return self.environment_mode == "separate" or self.environment is not None

    def amended(self, step: Self) -> Self:
        added: dict[str, object] = {"env": self.env | step.env, "collect": self.collect + step.collect}
        if step.environment:
            added["environment_mode"] = "separate"
        elif step.environment_mode == "shared":
            added["environment"] = None
        return super().amended(step).model_copy(update=added)

    def unsupported(self) -> Iterator[str]:
        if self.restart_environment:
            yield "restart_environment"
        yield from super().unsupported()


class Solution(Table):
    env: dict[str, str] = {}


class Artifact(Table):
    source: Annotated[str, AfterValidator(_without_parents)]
    destination: str | None = None
    exclude: list[str] = []
    service: str = "main"

    @classmethod
    def _current_form(cls, given: Any) -> Any:
        return {"source": given} if isinstance(given, str) else given


class Package(Table):
    is_open = True
    unused = ("description", "authors")

    name: str | None = None
    version: str | None = None
    keywords: list[str] = []


class Step(Table):
    name: Annotated[str, AfterValidator(_folder_name)]
    agent: Agent = Agent()
    verifier: Verifier = Verifier()
    min_reward: float | dict[str, float] | None = None
    healthcheck: Healthcheck | None = None
    artifacts: list[Artifact] = []

    def allows_more(self, rewards: dict[str, float]) -> bool:
        """Whether the later steps run after these rewards."""
        least = self.min_reward if isinstance(self.min_reward, dict) else {"reward": self.min_reward}
        return all(value is None or rewards.get(key, -math.inf) >= value for key, value in least.items())


class TaskConfig(Table):
    is_open = True
    unused = ("version", "source", "test")  # [test] is in Google's tasks

    schema_version: str = "1.4"
    task: Package = Package()
    metadata: dict[str, Any] = {}
    environment: Environment = Environment()
    agent: Agent = Agent()
    verifier: Verifier = Verifier()
    solution: Solution = Solution()
    artifacts: list[Artifact] = []
    steps: list[Step] = Field(default=[], max_length=MAX_STEPS)
    multi_step_reward_strategy: Annotated[Literal["mean", "final"], BeforeValidator(_loosely)] = "mean"

    @model_validator(mode="after")
    def _names_each_step_once(self) -> Self:
        if len({step.name.casefold() for step in self.steps}) < len(self.steps):
            raise ValueError("two steps have one name. Rename one.")
        return self

    def during(self, step: Step) -> Self:
        """Return the configuration that applies during `step`, as if that step were the whole task."""
        phases = {"agent": self.agent.amended(step.agent), "verifier": self.verifier.amended(step.verifier)}
        return self.model_copy(update=phases | {"artifacts": self.artifacts + step.artifacts, "steps": []})

    def unsupported(self) -> Iterator[str]:
        """The features in use that this harness does not run."""
        if self.schema_version.partition(".")[0] != "1":
            yield f'schema_version = "{self.schema_version}"'
        tables = {"environment": self.environment, "agent": self.agent, "verifier": self.verifier}
        for name, table in (tables | {"verifier.environment": self.verifier.environment}).items():
            if table:
                yield from (f"[{name}] {key}" for key in table.unsupported())


# TOML files, within stated limits.

MAX_TOML_BYTES = 4 * MIB
MAX_KEY_PARTS = 32

# tomllib's time and memory grow with the square of a dotted key's length.
_PART = r"""(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')"""
_LONG_KEY = re.compile(rf"(?:^|[{{,])[ \t\[]*+(?:{_PART}[ \t]*+\.[ \t]*+){{{MAX_KEY_PARTS}}}", re.MULTILINE)


def read_toml(path: Path) -> dict[str, Any]:
    text = read_text(path, MAX_TOML_BYTES)
    if _LONG_KEY.search(text):
        raise SetupError(f"{path} has a key of more than {MAX_KEY_PARTS} parts. Check that it is the right file.")
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise SetupError(f"{path} is nested too deeply to be read. Check that it is the right file.") from None
    except ValueError as problem:
        raise SetupError(f"{path} is not valid TOML: {problem}. Correct it.") from None


# `${NAME}` in task files. A task gets a credential from this machine only if the user has named it.

_WHOLE_VALUE = re.compile(r"\$\{([^}:]++)(?::-(.*))?\}")


@dataclass(frozen=True)
class Variables:
    allowed: Collection[str]  # the credentials that the user has named
    origin: Path  # the file that asks for them
    own: Mapping[str, str] = field(default_factory=dict, repr=False)  # these come before this machine's

    def get(self, name: str) -> str | None:
        if name in self.own:
            return self.own[name]
        value = os.environ.get(name)
        if value and is_secret_name(name):
            if name not in self.allowed:
                raise SetupError(
                    f"{self.origin} asks for {name}, which looks like a credential. "
                    f"If the task may have it, add --bench-param pass_env={name}."
                )
            remember_named(name, value, is_handed_over=True)
        return value

    def resolve(self, env: Mapping[str, str]) -> dict[str, str]:
        """Fill in an `env` table of task.toml, where only a whole value can be a variable."""
        return {name: self._whole(value) for name, value in env.items()}

    def _whole(self, text: str) -> str:
        if not (found := _WHOLE_VALUE.fullmatch(text)):
            return text
        value = self.get(found[1])
        if value is None and found[2] is None:
            raise SetupError(f"{self.origin} needs the variable {found[1]}, which is not set. Export it.")
        return found[2] if value is None else value
