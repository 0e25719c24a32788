"""The settings that every coding benchmark has."""

import re
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from pytest_agentbench.core.sections import ModelOptions
from pytest_agentbench.core.settings import DEFINING, OPERATIONAL, Names, SuiteSettings, Words
from pytest_agentbench.runtime.proxy import OWN_MACHINE, PORTS, Address

DAY = 86400
Seconds = Annotated[float, Field(gt=0, le=7 * DAY)]


def _exact_version(given: str) -> str:
    version = given.strip().lower().removeprefix("v")
    if not re.fullmatch(r"image|\d+\.\d+\.\d+(-[a-z0-9.-]{1,60})?", version):
        raise ValueError("give an exact version such as 2.1.0, or `image` for the copy in the task's image.")
    return version


def _hosts(given: list[str]) -> list[str]:
    for text in given:
        try:
            host, port = Address.parse(text)
        except ValueError:
            host, port = "", None
        if not re.fullmatch(r"(\*\.)?[\w.-]+|[\da-f:]+", host):
            raise ValueError(f"{text[:80]!r} is not HOST, *.DOMAIN or HOST:PORT with a port up to 65535.")
        if host in OWN_MACHINE and port in (None, *PORTS.values()):
            raise ValueError(f"give {host} with a port other than 80 and 443, as in {host}:8081.")
    return sorted({str(Address.parse(text)) for text in given})


def _variable_names(names: list[str]) -> list[str]:
    if not all(name.isidentifier() for name in names):
        raise ValueError("list only the names of variables, and export their values.")
    return names


def _repository(given: str) -> str:
    """Normalise a HOST/REPOSITORY name for images, or raise `ValueError`.

    The host is required: Docker takes a name without one to be on Docker Hub, where a new repository is public.
    """
    name = given.lower().removeprefix("https://").rstrip("/")
    if "@" in name:
        raise ValueError("give no user, password or digest. Log in with `docker login`.")
    host, part = r"localhost(:\d+)?|[a-z0-9-]+((\.[a-z0-9-]+)+(:\d+)?|:\d+)", r"[a-z0-9]+((\.|__?|-+)[a-z0-9]+)*"
    if len(name) > 255 or not re.fullmatch(rf"({host})(/{part})+", name):
        raise ValueError("give HOST/REPOSITORY without a tag, as in registry.example.com/team/tasks.")
    return name


class CodingSettings(SuiteSettings):
    """Parameters of every coding suite."""

    step_limit: Annotated[int, DEFINING] = Field(250, ge=1)
    """Model calls in an attempt, checked before each call."""
    cost_limit: Annotated[float | None, DEFINING] = Field(10.0, gt=0)
    """US dollars for an attempt, checked before each call; without a known price, the flag `cost_unknown` is set."""
    time_limit: Annotated[Seconds | None, DEFINING] = None
    """Seconds for the agent's whole work; by default 7200 in Android Bench, and in Harbor the task's or 24 hours."""
    command_timeout: Seconds = 1800.0
    """Seconds for each of the agent's commands."""
    observation_limit: int = Field(10_000, ge=100, le=1_000_000)
    """Characters of a command's output that the agent sees; the middle is cut."""
    tool_interface: Annotated[Literal["tools", "fenced"], DEFINING] = "tools"
    """The shell agent uses `tools`, or with `fenced` asks for one bash block a reply, as upstream does."""
    allowed_hosts: Annotated[Names, AfterValidator(_hosts)] | None = None
    """More hosts for `agent_network=packages`, each as `HOST`, `*.DOMAIN` or `HOST:PORT`; they may be private ones."""
    max_reruns: int = Field(2, ge=0, le=10)
    use_sudo_docker: Annotated[bool, OPERATIONAL] = False
    """Reach the engine through `sudo -n docker`."""
    registry: Annotated[Annotated[str, AfterValidator(_repository)] | None, OPERATIONAL] = None
    """`HOST/REPOSITORY`, from which tasks' images are pulled if it has them; `agentbench images push` writes to it, as
    does a run on a cluster without `sandbox.registry`."""
    remove_images: Annotated[bool, OPERATIONAL] = False
    """Remove a task's images once all its attempts have scores; its repeats then run one after another."""
    min_free_disk_gb: Annotated[float | None, OPERATIONAL] = Field(None, ge=0)
    """Stop the run if less is free before an image is built or pulled; by default 40 on Android Bench's own base image,
    and otherwise 2."""
    keep_environment: Annotated[bool, OPERATIONAL] = False
    """Leave the agent's and the verifier's containers running, until `agentbench cleanup --kept`."""
    judge: ModelOptions | None = Field(None, exclude=True)
    """The model that reads each passing patch and grades Harbor's screens, with the keys of `model`."""

    # For command-line agents.
    agent_version: Annotated[str, AfterValidator(_exact_version)] | None = None
    """Another exact version of a vendor's program, or `image` for the copy on the `PATH` of the task's image."""
    agent_folder: Annotated[Path | None, OPERATIONAL] = None
    """A folder with `bin/` in it, copied into the container in place of installing; its version is recorded."""
    agent_node_image: Annotated[str, OPERATIONAL] = "node:22-bookworm-slim"
    """The image in which a vendor's program is installed."""
    agent_args: Words = Field(default_factory=list)
    """More arguments for a vendor's program."""
    agent_env: Annotated[Names, AfterValidator(_variable_names)] = Field(default_factory=list)
    """The names of more variables to pass to a command-line agent."""
    agent_models: Names | None = None
    """More models that a command-line agent may call, besides `--bench-model`; with an open network it may call any."""
    agent_command: str | None = None
    """The shell command that the agent `command` runs."""
    agent_events: Literal["claude-code", "codex", "gemini-cli"] | None = None
    """Whose events that command prints, for its trajectory: `claude-code`, `codex` or `gemini-cli`."""

    @model_validator(mode="after")
    def _can_reach_the_hosts(self) -> Self:
        if self.allowed_hosts and getattr(self, "agent_network", None) in (None, "none"):
            raise ValueError("allowed_hosts has no effect on this network. Set agent_network=packages too.")
        return self
