"""Real model servers, in a network namespace that has only loopback. .ci/model_servers.sh installs them."""

import contextlib
import ctypes
import fcntl
import json
import os
import signal
import socket
import struct
import subprocess
from pathlib import Path
from uuid import uuid4

import httpx
import pytest

from tests.support.project import wait_for

LLAMA, LITELLM, OLLAMA = "http://127.0.0.1:8080", "http://127.0.0.1:4000", "http://127.0.0.1:11434"
CLONE_NEWNET, SIOCSIFFLAGS, IFF_UP = 0x40000000, 0x8914, 1
_NETWORK = Path("/proc/thread-self/ns/net")
_LIBC = ctypes.CDLL(None)


class ModelServers:
    """Each server starts when it is first asked for, which must be `inside` the namespace."""

    def __init__(self, folder):
        self._home = Path(os.environ.get("AGENTBENCH_TEST_MODEL_SERVERS", folder))
        if not (self._home / "model.gguf").exists():
            pytest.skip("AGENTBENCH_TEST_MODEL_SERVERS names no installed servers; see .ci/model_servers.sh")
        self.key, self._folder, self._started = f"sk-{uuid4().hex}", folder, {}
        self._env = {"PATH": os.environ["PATH"], "HOME": str(folder), "OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
        self._env |= {"OLLAMA_NO_CLOUD": "1", "LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_MASTER_KEY": self.key}
        with _returning_to_this_network():
            if _LIBC.unshare(CLONE_NEWNET):
                pytest.skip("only root can make the model servers' network namespace")
            self._network = _NETWORK.open()
            with socket.socket() as any_socket:
                fcntl.ioctl(any_socket, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))

    @contextlib.contextmanager
    def inside(self):
        """This thread, and the processes that it starts, are on the servers' network and no other."""
        with _returning_to_this_network():
            assert _LIBC.setns(self._network.fileno(), 0) == 0
            yield

    def llama(self):
        """It has no vision projector."""
        options = ["--model", self._home / "model.gguf", "--port", 8080, "--threads", 1, "--parallel", 1]
        self._start(f"{LLAMA}/health", "programs/bin/llama-server", *options, "--predict", 16)
        return LLAMA

    def litellm(self):
        """Its model `small` is llama-server's. So is `blind`, through a provider for which LiteLLM drops images."""
        behind = {"api_base": f"{self.llama()}/v1", "api_key": "none"}
        routes = {"small": "hosted_vllm/small", "blind": "deepseek/small"}
        models = [{"model_name": name, "litellm_params": {"model": to, **behind}} for name, to in routes.items()]
        (config := self._folder / "litellm.yaml").write_text(json.dumps({"model_list": models}))
        options = ["--config", config, "--host", "127.0.0.1", "--port", 4000]
        self._start(f"{LITELLM}/health/liveliness", "litellm/bin/litellm", *options)
        return LITELLM

    def broken_ollama(self):
        """Its model `small` cannot load, because half of the file is missing."""
        self._start(OLLAMA, "programs/bin/ollama", "serve")
        (self._folder / "Modelfile").write_text(f'FROM {self._home}/model.gguf\nTEMPLATE "{{{{ .Prompt }}}}"\n')
        create = [self._home / "programs/bin/ollama", "create", "small"]
        subprocess.run(create, cwd=self._folder, env=self._env, check=True, capture_output=True)
        weights = max((self._folder / ".ollama/models/blobs").iterdir(), key=lambda blob: blob.stat().st_size)
        os.truncate(weights, weights.stat().st_size // 2)
        return OLLAMA

    def close(self):
        for server in self._started.values():
            with contextlib.suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)
            server.wait()
        self._network.close()

    def _start(self, health_url, program, *options):
        log = self._folder / f"{Path(program).name}.log"
        if program not in self._started:
            with log.open("wb") as output:
                words = [self._home / program, *map(str, options)]
                self._started[program] = subprocess.Popen(
                    words, cwd=self._folder, env=self._env, stdout=output, stderr=output, start_new_session=True
                )

        def is_up():
            assert self._started[program].poll() is None, log.read_text(errors="replace")
            with contextlib.suppress(httpx.HTTPError):
                return httpx.get(health_url, trust_env=False, verify=False).is_success  # certificates load slowly
            return False

        wait_for(is_up, 600)


@contextlib.contextmanager
def _returning_to_this_network():
    with _NETWORK.open() as network:
        try:
            yield
        finally:
            if not os.path.samestat(os.fstat(network.fileno()), _NETWORK.stat()):
                assert _LIBC.setns(network.fileno(), 0) == 0
