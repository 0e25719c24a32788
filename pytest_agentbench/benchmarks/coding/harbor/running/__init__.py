"""Running a task: its containers, the agent's phase and the verifier's."""
