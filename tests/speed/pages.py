"""`load`, and writing both pages and opening them in Chromium, at 100,000 attempts against 10,000."""

import random
import sys
from functools import partial

from tests.report.chromium import launched
from tests.report.stored import made_run, write_folder, write_junit
from tests.speed.measuring import measured, medians

SIZES = (10_000, 100_000)
RANKED_RUNS = 10
MOST_GROWTH = 12  # for ten times the attempts
LOAD = "import sys, pytest_agentbench; print(len(pytest_agentbench.load(sys.argv[1]).attempts), 'rows')"
agentbench = partial(measured, sys.executable, "-m", "pytest_agentbench.cli")


def large_run(attempts, seed=0):
    chance = random.Random(seed)
    outcomes = ["".join(chance.choices("PF", k=2)) for _ in range(attempts // 2)]
    run = made_run(outcomes, category=lambda n: "abcde"[n % 5], cost=0.001 * (1 + seed), setup={"model": f"m{seed}"})
    for result in run.results.values():
        result.seconds, result.steps, result.goal = (
            round(chance.random(), 3),
            1,
            f"Open item {result.task} of the list.",
        )
    return run


def conversation(result):
    reply = f"I see it near the top. said-{result.task}-{result.attempt}"
    return [{"source": "user", "message": result.goal}, {"source": "agent", "message": reply}]


def in_chromium(browser, path, ready, search=None):
    """The page's CPU time until `ready` is drawn, its memory then, and the CPU time of a first search."""
    page = browser.new_page()
    page.set_default_timeout(600_000)
    session = page.context.new_cdp_session(page)
    session.send("Performance.enable", {"timeDomain": "threadTicks"})

    def metric(name):
        return next(one["value"] for one in session.send("Performance.getMetrics")["metrics"] if one["name"] == name)

    page.goto(path.as_uri())
    page.wait_for_selector(ready)
    figures = {"cpu_s": metric("TaskDuration")}
    session.send("HeapProfiler.collectGarbage")
    figures["heap_mib"] = metric("JSHeapUsedSize") / 2**20
    if search:
        before = metric("TaskDuration")
        page.get_by_label("Search").fill(search)
        page.wait_for_selector(f".timeline:has-text('{search}')")
        figures["search_s"] = metric("TaskDuration") - before
    page.close()
    return figures


def figures_at(attempts, folder, browser, repeats):
    run, board = write_folder(folder / "run", large_run(attempts), conversation).path, folder / "board"
    files = [write_junit(folder / f"{n}.xml", large_run(attempts // RANKED_RUNS, n)) for n in range(RANKED_RUNS)]
    return medians(
        repeats,
        load=partial(measured, sys.executable, "-c", LOAD, run, says=f"{attempts} rows"),
        report=partial(agentbench, "report", run, "--out", run, says=f"/{attempts}"),
        opened=partial(in_chromium, browser, run / "report.html", ".timeline", "said-t4321-2"),
        compare=partial(agentbench, "compare", *files, "--out", board, says="frontier"),
        ranked=partial(in_chromium, browser, board / "leaderboard.html", ".tasks a"),
    )


def rows(folder, repeats):
    with launched() as browser:
        small, large = (figures_at(attempts, folder / str(attempts), browser, repeats) for attempts in SIZES)
    for work, command, figure in (
        ("`load`: CPU s", "load", "cpu_s"),
        ("`load`: peak MiB", "load", "peak_rss_mib"),
        ("Write report.html: CPU s", "report", "cpu_s"),
        ("Write report.html: peak MiB", "report", "peak_rss_mib"),
        ("Open report.html: CPU s", "opened", "cpu_s"),
        ("Open report.html: MiB of script heap", "opened", "heap_mib"),
        ("Search every reply in it: CPU s", "opened", "search_s"),
        ("Write the leaderboard of 10 runs: CPU s", "compare", "cpu_s"),
        ("Write the leaderboard of 10 runs: peak MiB", "compare", "peak_rss_mib"),
        ("Open leaderboard.html: CPU s", "ranked", "cpu_s"),
        ("Open leaderboard.html: MiB of script heap", "ranked", "heap_mib"),
    ):
        yield f"{work}, 100,000 attempts against 10,000", large[command][figure], small[command][figure], MOST_GROWTH
