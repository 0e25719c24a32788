"""Whose fault it is that a program ended as it did."""

from pytest_agentbench.benchmarks.coding.agents import Ending
from pytest_agentbench.benchmarks.coding.agents.programs.access import Line
from pytest_agentbench.benchmarks.coding.agents.programs.transcript import Transcript
from pytest_agentbench.core.errors import InfraError
from pytest_agentbench.core.text import one_line
from pytest_agentbench.runtime.containers import EngineCut, Output

_NOT_STARTED = (126, 127)


def ending_of(output: Output, transcript: Transcript | None, line: Line | None) -> Ending:
    """How the turn ended. Raises what the gateway knows to have ended it, or that the program never began.

    A program's own word that it has finished counts for more than a failed call, which may have been a side matter.
    """
    has_finished = transcript and transcript.replies and transcript.ending is Ending.SUBMITTED
    if line and not has_finished:
        if cause := line.gateway.stop or line.gateway.pending:
            raise cause
        if output.cut and line.was_dropped and not output.timed_out:
            raise EngineCut("The connection to the engine broke, and the agent's program gave up on its model.")
    if output.code in _NOT_STARTED if transcript is None else not (transcript.replies or transcript.ending):
        raise _not_started(output)
    if transcript and transcript.ending:
        return transcript.ending
    return Ending.TIME if output.timed_out else Ending.SUBMITTED if output.ok and not transcript else Ending.CRASHED


def _not_started(output: Output) -> InfraError:
    said = one_line(output.text[-300:]) or "it printed no error"
    advice = "Check the agent_* settings, and that it can run in the task's image."
    return InfraError(f"The agent did not start (exit status {output.code}): {said}. {advice}", rerun=False)
