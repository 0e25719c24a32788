"""`agentbench compare` with many runs, and the files in which an experiment ends."""

import csv
import io
import itertools
import json
import re
import shutil
import subprocess
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_agentbench.core.records import Reading, Usage
from pytest_agentbench.report import leaderboard_summary as board
from pytest_agentbench.report.document import Heading, Line, Table, as_latex, dollars
from pytest_agentbench.report.leaderboard import alike
from pytest_agentbench.report.writing import write_leaderboard
from tests.report.stored import agentbench, flagged_run, made_run, write_folder, write_junit

ODD_NAMES = [
    *('=HYPERLINK("x")', " +1", "-2+3", "@SUM(A1)", "\t=1", "a;=1", "a\n=1", "＝1"),
    *(r"\input{absent}", "}$x^2_#&%~{", "^^5cundefined", "[1pt]", "*a", "!`<|>--", "é模型🙂\ud800", r"\\" * 3000),
]


def scoring(passes, cost=None, **others):
    """A run of 40 tasks, of which it passes the first few."""
    return made_run("P" * passes + "F" * (40 - passes), category=lambda n: "ab"[n // 20], cost=cost, **others)


@pytest.fixture
def experiment(tmp_path, monkeypatch):
    """`experiment(name=run)` writes `out/name`, and gives the JSON of `agentbench compare out`."""
    monkeypatch.chdir(tmp_path)

    def write(**runs):
        for name, run in runs.items():
            write_folder(tmp_path / "out" / name, run)
        return json.loads(agentbench("compare", "out", "--json").text)["suites"]["quiz"]

    return write


def rows_in(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_runs_are_ranked_grouped_and_placed_against_the_frontier(experiment):
    suite = experiment(top=scoring(32, 0.5), twin=scoring(32, 0.6), mid=scoring(26, 0.1), low=scoring(20, 0.2))
    places = [(place["rank"], place["run"], place["groups"]) for place in suite["ranking"]]
    assert places == [(1, "top", ["a"]), (1, "twin", ["a"]), (3, "mid", ["a", "b"]), (4, "low", ["b"])]
    assert suite["frontier"] == ["mid", "top"]
    tests = {(pair["run"], pair["baseline"]): (pair["verdict"], pair["p_adjusted"]) for pair in suite["pairs"]}
    assert len(tests) == 6
    assert tests["top", "low"] == ("better", pytest.approx(6 * 2 / 2**12))
    assert tests["top", "mid"] == ("no_difference", pytest.approx(4 * 2 / 2**6))  # alone, it would be better
    assert suite["comparisons"]["top"]["p_adjusted"] == tests["top", "low"][1]
    text = agentbench("compare", "out").text
    assert text.splitlines()[3].startswith("top is better than low: +30.0 points")
    for row in (r"category +top +twin +mid +low", r"b +60.0% +60.0% +30.0% +0.0%", r"twin +low +better +40 +\+30.0"):
        assert re.search(f"^{row}", text, re.MULTILINE), text


@given(st.sets(st.sampled_from([frozenset(pair) for pair in itertools.combinations("abcdef", 2)])))
def test_two_runs_share_a_group_exactly_if_they_were_not_told_apart(apart):
    groups = alike(list("abcdef"), apart)
    for pair in itertools.combinations_with_replacement("abcdef", 2):
        assert any({*pair} <= {*group} for group in groups) == (frozenset(pair) not in apart)


def test_readings_costs_tokens_and_times_are_for_one_attempt(experiment):
    once, twice = (made_run([o * n for o in "PPPF"], readings={"up": Reading("upstream's rate")}) for n in (1, 2))
    for result in (*once.results.values(), *twice.results.values()):
        result.usage, result.seconds = Usage(2, 1500, 30, cost_usd=0.25), int(result.task[1:])
        result.readings = {"up": float(result.task == "t000")}
    twice.results[next(iter(twice.results))].usage = Usage(2, 1500, 30, cost_usd=0.25, unpriced_calls=1)
    assert experiment(once=once, twice=twice)["frontier"] == ["once"]
    text = agentbench("compare", "out").text
    assert re.search(r"upstream's rate +25.0% +25.0%\npass@2 +- +75.0%", text), text
    assert re.search(r"once +\$1.00 +\$0.25 +\$0.33 +1,500 +30 +1.50 s +2.85 s", text), text
    assert re.search(r"twice +at least \$2.00 +at least \$0.25 +at least \$0.33 +1,500 +30 +1.50 s", text), text
    row = rows_in(agentbench("compare", "out", "--csv").text)[1]
    expected = {"run": "twice", "pass_at_1": "0.75", "cost_usd_per_attempt": "0.25", "reading: upstream's rate": "0.25"}
    assert row == row | expected


@pytest.mark.parametrize(
    ("others", "expected"),
    [
        ({"near": (31, 0.2), "low": (10, 0.01)}, ("near", "It is not significantly better than 1 other run.")),
        ({"low": (10, 0.01)}, ("top", "Its lead is significant.")),
        ({"near": (31, None)}, (None, "It is not significantly better than 1 other run.")),
    ],
)
def test_the_best_value_is_the_cheapest_real_agent_that_the_best_does_not_beat(experiment, others, expected):
    runs = {name: scoring(*figures) for name, figures in others.items()}
    suite = experiment(oracle=scoring(40, 0.001, setup={"agent": "oracle"}), top=scoring(32, 0.5), **runs)
    assert (board.best(suite), board.best_value(suite, "top"), board.lead(suite, "top")) == ("top", *expected)


@pytest.mark.parametrize(("amount", "text"), [(0.0000415, "$0.0000415"), (1e-9, "$0.000000001"), (0, "$0.00")])
def test_a_small_cost_has_no_exponent(amount, text):
    assert dollars(amount) == text


def test_an_easier_selection_gains_no_place(experiment):
    suite = experiment(whole=made_run("P" * 10 + "F" * 30), easy=made_run("P" * 8 + "F" * 2))
    assert [(place["run"], place["pass_at_1"]) for place in suite["ranking"]] == [("whole", 1), ("easy", 0.8)]
    assert "The order is by the 10 tasks that every run has." in agentbench("compare", "out").text


def test_an_experiment_ends_in_files_whatever_became_of_its_variants(experiment, tmp_path):
    dead = made_run("E" + "-" * 39, category=lambda n: "a", stopped="The key was refused.", notes=["Practice."])
    half = made_run("P" * 35 + "-" * 5, cost=0.01, notes=["Practice."])
    suite = experiment(dead=dead, half=half, good=scoring(30, 0.1, notes=["Its own."]), poor=scoring(5))
    (tmp_path / "out/half/junit.xml").unlink()  # as after a kill
    folders = [tmp_path / "out" / name for name in ("dead", "half", "good", "poor", "never")]
    text = write_leaderboard(folders, tmp_path / "out")
    assert [(one["run"], one["rank"]) for one in suite["ranking"]] == [
        *(("good", 1), ("poor", 2), ("half", None), ("dead", None))
    ]
    assert (suite["runs"]["dead"]["pass_at_1"], suite["runs"]["dead"]["ci95"]) == (None, None)
    assert (suite["runs"]["dead"]["categories"]["a"]["pass_at_1"], suite["frontier"]) == (None, ["good"])
    files = {path.suffix: path.read_text() for path in tmp_path.glob("out/leaderboard.*") if path.is_file()}
    for shown in (text, files[".md"], files[".tex"], files[".html"]):
        for phrase in ("good is better than poor", "INCOMPLETE", "The key was refused."):
            assert phrase in shown
        for phrase in ("Note for dead, half: Practice.", "Note for good: Its own.", "never is left out"):
            assert phrase in shown
    assert re.search(r"dead .* no score INCOMPLETE +- +-\n", text), text
    assert re.search(r"half .* 87.5% INCOMPLETE +- +-\n", text), text
    assert "Stopped, in dead: The key was refused." in text
    assert [row["pass_at_1"] for row in rows_in(files[".csv"])] == ["0.75", "0.125", "0.875", ""]
    assert json.loads(files[".json"])["suites"]["quiz"]["ranking"] == suite["ranking"]
    assert "no score" in write_leaderboard(folders[:1], tmp_path / "out")
    assert "every pair has an INCOMPLETE run" in write_leaderboard(folders[:3], tmp_path / "out")
    assert "No leaderboard" in write_leaderboard(folders[4:], tmp_path / "out")
    assert not [path for path in tmp_path.glob("out/leaderboard.*") if path.is_file() or any(path.iterdir())]


@pytest.mark.parametrize("outcomes", ["-" * 40, "E" * 40, "P" + "-" * 39])
def test_a_run_that_gets_no_verdict_changes_no_other(experiment, outcomes):
    alone = experiment(a=scoring(20), b=scoring(26))["comparisons"]["b"]
    suite = experiment(dead=made_run(outcomes, category=lambda n: "ab"[n // 20]))
    assert (alone["verdict"], alone["p_adjusted"]) == ("better", pytest.approx(2 / 2**6))
    assert suite["comparisons"]["b"] == alone
    assert (suite["comparisons"]["dead"]["verdict"], suite["groups"]) == ("incomplete", {"a": ["b"], "b": ["a"]})


def test_too_few_independent_tasks_is_the_verdict(experiment):
    def clustered(letter):
        return made_run(letter * 12, cluster=lambda n: str(n // 2))

    assert experiment(bad=clustered("F"), good=clustered("P"))["pairs"][0]["verdict"] == "better"
    assert all(pair["too_few_tasks"] for pair in experiment(same=clustered("P"))["pairs"])
    assert agentbench("compare", "out").text.splitlines()[1] == (
        "Too few independent tasks to tell any two runs apart. The runs share 12 tasks in 6 clusters, and a verdict "
        "among 3 comparisons takes 7 clusters. A cluster is a task with any related to it, such as those of one "
        "screenshot or task type; it counts once."
    )


def test_every_pair_is_also_tested_without_the_passes_that_await_review(experiment):
    experiment(a=flagged_run("F" * 12), b=flagged_run("F" * 12), c=flagged_run("?" * 11 + "P"))
    text = agentbench("compare", "out").text
    assert re.search(r"^c +b +better +not significant", text, re.MULTILINE), text
    assert re.search(r"^without the passes that await review +8.3% +- +-", text, re.MULTILINE), text


def test_a_folder_is_its_runs_unless_they_are_shards(experiment, tmp_path):
    experiment(x=scoring(9), y=scoring(9))
    (tmp_path / "out/junit.xml").write_text("<testsuites/>")
    for name, shard in (("1", 1), ("2", 2), ("2-again", 2)):
        write_folder(tmp_path / "shards" / name, scoring(9, shard=(shard, 2)))
    write_junit(tmp_path / "a=b.xml", scoring(9))
    done = agentbench("compare", "shards", "out", "old=out", "my run=shards", "a=b.xml", "--json", "--out=files")
    runs = json.loads(done.text)["suites"]["quiz"]["runs"]
    assert {name: run["scored"] for name, run in runs.items()} == dict.fromkeys(
        ["A", "x", "y", "old/x", "old/y", "my run", "E"], 40
    )
    assert sum(path.is_file() for path in tmp_path.glob("files/leaderboard.*")) == 5
    agentbench("compare", "shards").refused("holds one run")
    agentbench("compare", "out", "out").refused("both called x", "NAME=PATH")
    agentbench("compare", *["a=b.xml"] * 101).refused("At most 100")


@pytest.fixture
def oddly_named(tmp_path):
    """The arguments for runs in which models, tasks, categories and notes have each of the odd names."""
    files = []
    for number, name in enumerate(ODD_NAMES):
        run = made_run("F" * 16, setup={"model": name}, category=ODD_NAMES.__getitem__, notes=[name], cost=0.1)
        ids = {task.id: name for task, name in zip(run.plan.tasks, ODD_NAMES, strict=True)}
        run.plan.tasks = [replace(task, id=ids[task.id]) for task in run.plan.tasks]
        results = [replace(result, task=ids[result.task], message=name) for result in run.results.values()]
        path = write_junit(tmp_path / f"{number}.xml", replace(run, results={one.key: one for one in results}))
        files.append(path if "=" in name or name.startswith("-") else f"{name}={path}")
    return files


@pytest.mark.parametrize("command", ["compare", "export"])
def test_no_name_is_a_formula_in_csv(oddly_named, command):
    text = agentbench(command, *oddly_named, "--csv").text
    assert '\'=HYPERLINK("x")' in [row["model"] for row in rows_in(text)]
    for delimiter in ",;\t":
        cells = [cell.strip() for row in csv.reader(io.StringIO(text), delimiter=delimiter) for cell in row]
        assert [cell for cell in cells if cell.startswith(tuple("=+-@＝"))] == []


@given(st.text(st.sampled_from(r"\{}$&#^_%~[]*`é -a") | st.characters()))
def test_text_adds_no_command_to_latex(text):
    def commands(text):
        source = as_latex([Heading(text), Line(text), Table([text, "b"], [[text, text]])])
        spelt = r"\\text(backslash|ascii\w+|less|greater|bar)\{\}|(\\texttt)?\{\\char3[46]\}|\\[`'^~=u.\"rHvc]\{\w?\}"
        assert source.isascii()
        return re.findall(
            r"\\[a-z]+|[\\{}$&#^_%~\[*]", re.sub(rf"\\\\|\\[#%&_{{}}]|{spelt}|\{{[\[\]*]?\}}", "", source)
        )

    assert commands(f"x{text}") == commands("x")


@pytest.mark.latex
def test_the_latex_compiles_with_any_names(oddly_named, tmp_path):
    if not shutil.which("pdflatex"):
        pytest.skip("latex: there is no pdflatex on PATH")
    (tmp_path / "table.tex").write_text(source := agentbench("compare", *oddly_named, "--latex").text)
    assert r"\textbackslash{}input\{absent\}" in source
    command = ["pdflatex", "-halt-on-error", "-no-shell-escape", "-interaction=nonstopmode", "table.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert (done.returncode, (tmp_path / "table.pdf").exists()) == (0, True), done.stdout
    assert "Missing character" not in (tmp_path / "table.log").read_text(errors="replace")
