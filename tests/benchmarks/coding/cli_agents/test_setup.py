import contextlib
import os
from urllib.parse import urlsplit

import pytest

from pytest_agentbench.benchmarks.coding.android_bench import AndroidBench
from pytest_agentbench.core.config import Config
from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.ledger import Ledger
from tests.benchmarks.coding.cli_agents.support import PROGRAMS
from tests.support.benches import make_bench

KEYS = {"claude-code": "ANTHROPIC_API_KEY", "codex": "OPENAI_API_KEY", "gemini-cli": "GEMINI_API_KEY"}


@pytest.fixture(autouse=True)
def only_these_variables(monkeypatch):
    monkeypatch.setattr(
        os, "environ", {variable: f"the key for {name}".replace(" ", "-") for name, variable in KEYS.items()}
    )


def key_sent(agent, *params, **flags):
    """The key that the gateway adds, and where it goes."""
    with contextlib.closing(
        make_bench("android-bench", *params, agent=agent, demo=True, **{"model": "m"} | flags)
    ) as bench:
        assert "the-key" not in str(bench.agent._env)
        if not bench.agent.is_metered:
            return None
        endpoint = bench.agent._access.upstream.endpoint
        return endpoint.key and endpoint.key.reveal(), urlsplit(endpoint.base_url).hostname


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_vendors_key_goes_to_no_other_server(name):
    local, provider = "http://127.0.0.1:1", PROGRAMS[name].provider
    assert key_sent(name) == (f"the-key-for-{name}", urlsplit(provider.base_url).hostname)
    assert key_sent(name, base_url=local) == (None, "127.0.0.1")
    assert key_sent(name, base_url=local, api_key_env=KEYS["codex"]) == ("the-key-for-codex", "127.0.0.1")
    os.environ[provider.url_variable] = f"{local}/"
    assert key_sent(name) == (f"the-key-for-{name}", "127.0.0.1")
    os.environ["MODEL_API_KEY"] = os.environ["COPY"] = " the-key-of-ours\n"
    assert key_sent(name, f"agent_env=COPY,{KEYS[name]}") == ("the-key-of-ours", "127.0.0.1")


def test_a_command_has_the_service_whose_key_it_asks_for():
    command = "command", "agent_command=mine"
    assert key_sent(*command) == ("the-key-for-codex", "api.openai.com")
    for told in ("agent_env=ANTHROPIC_API_KEY", "agent_events=claude-code"):
        assert key_sent(*command, told) == ("the-key-for-claude-code", "api.anthropic.com")
    assert key_sent(*command, model=None) is None
    del os.environ["OPENAI_API_KEY"]
    assert key_sent(*command) is None


@pytest.mark.parametrize(
    ("agent", "options", "refusal"),
    [
        ("Claude_Code", {"model": None}, "needs a model"),
        ("codex", {"model_param": ["temperature=0"]}, "temperature cannot be put in them"),
        ("gemini-cli", {"model_param": ["reasoning_effort=high"]}, "reasoning_effort cannot"),
        ("codex", {"param": ["agent_version=latest"]}, "exact version"),
        ("codex", {"param": ["agent_folder=absent"]}, "has no bin/codex"),
        ("codex", {"param": ["agent_folder=.", "agent_version=1.0.0"]}, "Keep one"),
        ("codex", {"param": ["agent_args=--flag 'unclosed"]}, "agent_args.*closing quotation"),
        ("codex", {"param": ["agent_env=ABSENT"]}, "ABSENT is not set"),
        ("codex", {"param": ["agent_env=A=the-key"]}, "only the names"),
        ("command", {}, "needs the command"),
        ("command", {"model": None, "param": ["agent_command=mine", "cost_limit=2"]}, "cost_limit cannot be kept"),
        ("command", {"model": None, "param": ["agent_command=a", "agent_env=GEMINI_API_KEY"]}, "key in the container"),
        ("codex", {"param": ["allowed_hosts=127.0.0.1"]}, "with a port"),
        ("codex", {"param": ["allowed_hosts=*"]}, "'.' is not HOST"),
        ("codex", {"param": ["allowed_hosts=repo.test", "agent_network=none"]}, "Set agent_network=packages"),
        ("model", {"param": ["agent_command=aider"]}, "--bench-agent command"),
    ],
)
def test_bad_settings_are_refused_before_anything_starts(tmp_path, agent, options, refusal):
    with pytest.raises(SetupError, match=refusal) as refused:
        config = Config.load({"agent": agent, "model": "m", "demo": True} | options, tmp_path)
        AndroidBench(config, Ledger(print).run).all_checks()["agent's settings"]()
    assert "the-key" not in str(refused.value)


def test_a_missing_key_is_named():
    del os.environ["GEMINI_API_KEY"]
    with pytest.raises(SetupError, match="Set MODEL_API_KEY or GEMINI_API_KEY"):
        key_sent("gemini-cli")


@pytest.mark.parametrize(
    ("name", "variable"), [(name, variable) for name in PROGRAMS for variable in PROGRAMS[name].provider.key_variables]
)
def test_a_programs_spare_key_stays_out_of_the_container(name, variable):
    os.environ["MODEL_API_KEY"], os.environ[variable] = "the-key-of-ours", "the-key-to-spare"
    assert key_sent(name, f"agent_env={variable}")[0] == "the-key-of-ours"
