"""The reference names all that the code has, and every command, setting and link in the manual is valid."""

import argparse
import ast
import inspect
import re
import shlex
from dataclasses import fields

import pytest

import pytest_agentbench
from pytest_agentbench.benchmarks.base import BUILT_IN
from pytest_agentbench.cli import main
from pytest_agentbench.cli.common import make_benchmarks
from pytest_agentbench.core import causes
from pytest_agentbench.core.config import Config, Source, load_variants
from pytest_agentbench.core.flags import FLAGS
from pytest_agentbench.core.ledger import Ledger
from pytest_agentbench.core.records import Result
from pytest_agentbench.profiles.registry import FAMILIES
from pytest_agentbench.report.metrics import suite_metrics
from pytest_agentbench.report.rows import Chosen
from tests.manual import generated
from tests.manual.pages import DOCS, PAGES, blocks, name_of
from tests.report.stored import made_run
from tests.support.project import ROOT

COMMANDS = [
    [program.removeprefix(".venv/bin/"), *args]
    for page in PAGES
    for block in blocks(page, "sh")
    for program, *args in block.commands
    if program.removeprefix(".venv/bin/") in ("pytest", "agentbench")
]


@pytest.mark.parametrize("page", generated.PAGES, ids=name_of)
def test_generated_tables_are_current(page):
    text = generated.current_text(page)
    assert re.findall(r"^\| `(\w+)`.*\|  \|$", text, re.MULTILINE) == [], "Describe each in a string after its field."
    assert page.read_text() == text, "Run: python -m tests.manual"


def texts_in(source):
    return {node.value for node in ast.walk(source) if isinstance(node, ast.Constant) and isinstance(node.value, str)}


def statuses():
    """The texts in capitals that the package gives to a `status`, or to a constant that is named like its text."""
    sources = "\n".join(path.read_text() for path in (ROOT / "pytest_agentbench").rglob("*.py"))
    found = re.findall(r'status(?:: \S+ ?)? ?= ?"([A-Z_]{6,})"|"((?:INFRA_FAILURE|AGENT_FAILED)\w*)"', sources)
    return {one or other for one, other in found}


def rules_causes():
    returns = [node for node in ast.walk(ast.parse(inspect.getsource(causes))) if isinstance(node, ast.Return)]
    return {text for node in returns for text in texts_in(node) if re.fullmatch(r"\w+( \w+)+", text)} | {
        *causes._BY_STATUS.values()
    }


def row():
    run = made_run("F")
    return Chosen("run", run, run.plan.tasks[0], *run.results.values()).row()


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("statuses", statuses),
        ("statuses", rules_causes),
        ("python", lambda: pytest_agentbench.__all__),
        ("runs", lambda: [field.name for field in fields(Result)]),
        ("runs", lambda: suite_metrics(made_run("PF"))),
        ("runs", row),
        ("phones", lambda: FAMILIES),
        ("grounding", lambda: FAMILIES),
    ],
)
def test_the_reference_names_all_that_the_code_has(page, names):
    text = (DOCS / f"reference/{page}.md").read_text()
    assert len(names()) > 10
    assert [name for name in names() if not re.search(rf"[`(@]{re.escape(name)}[`(]", text)] == []


@pytest.mark.parametrize("command", COMMANDS, ids=shlex.join)
def test_a_command_has_valid_options_and_parameters(command, tmp_path):
    if command[0] == "agentbench":
        flags, names = vars(main.parse(command[1:])), command
    else:
        parser = argparse.ArgumentParser(allow_abbrev=False)
        parser.add_argument("--bench", action="append", default=[])
        for name, attributes in FLAGS.items():
            parser.add_argument(f"--bench-{name}", dest=name.replace("-", "_"), **attributes)
        known, others = parser.parse_known_args(command[1:])
        assert not [word for word in others if word.startswith("--bench")]
        flags, names = vars(known), known.bench
    names, config = [name for name in names if name in BUILT_IN], Config.load(flags, tmp_path, Source(None, b"", {}))
    assert [bench.name for bench in make_benchmarks(names, config, Ledger(print), offline=True)] == names


def test_each_config_file_loads(tmp_path):
    examples = [
        one.text
        for page in PAGES
        for one in blocks(page, "yaml")
        if re.search("^(benchmarks|sandbox):", one.text, re.M)
    ]
    assert len(examples) >= 5
    for text in examples:
        for config in load_variants({}, tmp_path, Source(str(tmp_path / "agentbench.yaml"), text.encode(), {})):
            names = list(config.options.benchmarks)
            assert len(make_benchmarks(names, config, Ledger(print), offline=True)) == len(names)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_and_the_files_that_a_page_names_exist(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings], anchor
    for name in re.findall(r"`(\w+/[\w/]+\.py)`", page.read_text()):
        assert (ROOT / name).exists() or (ROOT / "pytest_agentbench" / name).exists(), name
