"""Selection, step budgets and settings."""

import contextlib
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_agentbench.benchmarks.androidworld.settings import AndroidWorldSettings, device_id, published_ports
from pytest_agentbench.core.errors import DataMissing, SetupError
from tests.benchmarks.androidworld.support import CRASH
from tests.support.servers import Answer

TWO = "cameratakephoto, ContactsAddContact"


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({"category": TWO}, ["CameraTakePhoto_0", "CameraTakePhoto_1", "ContactsAddContact_0", "ContactsAddContact_1"]),
        ({"category": TWO, "task_index_mode": "First"}, ["CameraTakePhoto_0", "ContactsAddContact_0"]),
        ({"category": TWO, "task_index_mode": "random"}, ["CameraTakePhoto_0", "ContactsAddContact_1"]),
        (
            {"category": [TWO[:15]], "suite_combination_count": 5, "max_tasks_per_type": 2},
            ["CameraTakePhoto_0", "CameraTakePhoto_1"],
        ),
        ({"category": "All", "limit": 1}, ["AudioRecorderRecordAudio_0"]),
        ({"category": None, "sample_ids": "browserdraw_1"}, ["BrowserDraw_1"]),
        ({"category": "game_playing", "task_list_max_index": 3}, ["BrowserDraw_0", "BrowserDraw_1"]),
        ({"category": "hard", "task_index_mode": "first", "limit": 1}, ["BrowserMultiply_0"]),
    ],
)
def test_selection(make_bench, values, expected):
    assert [task.id for task in make_bench(**values).tasks] == expected


def test_the_index_seed_changes_the_draw(make_bench):
    first, second = (
        {task.id for task in make_bench(task_index_mode="random", task_index_seed=n).tasks} for n in (1, 2)
    )
    assert len(first) == len(second) == 116
    assert first != second


@pytest.mark.parametrize(("name", "total"), [("builtin", 5350), ("upstream", 2349)])
def test_both_budget_maps(make_bench, name, total):
    bench = make_bench(step_budget_map=name)
    assert (len(bench.tasks), sum(task.max_steps for task in bench.tasks)) == (232, 2 * total)
    assert bench.dataset()["step_budget_map"] == name
    assert name in bench.readings["upstream"].label


def test_a_task_has_its_difficulty_and_tags(make_bench):
    (task,) = make_bench(sample_ids="BrowserDraw_0").tasks
    assert (task.categories, task.cluster, task.stratum) == (
        ("easy", "game_playing", "parameterized"),
        "BrowserDraw",
        "easy",
    )


@pytest.mark.parametrize(
    "text", ['{"CameraTakePhoto": 7}', '\ufeff{\r\n" cameratakephoto ": 7.0\r\n}\r\n\r\n', '{"CameraTakePhoto": "7"}']
)
def test_a_budget_file_replaces_the_map(make_bench, tmp_path, text):
    (tmp_path / "steps.json").write_bytes(text.encode())
    bench = make_bench(task_max_steps_path=str(tmp_path / "steps.json"), max_steps=9, category=TWO)
    assert [task.max_steps for task in bench.tasks] == [7, 7, 9, 9]
    assert re.fullmatch(r"custom-\w{8}, else 9", bench.dataset()["step_budget_map"])
    assert not bench.notes


@pytest.mark.parametrize("path", ["~/steps.json", "steps.json"])
def test_a_budget_file_is_found_from_home_or_from_the_runs_folder(make_bench, tmp_path, monkeypatch, path):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "steps.json").write_text('{"CameraTakePhoto": 7}')
    assert make_bench(task_max_steps_path=path, category=TWO).tasks[0].max_steps == 7


def test_a_map_that_has_none_of_the_types_is_not_named(make_bench, phone):
    phone.types = ["ClickButton"]
    bench = make_bench(server_urls=phone.url, task_family="miniwob", max_steps=9)
    assert ([task.max_steps for task in bench.tasks], bench.dataset()["step_budget_map"]) == ([9, 9], "9 for all")


@pytest.mark.parametrize(
    ("content", "phrase"),
    [
        ([1], "one JSON object"),
        ({"CameraTakePhot": 7}, "Did you mean 'CameraTakePhoto'"),
        ({"CameraTakePhoto": 7, "cameratakephoto": 8}, "given twice"),
        *(({"CameraTakePhoto": value}, "whole number from 1") for value in (0, -1, 1.5, True, None, 1001, [3])),
    ],
)
def test_a_bad_budget_file(make_bench, tmp_path, content, phrase):
    (tmp_path / "steps.json").write_text(json.dumps(content))
    with pytest.raises(SetupError, match=phrase):
        _ = make_bench(task_max_steps_path=str(tmp_path / "steps.json")).tasks


def test_a_max_steps_that_has_no_effect_is_pointed_out(make_bench):
    bench = make_bench(max_steps=5)
    assert bench.tasks[0].max_steps == 60
    assert "max_steps has no effect" in bench.notes[0]


@pytest.mark.parametrize(
    ("flags", "values", "phrase"),
    [
        ({}, {"category": "CameraTakePhot"}, "Did you mean 'CameraTakePhoto'"),
        ({}, {"sample_ids": "CameraTakePhoto_2"}, "Unknown ID"),
        ({}, {"task_list_max_index": 0}, "no task is selected"),
        ({}, {"agent_style": "qwen"}, "Did you mean 'qwen3vl'"),
        ({}, {"temperature": 1.5}, "temperature"),
        ({}, {"suite_combination_count": 0}, "suite_combination_count"),
        ({}, {"server_urls": "ftp://127.0.0.1"}, "must be a URL"),
        ({}, {"server_urls": "http://127.0.0.1:1 http://127.0.0.1:2"}, "commas between them"),
        ({}, {"environment": "host_process"}, "Set server_urls"),
        ({}, {"environment": "docker", "server_urls": "127.0.0.1:1"}, "Leave out server_urls"),
        ({}, {"ports": "0.0.0.0:5000:5000"}, "127.0.0.1 only"),
        ({}, {"preboot": True, "reuse_container": True}, "only one"),
        ({}, {"step_budget_map": "upstream", "task_max_steps_path": "steps.json"}, "only one"),
        (
            {"protocol": "anthropic", "model": "m", "base_url": "http://127.0.0.1:1"},
            {},
            "set agent_style to one that speaks it: claude",
        ),
        ({"agent": "oracle"}, {}, "Add --bench-demo"),
        ({"demo": True}, {"task_family": "miniwob"}, "Leave out task_family"),
    ],
)
def test_bad_parameters(make_bench, flags, values, phrase):
    with pytest.raises(SetupError, match=re.escape(phrase)):
        bench = make_bench(flags, **values)
        _ = bench.tasks, bench.agent.check()


def test_two_spellings_of_a_server_are_one_device(make_bench):
    urls = ["http://localhost:5000/", "127.0.0.1:5000", "HTTP://LOCALHOST:5000", "http://localhost:80", "localhost"]
    assert make_bench(server_urls=urls).settings.server_urls == ["http://localhost:5000", "http://localhost:80"]


def test_another_family_is_listed_by_the_server(make_bench, phone):
    phone.types = ["ClickButton", "CameraTakePhoto"]
    bench = make_bench(task_family="miniwob", server_urls=phone.url, suite_combination_count=1, suite_seed=7)
    assert [(task.id, task.max_steps) for task in bench.tasks] == [("ClickButton_0", 50), ("CameraTakePhoto_0", 30)]
    assert ("/suite/reinitialize", {"n_task_combinations": "1", "seed": "7", "task_family": "miniwob"}) in phone.calls
    assert "unverified" in bench.notes[0]


def test_an_ide_asks_no_server(make_bench, phone):
    bench = make_bench(task_family="android", server_urls=phone.url)
    bench.offline = True
    with pytest.raises(DataMissing):
        bench.load()
    assert not phone.calls


@pytest.mark.parametrize(
    ("answer", "phrase"),
    [(Answer({"detail": "Invalid task family: nope"}, 400), "Set task_family"), (CRASH, "Cannot list the tasks")],
)
def test_failed_discovery(make_bench, phone, answer, phrase):
    phone.faults["/suite/reinitialize"] = [answer]
    with pytest.raises(SetupError, match=phrase):
        make_bench(task_family="nope", health_check_retries=1, server_urls=phone.url).load()


def test_collection_is_offline_and_imports_nothing_heavy(project):
    project.starts_cold = True
    project.write(
        "conftest.py",
        """
        import sys
        def pytest_unconfigure():
            print("heavy:", [name for name in ("numpy", "PIL", "docker") if name in sys.modules])
        """,
    )
    outcome = project.pytest("--bench=androidworld", "--collect-only", "-q")
    assert "232 tests collected" in outcome.text
    assert "suites/test_androidworld.py::test_androidworld[CameraTakePhoto_0]" in outcome.text
    assert "heavy: []" in outcome.text


ADDRESS_PIECES = st.sampled_from(
    ["http://", "127.0.0.1", "localhost", ":", "5000", "99999", "/tcp", "[", "]", "@", ","]
)


@given(
    st.sampled_from(["server_urls", "ports", "command"]), st.lists(ADDRESS_PIECES | st.text(max_size=2)).map("".join)
)
def test_any_text_gives_devices_or_a_message(name, text):
    with contextlib.suppress(SetupError):
        settings = AndroidWorldSettings.parse({name: text}, "given")
        assert all(device_id(url).startswith("http") for url in settings.server_urls)
        assert 5000 in published_ports(settings.ports)


@pytest.mark.parametrize("name", ["max_steps", "suite_combination_count"])
def test_counts_have_a_limit(name):
    with pytest.raises(SetupError, match="less than or equal to 1000"):
        AndroidWorldSettings.parse({name: 1001}, "given")
