"""A coding agent of your own: it shows the model every source file once, and writes back what the model returns.

pytest --bench android-bench --bench-demo --bench-model MODEL --bench-agent examples/coding_agent.py:solve
"""

import shlex

from pytest_agentbench.benchmarks.coding.agents import Ending, Workspace

SYSTEM = "Change one file. Reply with its path on the first line, then its whole new text, and nothing else."


def solve(workspace: Workspace) -> Ending:
    sources = workspace.run("git ls-files -z '*/src/main/*' | xargs -0 tail -v -n +1").text
    workspace.check_limits()
    reply = workspace.model.ask(workspace.attempt, workspace.prompt, sources, *workspace.images, system=SYSTEM)
    path, _, text = reply.strip().partition("\n")
    written = workspace.run(f"cat >{shlex.quote(path.strip())}", stdin=f"{text}\n".encode())
    return Ending.SUBMITTED if written.ok else Ending.FORMAT
