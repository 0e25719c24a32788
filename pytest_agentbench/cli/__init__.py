"""The `agentbench` command."""
