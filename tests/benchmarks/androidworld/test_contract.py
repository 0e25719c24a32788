"""wire.json holds exchanges recorded from AndroidWorld's own server. The client and the practice phone keep to them."""

import contextlib
import json
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import httpx
import numpy as np
import pytest

from pytest_agentbench.benchmarks.androidworld import Action, InvalidAction
from pytest_agentbench.benchmarks.androidworld.fleet import serving_practice_phone
from pytest_agentbench.benchmarks.androidworld.practice.tasks import instance
from pytest_agentbench.benchmarks.androidworld.tasks import embedded_types
from pytest_agentbench.devices.client import DeviceClient, Refused
from tests.support.servers import Answer

EXCHANGES = {one["id"]: one for one in json.loads(Path(__file__).with_name("wire.json").read_bytes())["exchanges"]}
PRACTICE_TYPES = {
    "CameraTakePhoto": "CameraSnap",
    "MarkorCreateFolder": "NotesWrite",
    "SystemWifiTurnOn": "SettingsWifiOff",
    "SystemWifiTurnOnVerify": "SettingsWifiOff",
    "TasksDueOnDate": "TodoDueOnDay",
    "TurnOffWifiAndTurnOnBluetooth": "SettingsWifiOffBluetoothOn",
    "VlcCreateTwoPlaylists": "ContactsCreate",
}
# These were recorded with a broken adb or emulator, or show a fault of one task class.
NEEDS_A_BROKEN_DEVICE = {
    *("click_adb_fails", "dead_device_screenshot", "dead_device_click", "dead_device_reset"),
    "tear_down_composite_before_initialize",
    "bad_index",  # on a screen with no elements
}
RECORDED_ANSWER = "Follow up on support tickets, Review quarterly goals, Plan team outing"


def client_call(request):
    """How the client makes this request; None if it never does."""
    query, body = request.get("query", {}), request.get("json")
    task = (query.get("task_type"), query.get("task_idx"))
    if request["path"] == "/execute_action":
        with contextlib.suppress(InvalidAction, TypeError):
            if (action := Action(**body)).body == body:
                return lambda client: client.execute(action)
        return None
    return {
        ("/health", ()): DeviceClient.health,
        ("/suite/reinitialize", ("n_task_combinations", "seed", "task_family")): lambda client: client.reinitialize(
            query["task_family"], query["n_task_combinations"], query["seed"]
        ),
        ("/suite/task_list", ("max_index",)): lambda client: client.task_list(query["max_index"]),
        ("/suite/task_length", ("task_type",)): lambda client: client.task_length(task[0]),
        ("/task/goal", ("task_type", "task_idx")): lambda client: client.goal(*task),
        ("/task/initialize", ("task_type", "task_idx")): lambda client: client.initialize(*task),
        ("/task/score", ("task_type", "task_idx")): lambda client: client.score(*task),
        ("/task/tear_down", ("task_type", "task_idx")): lambda client: client.tear_down(*task),
        ("/reset", ("go_home",)): DeviceClient.reset,
        ("/screenshot", ("wait_to_stabilize",)): lambda client: client.screenshot(query["wait_to_stabilize"] == "true"),
    }.get((request["path"], tuple(query)))


@pytest.mark.parametrize("name", [name for name, one in EXCHANGES.items() if client_call(one["request"])])
def test_the_client_sends_the_recorded_request_and_reads_the_recorded_reply(name, scripted):
    request, reply = EXCHANGES[name]["request"], EXCHANGES[name]["reply"]
    body = reply["text"].encode() if "text" in reply else json.dumps(reply["json"], separators=(",", ":")).encode()
    server = scripted(lambda _: Answer(body, reply["status"], {"Content-Type": reply["content_type"]}))
    with contextlib.closing(DeviceClient(server.url)) as client:
        if reply["status"] == 200:
            value = client_call(request)(client)
            value = np.asarray(value.image).tolist() if request["path"] == "/screenshot" else value
            assert value == (None if "status" in reply["json"] else next(iter(reply["json"].values())))
        else:
            with pytest.raises(Refused, match=f"{request['method']} {request['path']} with {reply['status']}"):
                client_call(request)(client)
    (sent,) = server.requests
    url = urlsplit(sent.path)
    assert (sent.method, url.path) == (request["method"], request["path"])
    assert dict(parse_qsl(url.query)) == request.get("query", {})
    assert (sent.json if sent.body else None) == request.get("json")
    assert sent.headers["connection"] == "close"


@pytest.mark.parametrize("name", [name for name in EXCHANGES if name.startswith("bad_") and name != "bad_index"])
def test_no_action_that_the_server_rejects_can_be_made(name):
    assert client_call(EXCHANGES[name]["request"]) is None


def test_the_embedded_types_are_the_servers():
    assert list(embedded_types()) == EXCHANGES["task_list_all"]["reply"]["json"]["task_list"]


def shape(value):
    if isinstance(value, dict):
        return {key: type(item) if key == "detail" else shape(item) for key, item in value.items()}
    return [shape(value[0])] if isinstance(value, list) and value else type(value)


def test_the_practice_phone_answers_the_recorded_requests_as_the_server_did():
    both = [body for _, body in instance("SettingsWifiOffBluetoothOn", 0, 42).rehearse()]
    # The recording's fake device was switched by hand. The practice phone gets there by taps.
    before = {"score_half": both[:3], "score_1": both[3:], "verify_score_without_actions": both[:3]}
    answer = instance("TodoDueOnDay", 0, 42).rehearse()[-2][1]["text"]
    with serving_practice_phone() as url, httpx.Client(base_url=url, trust_env=False, timeout=60) as http:
        for name, one in EXCHANGES.items():
            if name in NEEDS_A_BROKEN_DEVICE:
                continue
            for body in before.get(name, ()):
                http.post("/execute_action", json=body)
            request, reply = json.loads(json.dumps(one["request"]).replace(RECORDED_ANSWER, answer)), one["reply"]
            query = {key: PRACTICE_TYPES.get(value, value) for key, value in request.get("query", {}).items()}
            got = http.request(request["method"], request["path"], params=query, json=request.get("json"))
            assert (got.status_code, got.headers["content-type"]) == (reply["status"], reply["content_type"]), name
            if "text" in reply:
                assert got.text == reply["text"], name
            elif reply["json"].keys() & {"score", "length"} or reply["status"] in (400, 404, 405):
                assert got.json() == reply["json"], name
            else:
                assert shape(got.json()) == shape(reply["json"]), name
