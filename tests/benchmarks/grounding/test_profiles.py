"""Profiles that users write."""

import base64
import contextlib
import io
import json

import PIL.Image
import pytest

from pytest_agentbench.benchmarks.planning import make_plan
from pytest_agentbench.cli.main import main
from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.ledger import Ledger
from pytest_agentbench.profiles.registry import FAMILIES, PROFILES, STYLES
from tests.support.benches import first_attempt, make_bench
from tests.support.servers import chat

MINE = """\
grounding:
  system: |
    The screen is {width}x{height}.
    Answer as {"point_2d": [x, y]}.
  user: "Find: {instruction}{image}"
  resize: smart
  max_pixels: 1003520
"""


def bench_of(folder, text, *params, **flags):
    folder.mkdir(exist_ok=True)
    (folder / "mine.yaml").write_bytes(text.encode())
    return make_bench("osworld-g", "agent_profile=mine.yaml", *params, folder=folder, demo=True, **flags)


def test_a_file_alone_gives_system_then_text_then_a_resized_image_and_no_tools(scripted, tmp_path):
    server = scripted(lambda _: chat('{"point_2d": [658, 182]}'))
    bench = bench_of(tmp_path, MINE, model="m", base_url=server.url)
    with first_attempt(bench, tmp_path) as attempt:
        assert bench.predict(bench.tasks[0], attempt).points == [(960, 270)]
    body = server.requests[0].json
    url = body["messages"][1]["content"][1]["image_url"]["url"]
    parts = [
        {"type": "text", "text": f"Find: {bench.tasks[0].instruction}"},
        {"type": "image_url", "image_url": {"url": url}},
    ]
    system = 'The screen is 1316x728.\nAnswer as {"point_2d": [x, y]}.'
    assert body == {
        "model": "m",
        "messages": [{"role": "system", "content": system}, {"role": "user", "content": parts}],
    }
    assert PIL.Image.open(io.BytesIO(base64.b64decode(url.removeprefix("data:image/png;base64,")))).size == (1316, 728)


@pytest.mark.parametrize(
    ("keys", "params", "said"),
    [
        ("coordinates: resized", ["max_pixels=1003520"], "1316x728 1920x1080"),
        ("resize: smart, max_pixels: 9", ["max_pixels=1003520"], "1316x728 1316x728"),
        ("resize: 960", [], "960x540 960x540"),
        ("resize: [300, 200], coordinates: resized", [], "308x196 300x200"),
        ("resize: 960, coordinates: 100", [], "100x100 960x540"),
        ("resize: 960, coordinates: thousandths, pixels_above: 1000", [], "1000x1000 960x540"),
    ],
)
def test_the_prompt_names_the_size_in_which_the_reply_is_read(scripted, tmp_path, keys, params, said):
    server = scripted(lambda _: chat(f"({said.split()[0].replace('x', ', ')})"))
    text = "grounding: {system: '{width}x{height} {image_width}x{image_height}', " + keys + "}"
    bench = bench_of(tmp_path, text, *params, model="m", base_url=server.url)
    with first_attempt(bench, tmp_path) as attempt:
        assert bench.predict(bench.tasks[0], attempt).points == [(1920, 1080)]
    assert server.requests[0].json["messages"][0]["content"] == said


def test_a_run_records_what_the_file_says_and_not_where_or_how_it_is_saved(tmp_path):
    texts = MINE, "\ufeff# Ours.\r\n" + MINE.replace("\n", "\r\n").replace("resize", "Resize"), MINE + "  y_first: box"
    first, saved, other = (make_plan(bench_of(tmp_path / str(n), text), "").setup for n, text in enumerate(texts))
    assert (first["agent_profile"], first["max_pixels"]) == ("mine.yaml", 1003520)
    assert first == saved
    assert first["profile_sha256"] != other["profile_sha256"]


@pytest.mark.parametrize(
    ("suite", "param"),
    [
        ("osworld-g", "agent_profile=MAI-UI"),
        *(("androidworld", f"agent_style={name}") for name in ("maiui", "gemini3")),
    ],
)
def test_a_run_from_before_a_built_in_profile_changed_is_not_resumed(tmp_path, suite, param):
    plan = make_plan(make_bench(suite, param, demo=True, model="m", base_url="http://127.0.0.1:1"), "")
    old = plan.model_copy(update={"setup": {name: it for name, it in plan.setup.items() if name != "profile_revision"}})
    with contextlib.closing(Ledger(print)) as ledger:
        ledger.open([old], tmp_path / "run", tmp_path)
    with contextlib.closing(Ledger(print)) as ledger, pytest.raises(SetupError, match="profile_revision was None, now"):
        ledger.open([plan], tmp_path / "run", tmp_path, resume=True)


def test_a_run_says_that_another_release_resumed_it(tmp_path, monkeypatch):
    notes = []
    for number, release in enumerate(["0.1.0", "0.1.0", "0.2.0", "0.1.0"]):
        monkeypatch.setattr("pytest_agentbench.core.ledger.version", lambda _, release=release: release)
        with contextlib.closing(Ledger(print)) as ledger:
            ledger.open(
                [make_plan(make_bench("osworld-g", demo=True), "")], tmp_path / "run", tmp_path, resume=number > 0
            )
            notes.append(" ".join(ledger.plans["osworld-g-practice"].notes).count("Another release"))
    assert notes == [0, 0, 1, 1]


def test_a_path_in_the_config_file_starts_from_its_folder(tmp_path):
    bench_of(tmp_path / "team", MINE)
    (tmp_path / "team/a.yaml").write_text("benchmarks: {osworld-g: {agent_profile: mine.yaml}}")
    assert make_bench("osworld-g", folder=tmp_path, config="team/a.yaml").settings.max_pixels == 1003520


def test_stored_replies_are_read_again_under_the_runs_own_file(tmp_path, monkeypatch):
    bench_of(tmp_path / "team", "grounding: {coordinates: resized, max_pixels: 1003520}")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "p.jsonl").write_text('{"id": "mail-1", "reply": "(1020, 70)"}')
    main(["import", "p.jsonl", "--bench=osworld-g", "--demo", "--param=agent_profile=team/mine.yaml", "--out=a"])
    main(["rescore", "a", "--param=max_pixels=2109744", "--out=b"])
    runs = [
        json.loads((tmp_path / name / "metrics.json").read_bytes())["suites"]["osworld-g-practice"] for name in "ab"
    ]
    assert [(run["passed"], run["setup"]["agent_profile"]) for run in runs] == [(0, "mine.yaml"), (1, "mine.yaml")]


@pytest.mark.parametrize("name", FAMILIES)
def test_a_printed_profile_is_the_built_in_one(name, capsys, tmp_path):
    assert main(["profile", name.upper()]) == 0
    (file := tmp_path / "copy.yaml").write_text(capsys.readouterr().out)
    assert [kind[str(file)].model_dump() for kind in (PROFILES, STYLES)] == [
        kind[name].model_dump() for kind in (PROFILES, STYLES)
    ]


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        ("", "no grounding section"),
        ("system: Hello", "unknown key 'system'"),
        ("grounding: {sytem: Hello}", "Did you mean 'system'"),
        ("grounding: {user: '{instruction}'}", "must have {image} once"),
        ("grounding: {user: '{image}{task}'}", "task would never be sent"),
        ("grounding: {user: {instruction}}", "Put quotes"),
        ("grounding: {coordinates: thousands}", "Did you mean 'thousandths'"),
        ("grounding: {resize: [99999, 1]}", "up to 8192"),
        ("grounding: {answer_after: '('}", "not a regular expression"),
        ("grounding: {extends: qwen3vl, max_pixels: 1000000}", "max_pixels has no effect"),
        ("grounding: {extends: mine.yaml}", "extends must name one of"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, text, phrase):
    with pytest.raises(SetupError, match=rf"mine\.yaml.*{phrase}"):
        bench_of(tmp_path, text)


def test_new_coordinates_drop_the_exceptions_to_the_inherited_ones(tmp_path):
    (path := tmp_path / "mine.yaml").write_text(
        "{grounding: {extends: qwen3vl, coordinates: resized}, phone: {extends: base, coordinates: 100}}"
    )
    assert (PROFILES[str(path)].pixels_above, STYLES[str(path)].fractions) == (None, False)


def test_keys_that_would_do_nothing_are_refused(tmp_path):
    (path := tmp_path / "mine.yaml").write_text("{grounding: {y_first: true}, phone: {history: {steps: 5}}}")
    for sections, remedy in ((PROFILES, "lists the keys"), (STYLES, "Put {history} in user")):
        with pytest.raises(SetupError, match=remedy):
            sections[str(path)]
