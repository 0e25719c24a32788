"""Small tasks, rubrics and pictures for these tests."""

import io
import json
import random
import textwrap
from pathlib import Path

from PIL import Image, ImageDraw

from pytest_agentbench.benchmarks.coding.harbor import Output, Source
from pytest_agentbench.benchmarks.coding.harbor.rubric import check_kinds

KINDS = check_kinds()
REWARD_IF_DONE = "if [ -e done ]; then echo 1; else echo 0; fi > /logs/verifier/reward.txt\n"


def write_files(folder, files):
    for name, data in as_bytes(files).items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    return folder


def write_task(folder, config="", files=(), *, image="some-image", top=""):
    """`config` continues the table [environment]. The task is solved by making the file `done`."""
    origin = f'docker_image = "{image}"' if image else ""
    task = {
        "task.toml": f'{top}\n[environment]\n{origin}\nworkdir = "/app"\n{textwrap.dedent(config)}',
        "instruction.md": "Make the file `done`.\n",
        "tests/test.sh": REWARD_IF_DONE,
        "solution/solve.sh": "touch done\n",
    }
    return write_files(folder, task | dict(files))


def check(kind, **keys):
    return KINDS[kind].parse({"kind": kind, **keys}, kind)


def as_bytes(files):
    """Leaves out the files that are None."""
    given = {name: data for name, data in files.items() if data is not None}
    return {name: data if isinstance(data, bytes) else textwrap.dedent(data).encode() for name, data in given.items()}


def output(files, tests=Path("absent")):
    return Output(as_bytes(files), tests, judge=None)


def source(before, changed, *, tests=Path("absent"), instruction="", checks=()):
    """None in `changed` deletes a file."""
    return Source(as_bytes(before), as_bytes(before | changed), tests, instruction, checks)


def json_lines(*events):
    return "".join(f"{json.dumps(event)}\n" for event in events)


def screen(seed, size=(270, 600), kind="PNG"):
    """Rows of boxes, different for each seed."""
    picture, chance = Image.new("RGB", (270, 600), "white"), random.Random(seed)
    for top in range(20, 580, 40):
        left = chance.randrange(10, 150)
        ImageDraw.Draw(picture).rectangle([left, top, left + chance.randrange(30, 110), top + 25], "navy")
    data = io.BytesIO()
    picture.resize(size).save(data, kind)
    return data.getvalue()
