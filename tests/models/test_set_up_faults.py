"""Servers that are set up wrongly, and sound ones that look a little like them."""

import shutil

import pytest

from pytest_agentbench.models.failures import ModelRefused
from pytest_agentbench.models.messages import User, small_picture
from tests.support.project import ROOT
from tests.support.servers import chat, error, in_turn

PICTURE = small_picture()


def test_a_server_that_has_only_ever_failed_is_quoted_within_a_minute(connect, fake_time):
    with pytest.raises(ModelRefused, match=r"failed every request \(HTTP 500: cannot load"):
        connect(in_turn(error(500, "cannot load"))).ask(None, "hello")
    assert 30 <= fake_time.now() < 60


def test_a_server_that_fails_on_images_alone_is_quoted(connect):
    model = connect(lambda request: error(500, "no mmproj") if b"image_url" in request.body else chat("hi"))
    assert model.ask(None, "hello") == "hi"
    with pytest.raises(ModelRefused, match=r"every request with an image \(HTTP 500: no mmproj"):
        model.ask(None, "hello", PICTURE)


def test_a_model_that_is_loading_is_waited_for(connect):
    assert connect(in_turn(*[error(503)] * 14, chat("hi"))).ask(None, "hello", PICTURE) == "hi"


def test_500s_after_an_answer_are_an_outage(connect):
    model = connect(in_turn(chat("first"), *[error(500)] * 25, chat("second")))
    assert [model.ask(None, "hello", PICTURE) for _ in range(2)] == ["first", "second"]


def counting(per_image, says=lambda request: "Red."):
    def script(request):
        tokens = 30 + request.body.count(b"word ") + per_image * (b"image_url" in request.body)
        return chat(says(request)) | {"usage": {"prompt_tokens": tokens, "completion_tokens": 1}}

    return script


@pytest.mark.parametrize("placeholder", [0, 12])
def test_dropped_images_stop_every_call(connect, attempt, placeholder):
    model = connect(counting(placeholder))
    for _ in range(2):
        with pytest.raises(ModelRefused, match="Images do not reach the model"):
            model.ask(attempt, "hello", PICTURE)


def seeing(request):
    return "Green." if small_picture("green", 512).base64 in request.body else "Red."


@pytest.mark.parametrize(
    ("script", "probes"),
    [
        (counting(2000), 0),
        (counting(64), 2),
        (counting(1, seeing), 3),
        (lambda _: chat("Red.") | {"usage": None}, 0),
        (lambda _: chat("Red.") | {"usage": {"prompt_tokens": 70}}, 2),
    ],
    ids=["costly image", "cheap image", "seen but not counted", "no counts", "constant counts"],
)
def test_other_servers_are_probed_at_most_once_and_pass(connect, attempt, script, probes):
    model = connect(script)
    assert [model.ask(attempt, "hello", PICTURE) for _ in range(2)] == ["Red."] * 2
    assert (len(model.requests), attempt.usage.calls) == (2 + probes, 2)


@pytest.mark.parametrize(("tokens", "is_cut"), [(15, False), (16, True)])
def test_a_completed_response_that_used_its_whole_limit_was_cut_off(connect, tokens, is_cut):
    answer = {"id": "r", "status": "completed", "output": [], "usage": {"output_tokens": tokens}}
    model = connect(in_turn(answer), "openai-responses", params={"max_tokens": 16})
    assert model.complete(None, [User("hello")]).truncated is is_cut


@pytest.mark.parametrize("workers", ["-n0", "-n2"])
def test_variants_that_get_the_same_model_are_refused(project, scripted, workers):
    shutil.copy(ROOT / "examples/test_arithmetic.py", project.path)
    server = scripted(lambda _: chat("Red.") | {"model": "the-only-one"})
    flags = [*server.flags, "--bench-model=other"]
    project.pytest("test_arithmetic.py", *flags, workers).refused("but both get the-only-one", code=[4])
    project.agentbench("doctor", "arithmetic", *flags).refused("but both get the-only-one", code=[1])
