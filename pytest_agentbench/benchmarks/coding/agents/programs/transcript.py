"""A program's events as they come: the steps of the trajectory, and how the program says that it ended."""

from pytest_agentbench.benchmarks.coding.agents import Ending
from pytest_agentbench.benchmarks.coding.agents.shell import shortened
from pytest_agentbench.core.trajectory import Trajectory
from pytest_agentbench.models.messages import Json

MAX_OBSERVATION = 30_000  # characters; the whole event is in the log


class Transcript:
    def __init__(self, trajectory: Trajectory) -> None:
        self.replies = 0
        self.ending: Ending | None = None
        self._trajectory = trajectory
        self._reply: str | None = None
        self._waiting: dict[str, Json] = {}  # calls without a result, and their steps

    def begin(self, reply: str) -> None:
        """What follows belongs to the model's reply of this ID."""
        if reply != self._reply:
            self._new_step()
            self._reply = reply

    def say(self, words: str, *, thought: bool = False, joiner: str = "\n\n") -> None:
        step, name = self._step(), "reasoning_content" if thought else "message"
        if words:
            step[name] = joiner.join(filter(None, [step.get(name), words]))

    def call(self, call_id: str, name: str, arguments: Json) -> None:
        if call_id not in self._waiting:
            step = self._waiting[call_id] = self._step()
            call = {"tool_call_id": call_id, "function_name": name, "arguments": arguments}
            step.setdefault("tool_calls", []).append(call)

    def result(self, call_id: str, content: str) -> None:
        if (step := self._waiting.pop(call_id, None)) is not None:
            results = step.setdefault("observation", {"results": []})["results"]
            results.append({"source_call_id": call_id, "content": shortened(content, MAX_OBSERVATION)})

    def _step(self) -> Json:
        """Without IDs for replies, whatever comes after a result opens a new step."""
        if not self.replies or (self._reply is None and "observation" in self._trajectory.steps[-1]):
            self._new_step()
        return self._trajectory.steps[-1]

    def _new_step(self) -> None:
        self.replies += 1
        self._trajectory.agent_step("")
