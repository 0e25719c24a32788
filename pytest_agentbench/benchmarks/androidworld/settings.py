"""AndroidWorld's parameters, and the checks of their values."""

import re
from pathlib import Path
from typing import Annotated, Literal, Self

import httpx
from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from pytest_agentbench.core.http import check_url, is_loopback
from pytest_agentbench.core.secrets import public_url, remember_named
from pytest_agentbench.core.settings import DEFINING, OPERATIONAL, Names, SuiteSettings, TimeLimit, Words
from pytest_agentbench.profiles.registry import name_or_file
from pytest_agentbench.profiles.styles import StyleSettings

DEFAULT_FAMILY = "android_world"
DEFAULT_IMAGE = "ailabdocker/ac-android_world_bench:initialized"
SERVER_PORT = 5000
KVM = "/dev/kvm"

_PORT = re.compile(r"(?:(?:127\.0\.0\.1:|localhost:)?(\d{0,5}):)?(\d{1,5})(?:/tcp)?")


def device_id(url: str) -> str:
    """A server's identity, which is the same for every spelling of its address."""
    parts = httpx.URL(url)
    local = parts.host in ("localhost", "::1", "::", "0.0.0.0") and is_loopback(url)
    host = "127.0.0.1" if local else parts.host.rstrip(".")
    return str(httpx.URL(scheme=parts.scheme, host=host, port=parts.port, path=parts.path.rstrip("/")))


def _server_urls(given: list[str]) -> list[str]:
    urls: dict[str, str] = {}
    for text in given:
        url = text if "://" in text else f"http://{text}"
        try:
            if len(url.split()) > 1 or url.rstrip("/").endswith(":") or httpx.URL(check_url(url)).query:
                raise ValueError
        except ValueError:
            raise ValueError("each must be a URL such as http://127.0.0.1:5000, with commas between them.") from None
        public_url(url)  # so that its credentials are masked from now on
        urls.setdefault(device_id(url), url.rstrip("/"))
    return list(urls.values())


def _as_variables(given: object) -> object:
    if not isinstance(given, dict):
        return given
    return {name: str(value).lower() if isinstance(value, bool) else value for name, value in given.items()}


def published_ports(ports: list[str]) -> dict[int, int | None]:
    """Map each published port of the container to the host's port, or to None if Docker is to choose that."""
    published: dict[int, int | None] = {SERVER_PORT: None}
    for text in ports:
        found = _PORT.fullmatch(text)
        if not found or not 0 < int(found[2]) < 65536 or int(found[1] or 0) > 65535:
            raise ValueError(
                f"{text!r} must look like 127.0.0.1::5000 or 127.0.0.1:5001:5000. "
                "The server has no authentication, so ports are published on 127.0.0.1 only."
            )
        published[int(found[2])] = int(found[1] or 0) or None
    return published


class AndroidWorldSettings(SuiteSettings, StyleSettings):
    """Parameters of AndroidWorld."""

    task_family: Annotated[str, DEFINING] = Field(DEFAULT_FAMILY, min_length=1)
    """The default family is embedded, so collecting needs no device; a server lists any other during collection."""
    suite_combination_count: Annotated[int, DEFINING] = Field(2, ge=1, le=1000)
    """Instances of each task type; upstream's runner uses 1."""
    suite_seed: Annotated[int, DEFINING] = 42
    """The seed of the instances' parameters; upstream's runner uses 30."""
    task_list_max_index: Annotated[int, OPERATIONAL] = -1
    """Run only the first N task types; a negative number runs all."""
    task_index_mode: Annotated[Literal["all", "first", "random"], OPERATIONAL] = "all"
    """Run `all` instances of each type, the `first`, or a `random` one."""
    task_index_seed: Annotated[int, OPERATIONAL] = 42
    """The seed of that random choice."""
    max_tasks_per_type: Annotated[int | None, OPERATIONAL] = Field(None, ge=1)
    """Run at most this many instances of each type."""

    step_budget_map: Annotated[Literal["builtin", "upstream", "none"], DEFINING] = "builtin"
    """`builtin` is AgentCompass's, 30 to 60 steps; `upstream` is AndroidWorld's, 10 to 120 and mostly far lower;
    `none` is for an agent that drives the phone itself, whose steps cannot be counted."""
    task_max_steps_path: Annotated[Path | None, OPERATIONAL] = None
    """A JSON file such as `{"CameraTakePhoto": 10}` that replaces the map; its content counts as the dataset's."""
    max_steps: int = Field(50, ge=1, le=1000)
    """The step budget of a type that the map lacks, as it lacks all practice types."""

    time_limit: Annotated[TimeLimit, DEFINING] = None
    """Seconds of the agent's own time in an episode, 3600 unless set: its code and its answered model calls, but not
    screenshots, actions or waiting."""
    agent_style: Annotated[str, AfterValidator(name_or_file)] = "qwen3vl"
    """A model family or a YAML profile, which says how the model is asked and how its actions are read."""
    wait_to_stabilize: bool = False
    """Have the server wait for a still screen before each screenshot."""
    reset_before_task: bool = True
    """Reset the phone before a task is initialized."""
    reset_after_task: bool = True
    """Reset the phone after a task is torn down."""
    action_pause: float = Field(1.5, ge=0, le=600)
    """Seconds to wait after an action; the practice phone waits 0."""
    max_reruns: int = Field(2, ge=0, le=10)
    save_screenshots: Annotated[bool, OPERATIONAL] = False
    """Keep a full PNG of each step in place of the preview, in `artifacts/androidworld/screenshots/<episode>/`."""
    save_previews: Annotated[bool, OPERATIONAL] = True
    """Keep a small JPEG of each step for the report (360x800 for the emulator's 1080x2400)."""

    environment: Annotated[Literal["docker", "host_process"] | None, OPERATIONAL] = None
    """`host_process` for running servers or `docker` for containers, on any back end; by default it follows from
    `server_urls`."""
    server_urls: Annotated[Names, AfterValidator(_server_urls), OPERATIONAL] = Field([])
    """The addresses of running servers, each of which has one task at a time."""
    request_timeout_seconds: Annotated[float, OPERATIONAL] = Field(120.0, gt=0, le=86400)
    """For a request to the server; health gets 10 at most, and loading the suite, screenshots, actions, initialize and
    tear-down get 300 at least."""
    health_check_retries: Annotated[int, OPERATIONAL] = Field(300, ge=1)
    """How many times a device is asked while it boots or is away."""
    health_check_interval_seconds: Annotated[float, OPERATIONAL] = Field(1.0, ge=0, le=3600)
    """The pause between those tries."""

    image: str | None = Field(None, min_length=1)
    """The emulator's image, which must serve on port 5000 and is pulled if missing; by default
    `ailabdocker/ac-android_world_bench:initialized`."""
    workdir: Annotated[str, OPERATIONAL] = Field("/app", pattern="^/")
    """The folder in which a container starts its server."""
    command: Annotated[Words, OPERATIONAL] = Field([])
    """The command that starts that server; by default the image's."""
    env_variables: Annotated[dict[str, str], BeforeValidator(_as_variables), OPERATIONAL] = Field({})
    """Variables for a container, beside the image's own."""
    ports: Annotated[Names, OPERATIONAL] = Field([f"127.0.0.1::{SERVER_PORT}"])
    """Ports to publish, on 127.0.0.1 only; Docker chooses the host's port, and if you name one, leave out `-n`."""
    devices: Annotated[Names | None, OPERATIONAL] = None
    """The host's devices that a container gets, `/dev/kvm` unless set; `[]` starts without KVM."""
    cpus: Annotated[float, OPERATIONAL] = Field(4.0, gt=0)
    """Each container's limit on CPUs."""
    memory_gib: Annotated[float, OPERATIONAL] = Field(8.0, ge=0.1)
    """Each container's limit on memory."""
    use_sudo_docker: Annotated[bool, OPERATIONAL] = False
    """Reach the engine through `sudo -n docker`."""
    keep_environment: Annotated[bool, OPERATIONAL] = False
    """Leave each container running, until `agentbench cleanup --kept`."""
    reuse_container: bool = False
    """Keep one container for each worker, which saves a boot per task but lets leftovers reach the next task."""
    preboot: Annotated[bool | None, OPERATIONAL] = None
    """Boot up to three containers ahead for each worker, when there is room. `true` boots the first whatever the room,
    and `false` none."""
    screenshot_route: Annotated[Literal["auto", "http"], OPERATIONAL] = "auto"
    """`auto` uses the server extension, and adds it to containers; `http` keeps to AndroidWorld's own routes."""

    @property
    def is_miniwob(self) -> bool:
        return self.task_family.startswith("miniwob")

    @property
    def may_preboot(self) -> bool:
        is_ruled_out = self.reuse_container or self.keep_environment or any(published_ports(self.ports).values())
        return self.preboot is not False and not is_ruled_out

    @field_validator("ports")
    @classmethod
    def _on_loopback(cls, ports: list[str]) -> list[str]:
        published_ports(ports)
        return ports

    @field_validator("env_variables")
    @classmethod
    def _hide_secrets(cls, variables: dict[str, str]) -> dict[str, str]:
        for name, value in variables.items():
            remember_named(name, value, is_handed_over=True)
        return variables

    @model_validator(mode="after")
    def _agree(self) -> Self:
        if self.environment == "docker" and self.server_urls:
            raise ValueError("environment=docker starts its own servers. Leave out server_urls, or environment.")
        if self.task_max_steps_path and self.step_budget_map != "builtin":
            raise ValueError("task_max_steps_path replaces step_budget_map. Give only one of them.")
        if self.preboot and self.reuse_container:
            raise ValueError("with reuse_container there is no next container to preboot. Give only one of them.")
        if self.preboot and self.keep_environment:
            raise ValueError("preboot would leave an unused container for keep_environment. Give only one of them.")
        if any(published_ports(self.ports).values()) and (self.preboot or self.keep_environment):
            raise ValueError("preboot and keep_environment run several containers at once. Name no host port in ports.")
        return self
