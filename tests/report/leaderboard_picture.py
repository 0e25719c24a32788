"""Makes docs/pictures/leaderboard.png: `python -m tests.report.leaderboard_picture`.

The practice sets have too few independent tasks for a verdict, so the benchmark is 120 sums. Each "model" is a script
with a seeded chance of being right and a made-up price, so the scores say nothing of any real model.
"""

import contextlib
import io
import random
import re
import tempfile
from pathlib import Path

from PIL import Image

from tests.report.chromium import launched
from tests.support.project import ROOT, Project
from tests.support.servers import Scripted, chat

# Its chance of being right, and its price for a call in US dollars.
MODELS = {"large": (0.9, 0.02), "medium": (0.89, 0.004), "older": (0.7, 0.012), "small": (0.63, 0.001)}
SUMS = """
    from pytest_agentbench import Benchmark, Task, benchmark

    KINDS = ("two digits", "three digits", "four digits")

    class Sums(Benchmark):
        name = "scripted-sums"

        def load(self):
            return [Task(id=f"sum-{n}", categories=(KINDS[n % 3],), data={"n": n}) for n in range(120)]

    @benchmark(Sums)
    def test_sums(task, attempt, model):
        first = task.data["n"] % 80 + 10 ** (1 + task.data["n"] % 3)
        error = int(model.ask(attempt, f"What is {first} + {first + 7}?")) - (2 * first + 7)
        attempt.cause = {0: "", 1: "off by one", -10: "lost a carry"}[error]
        assert error == 0, "wrong sum"
"""


def calculator(name):
    skill, price = MODELS[name]
    chance = random.Random(name)

    def answer(request):
        numbers = re.findall(r"\d+", request.json["messages"][-1]["content"])
        is_right = chance.random() < skill ** (len(numbers[0]) - 1.5)
        reply = chat(str(sum(map(int, numbers)) + (0 if is_right else chance.choice([1, -10, -10]))))
        return reply | {"usage": reply["usage"] | {"cost": price}}

    return answer


def make_runs(project):
    project.write("test_sums.py", SUMS)
    for name in MODELS:
        with contextlib.closing(Scripted(calculator(name))) as model:
            flags = [f"--bench-model=scripted-{name}", f"--bench-base-url={model.url}", "--bench-runs=2"]
            project.pytest("--bench=scripted-sums", *flags, f"--bench-out=runs/scripted-{name}")
    print(project.agentbench("compare", "runs", "--out=runs"))


def main():
    with tempfile.TemporaryDirectory() as folder, launched() as browser:
        make_runs(Project(Path(folder), Path(folder)))
        page = browser.new_page(viewport={"width": 1280, "height": 900})
        page.goto(Path(folder, "runs/leaderboard.html").as_uri())
        last = page.locator(".costs").bounding_box()
        shot = page.screenshot(
            clip={"x": 0, "y": 0, "width": 1280, "height": last["y"] + last["height"] + 14}, full_page=True
        )
    Image.open(io.BytesIO(shot)).convert("RGB").save(ROOT / "docs/pictures/leaderboard.png", optimize=True)


if __name__ == "__main__":
    main()
