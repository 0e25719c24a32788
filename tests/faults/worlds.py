"""Each benchmark as a world: tasks whose text names their number, and the replies that solve them."""

import base64
import io
import json
import re
import threading

import PIL.Image

from tests.benchmarks.androidworld.support import FINISH, TAP, qwen
from tests.benchmarks.coding.android_bench import quick
from tests.benchmarks.coding.android_bench.models import SUBMIT, bash, calling
from tests.benchmarks.coding.harbor.support import write_task
from tests.faults.phone import TYPES, Phone
from tests.support.project import HURRY, SKIP_WAITS
from tests.support.servers import chat


class Grounding:
    steps, conftest = 1, SKIP_WAITS

    def __init__(self, request):
        self.faults, self._folder = {}, request.getfixturevalue("project").path

    def lay(self, count):
        """Returns the tasks' IDs in order, and the arguments that run them."""
        (images := self._folder / "osworld_g/images").mkdir(parents=True)
        PIL.Image.new("RGB", (64, 64)).save(images / "screen.png")
        screen = {"image_path": "screen.png", "image_size": [64, 64], "box_type": "bbox", "box_coordinates": [10] * 4}
        records = [screen | {"id": f"screen-{n}", "instruction": f"Click rigrec{n:06}."} for n in range(count)]
        (images.parent / "OSWorld-G.json").write_text(json.dumps(records))
        return [record["id"] for record in records], ["--bench=osworld-g", "--bench-data=.", "--bench-concurrency=1"]

    def step_of(self, request):
        return 0

    def reply(self, index, step, solves):
        return chat("click(15, 15)" if solves else "click(25, 25)")


class AndroidWorld:
    steps, conftest = 3, SKIP_WAITS

    def __init__(self, request):
        self.phone = Phone()
        self.faults, self._url = self.phone.faults, request.getfixturevalue("scripted")(self.phone).url

    def lay(self, count):
        params = [f"server_urls={self._url}", "suite_combination_count=1", f"limit={count}"]
        return [f"{name}_0" for name in TYPES[:count]], [
            "--bench=androidworld",
            *(f"--bench-param={p}" for p in params),
        ]

    def step_of(self, request):
        picture = base64.b64decode(re.search(rb"base64,([^\"]+)", request.body)[1])
        return PIL.Image.open(io.BytesIO(picture)).getpixel((0, 0))[0]

    def reply(self, index, step, solves):
        return [TAP, TAP if solves else qwen("system_button", button="Back"), FINISH][step]


def restart(relay, docker):
    """The engine as its clients see a restart: away for a while, and every container stopped."""
    relay.cut(600)
    for name in docker.containers():
        docker.kill(name)
    relay.cut(1)


class Coding:
    """A task takes exactly two more lines in its file."""

    steps, conftest = 3, HURRY
    file = quick.VALUE
    check = f'[ "$(grep -c line {file})" = 2 ]'

    def __init__(self, request):
        self._folder, self._image = request.getfixturevalue("project").path, request.getfixturevalue("docker").image
        relay, self._pause = request.getfixturevalue("relay"), 0
        self.faults = {
            "engine away": lambda: relay.cut(0.5),
            "engine cut in a command": lambda: self._cut_soon(relay),
            "engine restarts": lambda: restart(relay, request.getfixturevalue("docker")),
        }

    def step_of(self, request):
        return sum(message["role"] == "assistant" for message in request.json["messages"])

    def reply(self, index, step, solves):
        pause, self._pause = self._pause, 0
        work = f"mkdir -p app/src/main; sleep {pause}; echo {'line' if solves or not step else 'slip'} >>{self.file}"
        return calling("", f"call_{step}", *(SUBMIT if step == 2 else bash(work)))

    def _cut_soon(self, relay):
        self._pause = 1
        threading.Timer(0.5, relay.cut, [0.2]).start()


class AndroidBench(Coding):
    def lay(self, count):
        ids, hidden = [f"t{index:02}" for index in range(count)], {"app/src/test/fixed.sh": f"{self.check}\n"}
        for index, name in enumerate(ids):
            task = {"hidden": hidden, "golden": {self.file: "line\nline\n"}, "description": f"Do rigrec{index:06}."}
            quick.write_task(self._folder / "tasks", name, **task)
        return ids, quick.flags(self._image, test_attempts=1)


class Harbor(Coding):
    def lay(self, count):
        ids, test = (
            [f"t{index:02}" for index in range(count)],
            f"{self.check}; echo $((!$?)) >/logs/verifier/reward.txt",
        )
        for index, name in enumerate(ids):
            files = {"instruction.md": f"Do rigrec{index:06}.", "tests/test.sh": test}
            files["solution/solve.sh"] = f"mkdir -p app/src/main; (echo line; echo line) >{self.file}"
            write_task(self._folder / "tasks" / name, 'network_mode = "no-network"', files, image=self._image)
        return ids, ["--bench=harbor", "--bench-param=tasks_dir=tasks"]
