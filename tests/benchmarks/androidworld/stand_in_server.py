"""A FastAPI app in the shape of AndroidWorld's, on a phone that lies on its side. It knows nothing of the extension."""

import dataclasses
import subprocess
import sys
from types import SimpleNamespace

import fastapi
import numpy as np
import uvicorn

commands = []


class AdbController:
    """Like android_env's, it restarts the server and repeats a command that fails."""

    def execute_command(self, words):
        for _ in range(2):
            try:
                commands.append(" ".join(words))
                if words[1] == "false":
                    raise subprocess.CalledProcessError(1, words, "no such thing")
                return b"\xff printed"
            except subprocess.CalledProcessError:
                self._restart_server()
        raise RuntimeError("it failed twice")

    def _restart_server(self):
        commands.append("kill-server")


def issue_generic_request(words, controller, seconds):
    try:
        return SimpleNamespace(error_message="", generic=SimpleNamespace(output=AdbController().execute_command(words)))
    except subprocess.CalledProcessError as problem:
        return SimpleNamespace(error_message=problem.stdout)


def check_ok(response, message):
    if response.error_message:
        raise RuntimeError(message)


def type_text(text, controller):
    commands.append(f"type {text}")


@dataclasses.dataclass
class Element:
    text: str
    bbox_pixels: dict


class Env:
    controller, orientation, logical_screen_size = None, 1, (8, 4)

    def get_state(self, wait_to_stabilize):
        pixels = np.zeros((8, 4, 3), np.uint8)
        pixels[0, 3] = 255  # where the content has its top left corner
        corner = Element(f"still: {wait_to_stabilize}", {"x_min": 0, "y_min": 0, "x_max": 1, "y_max": 1})
        return SimpleNamespace(pixels=pixels, ui_elements=[corner], forest=None)

    @property
    def foreground_activity_name(self):
        raise ValueError("the dump has changed")


sys.modules["android_world.env.adb_utils"] = sys.modules[__name__]
sys.modules["android_env.components.adb_controller"] = sys.modules[__name__]
app = fastapi.FastAPI()
app.state.app_android_env = Env()
app.get("/health")(lambda: {"status": "success"})
app.post("/reset")(lambda: {"status": "success"})
app.get("/commands")(lambda: commands)

if __name__ == "__main__":
    uvicorn.run(app, port=0)
