"""The built-in agent: a model that runs one shell command after another, given as tool calls or as fenced blocks."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from pytest_agentbench.benchmarks.agent import Agent
from pytest_agentbench.benchmarks.base import AnyBenchmark
from pytest_agentbench.benchmarks.coding.agents.workspace import Ending, LimitReached, Workspace
from pytest_agentbench.core.attempt import Attempt
from pytest_agentbench.core.digests import digest
from pytest_agentbench.models.messages import Json, Message, Reply, Tool, ToolCall, ToolResult, User

SYSTEM = """\
You are a software engineer working alone in a Linux container, through its shell. Nobody will answer questions.
Each command starts a new non-interactive bash in the working directory, so `cd` and variables do not carry over.
Long output is cut in the middle. Your work is the files as you leave them; you need not commit it.
"""
SUBMIT = "submit"


@dataclass(frozen=True)
class ShellRequest:
    """A command to run, the end of the work, or what was wrong with the request."""

    call_id: str | None = None
    command: str = ""
    submit: bool = False
    problem: str = ""


class ToolCalls:
    system = SYSTEM + "Call `bash` to run a command. When the task is done, call `submit`."
    tools = (
        Tool(
            "bash",
            "Run a bash command, and get its exit code and output.",
            {"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]},
        ),
        Tool(SUBMIT, "End the work. No command runs after this.", {"type": "object", "properties": {}}),
    )

    def read(self, reply: Reply) -> list[ShellRequest]:
        if not reply.tool_calls:
            return [ShellRequest(problem="The reply has no tool call. Call `bash`, or `submit` if the task is done.")]
        return [self._action(call) for call in reply.tool_calls]

    def _action(self, call: ToolCall) -> ShellRequest:
        if call.name == SUBMIT:
            return ShellRequest(call.id, submit=True)
        if call.name != "bash":
            return ShellRequest(call.id, problem="There is no such tool. The tools are `bash` and `submit`.")
        command = (call.arguments or {}).get("command")
        if not isinstance(command, str) or not command.strip():
            return ShellRequest(call.id, problem='The arguments must be a JSON object such as {"command": "ls"}.')
        return ShellRequest(call.id, command)


class FencedBlocks:
    system = SYSTEM + (
        "End each reply with exactly one block that opens with a line ```bash and closes with a line ```. It is run. "
        f"When the task is done, send a block that holds only the word {SUBMIT}."
    )
    tools = ()

    def read(self, reply: Reply) -> list[ShellRequest]:
        blocks = fenced_blocks(reply.answer)
        if len(blocks) != 1:
            return [ShellRequest(problem=f"The reply has {len(blocks)} bash blocks, so nothing ran. Send exactly one.")]
        return [ShellRequest(submit=True) if blocks[0].strip() == SUBMIT else ShellRequest(command=blocks[0])]


def fenced_blocks(text: str) -> list[str]:
    """The contents of each ```bash or ```sh block in the text.

    Inside a block, a fence that names a language opens a nested one, as in a here-document that writes Markdown.
    """
    blocks: list[str] = []
    lines: list[str] = []
    depth = 0
    for line in text.replace("\r\n", "\n").split("\n"):
        fence = line.strip().lower()
        if not depth:
            depth, lines = int(fence in ("```bash", "```sh")), []
            continue
        depth += -1 if fence == "```" else fence.startswith("```") and fence[3:].isalnum()
        if depth:
            lines.append(line)
        else:
            blocks.append("\n".join(lines))
    return blocks


DIALECTS: dict[str, ToolCalls | FencedBlocks] = {"tools": ToolCalls(), "fenced": FencedBlocks()}


MAX_UNUSABLE_REPLIES = 10  # in a row
# The protocol needs an output limit, which must fit a whole file, and caches a conversation only if asked to.
_ANTHROPIC_DEFAULTS: Json = {"max_tokens": 16384, "prompt_caching": True}


class ShellAgent(Agent):
    name = "model"
    calls_model = keeps_own_time = True

    def __init__(self, bench: AnyBenchmark) -> None:
        super().__init__(bench)
        self._dialect = DIALECTS[bench.settings.tool_interface]

    def facts(self) -> dict[str, Any]:
        return {"system_prompt_sha256": digest([self._dialect.system, self._dialect.tools])}

    def sample_request(self) -> Reply:
        return self._request(None, [User("List the files in the working directory.")])

    def solve(self, workspace: Workspace) -> Ending:
        messages: list[Message] = [self._brief(workspace)]
        workspace.attempt.on_reply = workspace.reprieve.begin  # any reply may be the one that submits
        unusable = 0
        while unusable < MAX_UNUSABLE_REPLIES:
            reply = self._ask(workspace, messages)
            messages.append(reply)
            actions = self._dialect.read(reply)
            for action in actions:
                if action.submit:
                    return Ending.SUBMITTED
                workspace.reprieve.close()
                messages.append(self._act(workspace, action, reply))
            unusable = unusable + 1 if all(action.problem for action in actions) else 0
            workspace.attempt.trajectory.save()
        return Ending.FORMAT

    def _request(self, attempt: Attempt | None, messages: list[Message]) -> Reply:
        model, dialect = self.bench.model, self._dialect
        defaults = _ANTHROPIC_DEFAULTS if model.protocol == "anthropic" else {}
        return model.complete(attempt, messages, system=dialect.system, tools=dialect.tools, defaults=defaults)

    def _brief(self, workspace: Workspace) -> User:
        attempt, now = workspace.attempt, f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC"
        text = f"{workspace.prompt}\n\nThe working directory is {workspace.workdir}. The time is {now}."
        paths = [attempt.save(name, data) for name, data in workspace.image_files.items()]
        attempt.trajectory.system(self._dialect.system)
        attempt.trajectory.user(text, *paths)
        return User(text, *workspace.images)

    def _ask(self, workspace: Workspace, messages: list[Message]) -> Reply:
        workspace.check_limits()
        attempt = workspace.attempt
        reply = self._request(attempt, messages)
        attempt.trajectory.agent_step(
            reply.text or reply.refusal, reasoning=reply.reasoning, calls=reply.tool_calls, usage=reply.usage
        )
        return reply

    def _act(self, workspace: Workspace, action: ShellRequest, reply: Reply) -> Message:
        if action.problem:
            text = action.problem + (" The reply was cut off at the output limit." if reply.truncated else "")
        else:
            done = workspace.run_unrecorded(action.command)
            if done.timed_out and workspace.seconds_left <= 0:
                raise LimitReached(Ending.TIME)
            text = workspace.describe(done)
        workspace.attempt.trajectory.observe(text, call_id=action.call_id)
        if action.call_id is None:
            return User(text)
        return ToolResult(action.call_id, text, is_error=bool(action.problem))
