"""The settings that every coding benchmark has."""

from typing import Annotated, Literal

from pydantic import Field

from pytest_agentbench.settings import DEFINING, OPERATIONAL, SuiteSettings

DAY = 86400
Seconds = Annotated[float, Field(gt=0, le=7 * DAY)]


class CodingSettings(SuiteSettings):
    step_limit: Annotated[int, DEFINING] = Field(250, ge=1)  # model calls
    cost_limit: Annotated[float | None, DEFINING] = Field(10.0, gt=0)  # US dollars an attempt
    time_limit: Annotated[Seconds | None, DEFINING] = None  # unset: the task's or the benchmark's own
    command_timeout: Seconds = 1800.0
    observation_limit: int = Field(10_000, ge=100, le=1_000_000)  # characters of a command's output
    tool_interface: Annotated[Literal["tools", "fenced"], DEFINING] = "tools"
    max_reruns: int = Field(2, ge=0, le=10)
    use_sudo_docker: Annotated[bool, OPERATIONAL] = False
