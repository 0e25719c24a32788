"""The commands of the tutorial and the guides run as they are written, and print what the pages show."""

import shutil

import PIL.Image
import pytest

from tests.manual.pages import DOCS, WALKTHROUGHS, blocks, follow, name_of, scripted_model
from tests.support.project import ROOT

NEED_MORE = {"android-bench.md", "cluster.md", "private-tasks.md"}  # than a model, for every command


@pytest.fixture
def reader(project):
    shutil.copytree(ROOT / "examples", project.path / "examples")
    project.write("pytest.ini", "[pytest]\nnorecursedirs = examples")  # a reader has them in the clone
    PIL.Image.new("RGB", (300, 200)).save(project.path / "login.png")
    return project


@pytest.mark.parametrize("page", WALKTHROUGHS, ids=name_of)
def test_a_page_does_what_it_says(reader, scripted, page):
    assert (follow(page, reader, scripted(scripted_model).url) > 0) == (page.name not in NEED_MORE)


@pytest.mark.docker
def test_the_harbor_guide(reader, docker):
    assert follow(DOCS / "guides/harbor.md", reader, "", [f"--bench-param=base_image={docker.image}"]) == 3


@pytest.mark.docker
def test_the_android_bench_guide(reader, docker):
    flags = f"--bench-param=base_image={docker.gradle_image}", "--bench-param=verifier_network=none"
    assert follow(DOCS / "guides/android-bench.md", reader, "", flags) == 2


@pytest.mark.parametrize(
    ("page", "problem"),
    [
        ("```sh\nagentbench params\n```", "Give this block a comment"),
        ("<!-- exit 1 -->\n```sh\nagentbench params\n```", "exit 0"),
        ("<!-- exit 0 -->\n```sh\nagentbench params\n```\n```text\nnot printed\n```", "fail_under"),
    ],
)
def test_a_page_that_is_wrong_is_caught(project, page, problem):
    with pytest.raises(AssertionError, match=problem):
        follow(project.write("page.md", page), project, "")


@pytest.mark.docker
def test_the_container_example(project, docker):
    (example,) = blocks(DOCS / "reference/python.md", "python")
    project.write(example.file, example.text.replace("python:3.12-slim", docker.image))
    run = project.pytest(example.file)
    assert (run.code, docker.containers()) == (0, []), run


@pytest.mark.parametrize(
    "args",
    [
        "--bench=osworld-g --bench-agent=examples/grounding_agent.py:locate",
        "--bench=osworld-g --bench-agent=examples/zoom_agent.py:locate",
        "--bench=androidworld --bench-agent=examples/phone_agent.py:TwoStepAgent --bench-param=max_steps=2",
    ],
)
def test_the_example_agents_are_scored(reader, scripted, args):
    run = reader.pytest(
        *args.split(), *scripted(scripted_model).flags, "--bench-demo", "--bench-param=limit=2", "--bench-out=run"
    )
    assert (reader.metrics()["scored"], "agent_crashed" in reader.metrics()["flags"]) == (2, False), run


def test_the_example_benchmark_is_scored(reader, scripted):
    run = reader.pytest("examples/test_arithmetic.py", *scripted(scripted_model).flags, "--bench-out=run")
    assert reader.metrics()["complete"], run


@pytest.mark.parametrize(
    ("flag", "message"),
    [("--bench-agent=centre", "clicked (960, 540)"), ("--bench-param=agent_profile=acme", "Model: 1 call")],
)
def test_the_agent_and_the_family_that_a_contributor_adds(project, scripted, flag, message):
    for name in ("pytest_agentbench", "suites", "fixtures"):
        shutil.copytree(ROOT / name, project.path / "clone" / name)
    for block in blocks(DOCS / "architecture/contributing.md"):
        project.write(f"clone/{block.file}", block.text)
    args = "--bench=osworld-g", "--bench-demo", "--bench-param=limit=1", *scripted(scripted_model).flags
    run = project.pytest(*args, flag, env={"PYTHONPATH": str(project.path / "clone")})
    assert message in run.text, run
