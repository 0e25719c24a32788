"""Runs through a real llama-server, LiteLLM proxy and Ollama. The model is too small to solve anything."""

import contextlib
import json
import shutil

import pytest

from tests.benchmarks.coding.harbor.support import write_task
from tests.support.benches import param_flags
from tests.support.model_servers import ModelServers
from tests.support.project import ROOT

pytestmark = [pytest.mark.model_server, pytest.mark.usefixtures("real_time")]

TEXT = ["test_arithmetic.py", "--bench-param=limit=1", "--bench-out=run"]
GROUNDING = ["--bench=osworld-g", "--bench-demo", "--bench-param=limit=2", "--bench-out=run"]
each_server = pytest.mark.parametrize("server", ["llama", "litellm"])


@pytest.fixture(scope="module")
def all_servers(tmp_path_factory):
    with contextlib.closing(ModelServers(tmp_path_factory.mktemp("servers"))) as made:
        yield made


@pytest.fixture
def servers(all_servers, project):
    project.env["MODEL_API_KEY"] = all_servers.key
    shutil.copy(ROOT / "examples/test_arithmetic.py", project.path)
    with all_servers.inside():
        yield all_servers


def configure(project, url, name="small", **options):
    model = {"name": name, "base_url": url, "params": {"max_tokens": 16, "temperature": 0}, **options}
    project.write("agentbench.yaml", json.dumps({"model": model}))


def every_way(project, url):
    """Make a variant for each protocol, plain and streamed, and return their names."""
    variants = {
        f"{protocol}-{'streamed' if stream else 'plain'}": {"model": {"protocol": protocol, "stream": stream}}
        for protocol in ("openai-chat", "openai-responses", "anthropic")
        for stream in (False, True)
    }
    model = {"name": "small", "base_url": url, "params": {"max_tokens": 16, "temperature": 0}}
    project.write("agentbench.yaml", json.dumps({"model": model, "variants": variants}))
    return list(variants)


def check_scored(project, run, variant, calls):
    metrics, (result,) = project.metrics(out=f"run/{variant}"), project.results(f"run/{variant}").values()
    assert metrics["complete"], run
    assert set(metrics["observed"]["served model"]) <= {"small", "model.gguf"}
    assert result["usage"]["calls"] >= calls
    assert result["usage"]["input_tokens"] > result["usage"]["output_tokens"] > 0


@each_server
def test_a_text_benchmark(project, servers, server):
    variants = every_way(project, getattr(servers, server)())
    run = project.pytest(*TEXT, timeout=900)
    for variant in variants:
        check_scored(project, run, variant, calls=1)


@each_server
@pytest.mark.docker
def test_a_coding_attempt(project, docker, servers, server):
    variants = every_way(project, getattr(servers, server)())
    write_task(project.path / "tasks/one", image=docker.image)
    params = param_flags(tasks_dir="tasks", step_limit=2)
    run = project.pytest("--bench=harbor", "--bench-out=run", *params, timeout=900)
    for variant in variants:
        check_scored(project, run, variant, calls=2)


def test_llama_server_without_its_projector(project, servers):
    configure(project, servers.llama(), patience=20)
    run = project.pytest(*GROUNDING, "-n2")
    run.refused("INCOMPLETE", "image input is not supported", "then resume", code=[1])
    assert "raise model.patience" not in run.text


def test_an_ollama_whose_model_cannot_load(project, servers):
    configure(project, servers.broken_ollama(), patience=20)
    project.pytest(*TEXT).refused("INCOMPLETE", "has failed every request (HTTP 500: ", code=[1])


def test_two_names_for_llama_servers_one_model(project, servers):
    flags = ["--bench-model=a", "--bench-model=b", f"--bench-base-url={servers.llama()}"]
    project.pytest(*TEXT, *flags).refused("but both get model.gguf", code=[4])


def test_a_proxy_that_drops_images(project, servers):
    configure(project, servers.litellm(), "blind")
    project.pytest(*GROUNDING, timeout=900).refused("INCOMPLETE", "Images do not reach the model", code=[1])
    assert {result["blame"] for result in project.results().values()} == {"infra"}
    doctor = project.agentbench("doctor", "osworld-g", "--demo", timeout=900)
    doctor.refused("FAIL  image input: Images do not reach the model", code=[1])
