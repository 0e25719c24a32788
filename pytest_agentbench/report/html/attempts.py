"""What the page shows of one attempt, read from its folder: details, trajectory and artifacts.

A run folder may come from anywhere. Text is read only from files that a walk of it finds, and the walk follows no link.
"""

import filecmp
import hashlib
import json
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote

from pytest_agentbench.core.activity import RunningAttempt
from pytest_agentbench.core.files import MAX_JSON_BYTES, MAX_TEXT_BYTES, MIB, write_atomic
from pytest_agentbench.core.folder import safe_name
from pytest_agentbench.core.records import Result
from pytest_agentbench.core.review import are_copies
from pytest_agentbench.report.runs import SuiteRun

FILES = "report-files"  # beside report.html
LEADERBOARD_FOLDER = "leaderboard.files"  # beside leaderboard.html; no variant may have this name
SHARED_IMAGES = f"{LEADERBOARD_FOLDER}/images"
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp")  # not SVG, which is text and can hold scripts
INERT_SUFFIXES = (".txt", ".log", ".json", ".jsonl", ".diff", ".patch")  # a browser runs no script in these
MAX_IMAGE_BYTES = 64 * MIB
_SIGNATURE = re.compile(rb"\x89PNG\r\n\x1a\n|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP", re.DOTALL)
MOST_CHARACTERS = 20_000  # of one message or observation
LOG_BYTES, DIFF_BYTES, ATTEMPT_BYTES = 32_000, 200_000, 500_000
GLIMPSE_BYTES = 200  # of each file, once the attempt has used up its bytes
MOST_ARTIFACTS = 100
MOST_DEPTH = 16
_DAMAGE = (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError)
_decode = json.JSONDecoder(parse_constant=str).decode
_encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False, check_circular=False).encode

Files = dict[str, str]  # each file's place in the attempt's folder, and its path
Locate = Callable[[str], str | None]


class _Shortened(str):
    """A text whose middle is left out."""


class FileUrls:
    """The URLs of the screenshots and texts that a page links to.

    Images from outside `out` are copied if there is a folder for them, so a resume keeps up what a report has begun.
    That is the page's own folder, which `copy` asks for, or else the one that an experiment's variants share.
    """

    def __init__(self, out: Path, *, copy: bool) -> None:
        self._out = out.resolve()
        own, shared = f"{FILES}/images", f"../{SHARED_IMAGES}"
        self._copies = own if copy else next((name for name in (own, shared) if (self._out / name).is_dir()), None)
        self._inside = f"{self._out}{os.sep}"
        self._outside: dict[tuple[str, Path], str | None] = {}

    def of_artifact(self, path: str) -> str | None:
        """The URL of a file in a run folder, if it is an image."""
        if not path.lower().endswith(IMAGE_SUFFIXES):
            return None
        if path.startswith(self._inside):
            return self._relative(path)
        return self._url(Path(path), _copy_name(path))

    def of_text(self, path: str) -> str | None:
        """The URL of a text file in a run folder. A file that a browser might run, such as HTML, is copied as .txt."""
        if path.startswith(self._inside) and path.lower().endswith(INERT_SUFFIXES):
            return self._relative(path)
        if Path(path).stat().st_size > MAX_TEXT_BYTES:
            return None
        write_atomic(self._out / (name := f"{FILES}/texts/{_digest(path)}.txt"), Path(path).read_bytes())
        return name

    def of_reference(self, path: str, run: Path) -> str | None:
        """The URL of a file that a trajectory names by its absolute path, such as a dataset's screenshot."""
        if (path, run) not in self._outside:
            name = _copy_name(path)
            # Two leading slashes name another machine, on Windows.
            is_local = Path(path).is_absolute() and not re.match(r"[\\/]{2}", path)
            copies = [run / FILES / "images" / name, run.parent / SHARED_IMAGES / name]  # of earlier reports
            sources = [Path(path), *copies] if is_local else copies
            self._outside[path, run] = next(filter(None, (self._url(source, name) for source in sources)), None)
        return self._outside[path, run]

    def _relative(self, path: str) -> str:
        return quote(path.removeprefix(self._inside).replace(os.sep, "/"), errors="surrogateescape")

    def _url(self, path: Path, name: str) -> str | None:
        if not _is_image(path):
            return None
        if not self._copies:
            return path.as_uri()
        copy = self._out / self._copies / name
        if not (copy.is_file() and filecmp.cmp(path, copy, shallow=False)):
            write_atomic(copy, path.read_bytes())
        return f"{self._copies}/{name}"


def _copy_name(path: str) -> str:
    suffix = next((suffix for suffix in IMAGE_SUFFIXES if path.lower().endswith(suffix)), ".png")
    return _digest(path) + suffix


def _digest(path: str) -> str:
    return hashlib.sha256(path.encode(errors="surrogatepass")).hexdigest()[:24]


def _is_image(path: Path) -> bool:
    try:
        if not path.is_file() or path.stat().st_size > MAX_IMAGE_BYTES:
            return False
        with path.open("rb", buffering=0) as file:
            return bool(_SIGNATURE.match(file.read(12)))
    except (OSError, ValueError):
        return False


class StoredAttempts:
    """Finds the attempts of a suite in its run folders."""

    def __init__(self, run: SuiteRun, urls: FileUrls) -> None:
        self._urls = urls
        self._task_folders: defaultdict[str, list[tuple[Path, str]]] = defaultdict(list)
        for root in dict.fromkeys(folder.path.resolve() for folder in run.folders):
            suite = root / "details" / safe_name(run.plan.suite)
            for task in _entries(str(suite)) if suite.resolve() == suite else ():
                if task.is_dir(follow_symlinks=False):
                    self._task_folders[task.name].append((root, task.path))

    def describe(self, result: Result) -> str | None:
        """What the page shows of an attempt, or None if no run folder has it."""
        for root, task in self._task_folders.get(safe_name(result.task), ()) if self._task_folders else ():
            if found := described(f"{task}{os.sep}attempt-{result.attempt}", root, result, self._urls):
                return found
        return None


def described(folder: str, root: Path, result: Result, urls: FileUrls) -> str | None:
    """What the page shows of the attempt in `folder`, as JSON. None if it is absent, or holds another result."""
    files = {} if os.path.islink(folder) else dict(_walk(folder))  # noqa: PTH114 (Path is slow for this loop)
    try:
        stored = _load(files, "result.json")
        if not (files and _is_same(stored, result)):
            return None
        return _encode(_contents(dict(stored.get("details") or {}), files, root, urls))
    except _DAMAGE as problem:
        if isinstance(problem, OSError) and problem.filename not in files.values():
            raise  # the report could not be written
        return _encode({"problem": f"This attempt's files cannot be shown: {problem!r}"[:400]})


def latest_steps(attempt: RunningAttempt, folder: Path, root: Path, urls: FileUrls) -> dict[str, Any]:
    """The goal and the last steps of an attempt that is running in `folder`."""

    def locate(path: str) -> str | None:
        is_saved = path.startswith("artifacts/") and ".." not in path.split("/")
        return urls.of_artifact(str(folder / path)) if is_saved else urls.of_reference(path, root)

    try:
        return {"goal": attempt.goal, "steps": [_step(json.loads(step), locate) for step in attempt.latest]}
    except _DAMAGE:
        return {"goal": "", "steps": []}


def _contents(details: dict[str, Any], files: Files, root: Path, urls: FileUrls) -> dict[str, Any]:
    unseen = {name: path for name, path in files.items() if name.startswith("artifacts/")}
    pictures = set()

    def locate(path: str) -> str | None:
        unseen.pop(path, None)
        pictures.add(path)
        return urls.of_artifact(files[path]) if path in files else urls.of_reference(path, root)

    steps = [_step(step, locate) for step in _load(files, "trajectory.json").get("steps", ())]
    if shortened := [step for step in steps if "whole" in step]:
        whole = urls.of_text(files["trajectory.json"])
        for step in shortened:
            step["whole"] = whole
    unlisted = max(len(unseen) - MOST_ARTIFACTS, 0)
    # A screenshot's path tells of the machine that ran the task, and the page shows the picture itself.
    details = {name: value for name, value in details.items() if not (isinstance(value, str) and value in pictures)}
    return {"details": details, "steps": steps, "artifacts": list(_artifacts(unseen, urls)), "unlisted": unlisted}


def _artifacts(files: Files, urls: FileUrls) -> Iterator[dict[str, Any]]:
    room = ATTEMPT_BYTES
    for name in sorted(files, key=lambda name: (not _is_diff(name), name.count("/"), name))[:MOST_ARTIFACTS]:
        path = Path(files[name])
        artifact: dict[str, Any] = {"name": name, "bytes": path.stat().st_size, "diff": _is_diff(name)}
        limit = GLIMPSE_BYTES if room <= 0 else DIFF_BYTES if _is_diff(name) else LOG_BYTES
        if url := urls.of_artifact(files[name]):
            artifact["image"] = url
        elif (text := _excerpt(path, limit)) is not None:
            artifact |= {"text": text} | ({"whole": urls.of_text(files[name])} if artifact["bytes"] > limit else {})
            room -= len(text)
        yield artifact


def _is_same(stored: dict[str, Any], result: Result) -> bool:
    """Whether result.json holds the result that the report uses. It may hold another if a shard ran twice."""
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
