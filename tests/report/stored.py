"""Runs made up for the tests of reports, and `agentbench` called in this process."""

import contextlib
import io
import itertools
import random
import re
import signal

from pytest_agentbench.cli.main import main
from pytest_agentbench.core.folder import RunFolder
from pytest_agentbench.core.records import Flag, Plan, PlannedTask, Result, Usage, to_json
from pytest_agentbench.report.junit import junit_xml
from pytest_agentbench.report.runs import SuiteRun
from tests.support.project import Outcome
from tests.support.runs import OUTCOMES

HOSTILE = "</script><img src=x onerror=\"document.title='owned'\"><!--<script>"
QUIZ = """
    import os

    from pytest_agentbench import Benchmark, InfraError, Task, benchmark

    class Quiz(Benchmark):
        name = "quiz"

        def load(self):
            return [Task(id=f"q{number:02}") for number in range(20)]

    @benchmark(Quiz)
    def test_quiz(task, attempt):
        number = int(task.id[1:])
        attempt.details["where"] = os.getcwd()
        if task.id == os.environ.get("BROKEN"):
            raise InfraError("the device is gone")
        assert number < int(os.environ["KNOWN"]), "wrong answer"
"""
_started = itertools.count()


def made_run(outcomes, *, suite="quiz", setup=(), category=None, cluster=None, cost=None, first=0, **plan):
    """`outcomes` has a letter for each run of each task: Passed, Failed, Error, or `-` for not run."""
    tasks = [
        PlannedTask(f"t{n:03}", (category(n),) if category else (), cluster and cluster(n))
        for n in range(first, first + len(outcomes))
    ]
    results = [
        Result(suite, task.id, number, usage=cost and Usage(1, cost_usd=cost), **OUTCOMES[letter])
        for task, letters in zip(tasks, outcomes, strict=True)
        for number, letter in enumerate(letters, 1)
    ]
    made = Plan(
        suite=suite,
        test="test_quiz.py::test_quiz",
        tasks=tasks,
        available=len(tasks),
        runs=len(outcomes[0]),
        setup={"agent": "model", "model": "small", "variant": "plain", **dict(setup)},
        defining=["variant"],
        started=f"2026-01-01T00:00:00.{next(_started):06}+00:00",
        **plan,
    )
    return SuiteRun(made, {result.key: result for result in results})


def flagged_run(outcomes, **others):
    """As `made_run`, and `?` is a pass with the serious flag `hooks`."""
    flags = {"hooks": Flag("the patch hooks the tests", serious=True)}
    run = made_run([letters.replace("?", "P") for letters in outcomes], flags=flags, **others)
    for result, letter in zip(run.results.values(), "".join(outcomes), strict=True):
        result.flags = ("hooks",) * (letter == "?")
    return run


def write_junit(path, *runs):
    path.write_bytes(junit_xml(runs))
    return path


def write_folder(path, run, steps=lambda result: None):
    """A run folder, as a run leaves it. `steps(result)` gives an attempt's trajectory."""
    folder = RunFolder(path)
    folder.write_manifest({}, {run.plan.suite: run.plan})
    write_junit(folder.junit, run)
    for key, result in run.results.items():
        folder.write(key, "result.json", to_json(result).encode())
        if trajectory := steps(result):
            folder.write(key, "trajectory.json", to_json({"steps": trajectory}).encode())
    return folder


def shown(text, image, **extra):
    """A step that shows the agent an image."""
    parts = [{"type": "text", "text": text}, {"type": "image", "source": {"path": str(image)}}]
    return {"source": "user", "message": parts, "extra": extra}


def agentbench(*words):
    output, handler = io.StringIO(), signal.getsignal(signal.SIGTERM)
    try:
        with contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
            return Outcome(main([str(word) for word in words]), output.getvalue())
    finally:
        signal.signal(signal.SIGTERM, handler)


# Real models' names, each with a made-up chance of passing and a made-up cost of an attempt.
TWELVE = {
    "anthropic/claude-sonnet-4-5-20250929": (0.86, 0.031),
    "google/gemini-2.5-computer-use-preview-10-2025": (0.84, 0.012),
    "openai/computer-use-preview-2025-03-11": (0.7, 0.024),
    "Qwen/Qwen3-VL-235B-A22B-Instruct-FP8": (0.8, 0.0011),
    "Qwen/Qwen3-VL-235B-A22B-Thinking-FP8": (0.8, 0.0012),
    "Qwen/Qwen3-VL-30B-A3B-Instruct": (0.66, 0.00031),
    "Qwen/Qwen3-VL-8B-Instruct": (0.58, 0.0000415),
    "ByteDance-Seed/UI-TARS-1.5-7B": (0.6, 0.000045),
    "meta-llama/Llama-4-Maverick-17B-128E-Instruct-FP8": (0.42, 0.00052),
    "mistralai/Mistral-Small-3.2-24B-Instruct-2506": (0.38, 0.00019),
    "moonshotai/Kimi-VL-A3B-Thinking-2506": (0.5, 0.00021),
    "unsloth/gemma-3-27b-it-qat-GGUF:UD-Q4_K_XL": (0.3, 0),
}


def twelve_runs(tasks=60):
    """A run of each of those models, by the name that an experiment would give it."""
    runs = {}
    for model, (skill, cost) in TWELVE.items():
        chance = random.Random(model)
        outcomes = [
            "".join("P" if chance.random() < skill ** (0.3 + 1.4 * (n % 7) / 6) else "F" for _ in range(2))
            for n in range(tasks)
        ]
        run = made_run(outcomes, setup={"model": model}, category=lambda n: ("icons", "layout", "text")[n % 3])
        for result in run.results.values():
            result.usage, result.goal = Usage(1, cost_usd=cost), f"Open item {result.task[1:]} in the side bar."
            result.cause = "" if result.correct else chance.choice(["near miss", "near miss", "far miss", "unreadable"])
            result.steps = 1
        runs[re.sub("[/:]", "_", model)] = run
    return runs
