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
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from markupsafe import Markup

from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.files import MIB, write_atomic
from pytest_agentbench.core.records import Key, Result, to_json
from pytest_agentbench.core.text import count, printable
from pytest_agentbench.report.document import percent, span
from pytest_agentbench.report.html.attempts import FILES, FileUrls, StoredAttempts
from pytest_agentbench.report.metrics import Metrics
from pytest_agentbench.report.runs import SuiteRun, outcome_of
from pytest_agentbench.report.summary import SuiteSummary

if TYPE_CHECKING:
    from jinja2 import Environment

SHARED_SCRIPTS = ("elements.js", "bundles.js", "rows.js", "following.js")
REPORT_ASSETS = (
    *("report.css", "values.js", "screens.js", "steps.js", "player.js", "attempt.js"),
    *("search.js", "filters.js", "list.js", "report.js"),
)
MOST_ERRORS_LISTED = 3
GOAL_CHARACTERS = 160  # in a row
EMBEDDED_BYTES = 2 * MIB
BUNDLE_BYTES = MIB // 2
DETAILS, LIVE = "details", "live"  # how the names of the scripts in report-files/ start
_EMBEDDED = re.compile(r'<script type="application/json" id="([\w-]+)">([^<]*)</script>')
_PLACE = 8  # the index of the `Place` in what `row_of` returns
Place = tuple[int | str, int]  # a bundle, and a position in it
ASSETS = Path(__file__).with_name("assets")


class Details(NamedTuple):
    """Where each attempt's details are."""

    places: Mapping[Key, Place] = {}
    first_bundle: str = "[]"  # as JSON

    def row(self, result: Result) -> list[Any]:
        return row_of(result, self.places.get(result.key))


def write_report_page(
    out: Path, runs: Sequence[SuiteRun], document: Metrics, *, copy_images: bool, keep_details: bool
) -> None:
    """Write report.html, and beside it whatever is too large to embed."""
    shown = [run for run in runs if run.plan.suite in document["suites"]]
    kept = _details_in(out / "report.html") if keep_details else None
    details = kept or _packed_details(out, shown, FileUrls(out, copy=copy_images))
    suites = [_suite(run, document["suites"][run.plan.suite]) for run in shown]
    data = {"listings": to_json([listing(run, details.row) for run in shown]), "first-bundle": details.first_bundle}
    page = render("report.html", REPORT_ASSETS, data, title=", ".join(document["suites"]) or "No tasks", suites=suites)
    publish(out / "report.html", page, out / FILES)
    remove_bundles(out / FILES, LIVE)


def _suite(run: SuiteRun, metrics: Metrics) -> dict[str, Any]:
    """What report.html shows of one suite, above its list of attempts."""
    return {"summary": SuiteSummary.of(run.plan.suite, metrics), "metrics": metrics, "trouble": trouble(run, metrics)}


def trouble(run: SuiteRun, metrics: Metrics) -> dict[str, list[str]] | None:
    """Why a run is incomplete, and how to finish it. None if it is complete, or stopped early by design."""
    if metrics["complete"] or metrics.get("settled"):
        return None
    return {"problems": _why_incomplete(run), "commands": _resume_commands(run)}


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
            write_bundle(self._out / FILES, f"{self._name}-{self._number}", items)
        self._number, self._size, self._items = self._number + 1, 0, []


def write_bundle(files: Path, name: str, json_text: str) -> None:
    """Write data as a script, since a page on disk may load nothing else."""
    write_atomic(files / f"{name}.js", f'receiveBundle("{name}",{json_text});\n'.encode())


def remove_bundles(files: Path, name: str) -> None:
    for stale in files.glob(f"{name}-*.js"):
        stale.unlink(missing_ok=True)


def _packed_details(out: Path, runs: Sequence[SuiteRun], urls: FileUrls) -> Details:
    remove_bundles(out / FILES, DETAILS)
    bundles, places = Bundles(out), {}
    for run in runs:
        stored = StoredAttempts(run, urls)
        for result in (result for _, results in run.by_task() for result in results) if run.folders else ():
            if found := stored.describe(result):
                places[result.key] = bundles.add(found)
    bundles.close()
    return Details(places, bundles.embedded)


def _details_in(page: Path) -> Details | None:
    """Read the attempts' details back from an existing page. None if it is absent, damaged or of a run in progress."""
    try:
        data = dict(_EMBEDDED.findall(page.read_text(encoding="utf-8")))
        places = {
            Key(listed["suite"], task[0], number): row[_PLACE]
            for listed in json.loads(data["listings"])
            for task in listed["tasks"]
            for number, row in enumerate(task[2], 1)
        }
        return Details(places, data["first-bundle"])
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        return None


def row_of(result: Result, place: Place | int | None) -> list[Any]:
    """An attempt's row for rows.js. It is a list, since a mapping's keys would fill most of a large page."""
    figures = result.score, result.seconds, result.usage and result.usage.cost_usd, result.reruns
    cells = [outcome_of(result), result.status, *figures, result.message, result.flags, place, result.review]
    return [*cells, result.cause, result.steps, result.goal[:GOAL_CHARACTERS]]


def listing(run: SuiteRun, row: Callable[[Result], list[Any]]) -> dict[str, Any]:
    """The data that a page embeds for one suite of one run: its flags, and each task with a row for each attempt."""
    tasks = [[task.id, task.categories, list(map(row, results))] for task, results in run.by_task()]
    return {
        "suite": run.plan.suite,
        "flags": {name: flag.label for name, flag in run.plan.flags.items()},
        "tasks": tasks,
    }


def render(template: str, assets: Sequence[str], data: Mapping[str, str], /, **values: Any) -> bytes:
    """Render a page with its styles and scripts inside it: the shared ones, and `assets`. `data` is JSON, by name."""
    style, script = (_joined(["page.css", *SHARED_SCRIPTS, *assets], suffix) for suffix in (".css", ".js"))
    # With every `<` escaped, no text can end the script element that holds it.
    values["data"] = {name: Markup(text.replace("<", "\\u003c")) for name, text in data.items()}
    values |= {"style": Markup(style), "script": Markup(script), "policy": _policy(style, script)}
    return _environment().get_template(template).render(**values, percent=percent, span=span).encode()


def publish(path: Path, page: bytes, files: Path) -> str:
    """Write a page, and name its edition in `files`, so that an earlier edition that is open in a browser reloads."""
    edition = hashlib.sha256(page).hexdigest()[:16]
    write_atomic(path, page.replace(b"<html", f'<html data-edition="{edition}" data-files="{files.name}"'.encode(), 1))
    write_bundle(files, "now", to_json({"edition": edition}))
    return edition


@functools.cache
def _environment() -> "Environment":
    from jinja2 import Environment, FileSystemLoader, StrictUndefined  # slow, and most commands write no page

    return Environment(
        loader=FileSystemLoader(ASSETS), autoescape=True, undefined=StrictUndefined, finalize=_shown, optimized=False
    )


def _policy(style: str, script: str) -> str:
    """The content security policy: only this page's style and script apply, and no string can become markup."""
    return (
        f"default-src 'none'; img-src 'self' file: data:; object-src 'self' file:; frame-src 'self' file:; "
        f"style-src {_hash(style)}; script-src {_hash(script)} 'strict-dynamic'; "
        "base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'; trusted-types bundles reports"
    )


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def _joined(names: Sequence[str], suffix: str) -> str:
    return "".join((ASSETS / name).read_text(encoding="utf-8") for name in names if name.endswith(suffix))


def _shown(value: object) -> object:
    return printable(value) if type(value) is str else value
