"""A run while it goes: its page, the terminal's bar, the log's lines, and what keeping them current costs."""

import contextlib
import os
import pty
import re
import termios
import threading
from collections import Counter

import pytest

from pytest_agentbench.core.activity import Activity
from pytest_agentbench.core.attempt import Attempt
from pytest_agentbench.core.ledger import Ledger
from pytest_agentbench.core.records import Usage
from pytest_agentbench.plugin.bar import drawn
from pytest_agentbench.plugin.progress import Progress, Watched
from pytest_agentbench.report.html import attempts as attempts_shown
from pytest_agentbench.report.html import live, pages
from pytest_agentbench.report.html.live import LiveReport
from pytest_agentbench.report.writing import seal_and_report
from tests.plugin.conftest import own as own
from tests.plugin.test_spending_less import ASK, TASKS, knowing
from tests.report.chromium import browser as browser
from tests.report.chromium import visit as visit
from tests.report.stored import HOSTILE, agentbench, made_run
from tests.support.project import HURRY, wait_for
from tests.support.servers import chat, error

QUICK = """
from pytest_agentbench.plugin import progress
from pytest_agentbench.report.html import live

live.REFRESH_SECONDS = progress.TICK_SECONDS = 0.2
"""
# It takes two steps at each task, and goes on when the test lets it.
GATED_AGENT = """
import pathlib, time
from pytest_agentbench.benchmarks.androidworld import Action

def solve(episode):
    for _ in range(2):
        episode.screenshot()
        gate = pathlib.Path(f"{episode.attempt.task}-{episode.step}")
        episode.act(Action("click", x=270, y=600), reply=f"Reached {gate}.")
        while not gate.exists():
            time.sleep(0.02)
"""
ASKING_SUITE = """
from pytest_agentbench import Benchmark, Task, benchmark

class Asking(Benchmark):
    name = "asking"

    def load(self):
        return [Task(id=name) for name in "abcd"]

@benchmark(Asking)
def test_asking(task, attempt, model):
    assert model.ask(attempt, f"<{task.id}>") == "yes"
"""
FIRST, SECOND = "CameraSnap_0", "ClockStartStopwatch_0"


@pytest.fixture
def opened(tmp_path):
    """`opened(tasks)` starts a run in this process. It gives what the bar watches, and the run's attempts to begin."""
    with contextlib.ExitStack() as stack:

        def open_run(tasks, label=""):
            plan, ledger = made_run("-" * tasks).plan, Ledger(lambda text: None)
            stack.callback(ledger.close)
            ledger.open([plan], tmp_path / f"{label}{tasks}", tmp_path)
            activity = Activity(ledger.state, set(plan.attempts()))
            ledger.listeners.append(activity.note)
            return Watched(label, ledger, activity), (Attempt(key, ledger.run, {}) for key in plan.attempts())

        yield open_run


@pytest.fixture
def expect():
    return pytest.importorskip("playwright.sync_api", reason="browser: Playwright is not installed").expect


def unstyled(text):
    return re.sub(r"\x1b\[[\d;]*m", "", text)


@pytest.mark.browser
def test_the_page_follows_a_run_to_its_end_and_keeps_the_readers_place(project, visit, expect):
    project.write("conftest.py", QUICK)
    project.write("mine.py", GATED_AGENT)
    flags = "--bench=androidworld", "--bench-demo", "--bench-agent=mine.py:solve", "--bench-out=run"
    running = project.start(*flags, f"-k{FIRST} or {SECOND}")
    wait_for((project.path / "run/report-files/now.js").exists)
    page = visit(project.path / "run/report.html", f"androidworld-practice={FIRST}")
    for step in (1, 2):
        expect(page.locator(".words")).to_contain_text(f"Reached {FIRST}-{step}.")
        expect(page.locator(".works li")).to_have_text(re.compile(f"{FIRST}.* step {step} . working"))
        expect(page.locator("figcaption")).to_have_text("click (270, 600)")
        expect(page.locator("figure image")).to_be_visible()
        project.write(f"{FIRST}-{step}", "")
    expect(page.locator(".done")).to_contain_text("0 passed, 1 unsolved")
    expect(page.locator(".position")).to_have_text("Step 2 of 2")

    page.get_by_role("button", name="Back").click()
    page.get_by_label("Search").fill("photo")
    page.evaluate("scrollTo(0, 420)")

    def place():
        expect(page.locator(".words")).to_contain_text(f"Reached {FIRST}-1.")
        expect(page.get_by_label("Search")).to_be_focused()
        expect(page.locator(".list .name")).to_have_text([FIRST])
        return page.locator(".panes").bounding_box()["y"]

    before = pytest.approx(place(), abs=1)  # a page scrolls by whole pixels
    project.write(f"{SECOND}-1", "")
    expect(page.locator(".works li")).to_have_text(re.compile(f"{SECOND}.* step 2"))
    assert place() == before
    project.write(f"{SECOND}-2", "")
    expect(page.locator(".headline")).to_contain_text("pass@1 0.0%")
    assert place() == before
    assert "\x1b" not in running.wait().text
    assert [file.name for file in project.path.glob("run/report-files/*")] == ["now.js"]
    visit.may_miss_files = True


@pytest.mark.browser
def test_a_killed_runs_page_has_its_results_and_says_how_to_go_on(opened, visit, expect, monkeypatch):
    monkeypatch.setattr(live, "SHEET", 2)
    monkeypatch.setattr(live, "SILENCE_SECONDS", -1)
    (_, ledger, activity), attempts = opened(7)
    ledger.keep_resume_command(f"pytest {HOSTILE}")
    (live_page := LiveReport(ledger, activity)).write_page()
    for attempt in (next(attempts) for _ in range(5)):
        attempt.trajectory.user(f"Do {attempt.task}. {HOSTILE}")
        attempt.finish(None)
        live_page.refresh()
    page = visit(ledger.folder.path / "report.html", "quiz=t004")
    expect(page.locator(".done")).to_contain_text("5/7 done: 5 passed")
    expect(page.locator(".goal")).to_have_text(f"Do t004. {HOSTILE}")
    expect(page.locator(".banner .command")).to_be_visible()
    expect(page.locator(".banner .command")).to_have_text(f"pytest {HOSTILE}")
    agentbench("report", ledger.folder.path, "--out", ledger.folder.path)
    expect(page.locator(".problem")).to_contain_text("The run was killed")
    expect(page.locator(".goal")).to_contain_text("Do t004.")
    visit.may_miss_files = True


@pytest.mark.browser
def test_a_running_attempts_link_keeps_its_focus_and_its_click_through_refreshes(opened, visit, expect):
    (_, ledger, activity), attempts = opened(5)
    (live_page := LiveReport(ledger, activity)).write_page()
    first, second, third = (next(attempts) for _ in range(3))
    live_page.refresh()
    page = visit(ledger.folder.path / "report.html")
    link = page.locator(".works").get_by_role("button", name="t002")
    link.focus()
    first.finish(None)
    live_page.refresh()
    expect(page.locator(".works button")).to_have_text(["t001", "t002"])
    expect(link).to_be_focused()

    link.hover()
    page.mouse.down()
    second.finish(None)  # which would move the link from under the pointer
    live_page.refresh()
    page.wait_for_timeout(2500)  # the page looks for news each second; a slow machine can only make this easier to pass
    page.mouse.up()
    expect(page.locator("h3")).to_contain_text(third.task)
    expect(page.locator(".works button")).to_have_text(["t002"])


@pytest.mark.browser
@pytest.mark.parametrize("scrolled", [60, 700])
def test_the_rows_and_the_scrolling_are_kept_when_the_run_ends(opened, visit, expect, scrolled):
    (_, ledger, activity), attempts = opened(320)
    (live_page := LiveReport(ledger, activity)).write_page()
    for attempt in attempts:
        attempt.finish("agent")
    live_page.refresh()
    page = visit(ledger.folder.path / "report.html")
    for _ in range(2):
        page.get_by_role("button", name="Later").click()
    page.get_by_label("Attempts").evaluate("box => { box.scrollTop = 500 }")
    page.evaluate(f"scrollTo(0, {scrolled})")

    def place():
        expect(page.locator(".pager")).to_contain_text("201–300 of 320")
        expect(page.get_by_label("Attempts")).to_have_js_property("scrollTop", 500)
        return page.locator("h1" if scrolled < 100 else ".panes").bounding_box()["y"]

    before = place()
    visit.may_miss_files = True
    seal_and_report(ledger)
    expect(page.locator(".headline")).to_contain_text("pass@1 0.0%")
    assert place() == pytest.approx(before, abs=1)


@pytest.mark.browser
def test_the_page_of_an_incomplete_run_follows_its_resume(project, visit, expect):
    project.write("conftest.py", QUICK)
    project.write("mine.py", GATED_AGENT)
    for step in (1, 2):
        project.write(f"{FIRST}-{step}", "")
    flags = "--bench=androidworld", "--bench-demo", "--bench-agent=mine.py:solve", "--bench-out=run"
    flags += (f"--bench-param=sample_ids={FIRST},{SECOND}",)
    project.pytest(*flags, "-x")
    page = visit(project.path / "run/report.html", f"androidworld-practice={FIRST}&step=2")
    expect(page.locator(".score")).to_have_text("Incomplete")
    running = project.start(*flags, "--bench-resume")
    expect(page.locator(".works")).to_contain_text(SECOND)
    expect(page.locator(".words")).to_contain_text(f"Reached {FIRST}-2.")
    for step in (1, 2):
        project.write(f"{SECOND}-{step}", "")
    expect(page.locator(".score:not(.incomplete)")).to_have_text("0.0%")
    expect(page.locator(".words")).to_contain_text(f"Reached {FIRST}-2.")
    running.wait()
    visit.may_miss_files = True


@pytest.mark.browser
def test_the_leaderboard_follows_an_experiment_and_its_resume(project, scripted, visit, expect):
    may_answer = threading.Event()

    def answer(request):
        if request.json["model"] == "dead":
            return error(401, "This key is revoked.")
        if request.json["model"].startswith("slow") and b"<d>" in request.body:
            may_answer.wait(240)
        return chat("no" if b"<a>" in request.body else "yes") | {"model": request.json["model"]}

    def start(*models, resume=()):
        may_answer.clear()
        flags = f"--bench-base-url={server.url}", *(f"--bench-model={name}" for name in models)
        return project.start("--bench=asking", "--bench-out=run", *flags, *resume)

    def row(name):
        return page.locator(".ranking tr", has=page.get_by_role("link", name=name, exact=True))

    project.write("conftest.py", QUICK)
    project.write("test_asking.py", ASKING_SUITE)
    server = scripted(answer)
    running = start("slow", "dead")
    wait_for((project.path / "run/leaderboard.html").exists)
    page = visit(project.path / "run/leaderboard.html")
    expect(row("slow").locator("td")).to_contain_text(["slow", "running", "3/4 done: 2 passed", "66.7%"])
    expect(row("dead")).to_contain_text(re.compile("stopped.*This key is revoked"))
    may_answer.set()
    expect(row("slow").locator(".result")).to_have_text("75.0%")
    expect(row("dead").locator(".problem").first).to_contain_text("This key is revoked")
    expect(row("dead").locator(".command")).to_contain_text("--bench-model=dead --bench-out=run --bench-resume")
    running.wait()

    running = start("slow", "slower", resume=["--bench-resume"])
    expect(row("slower")).to_contain_text("3/4 done")
    expect(page.locator(".variants .badge")).to_have_text(["finished", "running", "stored"])
    may_answer.set()
    expect(page.locator(".ranking .number")).to_have_count(3)
    running.wait()
    visit.may_miss_files = True


def test_refreshing_costs_no_more_for_each_attempt_or_step_as_a_run_grows(opened, monkeypatch):
    spent, describe = Counter(), attempts_shown.described
    monkeypatch.setattr(live, "SHEET", 10)
    monkeypatch.setattr(attempts_shown, "described", lambda *args: spent.update(reads=1) or describe(*args))
    monkeypatch.setattr(pages, "write_atomic", lambda path, data: spent.update(bytes=len(data), writes=1))

    def cost(tasks, steps):
        (_, ledger, activity), attempts = opened(tasks, f"{steps}-")
        (page := LiveReport(ledger, activity)).write_page()
        spent.clear()
        for attempt in attempts:
            for _ in range(steps):
                attempt.trajectory.agent_step("Hm. " * 50)
                attempt.trajectory.observe("Done.")
                attempt.trajectory.save()
                page.refresh()
            attempt.finish(None)
            page.refresh()
        return spent.copy()

    for small, large in ((cost(20, 1), cost(160, 1)), (cost(1, 20), cost(1, 160))):
        assert small["bytes"] * 7 < large["bytes"] < small["bytes"] * 8.4
        assert large["writes"] < small["writes"] * 8.4
        assert large["reads"] <= small["reads"] * 8


def test_a_page_that_cannot_be_written_costs_nothing_but_itself(opened):
    (_, ledger, activity), attempts = opened(2)
    (blocker := ledger.folder.path / "report-files").touch()
    (page := LiveReport(ledger, activity)).write_page()
    next(attempts).finish(None)
    page.refresh()
    assert ledger.stopped is None
    blocker.unlink()
    page.refresh()
    assert "t000" in (blocker / "live-rows-0.js").read_text()


def test_the_time_left_stands_still_in_an_outage_and_does_not_count_it(opened):
    run, attempts = opened(10)
    progress, calls = Progress(None, [run]), run.ledger.run

    def finish(attempt, blame):
        attempt.finish(blame)
        progress.advance(60)
        return progress.line()

    finish(next(attempts), None)
    (attempt := next(attempts)).spend(Usage(1, cost_usd=1.5))
    expected = "agentbench: 2/10 done, running score 50.0%, $1.50, 0:02:00 elapsed, about 0:08:00 left"
    assert finish(attempt, "agent") == expected
    attempt = next(attempts)
    with attempt.waiting("the Docker engine"):
        progress.advance(5400)
        assert run.activity.running()[0].doing == "waiting for the Docker engine"
    assert progress.line().endswith("1:32:00 elapsed, about 0:08:00 left")
    progress.advance(0)
    assert finish(attempt, "infra").endswith("1 infra error, $1.50, 1:33:00 elapsed, about 0:07:00 left")
    Attempt(attempt.key, calls, {})  # its rerun
    assert progress.line().startswith("agentbench: 2/10 done, running score 50.0%, $1.50, ")


def test_the_bar_has_a_row_for_each_run_and_shows_names_as_text(opened):
    (one, attempts), (other, _) = opened(4, "small"), opened(4, "large")
    progress = Progress(None, [one, other])
    next(attempts).finish(None)
    other.ledger.stop("The key was refused.")
    progress.advance(10)
    runs = "small: 1/4 done, running score 100.0%; large: 0/4 done, stopped"
    assert progress.line() == f"agentbench: {runs}; 0:00:10 elapsed, about 0:00:30 left"
    works = [("[bold]t\x1b[2J", "0:00:01", "waiting " * 30)] * 32
    bar = drawn([("small", 1, 4, "1/4 done"), ("large", 0, 4, "0/4 done")], "soon", works, os.terminal_size((60, 20)))
    lines = unstyled(bar).splitlines()
    assert [line.split()[0] for line in lines[:4]] == ["small", "large", "soon", r"[bold]t\x1b[2J"]
    assert (len(lines), lines[-1], max(map(len, lines))) == (10, "and 26 more", 59)


def test_a_terminal_shows_what_each_worker_waits_for_and_is_left_clean(project, scripted):
    goes_down, is_back = threading.Event(), threading.Event()

    def answer(request):
        if re.search(rb"<[ab]>", request.body):  # each worker's first
            return chat("yes")
        goes_down.wait(120)
        return chat("yes") if is_back.is_set() else error(503, "warming up")

    project.write("conftest.py", HURRY + QUICK)
    project.write("test_asking.py", ASKING_SUITE)
    (reader, terminal), seen = pty.openpty(), bytearray()
    termios.tcsetwinsize(terminal, (30, 160))
    args = "--bench=asking", "-n2", *scripted(answer).flags
    process = project.start(*args, env={"TERM": "xterm", "CI": ""}, terminal=terminal).process
    os.close(terminal)

    def read():
        with contextlib.suppress(OSError):
            while data := os.read(reader, 1 << 16):
                seen.extend(data)

    def both_say(words):
        frames = re.findall("\x1b7(.*?)\x1b8", unstyled(seen.decode(errors="replace")), re.DOTALL)
        return frames and len(re.findall(words, frames[-1])) == 2 and frames[-1]

    (reading := threading.Thread(target=read, daemon=True)).start()
    wait_for(lambda: both_say(r"\n[cd] .*waiting for the model's reply"))
    goes_down.set()
    frame = wait_for(lambda: both_say(r"waiting for scripted at \S+ \(HTTP 503: warming up"))
    assert "2/4 done, running score 100.0%" in frame
    is_back.set()
    assert process.wait(120) == 0
    reading.join()
    os.close(reader)
    after_the_bar = seen.decode().rpartition("\x1b8")[2]
    assert after_the_bar.index("\x1b[J") < after_the_bar.index("pass@1 100.0%")


def test_the_pages_show_a_variant_that_is_dropped_as_settled_and_without_a_rate(project, own, scripted, visit, expect):
    may_answer = threading.Event()

    def answer(request):
        if len(server.requests) > 200:
            may_answer.wait(240)
        return knowing(request)

    project.write("conftest.py", QUICK)
    server, models = scripted(answer), [f"--bench-model=knows-{known}" for known in ("0", "10", "010")]
    flags = f"--bench-base-url={server.url}", *models, "--bench-stop-early", "--bench-out=run"
    running = project.start(own(ASK, TASKS, "model")[0], *flags)
    wait_for((project.path / "run/leaderboard.html").exists)
    page = visit(project.path / "run/leaderboard.html")
    row = page.locator(".ranking tr", has=page.get_by_role("link", name="knows-0", exact=True))
    expect(page.locator(".ranking .state .badge", has_text="settled")).to_have_count(1)
    expect(row.locator(".state")).to_contain_text("settled")
    may_answer.set()
    running.wait()
    expect(row).to_contain_text("it is behind knows-")
    expect(visit(project.path / "run/knows-0/report.html").locator(".score")).to_have_text("Stopped early")
