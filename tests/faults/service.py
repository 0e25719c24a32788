"""A model service that plays each task of a world, and strikes with that task's fault at its step."""

import re
import time
from collections import Counter
from dataclasses import dataclass

from tests.support.servers import Answer, chat, error, is_probe
from tests.support.streams import frames, streamed

ABORTED = chat("") | {"choices": [{"message": {"content": "Let me"}, "finish_reason": "abort"}]}
# Each strikes once, with these answers to the next requests of any kind.
PASSING = {
    "500": lambda: [error(500)],
    "dropped": lambda: [None],
    "aborted": lambda: [ABORTED],
    "garbled": lambda: [Answer(b'{"choices": [{"mess')],
    "broken stream": lambda: [streamed(frames("openai-chat")[:9])],
    "refused once": lambda: [error(400, "Model unloaded.")],
    "not found for a while": lambda: [Answer(b"404 page not found", 404)] * 5,
    "throttled": lambda: [error(429)] * 4,
    "outage": lambda: [error(503), None] * 4,
    "key refused": lambda: [error(401)] * 2,  # the control too
    "no credit": lambda: [error(402)] * 2,
}
# Each answers that one request, however often it is sent.
LASTING = {
    "too large": Answer(b"<html>Request Entity Too Large", 413),
    "fails alone": error(500),
    "refused": error(400, "Trop de jetons"),
    "filtered": error(400, code="content_filter"),
}
TOKEN = re.compile(rb"rigrec(\d{6})")


@dataclass
class Case:
    """A task. Its agent works in every step but the last, which ends the work. It `solves` it, or slips once."""

    fault: str
    step: int
    solves: bool
    struck: bool = False


class Service:
    def __init__(self, world, cases):
        self.world, self.cases = world, cases
        self.answered = Counter()  # by case and step
        self.healed = False
        self.now, self.down_until = time.monotonic, 0
        self.pending = []

    def __call__(self, request):
        if is_probe(request):
            return self._unless_failing(lambda: chat("ok"))
        index, step = int(TOKEN.search(request.body)[1]), self.world.step_of(request)
        case = self.cases[index]
        if step == case.step and not self.healed:
            was_struck, case.struck = case.struck, True
            if case.fault in LASTING:
                return LASTING[case.fault]
            if not was_struck:
                self._strike(case.fault)
        return self._unless_failing(lambda: self._answer(index, step))

    def _strike(self, fault):
        if fault in PASSING:
            self.pending = PASSING[fault]()
        else:
            self.world.faults[fault]()

    def _unless_failing(self, answer):
        if self.now() < self.down_until:
            return None
        return self.pending.pop(0) if self.pending else answer()

    def _answer(self, index, step):
        self.answered[index, step] += 1
        return self.world.reply(index, step, self.cases[index].solves)
