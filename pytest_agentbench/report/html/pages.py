"""Rendering the HTML pages, each with its style and script inside it.

The summary is plain HTML. Scripts draw the list of attempts from a short embedded row for each, and load an attempt's
details on demand from a bundle: a script in report-files/ that holds the details of many attempts.
"""

import base64
import contextlib
import functools
import hashlib
import json
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from markupsafe import Markup

from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.files import MIB, write_atomic
from pytest_agentbench.core.records import Key, PlannedTask, Result, to_json
from pytest_agentbench.core.text import count, printable
from pytest_agentbench.report.document import describe_setup, percent, span
from pytest_agentbench.report.html.attempts import FILES, FileUrls, StoredAttempts
from pytest_agentbench.report.metrics import Metrics
from pytest_agentbench.report.runs import SuiteRun, outcome_of
from pytest_agentbench.report.summary import SuiteSummary

if TYPE_CHECKING:
    from jinja2 import Environment

SCRIPTS = (
    *("elements.js", "bundles.js", "values.js", "screens.js", "steps.js", "player.js", "attempt.js"),
    *("filters.js", "list.js", "place.js", "page.js"),
)
MOST_ERRORS_LISTED = 3
EMBEDDED_BYTES = 2 * MIB
BUNDLE_BYTES = MIB // 2
DETAILS, LIVE = "details", "live"  # how the names of the scripts in report-files/ start
_EMBEDDED = re.compile(r'<script type="application/json" id="([\w-]+)">([^<]*)</script>')
_PLACE = 8  # the index of the `Place` in what `row_of` returns
Place = tuple[int | str, int]  # a bundle, and a position in it
ASSETS = Path(__file__).with_name("assets")


class Details(NamedTuple):
    """Where each attempt's details are, and the words by which the search finds a task."""

    places: Mapping[Key, Place] = {}
    words: Mapping[tuple[str, str], str] = {}  # of each task's goals, by suite and task
    first_bundle: str = "[]"  # as JSON


def write_report_page(
    out: Path, runs: Sequence[SuiteRun], document: Metrics, *, copy_images: bool, keep_details: bool
) -> None:
    """Write report.html, and beside it whatever is too large to embed."""
    shown = [run for run in runs if run.plan.suite in document["suites"]]
    kept = _details_in(out / "report.html") if keep_details else None
    details = kept or _packed_details(out, shown, FileUrls(out, copy=copy_images))
    suites = [_suite(run, document["suites"][run.plan.suite]) for run in shown]
    data = {"listings": _listings(shown, details), "first_bundle": embedded(details.first_bundle)}
    title = ", ".join(document["suites"]) or "No tasks"
    write_atomic(out / "report.html", render("report.html", SCRIPTS, title=title, suites=suites, **data))
    remove_bundles(out, LIVE)  # which tells a live page that is still open to load this one


def write_live_page(out: Path, runs: Sequence[SuiteRun], settings: Mapping[str, Any], command: str | None) -> None:
    """Write the report.html of a run in progress. `settings` are for live.js, and `command` resumes the run."""
    shown = [run for run in runs if run.plan.own_tasks()]
    suites = [{"name": run.plan.suite, "setup": describe_setup(run.plan.setup, run.plan.shown)} for run in shown]
    data = {"listings": _listings(shown, Details()), "live": embedded(to_json(settings)), "suites": suites}
    title = f"{', '.join(run.plan.suite for run in runs)} (in progress)"
    page = render("live.html", (*SCRIPTS, "live.js"), title=title, commands=[command] if command else [], **data)
    write_atomic(out / "report.html", page)


def _listings(runs: Sequence[SuiteRun], details: Details) -> Markup:
    return embedded(to_json([_listing(run, details) for run in runs]))


def _suite(run: SuiteRun, metrics: Metrics) -> dict[str, Any]:
    """What report.html shows of one suite, above its list of attempts."""
    return {
        "summary": SuiteSummary.of(run.plan.suite, metrics),
        "metrics": metrics,
        "problems": [] if metrics["complete"] else _why_incomplete(run),
        "commands": [] if metrics["complete"] else _resume_commands(run),
    }


def _why_incomplete(run: SuiteRun) -> list[str]:
    """Why the run stopped, and its most common infra errors."""
    stopped = run.plan.stopped or ""
    errors = Counter(one.message or one.status for one in run.results.values() if one.blame == "infra")
    others = [(message, number) for message, number in errors.most_common() if message not in stopped]
    lines = [f"{count(number, 'infra error')}: {message}" for message, number in others[:MOST_ERRORS_LISTED]]
    if rest := sum(number for _, number in others[MOST_ERRORS_LISTED:]):
        lines.append(f"{count(rest, 'more infra error')}, with other messages.")
    return [f"Stopped: {stopped}", *lines] if stopped else lines


def _resume_commands(run: SuiteRun) -> list[str]:
    """The resume command of each unfinished run folder. Junit files and older runs do not store one."""
    scored = {key for key, result in run.results.items() if result.scored}
    commands = []
    for folder in run.folders:
        with contextlib.suppress(SetupError, KeyError):
            manifest, plans = folder.read_manifest()
            if manifest.get("resume") and not scored.issuperset(plans[run.plan.suite].attempts()):
                commands.append(str(manifest["resume"]))
    return list(dict.fromkeys(commands))


class Bundles:
    """Packs the attempts' details into bundles. A final report's first bundle, number 0, is embedded in its page."""

    def __init__(self, out: Path, name: str = DETAILS) -> None:
        self.embedded = "[]"
        self._out, self._name = out, name
        self._number, self._size = int(name != DETAILS), 0
        self._items: list[str] = []

    def add(self, json_text: str) -> Place:
        if self._size + len(json_text) > (BUNDLE_BYTES if self._number else EMBEDDED_BYTES):
            self.close()
        self._items.append(json_text)
        self._size += len(json_text)
        return self._number and f"{self._name}-{self._number}", len(self._items) - 1

    def close(self) -> None:
        """Write the bundle that is being filled, and begin another."""
        items = f"[{','.join(self._items)}]"
        if not self._number:
            self.embedded = items
        elif self._items:
            write_bundle(self._out, f"{self._name}-{self._number}", items)
        self._number, self._size, self._items = self._number + 1, 0, []


def write_bundle(out: Path, name: str, json_text: str) -> None:
    """Write data as a script, since a page on disk may load nothing else."""
    write_atomic(out / FILES / f"{name}.js", f'receiveBundle("{name}",{json_text});\n'.encode())


def remove_bundles(out: Path, name: str) -> None:
    for stale in (out / FILES).glob(f"{name}-*.js"):
        stale.unlink(missing_ok=True)
    with contextlib.suppress(OSError):
        (out / FILES).rmdir()


def _packed_details(out: Path, runs: Sequence[SuiteRun], urls: FileUrls) -> Details:
    remove_bundles(out, DETAILS)
    bundles, places = Bundles(out), {}
    goals: defaultdict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for run in runs:
        stored = StoredAttempts(run, urls)
        for result in (result for _, results in run.by_task() for result in results) if run.folders else ():
            if found := stored.describe(result):
                places[result.key] = bundles.add(found.json)
                goals[result.suite, result.task] |= dict.fromkeys(found.words.split())
    bundles.close()
    return Details(places, {task: " ".join(words) for task, words in goals.items()}, bundles.embedded)


def _details_in(page: Path) -> Details | None:
    """Read the attempts' details back from an existing page. None if it is absent, damaged or of a run in progress."""
    try:
        data = dict(_EMBEDDED.findall(page.read_text(encoding="utf-8")))
        tasks = {
            (listed["suite"], task[0]): task for listed in json.loads(data["listings"]) for task in listed["tasks"]
        }
        places = {
            Key(*name, number): row[_PLACE] for name, task in tasks.items() for number, row in enumerate(task[2], 1)
        }
        return Details(places, {name: "".join(task[3:]) for name, task in tasks.items()}, data["first-bundle"])
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        return None


def row_of(result: Result, place: Place | None) -> list[Any]:
    """An attempt's row for list.js. It is a list, since a mapping's keys would fill most of a large page."""
    figures = result.score, result.seconds, result.usage and result.usage.cost_usd, result.reruns
    cells = [outcome_of(result), result.status, *figures, result.message, result.flags, place]
    return [*cells, result.review] if result.review else cells


def _listing(run: SuiteRun, details: Details) -> dict[str, Any]:
    """The data that report.html embeds for a suite's list of attempts: its flags, and a row for each attempt."""

    def entry(task: PlannedTask, results: list[Result]) -> list[Any]:
        rows = [row_of(result, details.places.get(result.key)) for result in results]
        return [task.id, task.categories, rows, details.words.get((run.plan.suite, task.id), "")]

    flags = {name: flag.label for name, flag in run.plan.flags.items()}
    return {"suite": run.plan.suite, "flags": flags, "tasks": [entry(*pair) for pair in run.by_task()]}


def render(template: str, assets: Sequence[str], allowed: str = "", /, **values: Any) -> bytes:
    """Render a page from its template, with its styles and scripts inside it.

    `assets` are the page's scripts, and any styles that it has besides page.css. `allowed` adds to its content security
    policy.
    """
    style, script = (_joined(["page.css", *assets], suffix) for suffix in (".css", ".js"))
    values |= {"style": Markup(style), "script": Markup(script), "policy": allowed + _policy(style, script)}
    return _environment().get_template(template).render(**values, percent=percent, span=span).encode()


def embedded(json_text: str) -> Markup:
    """Escape every `<` in JSON, so that no text can end the script element that holds it."""
    return Markup(json_text.replace("<", "\\u003c"))


@functools.cache
def _environment() -> "Environment":
    from jinja2 import Environment, FileSystemLoader, StrictUndefined  # slow, and most commands write no page

    return Environment(
        loader=FileSystemLoader(ASSETS), autoescape=True, undefined=StrictUndefined, finalize=_shown, optimized=False
    )


def _policy(style: str, script: str) -> str:
    """The content security policy: only this page's style and script apply, and no string can become markup."""
    return (
        f"default-src 'none'; img-src 'self' file: data:; style-src {_hash(style)}; "
        f"script-src {_hash(script)} 'strict-dynamic'; "
        "base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'; trusted-types bundles"
    )


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def _joined(names: Sequence[str], suffix: str) -> str:
    return "".join((ASSETS / name).read_text(encoding="utf-8") for name in names if name.endswith(suffix))


def _shown(value: object) -> object:
    return printable(value) if type(value) is str else value
