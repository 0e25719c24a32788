"""Agents that are programs of their own, run inside the task's container, and the audit of any agent's trajectory."""

from pytest_agentbench.benchmarks.coding.cli_agents.agents import AGENTS, checks, facts, refuse_unused_settings
from pytest_agentbench.benchmarks.coding.cli_agents.audit import AUDIT_FLAGS, audit

__all__ = ["AGENTS", "AUDIT_FLAGS", "audit", "checks", "facts", "refuse_unused_settings"]
