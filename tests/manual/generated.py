"""The parts of the reference that are written from the code. `python -m tests.manual` writes them again."""

import contextlib
import io

from pytest_agentbench.benchmarks.agent import TURN_FLAGS
from pytest_agentbench.benchmarks.base import BUILT_IN, built_in
from pytest_agentbench.cli import main
from pytest_agentbench.core.flags import BUILT_IN_NAMES, FLAGS
from pytest_agentbench.models.client import MODEL_FLAGS
from tests.manual.pages import DOCS

MARK = "<!-- generated from here -->\n"


def table(title, headers, rows):
    lines = [" | ".join(row) for row in (headers, ["---"] * len(headers), *rows)]
    return f"\n## {title}\n\n" * bool(title) + "".join(f"| {line} |\n" for line in lines)


def options():
    flags = [("`--bench NAME`", f"run a benchmark (repeatable): {', '.join(BUILT_IN_NAMES)}, or your own")]
    flags += [
        (f"`{f'--bench-{name} ' + one.get('metavar', '')}`".replace(" `", "`"), one["help"])
        for name, one in FLAGS.items()
    ]
    commands = [(f"`agentbench {name}`", summary) for name, (_, summary) in main.COMMANDS.items()]
    return table("Options of pytest", ("Option", "Meaning"), flags) + table("Commands", ("Command", "Use"), commands)


def parameters():
    with contextlib.redirect_stdout(io.StringIO()) as tables:
        for names in ((), sorted(BUILT_IN, key=BUILT_IN.get)):
            print()
            args = main.parse(["params", *names, "--markdown"])
            args.run(args)
    return tables.getvalue()


def flags():
    common = TURN_FLAGS | MODEL_FLAGS
    suites = {
        "Every benchmark": common,
        "Grounding": built_in("osworld-g").flags,
        "AndroidWorld": built_in("androidworld").flags,
        "Coding": built_in("android-bench").flags | built_in("harbor").flags,
    }
    tables = []
    for title, known in suites.items():
        own = {name: flag for name, flag in known.items() if known is common or name not in common}
        rows = [(f"**`{name}`**" if flag.serious else f"`{name}`", flag.label) for name, flag in own.items()]
        tables.append("\n" + table("", (title, "Meaning"), rows))
    return "".join(tables)


PAGES = {
    DOCS / f"reference/{name}.md": make
    for name, make in [("options", options), ("parameters", parameters), ("statuses", flags)]
}


def current_text(page):
    return page.read_text().partition(MARK)[0] + MARK + PAGES[page]()
