import json
import re
from pathlib import Path

import pytest

from pytest_agentbench.benchmarks.grounding.datasets import PRACTICE, read_dataset
from pytest_agentbench.cli.main import main

HIT = '{"id": "mail-0", "point": [50, 72]}'


@pytest.fixture
def imported(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MODEL_NAME", "not-the-one")

    def run(text, *flags):
        Path("p.jsonl").write_bytes(text.encode())
        code = main(["import", "p.jsonl", "--bench=osworld-g", "--demo", "--out=run", *flags])
        return code, "".join(capsys.readouterr())

    return run


def metrics(folder):
    return json.loads(Path(folder, "metrics.json").read_bytes())["suites"]["osworld-g-practice"]


def test_replies_and_points_are_scored_and_a_missing_id_is_not_run(imported):
    lines = [
        '\ufeff{"ID": " Mail-1", "Reply": "click(531, 65)\u2028", "note": 1}',
        "",
        '{"id": "mail-0", "point": null}',
        '{"id": "mail-6", "point": [-1, -1], "reply": null}',
    ]
    code, said = imported("\r\n".join(lines))
    first = metrics("run")
    assert (code, first["passed"], first["scored"], first["planned"], first["complete"]) == (0, 1, 3, 25, False)
    assert (first["setup"]["agent"], first["setup"]["model"]) == ("imported", None)
    assert "no prediction for 22 tasks: mail-2," in said
    assert main(["rescore", "run", "--profile=gpt", "--out=again"]) == 0
    assert (metrics("again")["passed"], metrics("again")["scored"]) == (2, 3)


def test_a_selection_is_complete(imported):
    imported(f'{HIT}\n{{"id": "mail-1", "reply": ""}}', "--param=sample_ids=mail-0", "--model=theirs")
    assert [metrics("run")[name] for name in ("passed", "planned", "complete")] == [1, 1, True]
    assert metrics("run")["setup"]["model"] == "theirs"


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        (f"{HIT}\n{HIT}", "repeated IDs: 'mail-0' (line 1, line 2)"),
        (f'{HIT}\n{{"id": 7, "reply": ""}}', "unknown IDs: '7' (line 2)"),
        (f"{HIT}\n{HIT[:-1]}", "line 2 is not valid JSON"),
        (f"[{HIT}, 3]", "record 2: it is not an object"),
        (f"[\n{HIT},\n{HIT[:-1]}]", "line 3 is not valid JSON"),
        ('{"runs": [{"a": 1}], "results": [{"uid": 1, "b": 2}, {}]}', "it has no id. Its keys are uid, b. "),
        ('{"id": "mail-0", "response": "(1, 2)"}', "no reply or point. Its keys are id, response"),
        ('{"id": "mail-0", "reply": "(1, 2)", "point": [1, 2]}', "either a reply or a point"),
        ('{"id": "mail-0", "point": [1, 2], "Point": [3, 4]}', "point is given twice"),
        ('{"id": "mail-0", "point": [1, NaN]}', "its point is [1, NaN]"),
        ('{"id": "mail-0", "point": "12"}', 'its point is "12"'),
        ('{"id": "mail-0", "point": [0.2, 0.5]}', "seem to be fractions"),
        ("", "no prediction for any selected task"),
    ],
)
def test_a_bad_file_is_refused_and_nothing_is_stored(imported, text, phrase):
    code, said = imported(text)
    assert (code, phrase in said, Path("run").exists()) == (2, True, False), said


def aimed(convert):
    """A point for each task that has a place, of which three in four hit."""
    tasks = [task for task in read_dataset(PRACTICE, "original").tasks if task.target.kind != "refusal"][:20]
    points = [task.target.inner_point() for task in tasks[:15]] + [
        (t.screenshot.size[0] * 1.002, 3) for t in tasks[15:]
    ]
    rows = (
        {"id": task.id, "pred": convert(*it, *task.screenshot.size)} for task, it in zip(tasks, points, strict=True)
    )
    return "\n".join(map(json.dumps, rows))


@pytest.mark.parametrize(
    ("convert", "space"),
    [
        (lambda x, y, w, h: [round(x / w * 1000), round(y / h * 1000)], "thousandths"),
        (lambda x, y, w, h: [x / w, y / h], "fractions"),
    ],
)
def test_points_in_another_space_are_refused_with_options_that_read_them(imported, convert, space):
    code, said = imported(aimed(convert), "--field=point=pred")
    assert (code, f"seem to be {space}" in said, Path("run").exists()) == (2, True, False), said
    imported(aimed(convert), "--field=point=pred", *re.search("`(.*?)`", said)[1].split())
    assert metrics("run")["passed"] == 15


@pytest.mark.parametrize(
    ("convert", "phrase"),
    [
        (lambda x, y, w, h: [x / w * 100, y / h * 100], "percentages of the image: read so, 15 of 20 hit"),
        (lambda x, y, w, h: [y / h * 1000, x / w * 1000], "thousandths of the image, with y first"),
        (lambda x, y, w, h: {"x": x, "y": y}, "15/25"),
    ],
)
def test_the_space_of_points_is_told_by_their_hits(imported, convert, phrase):
    assert phrase in imported(aimed(convert), "--field=point=pred")[1]


@pytest.mark.parametrize(
    "fields",
    [
        {"reply": None, "error": "timeout"},
        {"reply": "", "Error_Message": "timeout"},
        {"point": [-1, -1], "exception": {"message": "timeout"}},
        {"error": "timeout"},
        {"reply": None, "meta": {"error": "timeout"}},
        {"point": [None, None], "error": "timeout"},
    ],
)
def test_a_failed_call_is_unscored(imported, fields):
    _, said = imported(f"{HIT}\n{json.dumps({'id': 'mail-1', **fields})}", "--param=sample_ids=mail-0,mail-1")
    assert [metrics("run")[name] for name in ("passed", "scored", "planned", "complete")] == [1, 1, 2, False]
    assert "timeout" in said


def test_entries_that_may_be_failed_calls_are_counted(imported):
    lines = '{"id": "mail-1", "reply": null, "error": null}', '{"id": "mail-0", "point": [50, 72], "error": "slow"}'
    _, said = imported("\n".join(lines))
    assert (metrics("run")["passed"], metrics("run")["scored"]) == (1, 2)
    assert ("no answer and no error field: 1 imported" in said, "comes with an error: 1 imported" in said) == (
        True,
        True,
    )


@pytest.mark.parametrize(
    ("document", "fields"),
    [
        ([{"id": "mail-0", "point": [50, 72]}], []),
        ({"id": "run-7", "groups": [{"id": 1}, {"id": 2}], "out": {"all": [{"id": "mail-0", "point": [50, 72]}]}}, []),
        ({"details": [{"uid": "mail-0", "raw": "(50, 72)", "point": [0.1, 0.1]}]}, ["ID=uid", "reply=Raw"]),
        ([{"id": "mail-0", "body": {"choices": [{"text": "(50, 72)"}]}}], ["reply=body.choices.0.text"]),
        ({"mail-0": "(50, 72)"}, []),
        ({"predictions": {"Mail-0": [50, 72]}}, []),
        ({"mail-0": {"pred": [50, 72]}}, ["point=pred"]),
    ],
)
@pytest.mark.parametrize("indent", [None, 1])
def test_one_document_with_any_field_names(imported, document, fields, indent):
    _, said = imported(json.dumps(document, indent=indent), *(f"--field={field}" for field in fields))
    assert "1/25" in said


@pytest.mark.parametrize(
    ("field", "phrase"),
    [("replies=a", "Did you mean 'reply'"), ("reply", "takes KEY=VALUE"), ("reply=raw", "it has no raw. Its keys")],
)
def test_a_wrong_field_is_named(imported, field, phrase):
    assert phrase in imported(HIT, f"--field={field}")[1]


def test_the_suite_must_be_a_grounding_one(imported):
    assert "such as --bench osworld-g" in imported(HIT, "--bench=android-bench")[1]
