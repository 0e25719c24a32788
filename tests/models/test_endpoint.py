import os

import pytest

from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.sections import ModelOptions
from pytest_agentbench.models.endpoint import Endpoint

LOCAL = "http://127.0.0.1:1"


@pytest.fixture
def endpoint(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("MODEL_", "OPENAI_", "ANTHROPIC_")):
            monkeypatch.delenv(name)

    def make(protocol="openai-chat", env=None, **options):
        for name, value in (env or {}).items():
            monkeypatch.setenv(name, value)
        return Endpoint(ModelOptions(**options), protocol)

    return make


@pytest.mark.parametrize(
    ("protocol", "base", "expected"),
    [
        ("openai-chat", "", "/v1/x"),
        ("openai-chat", "/v1/", "/v1/x"),
        ("openai-chat", "/v1beta/openai", "/v1beta/openai/x"),
        ("openai-chat", "/v1/chat/completions", "/v1/x"),
        ("openai-chat", "/deployment?api-version=1", "/deployment/x?api-version=1"),
        ("anthropic", "/gateway", "/gateway/v1/x"),
        ("anthropic", "/v1", "/v1/x"),
    ],
)
def test_url(endpoint, protocol, base, expected):
    assert endpoint(protocol, base_url=LOCAL + base).url("/x") == LOCAL + expected


def test_providers_key_goes_only_to_the_providers_url(endpoint):
    env = {"OPENAI_API_KEY": "openai-key-1234\n", "OPENAI_ORG_ID": "org"}
    assert endpoint(env=env, base_url=LOCAL).headers().keys() == {"content-type"}
    assert endpoint().headers()["authorization"] == "Bearer openai-key-1234"
    assert endpoint(env={"OPENAI_BASE_URL": LOCAL}).headers()["openai-organization"] == "org"
    assert endpoint(env={"MODEL_API_KEY": "model-key-1234"}).headers()["authorization"] == "Bearer model-key-1234"


def test_anthropic_key_and_token(endpoint):
    assert (
        endpoint("anthropic", {"ANTHROPIC_AUTH_TOKEN": "token-12345"}).headers()["authorization"]
        == "Bearer token-12345"
    )
    headers = endpoint("anthropic", {"ANTHROPIC_API_KEY": "key-1234567"}).headers()
    assert (headers["x-api-key"], "authorization" in headers) == ("key-1234567", False)


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        ({}, {}, "No key for https://api.openai.com/v1"),
        ({}, {"api_key_env": "MODEL_OTHER"}, "MODEL_OTHER is not set"),
        ({}, {"api_key_env": "hf_looksLikeAName"}, "The variable that api_key_env names"),
        ({"MODEL_API_KEY": "looksLike\nAName"}, {}, "line break"),
    ],
)
def test_unusable_key(endpoint, env, options, message):
    with pytest.raises(SetupError, match=message) as raised:
        endpoint(env=env, **options)
    assert "looksLike" not in str(raised.value)
