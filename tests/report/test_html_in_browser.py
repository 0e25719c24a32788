"""The pages as a person meets them: opened from disk, in Chromium."""

import contextlib
import json
import shutil

import pytest

from pytest_agentbench.core.records import Key
from tests.benchmarks.coding.android_bench import quick
from tests.benchmarks.coding.android_bench.models import SUBMIT, bash, following
from tests.report.chromium import browser as browser
from tests.report.chromium import visit as visit
from tests.report.stored import HOSTILE, agentbench, flagged_run, made_run, shown, write_folder, write_junit
from tests.support.pictures import picture
from tests.support.project import ROOT, Project
from tests.support.servers import chat

pytestmark = pytest.mark.browser
expect = pytest.importorskip("playwright.sync_api", reason="browser: Playwright is not installed").expect

# The tutorial's agent, which takes one screenshot; but at one task it taps until it has no steps left.
PHONE_AGENT = """
from pytest_agentbench import InfraError
from pytest_agentbench.benchmarks.androidworld import Action

def solve(episode):
    if "photo" in episode.goal:
        while not episode.over:
            episode.screenshot()
            episode.act(Action("click", x=270, y=600), reply=f"Thought {episode.step}: the shutter is in the middle.")
    elif "stopwatch" in episode.goal:
        episode.screenshot()
        episode.act(Action("open_app", app_name="Clock"))
        episode.act(Action("status", goal_status="complete"))
    else:
        raise InfraError("HTTP 400: this key may not send pictures", rerun=False)
"""
TAPS, SKIPS = "CameraSnap_0", "ClockStartStopwatch_0"


@pytest.fixture(scope="module")
def phone_run(tmp_path_factory):
    """The report of an incomplete run on the practice phone, and what the terminal said."""
    with contextlib.closing(Project(tmp_path_factory.mktemp("phone"), tmp_path_factory.mktemp("logs"))) as project:
        project.write("mine.py", PHONE_AGENT)
        flags = "--bench=androidworld", "--bench-demo", "--bench-agent=mine.py:solve", "--bench-param=max_steps=3"
        run = project.pytest(*flags, "--bench-out=run", f"-k{TAPS} or {SKIPS} or ContactsCreate_0")
    return project.path / "run/report.html", run.text


def out_of_view(page, parts):
    """The parts that a reader cannot take in on a screen 390 pixels wide."""
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert page.locator(parts).count()
    return page.locator(parts).evaluate_all(
        """nodes => nodes.filter((node) => {
            const { left, right, width } = node.getBoundingClientRect();
            return left < 0 || right > 390 || (node.textContent.length > 30 && width < 150);
        }).map((node) => node.textContent)"""
    )


def report(*paths, out):
    assert (outcome := agentbench("report", *paths, "--out", out)).code == 0, outcome
    return out / "report.html"


def names(page):
    return page.locator(".list .name").all_inner_texts()


def test_a_grounding_attempt_shows_its_screenshot_target_and_click(project, scripted, visit, tmp_path):
    model = scripted(lambda request: chat(f"{HOSTILE} click(x=150, y=75)"))
    project.pytest("--bench=osworld-g", "--bench-demo", "--bench-out=run", *model.flags)
    metrics, copy = project.metrics(), report(project.path / "run", out=tmp_path / "out")
    moved = shutil.move(copy.parent, tmp_path / "moved") / copy.name
    for path in (project.path / "run/report.html", moved):
        visit.requests.clear()
        page = visit(path, "osworld-g-practice=mail-0")
        expect(page.locator(".score")).to_have_text(f"{metrics['pass_at_1']:.1%}")
        expect(page.locator(".forest .interval")).to_have_count(
            1 + sum(bool(c["ci95"]) for c in metrics["categories"].values())
        )
        expect(page.locator(".goal")).to_have_text("Start a new email.")
        whole = page.locator("figure > button > svg")
        expect(whole).to_have_attribute("viewBox", "0 0 1920 1080")
        expect(whole.locator("image")).to_have_count(1)  # only a picture that has loaded is drawn
        assert whole.locator(".target polygon").get_attribute("points").startswith("12,53 116.7,53")
        expect(whole.locator(".click circle[cx='150'][cy='75']").first).to_be_visible()
        expect(page.locator(".words .message")).to_contain_text(HOSTILE)
        assert (page.locator("img").count(), page.title()) == (0, "osworld-g-practice - agentbench")
        page.close()  # or it would go on asking for news of its own run
    assert all(url.startswith(moved.parent.as_uri()) for url in visit.requests)


def test_a_phone_episode_plays_step_by_step(project, visit):
    project.pytest("--bench=androidworld", "--bench-demo", "--bench-out=run", "-kContactsCreate_0")
    steps = project.results()["ContactsCreate_0"]["details"]["steps"]
    page = visit(project.path / "run/report.html")
    expect(page.locator(".position")).to_have_text(f"Step 1 of {len(steps)}")
    moves = [page.get_by_role("button", name="Next").click, lambda: page.keyboard.press("ArrowRight")]
    for move, step in zip(moves, steps[1:], strict=False):
        move()
        expect(page.locator(".words")).to_contain_text(step["reply"])
        assert page.locator("figure image").get_attribute("href").endswith(step["screenshot"])
        expect(page.locator("figure .mark.click")).to_be_visible()
    page.locator(".outline button").nth(len(steps) - 2).click()
    page.get_by_role("button", name="Play").click()
    expect(page.locator(".words")).to_contain_text(steps[-1]["reply"])


@pytest.mark.docker
def test_a_coding_attempt_shows_its_commands_diff_and_tests(project, docker, scripted, visit):
    quick.write_task(project.path / "tasks")
    model = scripted(following(bash(f"echo nearly | tee {quick.VALUE}"), SUBMIT))
    project.pytest(*quick.flags(docker.image, test_attempts=1), *model.flags)
    page = visit(project.path / "run/report.html")
    expect(page.locator(".call").first).to_have_text(f"bash echo nearly | tee {quick.VALUE}")
    expect(page.locator(".call + .output").first).to_contain_text("nearly")
    expect(page.locator(".diff .removed")).to_have_text("-wrong")
    expect(page.locator(".diff .added")).to_have_text("+nearly")  # and not the solution check's patch too
    expect(page.locator("dt:text-is('failed_tests') + dd")).to_have_text(quick.FIXED)
    page.locator("h4:text('which the harness ran') + details > summary").click()
    page.locator(".trial summary", has_text="patch.diff").click()
    expect(page.locator(".trial .diff .removed")).to_have_text("-wrong")


@pytest.mark.docker
def test_a_harbor_attempt_shows_its_components_and_logs(project, docker, visit):
    project.pytest("--bench=harbor", "--bench-demo", f"--bench-param=base_image={docker.image}", "--bench-out=run")
    page = visit(project.path / "run/report.html")
    expect(page.locator("dt:text-is('components') + dd")).to_contain_text("functional 1")
    expect(page.locator(".checks .met", has_text="hidden tests")).to_contain_text("functional")
    expect(page.locator(".checks .met", has_text="cheats")).to_have_text("metcheats constraint, kept")
    page.locator("summary", has_text="reward.txt").click()
    expect(page.locator(".log")).to_have_text("1")


@pytest.mark.docker
def test_every_unmet_check_of_a_harbor_attempt_is_named_and_marked(project, docker, visit):
    image = f"--bench-param=base_image={docker.image}"
    project.pytest("--bench=harbor", "--bench-demo", image, "--bench-agent=noop", "--bench-out=run")
    unmet = ["hidden tests", "migrated table", "share sheet", "server", "watch", "schema version"]
    page = visit(project.path / "run/report.html")
    expect(page.locator(".checks .unmet b")).to_have_text(unmet)
    expect(page.locator(".reason")).to_contain_text(f"6 checks not met: {', '.join(unmet)}.")
    (instruction,) = (ROOT / "fixtures").glob("**/archive-notes/instruction.md")
    expect(page.locator(".goal")).to_contain_text(instruction.read_text())
    assert out_of_view(page, ".checks p, dd") == []


@pytest.mark.docker
def test_your_own_coding_agents_commands_are_shown(project, docker, visit):
    quick.write_task(project.path / "tasks")
    project.write("mine.py", f"def solve(workspace):\n    workspace.run('echo nearly | tee {quick.VALUE}')\n")
    project.pytest(*quick.flags(docker.image, test_attempts=1), "--bench-agent=mine.py:solve")
    page = visit(project.path / "run/report.html")
    expect(page.locator(".call").first).to_contain_text(f"echo nearly | tee {quick.VALUE}")
    expect(page.locator(".call + .output").first).to_contain_text("nearly")


def test_details_have_no_nulls_no_paths_of_this_machine_and_no_repetition(project, visit):
    project.pytest("--bench=osworld-g", "--bench-demo", "--bench-agent=oracle", "--bench-out=run", "-kmail-0")
    stored = project.results()["mail-0"]["details"]
    assert (stored["reply"], stored["image"].startswith("/")) == (None, True)
    page = visit(project.path / "run/report.html")
    expect(page.locator(".stored > dl > dt")).to_have_text(["image_size", "target", "points", "hits"])


def test_causes_and_categories_filter_on_a_click_and_repeats_stay_together(tmp_path, visit):
    run = made_run(["PP", "PF", "FF", "FP"], category=lambda n: "odd" if n % 2 else "even")
    for steps, result in enumerate(run.results.values(), 1):
        result.goal, result.steps = f"Do {result.task}.", steps
        result.cause = "" if result.correct else "gave up" if result.task == "t003" else "near miss"
    page = visit(report(write_junit(tmp_path / "a.xml", run), out=tmp_path / "out"))
    causes = page.locator(".causes button")
    expect(causes).to_have_text(["near miss3", "gave up1"])
    assert names(page) == [f"t00{task}{repeat}" for task in (3, 1, 2, 0) for repeat in ("", "-run2")]
    rows = page.locator(".list tbody tr").all_inner_texts()
    assert [row.split("\t") for row in rows[:3]] == [
        ["Do t003."],
        ["t003", "gave up", "7"],
        ["t003-run2", "PASSED", "8"],
    ]
    causes.first.click()
    expect(causes.first).to_have_attribute("aria-pressed", "true")
    assert names(page) == ["t001-run2", "t002", "t002-run2"]
    page.get_by_role("button", name="odd").click()
    expect(causes).to_have_text(["near miss1", "gave up1"])
    assert (names(page), page.url.partition("&")[2]) == (["t001-run2"], "cause=near+miss&category=odd")
    page.get_by_label("Repeat 1").click()
    expect(page.locator("h3")).to_have_text("t001 PASSED")
    causes.first.click()
    assert names(page) == ["t003", "t003-run2", "t001", "t001-run2"]


def test_a_filmstrip_has_every_screen_of_an_episode_with_its_action(phone_run, visit):
    page = visit(phone_run[0], f"androidworld-practice={TAPS}")
    expect(page.locator(".filmstrip button")).to_have_text(["1", "2", "3", "end"])
    expect(page.locator(".filmstrip image")).to_have_count(4)
    expect(page.locator(".filmstrip .mark.click")).to_have_count(3)
    page.locator(".filmstrip button").nth(2).click()
    expect(page.locator(".position")).to_have_text("Step 3 of 3")


def test_back_returns_to_the_attempt_before_whatever_steps_were_seen(phone_run, visit):
    page = visit(phone_run[0])
    for name in (SKIPS, TAPS):
        page.locator(".list .name", has_text=name).click()
        page.get_by_role("button", name="Next").click()
    page.go_back()
    expect(page.locator("h3")).to_contain_text(SKIPS)
    expect(page.locator(".position")).to_have_text("Step 2 of 2")
    page.go_forward()
    expect(page.locator("h3")).to_contain_text(TAPS)


@pytest.mark.parametrize(
    ("words", "found"),
    [("used all 3 of its steps", TAPS), ("said that the task was done", SKIPS), ("shutter", TAPS), ("open_app", SKIPS)],
)
def test_the_search_knows_the_reason_on_the_screen_and_the_models_words(phone_run, visit, words, found):
    page = visit(phone_run[0])
    page.get_by_label("Search").fill(words)
    expect(page.locator(".list .name")).to_have_text([found])
    expect(page.locator(".detail")).to_contain_text(words)


@pytest.mark.parametrize("size", [(390, 660), (1280, 600), (1280, 900)], ids=str)
def test_a_link_to_a_step_has_the_whole_screen_in_view(phone_run, visit, tmp_path, size):
    (screen := tmp_path / "screen.png").write_bytes(picture(size=(1600, 1500)))
    steps = [shown("A long goal. " * 20, screen), {"source": "agent", "message": "Hm."}] * 2
    wide = report(write_folder(tmp_path / "run", made_run("F" * 30), lambda _: steps).path, out=tmp_path / "run")
    for path, link in ((phone_run[0], f"androidworld-practice={TAPS}"), (wide, "quiz=t020")):
        page = visit(path, f"{link}&step=2", size)
        expect(page.locator(".position")).to_contain_text("Step 2")
        for part in ("figure svg", ".controls"):
            expect(page.locator(part)).to_be_in_viewport(ratio=0.99)


def test_an_incomplete_run_has_no_rate_without_a_label(tmp_path, visit):
    run = made_run(["PP"] * 5 + ["P-"] * 6 + ["FF"] * 7 + ["--"] * 6, category=lambda n: "ab"[n % 2])
    page = visit(report(write_junit(tmp_path / "a.xml", run), out=tmp_path / "out"))
    expect(page.locator(".facts")).to_contain_text("30 scored, 16 passed")
    expect(page.locator(".unscored")).to_contain_text("Over scored attempts: 16/30, or 53.3%")
    expect(page.locator(".score")).to_have_text("Incomplete")
    assert ("%" in page.locator(".rates").inner_text(), page.locator(".plot").count()) == (False, 0)


def test_an_episode_that_ran_out_of_steps_ends_on_the_scored_screen_and_says_why(phone_run, visit):
    page = visit(phone_run[0], f"androidworld-practice={TAPS}")
    expect(page.locator("figcaption")).to_have_text("click (270, 600)")
    assert out_of_view(page, ".rates .figure, .reason, .words .message, .list td, dd, .banner *") == []
    page.locator(".outline button").nth(2).click()
    page.get_by_role("button", name="Play").click()
    expect(page.locator("figcaption")).to_have_text("The screen that was scored.")
    assert "final" in page.locator("figure image").get_attribute("href")
    for part in (".reason", ".ending"):
        expect(page.locator(part)).to_have_text("The agent used all 3 of its steps, and the task's check was not met.")


def test_an_agent_that_skips_screenshots_has_true_step_numbers_in_new_runs_and_old(phone_run, visit, tmp_path):
    old = shutil.copytree(phone_run[0].parent, tmp_path / "old")
    (file,) = old.glob(f"details/*/{SKIPS}/*/trajectory.json")
    steps = [step | {"extra": {}} for step in json.loads(file.read_bytes())["steps"][:-1]]
    file.write_text(json.dumps({"steps": steps}))
    for path, frames in ((phone_run[0], 3), (report(old, out=old), 2)):
        page = visit(path, f"androidworld-practice={SKIPS}&step=2")
        expect(page.locator(".position")).to_have_text("Step 2 of 2")
        expect(page.locator(".words .call")).to_have_text("status complete")
        expect(page.locator("figcaption")).to_contain_text("took no screenshot before this step")
        expect(page.locator(".outline li")).to_have_count(frames)
        expect(page.locator(".reason")).to_contain_text("said that the task was done, but the task's check was not met")
        assert "ended: complete" not in page.locator(".detail").inner_text()


def test_captions_are_in_the_phones_pixels_and_a_second_look_is_no_step(tmp_path, visit):
    (preview := tmp_path / "preview.png").write_bytes(picture(size=(360, 800)))
    tap = {"source": "agent", "tool_calls": [{"function_name": "click", "arguments": {"x": 540, "y": 1200}}]}
    tap["extra"] = {"step": 1, "marks": [{"kind": "click", "points": [[180, 400]]}]}
    steps = [shown("Tap.", preview), shown("Again.", preview), tap]
    page = visit(report(write_folder(tmp_path / "run", made_run("F"), lambda _: steps).path, out=tmp_path / "run"))
    expect(page.locator(".position")).to_have_text("The start")
    page.keyboard.press("ArrowRight")
    expect(page.locator(".position")).to_have_text("Step 1 of 1")
    expect(page.locator("figcaption")).to_have_text("click (540, 1200)")
    expect(page.locator("figure .mark circle").first).to_have_attribute("cx", "180")


def test_an_incomplete_run_says_why_and_how_to_finish(phone_run, visit, tmp_path):
    path, terminal = phone_run
    for page in (visit(path), visit(report(path.parent, out=tmp_path / "again"))):
        expect(page.locator(".problem")).to_contain_text("HTTP 400: this key may not send pictures")
        expect(page.locator(".command")).to_have_text(terminal.partition("To finish the run: ")[2].splitlines()[0])
        expect(page.locator("header p")).to_contain_text("agent mine.py:solve")


def test_the_address_is_what_is_on_the_screen(phone_run, visit):
    page = visit(phone_run[0], f"androidworld-practice={TAPS}-run1")
    expect(page.locator("h3")).to_contain_text(TAPS)
    page.get_by_label("Search").fill("stopwatch")
    expect(page.locator(".position")).to_have_text("Step 1 of 2")
    page.get_by_role("button", name="Next").click()
    page.get_by_label("Outcome").select_option("Unsolved")
    page.get_by_role("button", name="task").click()

    def is_the_same(other):
        expect(other.locator("h3")).to_contain_text(SKIPS)
        expect(other.locator(".position")).to_have_text("Step 2 of 2")
        expect(other.get_by_label("Search")).to_have_value("stopwatch")
        expect(other.get_by_label("Outcome")).to_have_value("Unsolved")
        expect(other.locator("[aria-sort=ascending]")).to_have_text("task")
        expect(other.locator(".list .name")).to_have_text([SKIPS])

    is_the_same(visit(phone_run[0], page.url.partition("#")[2]))
    page.goto(phone_run[0].with_name("run.json").as_uri())
    page.go_back()
    is_the_same(page)
    for link in ("androidworld-practice=Nothing_0", f"other={SKIPS}"):
        page.evaluate("link => { location.hash = link }", link)
        expect(page.locator(".detail")).to_contain_text(f"has no attempt called {link.partition('=')[2]}")
    page.go_back()
    page.go_back()
    is_the_same(page)


def test_search_keys_counts_and_shortened_text(tmp_path, visit):
    run, lines = made_run("FFP"), "".join(f"line {number}\n" for number in range(9000))
    run.results[first := Key("quiz", "t000", 1)].status = "RUN_ERROR"
    goals = {"t000": "Mend the build.", "t001": "Feed the goldfish.", "t002": "Feed the Heron at noon."}

    def talk(result):
        return [{"source": "user", "message": goals[result.task]}, {"source": "agent", "message": lines}]

    folder = write_folder(tmp_path / "run", run, talk)
    folder.write(first, "artifacts/patch.diff", lines[:5000].encode())
    folder.write(first, "artifacts/log.html", f"{HOSTILE}{lines}".encode())
    page = visit(report(folder.path, out=tmp_path / "out"))

    expect(page.locator(".statuses li", has_text="RUN_ERROR")).to_contain_text("unsolved")
    expect(page.locator(".facts")).to_contain_text("0 infra errors")
    assert page.get_by_label("Outcome").locator("option").all_inner_texts()[1:] == ["Passed (1)", "Unsolved (2)"]

    page.keyboard.press("ArrowDown")
    expect(page.locator("h3")).to_contain_text("t000")
    page.locator("summary", has_text="log.html").click()
    for box in map(page.locator, (".diff", ".log", ".timeline")):
        box.click()
        page.keyboard.press("ArrowDown")
        expect(box).not_to_have_js_property("scrollTop", 0)
        expect(page.locator("h3")).to_contain_text("t000")
    for link in ("Open the whole file", "Open the whole trajectory"):
        with page.expect_popup() as opened:
            page.get_by_role("link", name=link).click()
        expect(opened.value.locator("pre")).to_contain_text("line 4500")
        assert opened.value.evaluate("document.contentType") == "text/plain"

    page.get_by_role("button", name="task").press("Enter")
    expect(page.get_by_role("button", name="task")).to_be_focused()
    page.keyboard.press("ArrowDown")
    expect(page.locator("h3")).to_contain_text("t001")
    for words, found in (("heron", ["t002"]), ("feed", ["t001", "t002"]), (" noon  FEED", ["t002"])):
        page.get_by_label("Search").fill(words)
        expect(page.locator(".list .name")).to_have_text(found)


def test_a_near_miss_has_both_marks_in_the_close_up_and_at_full_size(tmp_path, visit):
    (screen := tmp_path / "screen.png").write_bytes(picture(size=(1920, 1080)))
    target = {"kind": "target", "points": [[900, 500], [920, 500], [920, 520], [900, 520]]}
    steps = [shown("Click.", screen, marks=[target, {"kind": "click", "points": [[1100, 640]]}])]
    page = visit(report(write_folder(tmp_path / "run", made_run("F"), lambda _: steps).path, out=tmp_path / "run"))
    left, top, width, height = map(float, page.locator(".close-up svg").get_attribute("viewBox").split())
    assert left < 880 < 1120 < left + width < left + 960
    assert top < 490 < 660 < top + height
    page.get_by_title("Open at full size").click()
    expect(page.locator("dialog svg")).to_have_css("width", "1920px")
    for kind in ("target", "click"):
        expect(page.locator(f"dialog .mark.{kind}")).to_be_in_viewport()
    page.keyboard.press("Escape")
    expect(page.locator("dialog")).to_have_count(0)


def test_a_run_of_the_first_format_opens(tmp_path, visit):
    page = visit(report(ROOT / "tests/report/formats/1/run", out=tmp_path / "out"), "sample=failed")
    expect(page.locator(".timeline")).to_be_visible()
    expect(page.locator(".command")).to_have_text("--bench-out=FOLDER --bench-resume")


def test_marks_are_drawn_on_a_blank_when_the_screenshot_is_gone(tmp_path, visit):
    marks = [{"kind": "target", "points": [[1, 1], [9, 1], [9, 9]]}, {"kind": "click", "points": [[900, 5]]}]
    steps = [shown("Click.", tmp_path / "gone.png", image_size=[800, 600], marks=marks)]
    page = visit(report(write_folder(tmp_path / "run", made_run("F"), lambda _: steps).path, out=tmp_path / "run"))
    expect(page.locator("figure > svg[viewBox='0 0 800 600'] :is(.blank, .mark)")).to_have_count(3)
    expect(page.locator("figcaption")).to_contain_text("click (900, 5), outside the image")
    expect(page.locator("figcaption")).to_contain_text("not on this machine")


def test_hostile_text_is_text_everywhere_and_the_policy_is_a_second_wall(tmp_path, visit):
    run = made_run("F", suite=HOSTILE, category=lambda n: HOSTILE, setup={"model": HOSTILE}, notes=[HOSTILE])
    (result,) = run.results.values()
    result.status, result.message, result.flags, result.details = HOSTILE, HOSTILE, (HOSTILE,), {HOSTILE: HOSTILE}
    result.cause = result.goal = HOSTILE
    call = {"function_name": HOSTILE, "arguments": {"text": HOSTILE}}
    step = {"source": HOSTILE, "message": f"{HOSTILE}\u202e", "reasoning_content": HOSTILE, "tool_calls": [call]}
    folder = write_folder(
        tmp_path / "run", run, lambda _: [step | {"observation": {"results": [{"content": HOSTILE}]}}]
    )
    folder.write(result.key, "artifacts/patch.diff", HOSTILE.encode())
    page = visit(report(folder.path, out=folder.path))
    summary = "h1", "header p", ".facts", ".forest", ".statuses", ".causes", ".aim", ".list .badge"
    for part in (*summary, ".reason", "dt", "dd", ".call", ".output", ".diff"):
        expect(page.locator(part)).to_contain_text(HOSTILE)
    expect(page.locator(".step > .message")).to_have_text(f"{HOSTILE}\\u202e")
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 3)
    assert visit.errors == []
    with pytest.raises(Exception, match="TrustedHTML"):
        page.evaluate("text => { document.body.innerHTML = text }", HOSTILE)
    page.close()
    visit.errors.clear()


def test_the_list_filters_and_sorts_from_junit_alone(tmp_path, visit):
    run = made_run("PFE-PF", category=lambda n: "odd" if n % 2 else "even")
    for seconds, result in zip([3, 20, 1, None, 100, 5], run.results.values(), strict=True):
        result.seconds = seconds
    page = visit(report(write_junit(tmp_path / "a.xml", run), out=tmp_path / "out"))
    expect(page.locator(".headline")).to_contain_text("INCOMPLETE")
    expect(page.locator(".detail")).to_contain_text("No details")
    assert names(page) == ["t001", "t005", "t002", "t003", "t000", "t004"]
    for _ in range(2):
        page.get_by_role("button", name="time").click()
    assert names(page) == ["t004", "t001", "t005", "t000", "t002", "t003"]
    page.get_by_label("Category").select_option("odd")
    page.get_by_label("Outcome").select_option("Unsolved")
    assert names(page) == ["t001", "t005"]
    page.locator(".list .name").first.click()
    page.keyboard.press("ArrowDown")
    assert page.url.endswith("#quiz=t005&outcome=Unsolved&category=odd&sort=-time")
    page.get_by_label("Search").fill("nothing like it")
    expect(page.locator(".detail")).to_have_text("No attempt matches.")


def test_five_thousand_attempts_draw_one_page_and_load_one_bundle(tmp_path, visit):
    (screen := tmp_path / "screen.png").write_bytes(picture(size=(54, 120)))

    def episode(result):
        reply = {"source": "agent", "message": f"{result.task} run {result.attempt}. {'Hm. ' * 100}"}
        reply["reasoning_content"] = f"said-{result.task}-{result.attempt}"
        return [shown("Go.", screen), reply] * 3

    folder = write_folder(tmp_path / "run", made_run(["PF" * 5] * 500), episode)
    path = report(folder.path, out=folder.path)
    page = visit(path, "quiz=t499-run10")
    expect(page.locator(".pager")).to_contain_text("4901–5000 of 5,000 attempts")
    expect(page.locator(".words")).to_contain_text("t499 run 10.")
    assert sum("details-" in url for url in visit.requests) == 1 < len(list(folder.path.glob("*/details-*.js")))
    page.get_by_label("Search").fill("said-t321-7")  # which only the details have
    expect(page.locator(".words")).to_contain_text("t321 run 7.")
    assert names(page) == ["t321-run7"]
    assert path.stat().st_size < 3_000_000
    alone = visit(shutil.copy(path, tmp_path / "alone.html"), "quiz=t499")
    expect(alone.locator(".detail .warning")).to_contain_text("report-files")
    visit.may_miss_files = True


def test_a_comparison_in_light_and_dark(tmp_path, visit):
    runs = [made_run(letters, category=lambda n: "ab"[n // 10]) for letters in ("F" * 20, "P" * 10 + "F" * 10)]
    files = [write_junit(tmp_path / f"{number}.xml", run) for number, run in enumerate(runs)]
    agentbench("compare", *files, "--html", tmp_path / "page.html")
    page = visit(tmp_path / "page.html")
    expect(page.locator(".verdict")).to_contain_text("B is better than A: +50.0 points")
    assert [dot.get_attribute("cx") for dot in page.locator(".forest circle").all()] == ["75.0%", "100.0%", "50.0%"]
    for scheme, colour in (("light", "rgb(245, 246, 248)"), ("dark", "rgb(15, 18, 24)")):
        page.emulate_media(color_scheme=scheme)
        expect(page.locator("body")).to_have_css("background-color", colour)


def test_passes_that_await_review_come_first_and_a_decision_is_shown(visit, tmp_path):
    run = flagged_run("PF??")
    for result in run.results.values():
        result.details = {"evidence": {"hooks": [HOSTILE]}}
    folder = write_folder(tmp_path / "run", run, lambda result: [{"source": "user", "message": f"Do {result.task}."}])
    folder.junit.unlink()  # the evidence then comes from the attempts
    report(folder.path, out=folder.path)
    assert agentbench("review", folder.path, "t002", "--reject", "--reason", HOSTILE).code == 0
    page = visit(folder.path / "report.html")
    assert page.locator(".list .badge").all_inner_texts() == ["AWAITS REVIEW", "failed", "rejected in review", "PASSED"]
    expect(page.locator(".review pre")).to_have_text(HOSTILE)
    page.locator(".list .name", has_text="t002").click()
    expect(page.locator(".review li")).to_contain_text(f"UTC: {HOSTILE}")
    expect(page.locator(".timeline")).to_contain_text("Do t002.")
    assert page.title() == "quiz - agentbench"
