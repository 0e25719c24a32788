"""A real model server that is stopped and started again."""

import contextlib
import os
import shlex
import socket
import subprocess

import httpx
import pytest

from tests.support.project import wait_for

pytestmark = pytest.mark.opt_in


@pytest.fixture
def serve(tmp_path):
    """`with serve():` runs the server. `serve.flags` point a run at it."""
    command, model = os.environ.get("AGENTBENCH_TEST_SERVER"), os.environ.get("AGENTBENCH_TEST_MODEL")
    if not (command and model):
        pytest.skip("set AGENTBENCH_TEST_SERVER to a command that takes --host and --port, and AGENTBENCH_TEST_MODEL")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def is_up():
        with contextlib.suppress(httpx.HTTPError):
            return httpx.get(f"http://127.0.0.1:{port}/health", trust_env=False).is_success
        return False

    @contextlib.contextmanager
    def running():
        words = [*shlex.split(command), "--host=127.0.0.1", f"--port={port}"]
        with (tmp_path / "server.log").open("ab") as log, subprocess.Popen(words, stdout=log, stderr=log) as server:
            try:
                wait_for(is_up, 300)
                yield
            finally:
                server.kill()

    running.flags = [f"--bench-model={model}", f"--bench-base-url=http://127.0.0.1:{port}/v1"]
    return running


def test_a_streamed_run_across_a_restart_equals_a_plain_one(project, serve):
    args = ["--bench=osworld-g", "--bench-demo", "--bench-param=limit=6", "--bench-concurrency=1", *serve.flags]
    args += ["--bench-model-param=max_tokens=16", "--bench-model-param=temperature=0"]
    project.write("streamed.yaml", "model: {stream: true}")
    with serve():
        project.pytest(*args, "--bench-out=plain", timeout=900)
        running = project.start(*args, "--bench-out=run", "--bench-config=streamed.yaml")
        wait_for(lambda: len(project.results()) >= 2, 600)
    wait_for(lambda: "Waiting for" in running.text)
    with serve():
        run = running.wait(900)
    assert project.metrics()["complete"], run
    assert "answers again" in run.text

    def answers(out):
        replies = {name: result["details"]["reply"] for name, result in project.results(out).items()}
        return {name: (reply["text"], reply["stop_reason"], reply["usage"]) for name, reply in replies.items()}

    assert answers("run") == answers("plain")
