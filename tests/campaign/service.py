"""A model service that plays a suite's tasks, with seeded faults, and streams if it is asked to."""

import json
import random
import time
from collections import Counter

from tests.faults.service import ABORTED, TOKEN
from tests.support.servers import Answer, chat, error, is_probe
from tests.support.streams import pieces, streamed

KEY = "sk-campaign-0123456789abcdef"
TIMEOUT_SECONDS, OUTAGE_SECONDS = 3, 2
MODEL_FAULTS = {
    "429": lambda reply: error(429, headers={"Retry-After": "1"}),
    "500": lambda reply: error(500),
    "outage": lambda reply: None,
    "dropped": lambda reply: None,
    "hung": lambda reply: time.sleep(TIMEOUT_SECONDS + 1),
    "empty": lambda reply: reply | {"choices": []},
    "malformed": lambda reply: Answer(b'{"choices": [{"message": {"cont'),
    "aborted": lambda reply: ABORTED,
    "stream cut": lambda reply: streamed(frames(reply)[: len(frames(reply)) // 2]),
    "error in a stream": lambda reply: streamed([*frames(reply)[:2], b'data: {"error": {"code": 503}}\n\n']),
}


class Service:
    def __init__(self, trouble, suite, landed):
        self.answered = 0
        self.asked = Counter()  # by variant and task
        self._trouble, self._suite, self._landed = trouble, suite, landed
        self._is_healed, self._down_until = False, 0

    def __call__(self, request):
        offered, revoke_after = request.headers.get("authorization"), self._trouble.revoke_after
        if not self._is_healed and revoke_after is not None and self.answered >= revoke_after:
            self._landed.add("key revoked")
        elif offered == f"Bearer {KEY}":
            return None if time.monotonic() < self._down_until else self._answer(request)
        return error(401, f"Key not accepted: {offered}")  # which puts the masking to the test

    def heal(self):
        self._is_healed, self._down_until = True, 0

    def _answer(self, request):
        body, reply = request.json, chat("ok")
        if not is_probe(request):
            variant, index = body["model"].removeprefix("model"), int(TOKEN.search(request.body)[1])
            attempt = variant, self._suite.ids[index]
            self.asked[attempt] += 1
            reply = self._suite.reply(request, index, self._suite.truth[variant][attempt[1]])
            if fault := self._fault(attempt):
                self._landed.add(fault)
                self._down_until = time.monotonic() + OUTAGE_SECONDS * (fault == "outage")
                return MODEL_FAULTS[fault](reply)
            time.sleep(0.03)
            self.answered += 1
        return streamed(frames(reply)) if body.get("stream") else reply

    def _fault(self, attempt):
        """Depends on the seed, the attempt and how often it has asked, never on the order of arrival."""
        chance, faults = (
            random.Random(f"{self._trouble.seed}{attempt}{self.asked[attempt]}"),
            self._trouble.model_faults,
        )
        is_struck = faults and not self._is_healed and chance.random() < min(0.1 * len(faults), 0.25)
        return chance.choice(faults) if is_struck else None


def frames(reply):
    """A Chat Completions reply as the events of a stream."""
    message = reply["choices"][0]["message"]
    deltas = [{"role": "assistant"}, *({"content": piece} for piece in pieces(message["content"] or ""))]
    for index, call in enumerate(message.get("tool_calls", ())):
        parts = [call | {"function": call["function"] | {"arguments": ""}}]
        parts += [{"function": {"arguments": piece}} for piece in pieces(call["function"]["arguments"])]
        deltas += [{"tool_calls": [part | {"index": index}]} for part in parts]
    events = [{"id": "reply", "choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    events += [{"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]}, reply | {"choices": []}]
    return [f"data: {text}\n\n".encode() for text in [*map(json.dumps, events), "[DONE]"]]
