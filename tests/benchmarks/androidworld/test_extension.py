"""The server extension on a real ASGI server, and its lease."""

import contextlib
import shutil
import sys

import httpx
import pytest

from pytest_agentbench.benchmarks.androidworld import Action
from pytest_agentbench.benchmarks.androidworld.fleet import serving_practice_phone
from pytest_agentbench.devices import extension
from pytest_agentbench.devices.client import DeviceClient, PhoneHeld, Refused
from tests.benchmarks.androidworld.support import run_flags, served
from tests.support.project import wait_for
from tests.support.servers import Answer

STAND_IN = "tests.benchmarks.androidworld.stand_in_server"


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    """Of a server that was started by its own command, with the extension given to it as a container's is."""
    folder = tmp_path_factory.mktemp("extension")
    shutil.copy(extension.__file__, folder / "sitecustomize.py")
    with served(sys.executable, "-m", STAND_IN, PYTHONPATH=str(folder)) as address:
        yield address


@pytest.fixture
def client(url):
    with contextlib.closing(DeviceClient(url)) as made:
        made.take()
        yield made


def test_the_state_is_upright_and_survives_a_dump_that_fails(client):
    screen = client.screenshot(wait_to_stabilize=True)
    assert (screen.size, screen.image.getpixel((0, 0))) == ((8, 4), (255, 255, 255))
    assert [(one.index, one.label) for one in screen.elements] == [(0, "still: True")]
    assert (screen.state.orientation, screen.state.foreground_activity_name) == (1, None)


def test_gestures_keys_and_typing_become_adb_commands(client, url):
    client.execute(Action("drag", 100, 360, x2=900, y2=360))
    client.execute(Action("drag", 1, 2, x2=3, y2=4, hold=True, seconds=2))
    client.execute(Action("long_press", 5, 6, seconds=2.5))
    client.execute(Action("press_key", keycode="del"))
    client.execute(Action("input_text", text="a; b", enter=False))
    assert httpx.get(f"{url}/commands", trust_env=False).json()[-5:] == [
        "shell input swipe 100 360 900 360 500",
        "shell input draganddrop 1 2 3 4 2000",
        "shell input swipe 5 6 5 6 2500",
        "shell input keyevent KEYCODE_DEL",
        "type a; b",
    ]


def test_the_shell_gives_bytes_or_the_cause_and_runs_a_failing_command_once(client, url):
    assert client.shell(["ls"]) == b"\xff printed"
    with pytest.raises(Refused, match="no such thing"):
        client.shell(["false"])
    assert httpx.get(f"{url}/commands", trust_env=False).json()[-2:] == ["shell ls", "shell false"]


@pytest.mark.opt_in
@pytest.mark.parametrize(("command", "cause"), [("false", "no such thing"), ("hang", "Timeout")])
def test_androidworlds_own_server_runs_a_failing_command_once(upstream_server, command, cause):
    with contextlib.closing(DeviceClient(upstream_server)) as client:
        client.take()
        with pytest.raises(Refused, match=cause):
            client.shell([command])
        assert client.shell(["history"]).splitlines()[-2:] == [f"shell {command}".encode(), b"shell history"]


def test_only_the_holder_changes_the_phone(client, url):
    with contextlib.closing(DeviceClient(url)) as other, contextlib.closing(DeviceClient(url, plain=True)) as plain:
        for request in (other.take, plain.reset, lambda: plain.reinitialize("android_world", 1, 1)):
            with pytest.raises(PhoneHeld):
                request()
        other.release()
        assert other.screenshot().size == (8, 4)
        assert httpx.post(f"{client.url}/reset", trust_env=False).is_success
        client.release()
        plain.reset()
        other.take()


def test_a_lease_that_has_run_out_is_lost_only_once_another_uses_the_phone(monkeypatch):
    def ask(holder, route="/reset"):
        with contextlib.suppress(extension.Held), lease.admitting("POST", f"{extension.AS_HOLDER}{holder}{route}"):
            return True
        return False

    lease, now = extension.Lease(), [0]
    monkeypatch.setattr(extension.time, "monotonic", lambda: now[0])
    assert [ask("a"), ask("b", extension.TAKE)] == [True, False]  # as after a restart of the server
    now[0] += extension.LEASE_SECONDS
    assert [ask("b"), ask("a"), ask("b", extension.TAKE)] == [False, True, False]
    now[0] += extension.LEASE_SECONDS
    assert [ask("b", extension.TAKE), ask("a"), ask("b", extension.RELEASE), ask("a")] == [True, False, True, False]


def test_a_lease_is_renewed_while_its_holder_is_silent(scripted, monkeypatch):
    monkeypatch.setattr(extension, "LEASE_SECONDS", 0.05)
    server = scripted(lambda _: Answer({}, headers={extension.HEADER: extension.VERSION}))
    with contextlib.closing(DeviceClient(server.url)) as holder:
        holder.take()
        renewal = holder.url.removeprefix(server.url) + "/health"
        assert wait_for(lambda: [request.path for request in server.requests].count(renewal) > 1)


def test_a_run_waits_for_a_phone_that_a_run_elsewhere_holds(project):
    with serving_practice_phone() as address, contextlib.closing(DeviceClient(address)) as elsewhere:
        elsewhere.take()
        run = project.start(*run_flags("--bench-demo", server_urls=address, limit=1, health_check_retries=1))
        wait_for(lambda: "another run holds it" in run.text or run.process.poll() is not None)
        elsewhere.release()
        assert (run.wait().code, project.metrics()["passed"]) == (0, 1), run.text
        elsewhere.take()


def test_the_command_serves_an_app_and_names_one_that_it_cannot_find(project):
    project.start(module=extension.__name__).wait().refused("Cannot load server.android_server", "folder", code=(1,))
    with served(sys.executable, extension.__file__, STAND_IN, "--port=0") as address:
        assert httpx.get(f"{address}/health", trust_env=False).headers[extension.HEADER] == extension.VERSION
