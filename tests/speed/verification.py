"""Android Bench's verification beside upstream's commands, on a Gradle project that is slow to compile.

It needs an engine and AGENTBENCH_TEST_GRADLE_IMAGE, which .ci/docker.sh provides. Each figure is taken once.
"""

import os
import shutil
import time

from pytest_agentbench.core.bundled import FIXTURES
from pytest_agentbench.runtime.containers import Spec
from tests.benchmarks.coding.android_bench import quick
from tests.support.benches import first_attempt

CLASSES, METHODS = 400, 40
METHOD = """    static Map<String, Long> m%d(List<Integer> all) {
        return all.stream().filter(n -> n > 0).map(n -> Clock.format(n)).collect(groupingBy(s -> s, counting()));
    }
"""
HEADER = "package player;\nimport java.util.*;\nimport static java.util.stream.Collectors.*;\n"


def write_task(tasks):
    """The practice task, with many classes that depend on the one to fix."""
    for name in ("player", "clock-hours"):
        shutil.copytree(FIXTURES / "android_bench/tasks" / name, tasks / name)
    body = "".join(METHOD % number for number in range(METHODS))
    files = {f"app/src/main/java/player/C{n}.java": f"{HEADER}class C{n} {{\n{body}}}\n" for n in range(CLASSES)}
    quick.lay(tasks / "player", files | {"gradle.properties": "org.gradle.jvmargs=-Xmx3g -XX:+UseSerialGC\n"})


def seconds(work):
    started = time.monotonic()
    return work(), time.monotonic() - started


def as_upstream(bench, image, task, patch):
    """Whether it passed, and how long its quickest round took to compile everything again and run five tests."""
    with bench.engine.start(Spec(image, entrypoint=())) as container:

        def run(command, **options):
            return container.run(["bash", "-c", command], timeout=3600, workdir=task.workdir, **options).ok

        assert run("git apply", stdin=patch + task.test_patch)
        assert run(f"{task.spec.commands.build[0]} -Dorg.gradle.workers.max=8")
        rounds = []
        while len(rounds) < 3 and not any(passed for passed, _ in rounds):
            rounds.append(seconds(lambda: run(f"{task.test_commands[0]} --rerun-tasks -Dorg.gradle.workers.max=4")))
        return rounds[-1][0], min(time for _, time in rounds)


def rows(folder, repeats):
    if not (base := os.environ.get("AGENTBENCH_TEST_GRADLE_IMAGE")):
        print("| Verification is left out: set AGENTBENCH_TEST_GRADLE_IMAGE | | | | |")
        return
    write_task(folder / "tasks")
    with quick.benchmark(folder, *quick.params(base)) as bench, first_attempt(bench, folder) as attempt:
        trial, task = bench.new_trial(bench.tasks[0], attempt), bench.tasks[0]
        image, wrong = attempt.details["images"]["task"], task.golden_patch.replace(b">= 3600", b">= 9600")
        for name, patch, passes, target in (("failing", wrong, False, 0.5), ("passing", task.golden_patch, True, 1)):
            verdict, ours = seconds(lambda patch=patch: trial.verify(patch))
            (passed, compiling), theirs = seconds(lambda patch=patch: as_upstream(bench, image, task, patch))
            assert verdict.passed == passed == passes, verdict
            yield f"Verifying a {name} patch, s; upstream's commands", ours, theirs, target
            yield "Upstream's quickest round, which compiles everything, s", compiling, None, None
        _, checking = seconds(lambda: trial.stages.verify_reference("solved", "oracle"))
        yield "The solution check, once for a task, s", checking, None, None
        bench.release([task], [])
