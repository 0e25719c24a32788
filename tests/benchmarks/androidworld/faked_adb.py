"""AndroidWorld's own server, `AsyncAndroidEnv` and tasks, on a phone that is one Wi-Fi switch behind a fake adb.

This module runs in AndroidWorld's environment, and its `app` is that server's.
"""

import subprocess
from types import SimpleNamespace

import dm_env
import numpy as np
from android_env.components import adb_controller
from android_env.components.adb_call_parser import AdbCallParser
from android_env.components.config_classes import AdbControllerConfig
from android_env.proto.a11y.android_accessibility_forest_pb2 import AndroidAccessibilityForest
from android_world.env import android_world_controller, env_launcher, interface
from server.android_server import app as app

from tests.rig._screens import screenshot

WIDTH, HEIGHT = 1080, 2400
PAGES = {  # each row is 300 pixels high
    "home": ["Clock", "Settings"],
    "settings": ["Bluetooth", "Display", "Wi-Fi"],
}
FRAME = f"logicalFrame=[0, 0, {WIDTH}, {HEIGHT}], physicalFrame=[0, 0, {WIDTH}, {HEIGHT}]"


class Phone:
    def __init__(self):
        self.page, self.wifi = "home", True
        self.history = []
        self.execute_adb_call = AdbCallParser(adb_controller.AdbController(AdbControllerConfig())).parse
        adb_controller.subprocess = SimpleNamespace(**vars(subprocess) | {"check_output": self.run_adb})
        self._pixels = np.asarray(screenshot((WIDTH, HEIGHT), "phone"))

    def run_adb(self, command, timeout, **_):
        words = command[5:] if command[3] == "-s" else command[3:]  # after the program, its port and its device
        self.history.append(" ".join(words))
        match self.history[-1].split()[1:]:
            case ["input", "tap", _, y]:
                label = dict(enumerate(PAGES[self.page])).get(int(y) // 300)
                self.page, self.wifi = "settings" if label == "Settings" else self.page, self.wifi != (label == "Wi-Fi")
            case ["input", "keyevent", "KEYCODE_HOME"]:
                self.page = "home"
            case ["svc", "wifi", verb]:
                self.wifi = verb == "enable"
            case ["settings", "get", "global", "wifi_on"]:
                return b"%d" % self.wifi
            case ["dumpsys", "input", *_]:
                return FRAME.encode()
            case ["dumpsys", "window", *_]:
                return b"mCurrentRotation=ROTATION_0"
            case ["am", "stack", "list", *_]:
                return b"visible=true topActivity=ComponentInfo{fake/.%b}" % self.page.encode()
            case ["if", *_]:  # whether a file is there
                return b"Does not exist"
            case ["false"]:
                raise subprocess.CalledProcessError(1, command, b"no such thing")
            case ["hang"]:
                raise subprocess.TimeoutExpired(command, timeout)
            case ["history"]:
                return "\n".join(self.history).encode()
        return b""

    def reset(self):
        return dm_env.restart({"pixels": self._pixels})

    def step(self, action):
        return self.reset()

    def close(self):
        pass

    def forest(self):
        forest = AndroidAccessibilityForest()
        nodes = forest.windows.add().tree.nodes
        nodes.add(text="Hidden", is_visible_to_user=False)  # it gets no index
        for row, label in enumerate(PAGES[self.page]):
            bounds = {"left": 0, "right": WIDTH, "top": 300 * row, "bottom": 300 * row + 300}
            is_on = label == "Wi-Fi" and self.wifi
            nodes.add(text=label, bounds_in_screen=bounds, is_visible_to_user=True, is_clickable=True, is_checked=is_on)
        return forest


def load_env(**_):
    android_world_controller.apply_a11y_forwarder_app_wrapper = lambda phone, install: phone
    android_world_controller.get_a11y_tree = Phone.forest
    return interface.AsyncAndroidEnv(android_world_controller.AndroidWorldController(Phone()))


env_launcher.load_and_setup_env = load_env
