"""The leaderboard's page, opened from disk in Chromium."""

import itertools
import re
import shutil
from xml.etree import ElementTree

import pytest

from tests.report.chromium import browser as browser
from tests.report.chromium import visit as visit
from tests.report.stored import HOSTILE, agentbench, made_run, shown, twelve_runs, write_folder
from tests.support.pictures import picture
from tests.support.servers import make_grounding_data

pytestmark = pytest.mark.browser
expect = pytest.importorskip("playwright.sync_api", reason="browser: Playwright is not installed").expect

WASTEFUL = "wasteful-model-with-a-long-name-20270101"
RUNS = {
    "large #1": (["PP"] * 18 + ["FP", "FF"], 1.0),
    "small": (["PP"] * 5 + ["FF"] * 14 + ["PP"], 0.01),
    WASTEFUL: (["PP"] * 5 + ["FF"] + ["PP"] + ["FF"] * 13, 0.1),
    "dead": (["E-"] * 20, None),
}
BOXES = "nodes => nodes.map((node) => node.getBoundingClientRect().toJSON())"


def write_experiment(out, runs, steps=lambda name, result: None):
    """A run without a score gets no report."""
    for name, run in runs.items():
        folder = write_folder(out / name, run, lambda result, name=name: steps(name, result)).path
        if any(result.scored for result in run.results.values()):
            agentbench("report", folder, "--out", folder)
    assert agentbench("compare", out, "--out", out).code == 0
    return out / "leaderboard.html"


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """An experiment in which the large model takes four steps at a task, and the others two."""
    home = tmp_path_factory.mktemp("leaderboard")
    (screen := home / "screen.png").write_bytes(picture(size=(54, 120)))
    runs = {}
    for name, (outcomes, cost) in RUNS.items():
        runs[name] = made_run(outcomes, cost=cost, category=lambda n: [HOSTILE, "b"][n % 2], setup={"model": name})
        for result in runs[name].results.values():
            result.message, result.cause = (HOSTILE, f"cause of {name}") if result.blame else ("", "")

    def steps(name, result):
        reply = {"source": "agent", "message": f"{name} at {result.task}, try {result.attempt}"}
        return [shown("Go.", screen), reply] * (4 if name == "large #1" else 2)

    return write_experiment(home / "out", runs, steps).parent


@pytest.fixture
def moved(made, tmp_path):
    return shutil.copytree(made, tmp_path / "moved") / "leaderboard.html"


@pytest.fixture(scope="module")
def twelve(tmp_path_factory):
    return write_experiment(tmp_path_factory.mktemp("twelve"), twelve_runs())


def sides_of(page):
    """What each side shows of its attempt. It is in a frame."""
    expect(page.locator(".side object")).to_have_count(2)
    handles = page.locator(".side object").element_handles()
    while len(page.frames) < 3:
        page.wait_for_event("frameattached")
    by_place = {handles.index(h): f for f in page.frames[1:] for h in handles if is_same(page, h, f.frame_element())}
    return by_place[0], by_place[1]


def is_same(page, one, other):
    return page.evaluate("([one, other]) => one === other", [one, other])


def overlap(one, other):
    return all(
        min(one[far], other[far]) - max(one[near], other[near]) > 1
        for near, far in (("left", "right"), ("top", "bottom"))
    )


@pytest.mark.parametrize("scheme", ["light", "dark"])
@pytest.mark.parametrize("width", [390, 1280])
def test_twelve_long_names_fit_and_can_be_read(twelve, visit, width, scheme):
    page = visit(twelve, size=(width, 800))
    page.emulate_media(color_scheme=scheme)
    best, value = "anthropic_claude-sonnet-4-5-20250929", "Qwen_Qwen3-VL-235B-A22B-Instruct-FP8"
    expect(page.locator(".winner")).to_have_text([best, value])
    assert sorted(name.strip() for name in page.locator(".who-ran").all_inner_texts()) == sorted(twelve_runs(1))
    expect(page.locator(".ranking tr", has_text="Qwen3-VL-8B")).to_contain_text("$0.0000415")
    assert not re.search(r"\de-\d", page.locator("section").text_content())

    parts = page.locator(".champion p, .ranking td:visible, .chart text, .pair-of-runs :is(select, p, li, td)")
    assert [box for box in parts.evaluate_all(BOXES) if box["left"] < 0 or box["right"] > width] == []
    texts = page.locator(".chart text").evaluate_all(BOXES)
    assert [pair for pair in itertools.combinations(texts, 2) if overlap(*pair)] == []
    ink = {"light": "rgb(26, 31, 41)", "dark": "rgb(228, 232, 240)"}[scheme]
    expect(page.locator(".chart .cost").first).to_have_css("fill", ink)
    assert page.locator(".tasks").bounding_box()["y"] < (1600 if width > 1000 else 3200)
    if width > 1000:
        assert max(page.locator("table:visible").evaluate_all("all => all.map((one) => one.offsetWidth)")) < width
    page.locator("details").evaluate_all("all => all.forEach((one) => { one.open = true })")
    assert page.evaluate("document.documentElement.scrollWidth") == width


def test_each_dot_has_its_runs_number_and_a_free_run_leaves_the_axis_logarithmic(twelve, visit, tmp_path):
    page = visit(twelve, size=(1280, 800))
    ranked = page.locator(".who-ran b").all_inner_texts()
    across = {}
    for number, (name, dot) in enumerate(zip(ranked, page.locator(".chart .dot").all(), strict=True), 1):
        assert (dot.locator("text").text_content(), dot.locator("title").text_content().split(":")[0]) == (
            *(str(number), name),
        )
        across[name] = float(dot.locator("line").get_attribute("x1"))
    free, cheap, middle, dear = (
        next(x for name, x in across.items() if part in name) for part in ("gemma", "30B", "Instruct-FP8", "claude")
    )
    assert free < min(x for x in across.values() if x != free) - 50
    assert (middle - cheap) / (dear - cheap) == pytest.approx(0.275, abs=0.001)  # $0.00031, $0.0011 and $0.031
    expect(page.locator(".chart .cost").first).to_have_text("free")

    with page.expect_download() as download:
        page.get_by_role("button", name="Save as SVG").click()
    download.value.save_as(saved := tmp_path / download.value.suggested_filename)
    texts = [text.text for text in ElementTree.parse(saved).iter("{http://www.w3.org/2000/svg}text")]
    assert (saved.suffix, [name for name in ranked if name not in texts]) == (".svg", [])


def test_any_two_runs_are_compared_and_tasks_come_in_order_of_disagreement(moved, visit):
    page = visit(moved)
    rows = [row.split("\t") for row in page.locator(".tasks tbody tr").all_inner_texts()]
    assert [row[0].strip() for row in (rows[0], *rows[-6:])] == ["t005", "t018", *(f"t00{n}" for n in range(5))]
    assert rows[0][1:] == ["2/2", "0/2", "0/2", "-"]
    page.get_by_label("Run", exact=True).select_option("small")
    page.get_by_label("Baseline").select_option(WASTEFUL)  # neither is the first run
    expect(page.locator(".verdict")).to_contain_text(f"No significant difference between small and {WASTEFUL}: +0.0")
    expect(page.locator(".broken li")).to_have_text(["t006 (2/2 to 0/2) cause of small"])
    expect(page.locator(".fixed li")).to_have_text([f"t019 (0/2 to 2/2) cause of {WASTEFUL}"])
    assert page.locator(".shifts tr").nth(1).inner_text().split("\t") == ["cause of small", "0", "28", "+70.0"]
    page.get_by_label("Baseline").select_option("large #1")
    expect(page.locator(".verdict")).to_contain_text("small is worse than large #1: -62.5 points")
    page.locator(".broken").get_by_role("button", name="Show more").click()
    page.locator(".broken").get_by_role("button", name="Show more").click()
    expect(page.locator(".broken a").last).to_have_text("t018 (1/2 to 0/2)")  # the smallest change
    page.locator(".broken a").first.click()
    for side, name in zip(sides_of(page), ("large #1", "small"), strict=True):
        expect(side.locator(".words")).to_contain_text(f"{name} at t005")


def test_a_task_opens_in_two_runs_whose_players_step_together(moved, visit):
    page = visit(moved)
    page.get_by_label("Search tasks").fill("18 T0")
    page.locator(".tasks a").click()
    left, right = sides_of(page)

    def expect_steps(*steps):
        for side, step in zip((left, right), steps, strict=True):
            expect(side.locator(".position")).to_contain_text(f"Step {step} of")

    expect(left.locator(".words")).to_contain_text("large #1 at t018, try 2")
    expect(right.locator(".words")).to_contain_text(f"{WASTEFUL} at t018, try 1")
    expect(right.locator(".list")).to_be_hidden()
    for part in (".reason", "figure svg"):
        expect(right.locator(part)).to_be_in_viewport(ratio=0.99)
    right.get_by_role("button", name="Next").click()
    expect_steps(2, 2)
    left.get_by_role("button", name="Next").click()
    expect_steps(3, 2)
    page.get_by_role("button", name="Close").focus()
    for steps in ((2, 2), (1, 1)):
        page.keyboard.press("ArrowLeft")
        expect_steps(*steps)

    page.get_by_label("The right run").select_option("small")
    page.locator(".side").last.get_by_label("Repeat 2").click()
    page.reload()
    expect(sides_of(page)[1].locator(".words")).to_contain_text("small at t018, try 2")
    page.goto(f"{moved.as_uri()}#suite=quiz&task=absent&left=small&right=dead")
    expect(page.locator("dialog")).to_contain_text("no such suite, task or run")


def test_escape_closes_the_dialog_from_inside_an_attempt_but_a_full_size_screen_first(moved, visit):
    page = visit(moved, "suite=quiz&task=t018&left=small&right=large+%231")
    left, _ = sides_of(page)
    left.get_by_title("Open at full size").click()
    page.keyboard.press("Escape")
    expect(left.locator("dialog")).to_have_count(0)
    left.locator(".words").click()
    page.keyboard.press("Escape")
    expect(page.locator("dialog")).to_be_hidden()
    expect(page).to_have_url(moved.as_uri())


def test_a_task_whose_runs_are_absent_is_explained(moved, visit, tmp_path):
    alone = shutil.copy(moved, tmp_path / "alone.html")
    page = visit(alone, "suite=quiz&task=t018&left=small&right=dead")
    for side, why in zip(page.locator(".absent").all(), ("small/report.html, which is not", "no report"), strict=True):
        expect(side).to_be_visible()
        expect(side.locator(".warning")).to_contain_text(why)
        expect(side).to_contain_text(HOSTILE)
    expect(page.get_by_role("link", name="Open in its report")).to_have_count(0)
    visit.may_miss_files = True


def test_an_open_page_follows_a_rejection_and_one_made_elsewhere_says_that_it_is_behind(moved, visit, tmp_path):
    agentbench("compare", moved.parent, "--html", tmp_path / "elsewhere.html")
    link = "suite=quiz&task=t019&left=small&right=dead"
    page = visit(moved, link)
    expect(page.locator(".side .repeats .passed")).to_have_count(2)
    for attempt in ("t019-run1", "t019-run2"):
        assert agentbench("review", moved.parent / "small", attempt, "--reject", "--reason", "It cheats.").code == 0
    expect(page.locator(".side .repeats .unsolved")).to_have_count(2)
    expect(page.locator(".ranking tr", has_text="small").locator(".result")).to_have_text("25.0%")
    expect(visit(tmp_path / "elsewhere.html", link).locator(".outdated")).to_contain_text("has changed since")


def test_an_incomplete_run_has_its_cause_and_its_report_and_no_rate(tmp_path, visit):
    half = made_run("P" * 5 + "-" * 15, cost=0.1, category=lambda n: "a", stopped="The key was refused.")
    runs = {"half": half, "whole": made_run("PF" * 10, cost=0.2, category=lambda n: "a")}
    page = visit(write_experiment(tmp_path, runs))
    row = page.locator(".ranking tr", has_text="half")
    expect(row).to_contain_text("5/20 attempts are scored, and 5 passed")
    expect(row.locator(".problem")).to_have_text("Stopped: The key was refused.")
    expect(row.locator(".command")).to_contain_text("--bench-resume")
    expect(page.locator(".plot, .chart .dot")).to_have_count(2)  # both of the whole run
    assert "25.0%" not in page.locator("section").text_content()
    row.get_by_role("link", name="Open its report").click()
    expect(page.locator(".banner")).to_contain_text("The key was refused.")


@pytest.mark.parametrize("then", ["nothing", "report", "report elsewhere"])
def test_a_zipped_experiment_has_each_screenshot_once_without_its_dataset(project, scripted, visit, tmp_path, then):
    make_grounding_data(project.path / "data", "--records", 12, "--images", 4)
    source = scripted(lambda request: None)  # of the made-up dataset, which is all there already
    variants = "variants: {right: {agent: oracle}, idle: {agent: noop}}"
    project.write("agentbench.yaml", f"{variants}\nbenchmarks: {{osworld-g: {{dataset_url: '{source.url}'}}}}")
    flags, out = ("--bench=osworld-g", "--bench-data=data", "--bench-out=run"), project.path / "run"
    project.pytest(*flags)
    if then == "nothing":
        project.pytest(*flags, "--bench-resume", "--bench-runs=2")
    else:
        shutil.rmtree(out / "leaderboard.files")  # as an earlier release left it
        out = out if then == "report" else project.path / "copy"
        assert "idle from right" in (done := agentbench("report", project.path / "run", "--out", out)).text, done
    shutil.unpack_archive(shutil.make_archive(tmp_path / "sent", "zip", out), there := tmp_path / "there")
    for folder in (project.path / "data", out):
        shutil.rmtree(folder)
    assert (len(list(there.rglob("*.png"))), source.requests) == (4, [])
    page = visit(there / "leaderboard.html")
    page.locator(".tasks a").first.click()
    for side in sides_of(page):
        expect(side.locator("figure > button image")).to_have_count(1)  # only a picture that has loaded is drawn
    assert all(url.startswith(there.as_uri()) for url in visit.requests)
