import json
from collections import Counter

import pytest

from pytest_agentbench.core.errors import SetupError
from tests.support.benches import make_bench


def load(data, *params):
    return make_bench("osworld-g", *params, data=data)


def edit(data, **changes):
    """Change the last record, which no category filter in these tests selects."""
    file = data / "osworld_g" / "OSWorld-G.json"
    records = json.loads(file.read_bytes())
    records[-1] |= changes
    file.write_text(json.dumps(records))


@pytest.mark.parametrize("variant", ["original", "refined"])
def test_published_annotations(real_data, variant):
    bench = load(real_data, f"instruction_variant={variant}")
    assert len(bench.tasks) == 564
    assert Counter(name for task in bench.tasks for name in task.categories) == {
        "text_matching": 261,
        "element_recognition": 330,
        "layout_understanding": 253,
        "fine_grained_manipulation": 149,
        "refusal": 54,
    }
    assert Counter(task.target.kind for task in bench.tasks) == {"bbox": 470, "polygon": 40, "refusal": 54}
    assert all(task.target.contains(task.target.inner_point()) for task in bench.tasks)
    notes = " ".join(bench.notes)
    assert "inferred" in notes
    assert "not the published" not in notes
    assert ("9bQOfLzvdu-0" in notes) == (variant == "refined")


def test_practice_set_has_every_kind_of_target():
    kinds = Counter(task.target.kind for task in make_bench("osworld-g", demo=True).tasks)
    assert kinds == {"bbox": 18, "polygon": 3, "refusal": 4}


@pytest.mark.parametrize(
    ("params", "expected"),
    [
        (["category= Refusal "], ["mail-6", "settings-5", "sheet-4", "sheet-5"]),
        (["category=[refusal, text-matching]", "limit=2"], ["mail-0", "mail-2"]),
        (["sample_ids=[sheet-0, mail-1]"], ["mail-1", "sheet-0"]),
        (["sample_ids=sheet-0, mail-1", "category=null", "instruction_variant=null"], ["mail-1", "sheet-0"]),
    ],
)
def test_selection(data, params, expected):
    assert [task.id for task in load(data, *params).tasks] == expected


@pytest.mark.parametrize(
    ("params", "message"),
    [
        (["category=refusals"], "Did you mean 'refusal'"),
        (["category=unclassified"], "no task is selected"),
        (["category=[]"], "no task is selected"),
        (["category=refusal", "sample_ids=mail-0"], "Unknown ID"),
        (["agent_profile=qwen"], "Did you mean 'qwen3vl'"),
        (["instruction_variant=refine"], "Did you mean 'refined'"),
        (["max_retries=0"], "max_retries"),
    ],
)
def test_bad_selection(data, params, message):
    with pytest.raises(SetupError, match=message):
        _ = load(data, *params).tasks


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"id": "mail-0"}, "repeated: mail-0"),
        ({"box_type": "bbox", "box_coordinates": [1, 1, -5, 5]}, r"record 25 \(sheet-5\).*negative size"),
        ({"box_type": "polygon", "box_coordinates": [1, 1, 2, 2]}, "3 or more pairs"),
        ({"box_type": "bbox", "box_coordinates": [900, 9, 950, 30]}, r"record 25 \(sheet-5\).*runs 570 px off"),
        ({"box_type": "circle"}, "box_type"),
        ({"box_coordinates": [float("nan")] * 4}, "box_coordinates"),
        ({"image_path": "../OSWorld-G.json"}, "must stay inside"),
        ({"image_path": "/etc/hostname"}, "must stay inside"),
        ({"image_path": "gone.png"}, "gone.png is missing"),
        ({"image_size": [1920, 1080]}, "sheet.png is 1280x800"),
        ({"instruction": None}, "instruction"),
    ],
)
def test_every_record_is_validated_even_outside_the_filter(data, changes, message):
    edit(data, **changes)
    with pytest.raises(SetupError, match=message):
        _ = load(data, "category=text_matching").tasks


def test_screenshot_that_was_cut_short_is_refused_before_the_run(data):
    image = data / "osworld_g" / "images" / "mail.png"
    image.write_bytes(image.read_bytes()[:5000])
    with pytest.raises(SetupError, match=r"mail\.png is cut short"):
        load(data).dataset()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_file_saved_another_way_is_the_same_dataset(data, encoding):
    clean = load(data)
    before = clean.tasks, clean.dataset()
    file = data / "osworld_g" / "OSWorld-G.json"
    text = (
        file.read_text().replace('"bbox"', '" BBox "').replace('"GUI_types"', '"gui_types"').replace("Label", "label ")
    )
    file.write_text(f"\n{text}\n\n", encoding=encoding, newline="\r\n")
    assert (load(data).tasks, load(data).dataset()) == before


def test_files_are_found_in_a_benchmark_subfolder(data):
    (data / "osworld_g").rename(data / "benchmark")
    (data / "osworld_g").mkdir()
    (data / "benchmark").rename(data / "osworld_g" / "benchmark")
    assert len(load(data).tasks) == 25


def test_categories_come_from_the_classification_then_the_buckets(data):
    classified = {"classified": {"layout_understanding": [{"id": "mail-0"}, {"id": "mail-6"}]}}
    (data / "osworld_g" / "classification_result.json").write_text(json.dumps(classified))
    (data / "osworld_g" / "buckets.json").write_text(json.dumps({"element_recognition": [" ICON "]}))
    categories = {task.id: task.categories for task in load(data).tasks}
    assert categories["mail-0"] == ("layout_understanding",)
    assert categories["mail-6"] == ("layout_understanding", "refusal")
    assert categories["mail-4"] == ("element_recognition",)
    assert categories["mail-1"] == ("unclassified",)


@pytest.mark.parametrize("text", ["{", "[]", '{"classified": 3}'])
def test_invalid_classification_is_noted_and_changes_no_target(data, text):
    before = load(data).tasks
    (data / "osworld_g" / "classification_result.json").write_text(text)
    bench = load(data)
    assert bench.tasks == before
    assert "classification_result.json is not in the expected format" in bench.notes[0]


def test_data_folder_one_level_too_deep_starts_no_second_download(data):
    with pytest.raises(SetupError, match=f"Give {data}"):
        load(data / "osworld_g", "dataset_zip_url=").load()
