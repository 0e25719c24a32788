"""Agent benchmarks as pytest suites. Names load on first use, since every pytest run imports this module."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pytest_agentbench.benchmarks.agent import Agent as Agent
    from pytest_agentbench.benchmarks.agent import take_turn as take_turn
    from pytest_agentbench.benchmarks.base import Benchmark as Benchmark
    from pytest_agentbench.benchmarks.base import Task as Task
    from pytest_agentbench.benchmarks.coding.trial import Trial as Trial
    from pytest_agentbench.core.attempt import Attempt as Attempt
    from pytest_agentbench.core.errors import AgentError as AgentError
    from pytest_agentbench.core.errors import InfraError as InfraError
    from pytest_agentbench.core.errors import SetupError as SetupError
    from pytest_agentbench.core.records import Flag as Flag
    from pytest_agentbench.core.records import Reading as Reading
    from pytest_agentbench.core.records import Usage as Usage
    from pytest_agentbench.core.settings import SuiteSettings as SuiteSettings
    from pytest_agentbench.models.client import Model as Model
    from pytest_agentbench.models.messages import Image as Image
    from pytest_agentbench.models.messages import Reply as Reply
    from pytest_agentbench.models.messages import Tool as Tool
    from pytest_agentbench.models.messages import ToolResult as ToolResult
    from pytest_agentbench.models.messages import User as User
    from pytest_agentbench.plugin.fixtures import benchmark as benchmark
    from pytest_agentbench.report.rows import load as load
    from pytest_agentbench.runtime.containers import Sandbox as Sandbox

_HOMES = {
    "Agent": "benchmarks.agent",
    "AgentError": "core.errors",
    "Attempt": "core.attempt",
    "Benchmark": "benchmarks.base",
    "Flag": "core.records",
    "Image": "models.messages",
    "InfraError": "core.errors",
    "Model": "models.client",
    "Reading": "core.records",
    "Reply": "models.messages",
    "Sandbox": "runtime.containers",
    "SetupError": "core.errors",
    "SuiteSettings": "core.settings",
    "Task": "benchmarks.base",
    "Tool": "models.messages",
    "ToolResult": "models.messages",
    "Trial": "benchmarks.coding.trial",
    "Usage": "core.records",
    "User": "models.messages",
    "benchmark": "plugin.fixtures",
    "load": "report.rows",
    "take_turn": "benchmarks.agent",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
