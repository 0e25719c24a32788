"""What the gateway adds to a call from a container, and how much of a stream it holds. It needs `.ci/docker.sh`."""

import contextlib
import json
import os
import subprocess
import sys
import tracemalloc

from pytest_agentbench.core.files import MIB
from pytest_agentbench.core.sections import ModelOptions
from pytest_agentbench.models.endpoint import OPENAI
from pytest_agentbench.models.gateway import Gateway, Upstream
from pytest_agentbench.runtime.containers import Engine, Spec
from pytest_agentbench.runtime.containers.relay import Relay
from tests.support import vendors
from tests.support.benches import lone_attempt
from tests.support.servers import Scripted

CALLS, LONG_STREAM_MIB = 300, 100
# Prints the median milliseconds of a streamed call, with a conversation of that many turns of 2 kB each.
CLIENT = """
import http.client, json, statistics, sys, time
port, calls, turns = map(int, sys.argv[1:4])
messages = [{"role": "user", "content": [{"type": "text", "text": "word " * 400}]}] * turns
body = json.dumps({"model": "claude-sonnet-4-5", "stream": True, "messages": messages, "system": sys.argv[4]}).encode()
connection, times = http.client.HTTPConnection("127.0.0.1", port), []
for _ in range(calls):
    started = time.perf_counter()
    connection.request("POST", "/v1/messages", body)
    answer = connection.getresponse()
    while answer.read1(): pass
    answer.close()
    assert answer.status == 200
    times.append(time.perf_counter() - started)
print(statistics.median(times) * 1000)
"""


def serve():
    def script(request):
        server.requests.clear()
        first, opening, *rest = vendors.anthropic({"model": "m"}, 0, None)
        events = list(map(vendors.server_sent, (first, opening, *rest)))
        if not request.body.endswith(b'"long"}'):
            return vendors.Answer(b"".join(events))
        piece = vendors.server_sent(rest[0] | {"delta": {"type": "text_delta", "text": "x" * 1000}})
        return vendors.stream([*events[:2], *[piece] * (LONG_STREAM_MIB * MIB // len(piece)), *events[2:]])

    server = Scripted(script)
    print(json.dumps(server.url), flush=True)
    sys.stdin.read()


def rows(folder, repeats):
    if not (image := os.environ.get("AGENTBENCH_TEST_IMAGE")):
        return
    with contextlib.ExitStack() as stack:
        command = [sys.executable, "-c", f"from {__name__} import serve; serve()"]
        server = stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        url = json.loads(server.stdout.readline())
        attempt, ledger = stack.enter_context(lone_attempt(folder))
        upstream = Upstream(
            ModelOptions(name="claude-sonnet-4-5", base_url=url), OPENAI, ledger.run, 3, lambda *_: None
        )
        gateway = Gateway(stack.enter_context(contextlib.closing(upstream)), attempt, lambda _: None, is_online=False)
        container = stack.enter_context(stack.enter_context(contextlib.closing(Engine())).start(Spec(image)))
        port = stack.enter_context(Relay(container, gateway.serve)).port

        def through(*words):
            done = container.capture(["python3", "-c", CLIENT, str(port), *map(str, words)], timeout=600)
            return float(done.check("call the gateway").data)

        for turns in (5, 100):
            words = [sys.executable, "-c", CLIENT, url.rpartition(":")[2], str(CALLS), str(turns), "short"]
            direct = float(subprocess.run(words, check=True, capture_output=True).stdout)
            yield f"Gateway, a request of {2 * turns} kB: ms added", through(CALLS, turns, "short") - direct, None, 10
        tracemalloc.start()
        through(1, 1, "long")
        yield (
            f"Gateway, a stream of {LONG_STREAM_MIB} MiB: peak MiB",
            tracemalloc.get_traced_memory()[1] / MIB,
            None,
            10,
        )
        tracemalloc.stop()
        assert attempt.usage.calls == 2 * CALLS + 1
