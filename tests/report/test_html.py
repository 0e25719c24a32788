"""What goes into report.html and the files beside it."""

import json
import os
import re
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_agentbench.core.records import Key
from pytest_agentbench.report.html import attempts, pages
from tests.report.stored import agentbench, made_run, shown, write_folder
from tests.support.pictures import picture

FIRST = Key("quiz", "t000", 1)
PRIVATE = "for nobody's eyes"


def embedded(out, name="first-bundle"):
    return json.loads(re.search(f'id="{name}">(.*?)</script>', (out / "report.html").read_text())[1])


def report(*paths, out):
    outcome = agentbench("report", *paths, "--out", out)
    assert outcome.code == 0, outcome
    return embedded(out)


def everything_in(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


@pytest.fixture
def image(tmp_path):
    (path := tmp_path / "screen #1.png").write_bytes(picture(size=(40, 20)))
    return path


def test_only_images_are_taken_from_outside_the_run(tmp_path, image):
    (secret := tmp_path / "secret.png").write_text(PRIVATE)
    os.mkfifo(tmp_path / "pipe.png")
    paths = [secret, tmp_path / "pipe.png", tmp_path, "../../../../../secret.png", "artifacts/link.png", f"/{image}"]
    paths += ["http://127.0.0.1/x.png", "javascript:alert(1)", "/nul\0.png", "/\ud800.png", image]
    folder = write_folder(tmp_path / "run", made_run("P"), lambda _: [shown("Look.", path) for path in paths])
    (artifacts := folder.attempt_path(FIRST) / "artifacts").mkdir()
    for name, target in (("link.png", secret), ("link.txt", secret), ("everything", tmp_path)):
        (artifacts / name).symlink_to(target)
    (attempt,) = report(folder.path, out=tmp_path / "out")
    *refused, (copy,) = [step["images"] for step in attempt["steps"]]
    assert refused == [[None]] * len(refused)
    assert (tmp_path / "out" / copy).read_bytes() == image.read_bytes()
    assert PRIVATE.encode() not in everything_in(tmp_path / "out")


@pytest.mark.parametrize("levels", range(5))
def test_no_link_leads_out_of_the_run(tmp_path, levels):
    folder = write_folder(tmp_path / "run", made_run("P"), lambda _: [{"source": "user", "message": PRIVATE}])
    moved = [file := folder.attempt_path(FIRST) / "trajectory.json", *file.parents][levels]
    moved.symlink_to(moved.rename(tmp_path / "outside"))
    report(folder.path, out=tmp_path / "out")
    assert PRIVATE.encode() not in everything_in(tmp_path / "out")


def test_a_run_that_took_in_its_images_carries_them_to_another_machine(tmp_path, image):
    folder, data = write_folder(tmp_path / "run", made_run("P"), lambda _: [shown("Look.", image)]), image.read_bytes()
    report(folder.path, out=folder.path)
    image.unlink()
    (attempt,) = report(shutil.move(folder.path, tmp_path / "moved"), out=tmp_path / "out")
    assert (tmp_path / "out" / attempt["steps"][0]["images"][0]).read_bytes() == data


def test_a_resume_keeps_the_copies_of_images(project):
    flags = "--bench=osworld-g", "--bench-demo", "--bench-agent=oracle", "--bench-out=run", "-kmail-0"
    project.pytest(*flags)
    (before,) = report(run := project.path / "run", out=run)
    project.pytest(*flags, "--bench-resume", "--bench-runs=2")
    (copy,) = before["steps"][0]["images"]
    assert copy.startswith("report-files/images/")
    assert [attempt["steps"][0]["images"] for attempt in embedded(run)] == [[copy]] * 2


def test_details_are_those_of_the_attempt_that_counts(tmp_path):
    for name, outcomes in (("first", "FE"), ("again", "PP")):
        write_folder(tmp_path / name, made_run(outcomes), lambda _, name=name: [{"message": name}])
    stored = report(tmp_path / "again", tmp_path / "first", out=tmp_path / "out")
    assert [attempt["steps"][0]["text"] for attempt in stored] == ["first", "again"]


def test_long_text_keeps_its_start_and_its_end(tmp_path):
    text = f"start {'x' * 3_000_000} end"
    folder = write_folder(tmp_path / "run", made_run("F"), lambda _: [{"message": text}])
    folder.write(FIRST, "artifacts/app.apk", b"PK\0\0")
    for number in range(120):
        folder.write(FIRST, f"artifacts/log-{number:03}.txt", text[:40_000].encode() + b"\xff end")
    (attempt,) = report(folder.path, out=tmp_path / "out")
    binary, log, *_ = attempt["artifacts"]
    for kept in (attempt["steps"][0]["text"], log["text"]):
        assert re.fullmatch(r"start x+\n\[[\d,]+ \w+ left out\]\nx+.? end", kept)
    assert ("text" in binary, attempt["unlisted"]) == (False, 21)
    assert len(json.dumps(attempt)) < attempts.ATTEMPT_BYTES + 100_000


def test_bundles_of_an_earlier_report_are_removed(tmp_path, monkeypatch):
    folder = write_folder(tmp_path / "run", made_run("PF"))
    with monkeypatch.context() as patched:
        patched.setattr(pages, "EMBEDDED_BYTES", 0)
        assert report(folder.path, out=folder.path) == []
    assert [path.name for path in folder.path.glob("report-files/details*")] == ["details-1.js"]
    assert len(report(folder.path, out=folder.path)) == 2
    assert not list(folder.path.glob("report-files/details*"))


@pytest.mark.parametrize("name", ["result.json", "trajectory.json"])
@pytest.mark.parametrize("damage", [b"", b"\xff", b"[1]", b"[" * 100_000], ids=["empty", "binary", "list", "deep"])
def test_a_damaged_file_costs_one_attempt_its_details(tmp_path, name, damage):
    folder = write_folder(tmp_path / "run", made_run("PF"))
    folder.write(FIRST, name, damage)
    assert ["problem" in attempt for attempt in report(folder.path, out=tmp_path / "out")] == [True, False]


NAMES = "message extra marks observation results content tool_calls arguments type text image source path".split()  # noqa: SIM905
JSON = st.recursive(
    st.none() | st.floats() | st.text(max_size=5) | st.sampled_from(NAMES),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(NAMES), inner, max_size=4),
    max_leaves=12,
)


@settings(max_examples=40)
@given(st.lists(JSON, min_size=8, max_size=8))
def test_no_trajectory_stops_the_report(tmp_path, steps):
    left = iter(steps)
    folder = write_folder(tmp_path / "run", made_run("PF" * 4), lambda _: [next(left)])
    assert len(report(folder.path, out=tmp_path / "out")) == 8
