"""A phone whose tasks take exactly two taps, so that one that is lost or repeated scores 0."""

import json
import time
from urllib.parse import parse_qsl, urlsplit

from pytest_agentbench.benchmarks.androidworld.tasks import embedded_types
from tests.benchmarks.androidworld.support import CRASH, OK
from tests.support.servers import Answer

TYPES = list(embedded_types())


class Phone:
    """Its screen's red is the number of actions so far."""

    def __init__(self):
        self.task, self.taps, self.actions = None, 0, 0
        self.now, self.away_until = time.monotonic, 0
        self._pending, self._refuses, self._loses_answer = [], False, False
        self.faults = {
            "phone away": lambda: self._pending.extend([None] * 6),
            "phone's proxy fails": lambda: self._pending.extend([Answer(status=502)] * 3),
            "phone's proxy throttles": lambda: self._pending.extend([Answer(status=429)] * 2),
            "emulator stalls": lambda: self._pending.extend([CRASH] * 4),
            "phone's answer lost": lambda: setattr(self, "_loses_answer", True),
            "phone refuses actions": lambda: setattr(self, "_refuses", True),
            "phone restarts": self._restart,
        }

    def __call__(self, request):
        if self.now() < self.away_until:
            return None
        if self._pending:
            return self._pending.pop(0)
        url = urlsplit(request.path)
        name = dict(parse_qsl(url.query)).get("task_type")
        match url.path:
            case "/execute_action":
                return self._act(request.json)
            case "/screenshot":
                return json.dumps({"pixels": [[[self.actions, 0, 0]] * 8] * 16}).encode()
            case "/task/initialize":
                self.task, self.taps, self.actions = name, 0, 0
            case "/task/tear_down":
                self.task, self._refuses = None, False
            case "/task/goal":
                return {"goal": f"Tap twice: rigrec{TYPES.index(name):06}."}
            case "/task/score":
                return {"score": float(self.taps == 2)} if self.task == name else CRASH
        return OK | {"task_list": TYPES, "length": 1}

    def _act(self, action):
        if self._refuses and self.task:
            return CRASH
        self.taps += action["action_type"] == "click"
        self.actions += action["action_type"] in ("click", "navigate_back")
        lost, self._loses_answer = self._loses_answer, False
        return None if lost else OK

    def _restart(self):
        self.task, self.taps, self.actions = None, 0, 0
        self._pending += [None] * 4
