"""How long a run takes against its ideal, when phones take as long to boot as the mean task takes.

The ideal is one boot, and then every worker busy with a task until all end together. The run is timed from its first
phone's start to its last phone's removal.
"""

import json
import random
import statistics
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

from pytest_agentbench.devices.phone import bundled_table
from tests.speed.measuring import PYTEST, environment
from tests.support.stand_in_phones import Cluster

WORKERS, BOOT_SECONDS = 4, 10.0
ROOMY, TIGHT = 4 * WORKERS, 2 * WORKERS  # places for phones
AGENT = """
import time

def solve(episode):
    time.sleep({seconds}[episode.attempt.task.removesuffix("_0")])
"""


def rows(folder, _):
    types = bundled_table("tasks.csv")
    few = [row["name"] for row in types[::4]]
    budgets = dict(zip(few, random.Random(0).sample(range(5, 34), len(few)), strict=True))
    steps = {row["name"]: int(row["optimal_steps"]) for row in types}
    for name in ("roomy", "tight", "real"):
        (folder / name).mkdir()
        (folder / name / "budgets.json").write_text(json.dumps(budgets))
    flag = "--bench-param=task_max_steps_path=budgets.json"
    with ThreadPoolExecutor() as side_by_side:  # they mostly sleep
        skewed = side_by_side.submit(timed_run, folder / "real", "first", steps, ROOMY)
        time.sleep(BOOT_SECONDS)  # or each would slow down the start of the other's workers
        for name, places in (("roomy", ROOMY), ("tight", TIGHT)):
            figures = timed_run(folder / name, "first", budgets, places, flag)
            yield f"Lengths of 5 to 33, as their budgets, room for {places}: s, against the ideal", *figures, 1.15
    work = f"AndroidWorld's {len(steps)} shortest solutions, by its budgets, room for {ROOMY}"
    yield f"{work}: s, against the ideal", *skewed.result(), 1.15
    again = timed_run(folder / "real", "second", steps, ROOMY)
    yield "The same, by that run's times: s, against the ideal", *again, 1.15


def timed_run(folder, name, lengths, places, *flags):
    """The seconds that it took, and the ideal."""
    seconds = {task: length * BOOT_SECONDS / statistics.mean(lengths.values()) for task, length in lengths.items()}
    (folder / "sleeper.py").write_text(AGENT.format(seconds=seconds))
    cluster = Cluster(folder / name, places=places, boot_seconds=BOOT_SECONDS)
    tasks = f"--bench-param=sample_ids={','.join(f'{task}_0' for task in seconds)}"
    command = [*PYTEST, *cluster.flags, *flags, tasks, f"-n{WORKERS}", "--bench-agent=sleeper.py:solve"]
    done = subprocess.run(command, cwd=folder, env=environment() | cluster.env, capture_output=True, text=True)
    assert f"{len(seconds)} passed in" in done.stdout, done.stdout + done.stderr
    times = [event["time"] for event in cluster.events()]
    return max(times) - min(times), BOOT_SECONDS + max(sum(seconds.values()) / WORKERS, *seconds.values())
