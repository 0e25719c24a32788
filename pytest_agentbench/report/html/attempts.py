"""What the page shows of one attempt, read from its folder: details, trajectory and artifacts.

A run folder may come from anywhere. Text is read only from files that a walk of it finds, and the walk follows no link.
"""

import json
import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from pytest_agentbench.core.activity import Work
from pytest_agentbench.core.files import MAX_JSON_BYTES
from pytest_agentbench.core.folder import safe_name
from pytest_agentbench.core.records import Result
from pytest_agentbench.core.review import are_copies
from pytest_agentbench.report.html.images import PageImages
from pytest_agentbench.report.runs import SuiteRun

MOST_CHARACTERS = 20_000  # of one message or observation
LOG_BYTES, DIFF_BYTES, ATTEMPT_BYTES = 32_000, 200_000, 500_000
GLIMPSE_BYTES = 200  # of each further file
MOST_SEARCHED = 5_000  # characters of a goal's words
MOST_ARTIFACTS = 100
MOST_DEPTH = 16
_DAMAGE = (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError)
_decode = json.JSONDecoder(parse_constant=str).decode
_encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False, check_circular=False).encode

Files = dict[str, str]  # each file's place in the attempt's folder, and its path
Locate = Callable[[str], str | None]


class Description(NamedTuple):
    json: str  # for attempt.js
    words: str  # for the search


class _Shortened(str):
    """A text whose middle is left out."""


class StoredAttempts:
    def __init__(self, run: SuiteRun, images: PageImages) -> None:
        self._images = images
        self._task_folders: defaultdict[str, list[tuple[Path, str]]] = defaultdict(list)
        for root in dict.fromkeys(folder.path.resolve() for folder in run.folders):
            suite = root / "details" / safe_name(run.plan.suite)
            for task in _entries(str(suite)) if suite.resolve() == suite else ():
                if task.is_dir(follow_symlinks=False):
                    self._task_folders[task.name].append((root, task.path))

    def describe(self, result: Result) -> Description | None:
        """None if no folder has this attempt."""
        for root, task in self._task_folders.get(safe_name(result.task), ()) if self._task_folders else ():
            if found := described(f"{task}{os.sep}attempt-{result.attempt}", root, result, self._images):
                return found
        return None


def described(folder: str, root: Path, result: Result, images: PageImages) -> Description | None:
    """The attempt in `folder`, of the run at `root`. None if it is absent, or has another result."""
    files = {} if os.path.islink(folder) else dict(_walk(folder))  # noqa: PTH114 (Path is slow for this loop)
    try:
        stored = _load(files, "result.json")
        if not (files and _is_same(stored, result)):
            return None
        shown = {"details": stored.get("details"), **_contents(files, root, images)}
        return Description(_encode(shown), _words(shown["details"], shown["steps"]))
    except _DAMAGE as problem:
        if isinstance(problem, OSError) and problem.filename not in files.values():
            raise  # the report could not be written
        return Description(_encode({"problem": f"This attempt's files cannot be shown: {problem!r}"[:400]}), "")


def latest_steps(work: Work, folder: Path, root: Path, images: PageImages) -> dict[str, Any]:
    """The goal and the last steps of an attempt that is running in `folder`."""

    def locate(path: str) -> str | None:
        is_saved = path.startswith("artifacts/") and ".." not in path.split("/")
        return images.of_artifact(str(folder / path)) if is_saved else images.of_reference(path, root)

    try:
        return {"goal": work.goal, "steps": [_step(json.loads(step), locate) for step in work.latest]}
    except _DAMAGE:
        return {"goal": "", "steps": []}


def _words(details: Any, steps: list[dict[str, Any]]) -> str:
    """Each word of the goal once. attempt.js finds the goal in the same places."""
    given = [details.get(name) for name in ("goal", "instruction")] if isinstance(details, dict) else []
    prompts = (step.get("text") for step in steps if step.get("source") == "user")
    goal = next((text for text in (*given, next(prompts, None)) if isinstance(text, str)), "")
    return " ".join(dict.fromkeys(goal.lower().split()))[:MOST_SEARCHED]


def _contents(files: Files, root: Path, images: PageImages) -> dict[str, Any]:
    unseen = {name: path for name, path in files.items() if name.startswith("artifacts/")}

    def locate(path: str) -> str | None:
        unseen.pop(path, None)
        return images.of_artifact(files[path]) if path in files else images.of_reference(path, root)

    steps = [_step(step, locate) for step in _load(files, "trajectory.json").get("steps", ())]
    if shortened := [step for step in steps if "whole" in step]:
        whole = images.of_text(files["trajectory.json"])
        for step in shortened:
            step["whole"] = whole
    unlisted = max(len(unseen) - MOST_ARTIFACTS, 0)
    return {"steps": steps, "artifacts": list(_artifacts(unseen, images)), "unlisted": unlisted}


def _artifacts(files: Files, images: PageImages) -> Iterator[dict[str, Any]]:
    room = ATTEMPT_BYTES
    for name in sorted(files, key=lambda name: (not _is_diff(name), name.count("/"), name))[:MOST_ARTIFACTS]:
        path = Path(files[name])
        artifact: dict[str, Any] = {"name": name, "bytes": path.stat().st_size, "diff": _is_diff(name)}
        limit = GLIMPSE_BYTES if room <= 0 else DIFF_BYTES if _is_diff(name) else LOG_BYTES
        if url := images.of_artifact(files[name]):
            artifact["image"] = url
        elif (text := _excerpt(path, limit)) is not None:
            artifact |= {"text": text} | ({"whole": images.of_text(files[name])} if artifact["bytes"] > limit else {})
            room -= len(text)
        yield artifact


def _is_same(stored: dict[str, Any], result: Result) -> bool:
    """Whether the stored result is the one that counts. It may not be when a shard ran twice."""
    if not stored:
        return not (result.correct or result.blame)
    if result.review or stored.get("review"):
        return are_copies(Result.parse(_encode(stored)), result)
    return all(stored.get(name) == getattr(result, name) for name in ("status", "correct", "seconds", "message"))


def _step(step: dict[str, Any], locate: Locate) -> dict[str, Any]:
    extra = step.get("extra") or {}
    observed = (step.get("observation") or {}).get("results") or ()
    parts: dict[str, Any] = {
        "source": step.get("source"),
        **_content(step.get("message"), locate),
        "size": extra.get("image_size"),
        **{name: extra.get(name) for name in ("marks", "step", "final")},
        "reasoning": _shortened(step.get("reasoning_content") or ""),
        "calls": [_call(call) for call in step.get("tool_calls") or ()],
        "results": [{"id": one.get("source_call_id"), **_content(one.get("content"), locate)} for one in observed],
    }
    texts = [parts["text"], parts["reasoning"], *(result["text"] for result in parts["results"])]
    texts += [value for call in parts["calls"] for value in call["arguments"].values()]
    whole = {"whole": None} if _Shortened in map(type, texts) else {}
    return {name: part for name, part in parts.items() if part} | whole


def _call(call: dict[str, Any]) -> dict[str, Any]:
    given = call.get("arguments") or {}
    arguments = {name: _shortened(value) if isinstance(value, str) else value for name, value in given.items()}
    return {"id": call.get("tool_call_id"), "name": call.get("function_name"), "arguments": arguments}


def _content(content: Any, locate: Locate) -> dict[str, Any]:
    if not isinstance(content, list):
        return {"text": _shortened(str(content or ""))}
    text = "\n".join(part["text"] for part in content if part["type"] == "text")
    return {"text": _shortened(text), "images": [locate(p["source"]["path"]) for p in content if p["type"] == "image"]}


def _shortened(text: str) -> str:
    if len(text) <= MOST_CHARACTERS:
        return text
    half = MOST_CHARACTERS // 2
    return _Shortened(f"{text[:half]}\n[{len(text) - 2 * half:,} characters left out]\n{text[-half:]}")


def _excerpt(path: Path, limit: int) -> str | None:
    """Read a file's start and more of its end, since that is where failures are. Returns None for a binary file."""
    size = path.stat().st_size
    with path.open("rb") as file:
        data = file.read(limit if size <= limit else limit // 4)
        if b"\0" in data:
            return None
        if size > limit:
            file.seek(len(data) - limit, os.SEEK_END)
            data += f"\n[{size - limit:,} bytes left out]\n".encode() + file.read(limit)
    return data.decode(errors="replace")


def _is_diff(name: str) -> bool:
    return name.endswith((".diff", ".patch"))


def _load(files: Files, name: str) -> dict[str, Any]:
    if name not in files:
        return {}
    with open(files[name], "rb", buffering=0) as file:  # noqa: PTH123
        if os.fstat(file.fileno()).st_size > MAX_JSON_BYTES:
            raise ValueError(f"{name} is too large")
        return dict(_decode(file.read().decode()))


def _walk(folder: str, prefix: str = "") -> Iterator[tuple[str, str]]:
    for entry in _entries(folder):
        name = prefix + entry.name
        if entry.is_file(follow_symlinks=False):
            yield name, entry.path
        elif entry.is_dir(follow_symlinks=False) and name != "retries" and name.count("/") < MOST_DEPTH:
            yield from _walk(entry.path, f"{name}/")


def _entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(folder))
    except OSError:
        return []
