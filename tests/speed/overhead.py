"""What the plugin costs a pytest run that does not use it, and what a very large report costs."""

import random
import resource
import subprocess
import sys
from functools import partial

from pytest_agentbench.core.records import Usage
from pytest_agentbench.report.junit import junit_xml
from tests.speed.installing import DEPENDENCIES_PLUGINS, python_with_us, python_without_us
from tests.speed.measuring import environment, measured, medians
from tests.support.runs import made_up_run

RUNS_PER_REPEAT = 20
PARSE = """
import sys, time
from xml.etree import ElementTree
started = time.process_time()
ElementTree.parse(sys.argv[1])
print(time.process_time() - started)
"""


def unused_rows(folder, repeats):
    """On a run of one trivial test, where a fixed cost shows most. The package is installed from a wheel."""
    (folder / "test_one.py").write_text("def test_one(): pass\n")
    pythons = {
        "installed": python_with_us(folder / "installed"),
        "absent": python_without_us(folder / "absent"),
        "bare": python_without_us(folder / "bare", lambda name: not name.startswith(DEPENDENCIES_PLUGINS)),
    }

    def cpu(python):
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        subprocess.run(
            [python, "-m", "pytest", "test_one.py"], cwd=folder, env=environment(), check=True, capture_output=True
        )
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        return {"cpu_s": after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime}

    found = medians(repeats * RUNS_PER_REPEAT, **{name: partial(cpu, python) for name, python in pythons.items()})
    installed = found["installed"]["cpu_s"]
    yield "Unused: CPU s, against the same environment without it", installed, found["absent"]["cpu_s"], 1.05
    yield "Unused: CPU s, against one without its dependencies' plugins too", installed, found["bare"]["cpu_s"], None


def report_rows(folder, repeats):
    for tasks, runs in ((10_000, 10), (100_000, 1)):
        (junit := folder / f"{tasks}.xml").write_bytes(junit_xml([large_run(tasks, runs)]))
        found = medians(
            repeats,
            parse=lambda junit=junit: {"cpu_s": float(subprocess.check_output([sys.executable, "-c", PARSE, junit]))},
            report=lambda junit=junit: measured(
                sys.executable, "-m", "pytest_agentbench.cli", "report", junit, says="/100000"
            ),
        )
        size = f"Report, {tasks:,} tasks x {runs}"
        yield f"{size}: CPU s, against parsing the XML", found["report"]["cpu_s"], found["parse"]["cpu_s"], 10
        yield f"{size}: peak MiB", found["report"]["peak_rss_mib"], None, 500


def large_run(tasks, runs):
    chance = random.Random(0)
    outcomes = {f"task-{index}": "".join(chance.choices("PF", k=runs)) for index in range(tasks)}
    run = made_up_run(outcomes, {task: chance.sample("abcde", 2) for task in outcomes})
    for result in run.results.values():
        result.seconds, result.usage = round(chance.random(), 3), Usage(1, 2000, 30, None, 0.0053)
    return run
