"""The manual's commands run, or at least parse where they need an emulator, a download or another machine."""

import argparse
import contextlib
import io
import re
import shlex
import shutil

import PIL.Image
import pytest

from pytest_agentbench.benchmarks.base import BUILT_IN
from pytest_agentbench.benchmarks.grounding.datasets import PRACTICE
from pytest_agentbench.cli import main
from pytest_agentbench.cli.common import make_benchmarks
from pytest_agentbench.core.config import Config, Source
from pytest_agentbench.core.flags import FLAGS
from pytest_agentbench.core.ledger import Ledger
from tests.benchmarks.coding.harbor.support import write_task
from tests.support.project import ROOT
from tests.support.servers import chat
from tests.support.slow import IN_FULL

PAGES = {path.name: path for path in [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]}
MANUAL = "\n".join(path.read_text() for path in PAGES.values())


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page].read_text(), re.DOTALL | re.MULTILINE)


def files(page):
    """The Python examples, each of which names its file in its first line."""
    return [(source.split()[1], source) for source in blocks(page, "python")]


def commands(page):
    return commands_in("".join(blocks(page, "sh")))


def commands_in(script):
    lines = script.replace("\\\n", " ").replace(" && ", "\n").splitlines()
    words = [shlex.split(line.removeprefix(".venv/bin/"), comments=True) for line in lines]
    return [command for command in words if command[:1] in (["pytest"], ["agentbench"])]


def needs_only_a_model(command):
    others = {"androidworld", "android-bench", "harbor", "--tx", "import"} & set(command)
    return not others or ("--bench-demo" in command and others == {"androidworld"})


@pytest.mark.parametrize("command", [c for page in PAGES for c in commands(page)], ids=shlex.join)
def test_command_has_valid_options_and_parameters(command, tmp_path):
    if command[0] == "agentbench":
        flags = vars(main.parse(command[1:]))
        names = [word for word in command if word in BUILT_IN]
    else:
        parser = argparse.ArgumentParser(allow_abbrev=False)
        parser.add_argument("--bench", action="append", default=[])
        for name, attributes in FLAGS.items():
            parser.add_argument(f"--bench-{name}", dest=name.replace("-", "_"), **attributes)
        known, others = parser.parse_known_args(command[1:])
        assert not [word for word in others if word.startswith("--bench")]
        flags, names = vars(known), known.bench
    config = Config.load(flags, tmp_path, Source(None, b"", {}))
    assert [bench.name for bench in make_benchmarks(names, config, Ledger(print), offline=True)] == names


@pytest.fixture
def reader(project, scripted):
    """A project with the examples, a model, and the practice set standing in for the download."""
    shutil.copytree(ROOT / "examples", project.path / "examples")
    shutil.copytree(PRACTICE, f"{project.env['XDG_CACHE_HOME']}/agentbench/osworld_g")
    project.env |= {"MODEL_NAME": "scripted", "MODEL_BASE_URL": scripted(lambda _: chat("click(50, 72)")).url}
    return project


def run_all(project, page):
    for program, *args in filter(needs_only_a_model, commands(page)):
        is_phone_demo = "androidworld" in args
        if is_phone_demo and "-k" not in args and not IN_FULL:  # the tutorial's test runs every task
            args.append("--bench-param=limit=4")
        run = getattr(project, program)(*args, env={"MODEL_NAME": ""} if is_phone_demo else None)
        assert run.code in ((0,) if is_phone_demo else (0, 1)), (args, run)
        assert "INCOMPLETE" not in run.text, (args, run)
        assert re.search(r"pass@1|pass_at_1|coordinates|tasks ready|sample_ids|idle_timeout", run.text), (args, run)


@pytest.mark.parametrize(
    "page",
    ["README.md", "osworld-g.md", "androidworld.md", "configuration.md", "parameters.md", "runs.md", "extending.md"],
)
def test_commands_run(reader, page):
    reader.starts_cold = IN_FULL
    for name, source in files(page) if page == "androidworld.md" else ():
        reader.write(name, source)
    run_all(reader, page)


def test_report_commands_run(reader):
    reader.pytest("--bench=osworld-g", "--bench-param=limit=3")
    (latest,) = (reader.path / ".agentbench/runs").iterdir()
    for name in ("RUN", "A", "B", "C", "shard-1", "shard-2", "shard-3", "shards/1"):
        shutil.copytree(latest, reader.path / name)
    run_all(reader, "reports.md")


def test_the_tutorial_prints_what_it_shows(reader):
    for name, source in files("tutorial.md"):
        reader.write(name, source)
    steps = re.findall(r"^```sh\n(.*?)^```\n\n(?:```text\n(.*?)^```)?", PAGES["tutorial.md"].read_text(), re.S | re.M)
    assert len(steps) == 6
    for script, shown in steps:
        for program, *args in commands_in(script):
            run = getattr(reader, program)(*args, env=None if "export MODEL_NAME" in script else {"MODEL_NAME": ""})
            assert run.code in (0, 1), run
            assert "INCOMPLETE" not in run.text, run
            assert re.search("pass@1|coordinates", run.text), run
            assert [line for line in shown.splitlines() if line not in run.text] == [], run


def test_suites_of_the_extending_page(reader):
    for name, source in files("extending.md"):
        if name != "conftest.py":
            reader.write(name, source)
    PIL.Image.new("RGB", (300, 200)).save(reader.path / "login.png")
    run = reader.pytest("--bench=capitals", "--bench=our-app", "--bench-out=run", "--ignore=examples")
    assert [reader.metrics(name)["scored"] for name in ("capitals", "our-app")] == [2, 1], run


def test_fixtures_and_hooks_of_the_extending_page(project, scripted):
    project.write("conftest.py", "\n".join(source for name, source in files("extending.md") if name == "conftest.py"))
    server = scripted(lambda _: chat("click(50, 72)"))
    run = project.pytest("--bench=osworld-g", "--bench-demo", "-k", "mail-0", env={"CANDIDATE_URL": server.url})
    assert [(sent.json["model"], b"NEW EMAIL" in sent.body) for sent in server.requests] == [("candidate", True)], run
    assert (project.path / "scores.csv").read_text() == "mail-0,PASSED,1.0\n"


@pytest.mark.docker
def test_the_container_example(project, docker):
    ((name, source),) = files("containers.md")
    project.write(name, source.replace("python:3.12-slim", docker.image))
    run = project.pytest(name)
    assert (run.code, docker.containers()) == (0, []), run


@pytest.fixture
def contributor(project):
    """The project's commands use a copy of the package, with the files that the architecture page adds."""
    for name in ("pytest_agentbench", "suites", "fixtures"):
        shutil.copytree(ROOT / name, project.path / "clone" / name)
    families = [(source.split()[1], source) for source in blocks("architecture.md", "yaml")]
    for name, source in [*files("architecture.md"), *families]:
        project.write(f"clone/{name}", source)
    project.env["PYTHONPATH"] = str(project.path / "clone")
    return project


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("--bench=osworld-g --bench-agent=centre", "clicked (960, 540)"),
        ("--bench=androidworld --bench-agent=quitter", "infeasible"),
        ("--bench=osworld-g --bench-param=agent_profile=acme", "clicked (480, 270)"),
    ],
)
def test_agents_and_family_of_the_architecture_page(contributor, scripted, args, message):
    model = scripted(lambda _: chat("click(250, 250)")).flags if "acme" in args else ()
    run = contributor.pytest(*args.split(), *model, "--bench-demo", "--bench-param=limit=1")
    assert message in run.text, run


@pytest.mark.docker
def test_coding_agent_and_back_end_of_the_architecture_page(contributor, docker, scripted):
    write_task(contributor.path / "tasks/one", 'network_mode = "no-network"', image=docker.image)
    flags = [*scripted(lambda _: chat("touch done")).flags, "--bench-agent=one-shot"]
    flags += [f"--bench-sandbox={ROOT / 'examples/docker_command.py'}:DockerCommand"]
    run = contributor.pytest("--bench=harbor", "--bench-param=tasks_dir=tasks", *flags)
    assert (run.code, "1 passed" in run.text) == (0, True), run


def test_config_examples(tmp_path):
    examples = [text for page in PAGES for text in blocks(page, "yaml") if re.search("^benchmarks:", text, re.M)]
    assert len(examples) >= 2
    for text in examples:
        config = Config.load({}, tmp_path, Source(str(tmp_path / "agentbench.yaml"), text.encode(), {}))
        assert make_benchmarks(list(config.options.benchmarks), config, Ledger(print), offline=True)


def test_every_flag_is_documented():
    assert [flag for flag in FLAGS if not re.search(rf"[`\s]--bench-{flag}\b", MANUAL)] == []


def parameters_page():
    """Its introduction, and then the command's tables."""
    with contextlib.redirect_stdout(io.StringIO()) as tables:
        for names in ((), sorted(BUILT_IN, key=BUILT_IN.get)):
            print()
            args = main.parse(["params", *names, "--markdown"])
            args.run(args)
    return PAGES["parameters.md"].read_text().partition("\n## ")[0] + tables.getvalue()


def test_the_parameters_page_is_what_the_command_prints():
    page = parameters_page()
    assert re.findall(r"^\| `(\w+)`.*\|  \|$", page, re.MULTILINE) == [], "Describe each in a string after its field."
    assert PAGES["parameters.md"].read_text() == page, "Run: python -m tests.test_docs"


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", PAGES[page].read_text()):
        path = PAGES[page].parent / target if target else PAGES[page]
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings], anchor


if __name__ == "__main__":
    PAGES["parameters.md"].write_text(parameters_page())
