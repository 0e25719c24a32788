"""Which of a task's files its Dockerfile brings into an image."""

import contextlib
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from pytest_agentbench.benchmarks.coding.harbor.tasks.compose import Build
from pytest_agentbench.core.files import read_text
from pytest_agentbench.runtime.containers.backends.docker.building import context_files

_STAGE = re.compile(r"^[ \t]*FROM[ \t]+(?:--\S+[ \t]+)*(\S+)(?:[ \t]+AS[ \t]+(\S+))?", re.I | re.M)
_COPY = re.compile(r"^[ \t]*(?:COPY|ADD)[ \t]+((?:--\S+[ \t]+)*)(.*)", re.I | re.M)
_HERE_DOCUMENT = re.compile(r"""(<<-?["']?(\w++)[^\n]*+\n).*?^\t*\2$""", re.S | re.M)
_MOUNT = re.compile(r"--mount=(?!\S*\bfrom=)\S*?\b(?:source|src)=([^,\s]++)")


def copied_files(build: Build) -> tuple[set[Path], set[Path]]:
    """The files that the image itself gets from the context, and those that any stage or RUN gets."""
    context, dockerfile = Path(build.context), re.sub(r"(?m)^[ \t]*#.*\n", "", read_text(Path(build.dockerfile)))
    sent = {context / name for name in context_files(context)}
    stages: dict[str, set[Path]] = {}
    dockerfile = _HERE_DOCUMENT.sub(r"\1", re.sub(r"\\[ \t]*\n", " ", dockerfile))
    pieces, files = _STAGE.split(dockerfile)[1:], set[Path]()

    def named_by(sources: Iterable[str]) -> set[Path]:
        tops = {top for source in sources for top in _matching(context, source)}
        return {path for path in sent if not tops.isdisjoint((path, *path.parents))}

    for number, (parent, name, body) in enumerate(zip(pieces[::3], pieces[1::3], pieces[2::3], strict=True)):
        files = stages.get(parent.lower(), set()) | named_by(_sources(body))
        stages[(name or str(number)).lower()] = files
    return stages.get((build.target or "").lower(), files), named_by(_MOUNT.findall(dockerfile)).union(*stages.values())


def _sources(stage: str) -> Iterator[str]:
    for flags, rest in _COPY.findall(stage):
        words = rest.split()
        with contextlib.suppress(ValueError):
            words = list(map(str, json.loads(rest))) if rest.startswith("[") else words
        yield from () if "--from" in flags else words[:-1]


def _matching(context: Path, source: str) -> list[Path]:
    parts = [part.replace("**", "*") for part in source.split("/") if part not in ("", ".", "..")]
    found = list(context.glob("/".join(parts))) if parts else [context]
    return [*found, *map(Path.resolve, found)]  # a link that is named itself is followed
