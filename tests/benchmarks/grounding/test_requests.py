import base64
import io

import PIL.Image
import pytest

from pytest_agentbench.benchmarks.grounding import screenshot
from pytest_agentbench.benchmarks.grounding.benchmark import image_to_send
from pytest_agentbench.core.errors import InfraError, SetupError
from pytest_agentbench.profiles.registry import PROFILES
from tests.support.benches import first_attempt, make_bench
from tests.support.project import ROOT
from tests.support.servers import Answer, chat, in_turn
from tests.support.wire import check_body


@pytest.fixture
def sent(scripted):
    def ask(*params, **flags):
        server = scripted(lambda _: chat("click(1, 2)"))
        bench = make_bench("osworld-g", *params, demo=True, model="m", base_url=server.url, **flags)
        bench.agent.ask(bench.tasks[0], None)
        bench.close()
        return bench, server.requests[0].json

    return ask


@pytest.mark.parametrize("profile", PROFILES.names())
def test_request_of_each_profile(sent, profile):
    bench, body = sent(f"agent_profile={profile}")
    check_body("openai-chat", body)
    assert body.keys() == {"model", "messages"} | ({"tools", "tool_choice"} if profile == "qwen3vl" else set())
    assert [message["role"] for message in body["messages"]] == ["system", "user"][profile in ("glm", "uitars") :]
    image, text = body["messages"][-1]["content"][:: -1 if profile in ("glm", "uitars", "maiui") else 1]
    assert bench.tasks[0].instruction in text["text"]
    picture = base64.b64decode(image["image_url"]["url"].removeprefix("data:image/png;base64,"))
    if profile == "claude":
        assert PIL.Image.open(io.BytesIO(picture)).size == (1280, 720)
    else:
        assert picture == bench.tasks[0].screenshot.path.read_bytes()


def test_profile_owns_its_fields_and_other_parameters_pass(sent):
    bench, body = sent("agent_profile=qwen3vl", model_param=["tool_choice=none", "stream=true", "temperature=1e-3"])
    assert (body["tool_choice"], body["temperature"], "stream" in body) == ("auto", 0.001, False)
    assert bench.model.ignored_params == ["stream", "tool_choice"]


def test_prompt_file_and_hint_change_the_prompt_and_its_hash(sent, tmp_path):
    (tmp_path / "clean.txt").write_text("Look at {width}x{height}.\nKeep {this}.")
    (tmp_path / "saved.txt").write_bytes(b"\xef\xbb\xbfLook at {width}x{height}.\r\nKeep {this}.\r\n\r\n")
    default, hinted = sent(), sent("refusal_hint=true")
    clean, saved = (sent(f"prompt_file={tmp_path / name}") for name in ("clean.txt", "saved.txt"))
    assert saved[1]["messages"][0]["content"] == "Look at 1920x1080.\nKeep {this}."
    assert "(-1, -1)" in hinted[1]["messages"][0]["content"]
    assert "(-1, -1)" not in default[1]["messages"][0]["content"]
    assert clean[0].agent.facts() == saved[0].agent.facts()
    assert len({bench.agent.facts()["prompt_sha256"] for bench, _ in (default, hinted, clean)}) == 3


def test_glm_prompt_must_place_the_instruction(sent, tmp_path):
    (tmp_path / "prompt.txt").write_text("Click.")
    with pytest.raises(SetupError, match="instruction"):
        sent("agent_profile=glm", f"prompt_file={tmp_path / 'prompt.txt'}")


def test_image_that_cannot_be_resized_is_never_sent_as_it_is(scripted, data):
    server = scripted(lambda _: chat(""))
    bench = make_bench("osworld-g", "agent_profile=claude", data=data, model="m", base_url=server.url)
    task = bench.tasks[0]
    task.screenshot.path.write_bytes(task.screenshot.path.read_bytes()[:5000])
    with pytest.raises(InfraError, match="Cannot prepare"):
        bench.agent.ask(task, None)
    assert server.requests == []


def test_a_server_too_small_for_the_image_is_not_the_models_miss(scripted):
    bench = make_bench("osworld-g", demo=True, model="m", base_url=scripted(lambda _: Answer(status=413)).url)
    with pytest.raises(InfraError, match="Raise the limit on a request's size"):
        bench.agent.ask(bench.tasks[0], None)


def test_images_are_sent_upright_and_on_white_and_otherwise_unchanged(tmp_path):
    def sent_as(name, image, **options):
        image.save(tmp_path / name, **options)
        file = screenshot(tmp_path / name)
        data = image_to_send(file.path, None).data
        return file.size, PIL.Image.open(io.BytesIO(data)), data == file.path.read_bytes()

    (exif := PIL.Image.Exif())[0x112] = 6  # to be turned clockwise
    (lying := PIL.Image.new("RGB", (4, 2))).putpixel((0, 1), (255, 0, 0))
    size, image, _ = sent_as("turned.png", lying, exif=exif)
    assert (size, image.size, image.getpixel((0, 0)), dict(image.getexif())) == ((2, 4), (2, 4), (255, 0, 0), {})
    assert sent_as("clear.png", PIL.Image.new("P", (4, 2)), transparency=0)[1].getpixel((0, 0)) == (255, 255, 255)
    assert sent_as("opaque.png", PIL.Image.new("RGBA", (4, 2), "red"))[2]
    assert sent_as("damaged.jpg", lying, exif=b"Exif\0\0nonsense")[2]


def test_a_two_pass_agent_keeps_its_replies_and_pays_for_each_once(scripted, tmp_path):
    server = scripted(in_turn(chat("(900, 900)"), Answer(status=413), chat("(500, 250)")))
    agent = f"{ROOT}/examples/zoom_agent.py:locate"
    bench = make_bench("osworld-g", "agent_profile=gpt", demo=True, model="m", base_url=server.url, agent=agent)
    with first_attempt(bench, tmp_path) as attempt:
        with pytest.raises(InfraError):
            bench.predict(bench.tasks[0], attempt)
        attempt.finish("infra")
        again = bench.begin(bench.tasks[0], 1)
        assert bench.predict(bench.tasks[0], again).points == [(960 + 480, 540 + 135)]
    assert [reply["text"] for reply in again.details["replies"]] == ["(900, 900)", "(500, 250)"]
    assert len(server.requests) == 3


def test_an_agent_gets_the_id_of_its_task(tmp_path):
    bench, seen = make_bench("osworld-g", demo=True), []
    with first_attempt(bench, tmp_path) as attempt:
        bench.use_instead("agent", lambda screen: seen.append(screen.id))
        bench.predict(bench.tasks[0], attempt)
    assert seen == ["mail-0"]
