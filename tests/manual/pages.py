"""Reading the manual's pages, and following one as a reader would.

In the tutorial and the guides, a comment stands before each `sh` block. `<!-- exit 0 1 -->` gives its commands' exit
statuses, and `<!-- needs an emulator -->` says why it is not run. A `text` block after it has parts of its output.
"""

import json
import re
import shlex
import zlib
from typing import NamedTuple

from tests.support.project import ROOT
from tests.support.servers import chat

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(DOCS.rglob("*.md"))]
WALKTHROUGHS = [DOCS / "start/tutorial.md", *sorted((DOCS / "guides").glob("*.md"))]
RECORDS = [one for file in sorted(ROOT.glob("fixtures/osworld_g/*.json")) for one in json.loads(file.read_bytes())]
_VARYING = re.compile(r"\b[0-9a-f]{8}\b|\d+([.,]\d+)*")
_BLOCK = re.compile(r"^(?:<!-- (.*?) -->\n)?```(\w*)(?: title=\"(.*?)\")?\n((?s:.*?))^```", re.MULTILINE)


class Block(NamedTuple):
    comment: str
    language: str
    title: str
    text: str

    @property
    def file(self):
        """The file that the reader is to save it as, if any."""
        named = re.match(r"# (\S+\.(?:py|yaml))\n", self.text)
        return self.title or (named and named[1])

    @property
    def statuses(self):
        found = re.search(r"exit ([\d ]+)", self.comment)
        return list(map(int, found[1].split())) if found else []

    @property
    def commands(self):
        return [shlex.split(line, comments=True) for line in re.split(r"(?<!\\)\n| && ", self.text) if line.strip()]


def name_of(page):
    return str(page.relative_to(ROOT))


def blocks(page, language=None):
    found = [Block(*parts) for parts in _BLOCK.findall(page.read_text().replace("\\\n", " "))]
    return [block for block in found if language in (None, block.language)]


def scripted_model(request):
    """Aims at a practice task's target in thousandths, and misses a share that depends on the model's name."""
    asked = json.dumps(request.json["messages"])
    record = next((one for one in RECORDS if json.dumps(one["instruction"])[1:-1] in asked), None)
    if not record:
        return chat("Paris")
    skill = {"small": 50, "large": 95}.get(request.json["model"], 80)
    box, (width, height) = record["box_coordinates"], record["image_size"]
    if zlib.crc32(record["id"].encode()) % 100 >= skill:
        return chat(("click(x=500, y=990)", "I see it.", "click(x=990, y=990)")[len(record["instruction"]) % 3])
    if record["box_type"] == "refusal":
        return chat("click(x=-1, y=-1)")
    corners = [*box[:2], box[0] + box[2], box[1] + box[3]] if record["box_type"] == "bbox" else box
    x, y = (sum(axis) / len(axis) for axis in (corners[::2], corners[1::2]))
    return chat(f"click(x={round(x / width * 1000)}, y={round(y / height * 1000)})")


def follow(page, project, model_url, more_flags=None):
    """Save the page's files and run its commands, in order, and check what it shows. Returns how many ran.

    Blocks that need Docker are run only with `more_flags`, which stand in for the images that they would pull.
    """
    ran, output, varies = 0, None, False
    for block in blocks(page):
        if block.file:
            project.write(block.file, block.text)
        elif block.language == "sh":
            assert block.statuses or block.comment.startswith("needs "), f"Give this block a comment: {block.text}"
            is_run = block.statuses and (more_flags is not None or "needs" not in block.comment)
            runs = list(_run(block, project, model_url, more_flags or ())) if is_run else []
            assert [run.code for run in runs] == (block.statuses if is_run else []), runs
            ran, varies = ran + len(runs), "figures vary" in block.comment
            output = "".join(run.text for run in runs) if is_run else None
        elif block.language == "text" and output is not None:
            assert lines_not_in(output, block, varies=varies) == [], output
    return ran


def _run(block, project, model_url, more_flags):
    for program, *args in block.commands:
        if program == "export":
            project.env |= dict(word.split("=") for word in args) | {"MODEL_BASE_URL": model_url}
        elif program == "python":
            yield project.start(module=args[0].removesuffix(".py")).wait()
        else:
            yield getattr(project, program)(*args, *(more_flags if program == "pytest" else ()), timeout=900)


def lines_not_in(output, block, *, varies=False):
    """The block's lines that the output lacks. If it `varies`, any figure or commit ID may stand for another."""
    printed, expected = (_VARYING.sub("#", text) if varies else text for text in (output, block.text))
    return [line for line in expected.splitlines() if line not in printed]
