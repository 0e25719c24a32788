import pytest

from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.runtime.download import Downloader
from tests.support.servers import Answer, in_turn


def fetch(server, path, said=None):
    with Downloader(server.url, (said if said is not None else []).append) as downloader:
        downloader.fetch(f"{server.url}/file", path)
    return path.read_bytes()


def test_a_rate_limit_is_waited_out_and_uses_up_no_try(scripted, tmp_path, fake_time):
    limited, failed, said = Answer(status=429, headers={"RateLimit": '"resolvers";r=0;t=1'}), Answer(status=500), []
    server = scripted(in_turn(limited, failed, limited, failed, Answer(b"data")))
    assert fetch(server, tmp_path / "file", said) == b"data"
    assert said[0] == "Waiting for 127.0.0.1 (HTTP 429: it limits downloads): 0 s of at most 1 s"
    assert fake_time.seconds >= 3.5  # two rate limits and two backoffs


def test_a_wait_past_patience_is_refused_at_once(scripted, tmp_path):
    with pytest.raises(SetupError, match="Run this again later"):
        fetch(scripted(in_turn(Answer(status=429, headers={"Retry-After": "86400"}))), tmp_path / "file")


def test_the_hubs_token_goes_to_the_hub_alone(scripted, tmp_path, monkeypatch):
    elsewhere = scripted(in_turn(Answer(b"data")))
    hub = scripted(in_turn(Answer(status=302, headers={"Location": f"{elsewhere.url}/blob"})))
    monkeypatch.setenv("HF_TOKEN", "hf_planted0123456789abcdef")
    monkeypatch.setenv("HF_ENDPOINT", hub.url)
    assert fetch(hub, tmp_path / "first") == fetch(elsewhere, tmp_path / "second") == b"data"
    assert hub.requests[0].headers["authorization"] == "Bearer hf_planted0123456789abcdef"
    assert [request.headers.get("authorization") for request in elsewhere.requests] == [None, None]
