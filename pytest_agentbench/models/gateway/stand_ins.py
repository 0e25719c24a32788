"""The reply that a program gets, in each protocol, when the server could not parse what the model wrote."""

import json
from dataclasses import dataclass

from pytest_agentbench.models.messages import Json
from pytest_agentbench.models.request import NO_ANSWER
from pytest_agentbench.models.streams import DONE


@dataclass(frozen=True)
class StandIn:
    whole: Json
    opening: list[Json]  # the events that carry its text
    ending: list[Json]

    def events(self, has_begun: bool) -> bytes:
        """Its stream. One that the server has begun is only ended."""
        return "".join(map(_frame, self.ending if has_begun else self.opening + self.ending)).encode()


def _frame(event: Json) -> str:
    if event is DONE:
        return "data: [DONE]\n\n"
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n"


def chat(model: str, identity: str) -> StandIn:
    usage = {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}
    head = {"id": identity, "created": 0, "model": model, "usage": usage}
    message, choice = {"role": "assistant", "content": NO_ANSWER}, {"index": 0, "finish_reason": "stop"}
    chunk = head | {"object": "chat.completion.chunk"}
    return StandIn(
        head | {"object": "chat.completion", "choices": [choice | {"message": message}]},
        [chunk | {"choices": [{"index": 0, "finish_reason": None, "delta": message}]}],
        [chunk | {"choices": [choice | {"delta": {}}]}, DONE],
    )


def responses(model: str, identity: str) -> StandIn:
    content = [{"type": "output_text", "text": NO_ANSWER, "annotations": []}]
    item = {"type": "message", "id": f"msg_{identity}", "role": "assistant", "status": "completed", "content": content}
    head: Json = {"id": identity, "object": "response", "created_at": 0, "model": model}
    whole = head | {"status": "completed", "output": [item]}
    opening: list[Json] = [
        {"type": "response.created", "response": head | {"status": "in_progress", "output": []}},
        {"type": "response.output_item.added", "output_index": 0, "item": item},
        {"type": "response.output_item.done", "output_index": 0, "item": item},
    ]
    return StandIn(whole, opening, [{"type": "response.completed", "response": whole}])


def messages(model: str, identity: str) -> StandIn:
    usage, stop = {"input_tokens": 0, "output_tokens": 0}, {"stop_reason": "end_turn", "stop_sequence": None}
    head: Json = {"id": identity, "type": "message", "role": "assistant", "model": model, "usage": usage}
    opening: list[Json] = [
        {"type": "message_start", "message": head | {"content": []}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": NO_ANSWER}},
        {"type": "content_block_stop", "index": 0},
    ]
    ending: list[Json] = [{"type": "message_delta", "delta": stop, "usage": usage}, {"type": "message_stop"}]
    return StandIn(head | stop | {"content": [{"type": "text", "text": NO_ANSWER}]}, opening, ending)


def gemini(model: str, identity: str) -> StandIn:
    candidate = {"content": {"role": "model", "parts": [{"text": NO_ANSWER}]}, "finishReason": "STOP"}
    whole = {"candidates": [candidate], "modelVersion": model, "responseId": identity}
    return StandIn(whole, [], [whole])
