import json
import re
import shutil

import pytest

from pytest_agentbench.benchmarks.grounding.datasets import PRACTICE, read_dataset
from pytest_agentbench.profiles.schema import Resize, smart_resize
from tests.support.project import ROOT
from tests.support.servers import Answer, chat, error

TASKS = read_dataset(PRACTICE, "refined").tasks


def pointing_in(extent):
    def script(request):
        task = next((task for task in TASKS if json.dumps(task.instruction).encode() in request.body), None)
        if task is None:
            return chat("Red." if b"image_url" in request.body else "None.")
        (x, y), size = task.target.inner_point(), task.screenshot.size
        return chat(f"click(x={x / size[0] * extent(size)[0]:.3f}, y={y / size[1] * extent(size)[1]:.3f})")

    return script


def doctor(project, server, *more):
    return project.agentbench("doctor", "osworld-g", "--demo", *server.flags, *more)


RELEASED = {"base", "gpt", "qwen3vl", "gemini3", "glm", "internvl3.5", "kimik25", "scalecua"}


@pytest.mark.parametrize(
    ("extent", "space", "profiles"),
    [
        (lambda size: size, "pixels", "base"),
        (lambda _: (1000, 1000), "thousandths of the image", "gpt, qwen3vl, gemini3, glm"),
        (lambda _: (1, 1), "fractions of the image", "internvl3.5, kimik25"),
        (lambda size: smart_resize(size, Resize()), "resized pixels", "scalecua"),
    ],
    ids=["pixels", "thousandths", "fractions", "resized"],
)
def test_names_the_coordinate_space(project, scripted, extent, space, profiles):
    run = doctor(project, scripted(pointing_in(extent)))
    listed = re.search(rf"coordinates: {space} \(6 of 6 hit\); profiles that fit: ((?:\S+, )*[\w.]*\w)", run.text)[1]
    assert [name for name in listed.split(", ") if name in RELEASED] == profiles.split(", ")
    assert "named the colour" in run.text
    assert run.code == (0 if space == "pixels" else 1), run


def test_model_that_cannot_point(project, scripted):
    doctor(project, scripted(lambda _: chat("Hello."))).refused("no coordinate space fits", "'Hello.'", code=[1])


def test_refused_key_costs_one_call(project, scripted):
    server = scripted(lambda _: Answer({"error": {"message": "no"}}, 401))
    doctor(project, server).refused("FAIL  endpoint", "Check MODEL_API_KEY", "skip  coordinates", code=[1])
    assert len(server.requests) == 1


def test_model_without_vision(project, scripted):
    server = scripted(lambda request: Answer(b"text only", 400) if b"image_url" in request.body else chat("None."))
    doctor(project, server).refused("FAIL  image input", "Choose a model that takes images", code=[1])


def test_each_failure_has_its_remedy_and_nothing_is_downloaded(project):
    run = project.agentbench("doctor", "--data=data", env={"DOCKER_HOST": f"unix://{project.path}/none.sock"})
    run.refused("FAIL  model", "MODEL_NAME", "agentbench download osworld-g", "Install and start Docker", code=[1])
    assert not (project.path / "data").exists()


@pytest.mark.parametrize(
    ("arguments", "sent"),
    [
        (["osworld-g", "--param=agent_profile=qwen3vl"], b"computer_use"),
        (["androidworld"], b"mobile_use"),
        (["android-bench"], b'"tools"'),
        (["harbor"], b'"tools"'),
    ],
)
def test_it_sends_the_request_that_the_run_will_send(project, scripted, arguments, sent):
    server = scripted(lambda request: error(400, "Not this one.") if sent in request.body else chat("Red."))
    run = project.agentbench("doctor", *arguments, "--demo", *server.flags, "--model-param=seed=7")
    run.refused("ok    image input", "FAIL  a run's request", "Not this one.", code=[1])
    assert server.requests[-1].json["seed"] == 7


@pytest.mark.parametrize("name", ["arithmetic", "test_arithmetic.py"])
def test_the_commands_see_a_users_own_benchmark(project, scripted, name):
    shutil.copy(ROOT / "examples/test_arithmetic.py", project.path)
    run = project.agentbench("doctor", name, *scripted(lambda _: chat("Red.")).flags)
    assert (run.code, "8 tasks selected" in run.text) == (0, True), run
    assert "arithmetic: 8 tasks ready" in project.agentbench("download", name).text
    project.agentbench("doctor", "arithmetik").refused("Did you mean 'arithmetic'?")


def test_a_users_own_benchmark_needs_no_vision(project, scripted):
    shutil.copy(ROOT / "examples/test_arithmetic.py", project.path)
    server = scripted(lambda request: Answer(b"text only", 400) if b"image_url" in request.body else chat("None."))
    run = project.agentbench("doctor", "arithmetic", *server.flags)
    assert "note  image input: this matters only if your benchmark sends images." in run.text, run
    assert (run.code, "All checks passed." in run.text) == (0, True), run


@pytest.mark.parametrize(
    ("body", "line", "code"),
    [
        ("return {}", "ok    tasks: none has to be left out", 0),
        ("return {'17-plus-25': 'its file is gone'}", "ok    tasks: a run leaves out 17-plus-25", 0),
        ("raise SetupError('No task can be run.')", "FAIL  tasks: No task can be run.", 1),
    ],
    ids=["none", "one", "refused"],
)
def test_it_names_the_tasks_that_a_run_leaves_out(project, scripted, body, line, code):
    project.write(
        "test_sums.py",
        f"""
        from pytest_agentbench import Benchmark, SetupError, Task, benchmark

        class Sums(Benchmark):
            name = "sums"

            def load(self):
                return [Task(id="17-plus-25"), Task(id="48-plus-76")]

            @property
            def left_out(self):
                {body}

        @benchmark(Sums)
        def test_sums(task):
            pass
        """,
    )
    run = project.agentbench("doctor", "sums", *scripted(lambda _: chat("Red.")).flags)
    assert (run.code, line in run.text) == (code, True), run
