"""An attempt's trajectory in ATIF v1.8, the format that Harbor's tools read."""

import mimetypes
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, Literal, Protocol, TypedDict

from pytest_agentbench.run.model_calls import FIELD, ModelCalls
from pytest_agentbench.run.records import Usage, to_json
from pytest_agentbench.secret import scrub_json


class Mark(TypedDict):
    """Something that the HTML report draws on the latest screenshot, in its pixels.

    A `target` is an outline through its points, a `click` has one point, and a `drag` has a start and an end.
    """

    kind: Literal["target", "click", "drag"]
    points: Sequence[Sequence[float]]


class Call(Protocol):
    @property
    def id(self) -> str: ...
    @property
    def name(self) -> str: ...
    @property
    def arguments(self) -> Mapping[str, Any] | None: ...
    @property
    def source(self) -> str: ...


class Trajectory:
    def __init__(self, agent: Mapping[str, str], write: Callable[[int, int, bytes], None] = lambda *_: None) -> None:
        """`write` is given the number of steps, an offset in the file, and all that the file holds from there."""
        self.agent = dict(agent)  # name, version and, if there is one, model_name
        self.steps: list[dict[str, Any]] = []
        self.total: Usage | None = None  # for agents that report usage only as a whole
        self.calls = ModelCalls()  # the next step of the agent's takes them
        self.screen = ""  # the path of the latest screenshot
        self.keeps_pictures: Literal["full", "previews", "none"] = "full"  # of those that the model is sent
        self.pictures_sent: dict[str, dict[str, Any]] = {}  # by their hash
        self._write = write
        self._settled = self._offset = 0  # the steps that are saved for good, and where in the file they end

    def system(self, text: str) -> None:
        self._add("system", message=text)

    def user(self, text: str, *images: str, marks: Sequence[Mark] = (), **extra: Any) -> None:
        """Add a step of the user's. `images` are paths: absolute, or as `Attempt.save` returned them."""
        self.screen = images[-1] if images else self.screen
        self._add("user", message=_content(text, images), extra=_present(marks=list(marks), **extra))

    def agent_step(
        self,
        text: str,
        *,
        reasoning: str = "",
        calls: Iterable[Call] = (),
        usage: Usage | None = None,
        marks: Sequence[Mark] = (),
        **extra: Any,
    ) -> None:
        calls = list(calls)
        unreadable = {call.id: call.source for call in calls if call.arguments is None and call.source}
        tool_calls = [{"tool_call_id": c.id, "function_name": c.name, "arguments": c.arguments or {}} for c in calls]
        self._add(
            "agent",
            message=text,
            reasoning_content=reasoning or None,
            tool_calls=tool_calls,
            metrics=_metrics(usage) if usage else None,
            extra=_present(marks=list(marks), unreadable_arguments=unreadable, **{FIELD: self.calls.take()}, **extra),
        )

    def observe(self, text: str, *images: str, call_id: str | None = None) -> None:
        """Add to the last step what came of it. `call_id` must name one of that step's calls."""
        self.screen = images[-1] if images else self.screen
        results = self.steps[-1].setdefault("observation", {"results": []})["results"]
        results.append(_present(source_call_id=call_id, content=_content(text, images)))

    def first_prompt(self) -> str:
        return next((_text(step) for step in self.steps if step["source"] == "user"), "")

    def last_reply(self) -> str:
        """The text and the tool calls of the agent's last step."""
        step: dict[str, Any] = next((one for one in reversed(self.steps) if one["source"] == "agent"), {})
        calls = [f"{call['function_name']}({to_json(call['arguments'])})" for call in step.get("tool_calls", ())]
        return " ".join([_text(step), *calls])

    def state(self) -> dict[str, Any]:
        """What `restore` needs, to be stored as JSON."""
        return {"agent": self.agent, "steps": self.steps, "total": self.total, FIELD: self.calls.waiting}

    def restore(self, state: Mapping[str, Any]) -> None:
        self.agent, self.steps, self.calls = state["agent"], state["steps"], ModelCalls(state.get(FIELD, ()))
        self.total = state["total"] and Usage(**state["total"])
        self.pictures_sent = {}
        self._settled = self._offset = 0
        self.save()

    def save(self) -> None:
        """Write what is new since the last save. Call this after each step of a long attempt."""
        if self.steps:
            head = "" if self._offset else f'{{"schema_version":"ATIF-v1.8","agent":{_stored(self.agent)},"steps":['
            *settled, last = map(_stored, self.steps[self._settled :])  # the last may yet get its observation
            text = head + "".join(f"{step}," for step in settled)
            self._write(len(self.steps), self._offset, f"{text}{last}]}}".encode())
            self._settled, self._offset = len(self.steps) - 1, self._offset + len(text)

    def save_whole(self) -> None:
        """Write the whole file again, with its totals and with any change to earlier steps."""
        self._settled = self._offset = 0
        if self.calls.waiting and not self.steps:  # ATIF needs a step
            self.agent_step("")
        if self.steps:
            document = {"schema_version": "ATIF-v1.8", "agent": self.agent, "steps": self.steps}
            ending = _present(final_metrics=self._totals(), extra=_present(**{FIELD: self.calls.waiting}))
            self._write(len(self.steps), 0, _stored(document | ending).encode())

    def _totals(self) -> dict[str, Any]:
        totals = _metrics(self.total) if self.total else {}
        for step in () if self.total else self.steps:
            for name, value in step.get("metrics", {}).items():
                totals[name] = totals.get(name, 0) + value
        return {f"total_{name}": value for name, value in {**totals, "steps": len(self.steps)}.items()}

    def _add(self, source: str, **fields: Any) -> None:
        now = datetime.now(UTC).isoformat(timespec="milliseconds")
        self.steps.append(_present(step_id=len(self.steps) + 1, timestamp=now, source=source, **fields))


def _stored(value: object) -> str:
    return scrub_json(to_json(value))


def _present(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value not in (None, [], {})}


def _metrics(usage: Usage) -> dict[str, Any]:
    return _present(
        prompt_tokens=usage.input_tokens,
        completion_tokens=usage.output_tokens,
        cached_tokens=usage.cached_tokens,
        cost_usd=usage.cost_usd,
    )


def _content(text: str, images: Sequence[str]) -> str | list[dict[str, Any]]:
    if not images:
        return text
    sources = [{"media_type": _media_type(path), "path": path} for path in images]
    return [{"type": "text", "text": text}, *({"type": "image", "source": source} for source in sources)]


def _text(step: Mapping[str, Any]) -> str:
    message = step.get("message", "")
    return str(message[0]["text"] if isinstance(message, list) else message)


def _media_type(path: str) -> str:
    return mimetypes.types_map.get("." + path.rpartition(".")[2].lower(), "image/png")
