"""What the plugin costs a pytest run that does not use it, and what a very large report costs."""

import random
import resource
import statistics
import subprocess
import sys

from pytest_agentbench.records import Usage
from pytest_agentbench.report.junit import junit_xml
from tests.speed.measuring import PYTEST, environment, measured, medians
from tests.support.runs import made_up_run

PAIRS_PER_REPEAT = 20
PARSE = """
import sys, time
from xml.etree import ElementTree
started = time.process_time()
ElementTree.parse(sys.argv[1])
print(time.process_time() - started)
"""


def unused_rows(folder, repeats):
    """On a run of one trivial test, where a fixed cost shows most."""
    (folder / "test_one.py").write_text("def test_one(): pass\n")

    def cpu(*options):
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        subprocess.run(
            [*PYTEST, "test_one.py", *options], cwd=folder, env=environment(), check=True, capture_output=True
        )
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime

    pairs = [(cpu(), cpu("-pno:agentbench")) for _ in range(repeats * PAIRS_PER_REPEAT)]
    yield "Unused: CPU s, against `-p no:agentbench`", *map(statistics.median, zip(*pairs, strict=True)), 1.05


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
