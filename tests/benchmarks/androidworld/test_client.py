import contextlib
import io
import json
import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image

from pytest_agentbench.benchmarks.androidworld import Screenshot
from pytest_agentbench.devices import client, pixels
from pytest_agentbench.devices.client import DeviceClient, DeviceError, Refused
from pytest_agentbench.devices.pixels import read_pixels
from tests.support.project import wait_for
from tests.support.servers import Answer

FRAMES = arrays(np.uint8, st.tuples(st.integers(1, 6), st.integers(1, 6), st.just(3)))


def compact(rows):
    return json.dumps({"pixels": rows}, separators=(",", ":")).encode()


def read(body):
    return np.asarray(read_pixels(body)).tolist()


@given(FRAMES)
def test_the_servers_form_is_read_without_a_json_parser(frame):
    assert pixels._read_compact(bytearray(compact(frame.tolist()))).tolist() == frame.tolist()


@pytest.mark.parametrize("value", [0, 255])
def test_the_shortest_and_the_longest_rows(value):
    assert (pixels._read_compact(compact([[[value] * 3] * 9] * 4)) == np.full((4, 9, 3), value)).all()


def test_a_frame_of_many_pieces_with_repeated_rows():
    draw = np.random.default_rng(0)
    frame = np.repeat(draw.integers(0, 256, (60, 700, 3), np.uint8), draw.integers(1, 4, 60), axis=0)
    assert np.array_equal(pixels._read_compact(compact(frame.tolist())), frame)


@given(FRAMES, st.lists(st.tuples(st.integers(0), st.integers(0, 3), st.text("0129[],-. e", max_size=3)), max_size=3))
def test_no_edit_crashes_the_reader_or_makes_it_misread_valid_json(frame, edits):
    body = compact(frame.tolist())
    for position, cut, text in edits:
        body = body[: position % len(body)] + text.encode() + body[position % len(body) + cut :]
    try:
        expected = np.asarray(Image.fromarray(pixels._read_any(body)).convert("RGB")).tolist()
    except ValueError:
        expected = None
    with contextlib.suppress(ValueError):
        assert expected in (None, read(body))
        return
    assert expected is None


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([[7, 200]], [[[7, 7, 7], [200, 200, 200]]]),
        ([[[7], [200]]], [[[7, 7, 7], [200, 200, 200]]]),
        ([[[1, 2, 3, 255]] * 3], [[[1, 2, 3]] * 3]),
        ([[[0.0, 0.5, 1.0]]], [[[0, 128, 255]]]),
        ([[[0, 1, 1]]], [[[0, 1, 1]]]),
    ],
)
def test_other_kinds_of_pixel(rows, expected):
    assert read(compact(rows)) == read(json.dumps({"status": "ok", "pixels": rows}, indent=1).encode()) == expected


@pytest.mark.parametrize(
    "body",
    [
        *(compact([[[1, 2, value]]]) for value in (256, 300, 1000, 1001, -1, "3", None, float("nan"), 10**30)),
        *map(compact, ([], [[]], [[[]]], [[[1, 2]]], None)),
        compact([[[1, 2, 3]] * 2, [[1, 2, 3]], [[1, 2, 3]] * 3]),
        compact([[[1, 2], [3, 4, 5, 6]]]),
        compact([[[1, 2, 3]] * 4])[:-9],
        compact([[[1, 2, 3]]] * 8193),
        compact([[[1, 2, 3]] * 8193]),
        b"<html>",
        b"[" * 100_000,
    ],
    ids=lambda body: body[:40],
)
def test_what_is_no_picture_is_refused(body):
    with pytest.raises(ValueError, match="pixels"):
        read_pixels(body)


def test_the_limit_on_a_side_holds_for_other_servers_forms_too():
    with pytest.raises(ValueError, match="over the limit of 8192"):
        read_pixels(json.dumps({"pixels": [[0] * 8193]}).encode())


@pytest.mark.parametrize("cut", [0, 20, 60, -30])
def test_a_broken_png_is_refused(cut):
    buffer = io.BytesIO()
    Image.effect_noise((64, 64), 50).save(buffer, "PNG")
    with pytest.raises(ValueError, match="not a PNG"):
        Screenshot.from_png(buffer.getvalue()[:cut])


@pytest.mark.parametrize(("call", "limit"), [(DeviceClient.screenshot, 96), (DeviceClient.health, 1)])
def test_an_answer_past_the_limit_is_refused(scripted, call, limit):
    server = scripted(lambda _: Answer(iter([b" " * 2**20] * (limit + 2))))
    with contextlib.closing(DeviceClient(server.url)) as device, pytest.raises(Refused, match=f"over {limit} MiB"):
        call(device)


@pytest.mark.parametrize(("score", "expected"), [(1, 1.0), (False, 0.0), (True, 1.0), (0.5, 0.5)])
def test_a_score_may_be_any_number_or_boolean(scripted, score, expected):
    with contextlib.closing(DeviceClient(scripted(lambda _: {"score": score}).url)) as device:
        assert device.score("Any", 0) == expected


@pytest.mark.parametrize(
    "answer",
    [{}, {"score": None}, {"score": "1"}, {"score": float("nan")}, {"score": 1, "status": "error"}, [1], b"ok"],
)
def test_a_missing_score_is_never_0(scripted, answer):
    with contextlib.closing(DeviceClient(scripted(lambda _: answer).url)) as device, pytest.raises(Refused):
        device.score("Any", 0)


def test_a_slow_call_is_announced_and_then_given_up(scripted, monkeypatch, fake_time):
    def answer_late(_):
        fake_time.sleep(61)
        wait_for(lambda: said)
        fake_time.sleep(60)
        return {}

    monkeypatch.setattr(client, "WATCH_SECONDS", 0.01)
    said, server = [], scripted(answer_late)
    with (
        contextlib.closing(DeviceClient(server.url, 120, said.append)) as device,
        pytest.raises(DeviceError, match="POST /reset within 120 s"),
    ):
        device.reset()
    assert said[0] == f"Waiting for {server.url} to answer POST /reset: 61 s of at most 120 s"
    assert len(server.requests) == 1


def test_a_server_that_never_answers_is_given_up(scripted):
    release = threading.Event()
    server = scripted(lambda _: release.wait(60) and None)
    with contextlib.closing(DeviceClient(server.url, 0.1)) as device, pytest.raises(DeviceError, match="health within"):
        device.health()
    release.set()


def test_proxy_variables_do_not_capture_device_traffic(scripted, monkeypatch):
    proxy, server = scripted(lambda _: {}), scripted(lambda _: {})
    for name in ("HTTP_PROXY", "http_proxy", "ALL_PROXY"):
        monkeypatch.setenv(name, proxy.url)
    # This spelling reaches the same server, but is not recognised as this machine.
    with contextlib.closing(DeviceClient(server.url.replace("127.0.0.1", "127.1"))) as device:
        device.health()
    assert (len(proxy.requests), len(server.requests)) == (0, 1)
