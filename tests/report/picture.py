"""Makes docs/pictures/report.png: `python -m tests.report.picture`.

The run is the OSWorld-G practice set, three times over. Its "model" is a script that aims at the middle of each
target with a seeded random error, and now and then slips, so the score says nothing of any real model.
"""

import contextlib
import io
import json
import random
import tempfile
from pathlib import Path

from PIL import Image

from tests.report.chromium import launched
from tests.support.project import ROOT, Project
from tests.support.servers import Scripted, chat

ERROR_PIXELS = 12
SLIPS = 0.14  # the share of replies that are wrong in some other way
RECORDS = json.loads((ROOT / "fixtures/osworld_g/OSWorld-G.json").read_bytes())


def unsteady_hand(seed):
    chance = random.Random(seed)

    def answer(request):
        record = next(r for r in RECORDS if json.dumps(r["instruction"])[1:-1] in json.dumps(request.json))
        box = record["box_coordinates"]
        if chance.random() < SLIPS:
            return chat(chance.choice(["click(x=960, y=900)", "click(x=960, y=900)", "click(x=-1, y=-1)", "I see it."]))
        if record["box_type"] == "refusal":
            return chat("click(x=-1, y=-1)")
        corners = [*box[:2], box[0] + box[2], box[1] + box[3]] if record["box_type"] == "bbox" else box
        x, y = (round(chance.gauss(sum(axis) / len(axis), ERROR_PIXELS)) for axis in (corners[::2], corners[1::2]))
        return chat(f"click(x={x}, y={y})")

    return answer


def main():
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(Scripted(unsteady_hand(0))) as model:
        flags = ["--bench=osworld-g", "--bench-demo", "--bench-runs=3", "--bench-concurrency=1", "--bench-out=run"]
        print(Project(Path(folder), Path(folder)).pytest(*flags, *model.flags))
        with launched() as browser:
            page = browser.new_page(viewport={"width": 1400, "height": 1080})
            page.goto(Path(folder, "run/report.html").as_uri())
            page.locator(".list tr", has_text="near miss").first.click()
            page.wait_for_selector("figure image")
            page.wait_for_load_state("networkidle")
            picture = Image.open(io.BytesIO(page.screenshot()))
    picture.save(ROOT / "docs/pictures/report.png", optimize=True)


if __name__ == "__main__":
    main()
