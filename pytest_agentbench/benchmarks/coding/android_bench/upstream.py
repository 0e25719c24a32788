"""Reading the result folders that upstream's own harness writes."""

import math
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pytest_agentbench.benchmarks.coding.android_bench.scoring import PASSES, Status, usual_blame
from pytest_agentbench.benchmarks.coding.loose_json import mapping, mappings
from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.files import read_json, read_text
from pytest_agentbench.core.records import Blame, Usage
from pytest_agentbench.models.messages import token_count

_EXIT_STATUSES = {
    "LimitsExceeded": Status.LIMITS_EXCEEDED,
    "ContextWindowExceededError": Status.CONTEXT_EXCEEDED,
    "FormatError": Status.FORMAT_ERROR,
    "ExecutionTimeoutError": Status.EXECUTION_TIMEOUT,
    "UnsupportedParamsError": Status.UNSUPPORTED_PARAMS,
    "NotFoundError": Status.NOT_FOUND,
    "PermissionDeniedError": Status.PERMISSION_DENIED,
    "AuthenticationError": Status.AUTH_ERROR,
    "APIError": Status.API_ERROR,
    "Submitted": Status.NO_PATCH,
}


@dataclass(frozen=True)
class Row:
    status: str | None  # None if it was never verified
    blame: Blame | None
    message: str
    usage: Usage
    seconds: float | None
    patch: Path | None
    messages: list[dict[str, Any]]


@dataclass(frozen=True)
class UpstreamRun:
    """One result folder written by upstream's harness, which holds one run of every task."""

    folder: Path
    model: str | None
    started: str
    scores: dict[str, dict[str, Any]] = field(repr=False)

    def row(self, task: str) -> Row:
        entry, trajectory = self.scores[task], mapping(self._optional_json("trajectories", task))
        info, patch = mapping(trajectory.get("info")), self._file("patches", task, ".patch")
        messages = mappings(trajectory.get("messages"))
        status = _status(entry, has_patch=patch is not None, exit_status=info.get("exit_status"))
        stats = mapping(info.get("model_stats"))
        latency = _amount(mapping(entry.get("latency_details")).get("total_latency_seconds"))
        return Row(
            status,
            usual_blame(status or ""),
            str(entry.get("diagnostics") or entry.get("status_description") or ""),
            _usage(entry, stats, messages),
            latency or _amount(stats.get("total_latency_seconds")),
            patch,
            messages,
        )

    def _file(self, folder: str, task: str, suffix: str) -> Path | None:
        """The path of a task's file, or None if it is missing or if the ID or a link leads out of the run's folder."""
        path = self.folder / folder / f"{task}{suffix}"
        return path if path.is_file() and path.resolve().is_relative_to(self.folder) else None

    def _optional_json(self, folder: str, task: str) -> Any:
        path = self._file(folder, task, ".json")
        try:
            return read_json(path) if path else None
        except SetupError:  # cut short by a kill; the verdict does not depend on it
            return None


def find_runs(paths: list[Path]) -> list[UpstreamRun]:
    """Read each folder that has a scores file, at any depth under `paths`, once. Returns the runs oldest first."""
    folders: set[Path] = set()
    for path in paths:
        files = [path] if path.is_file() else path.rglob("*scores.json")
        if not (found := {file.resolve().parent for file in files if _score_files(file.parent)}):
            raise SetupError(f"{path} has no scores.json or *_scores.json. Name upstream's out/ folder, unpacked.")
        folders |= found
    return sorted(map(_read_run, folders), key=lambda run: (run.started, run.folder))


def _score_files(folder: Path) -> list[Path]:
    return list(folder.glob("scores.json")) or sorted(folder.glob("[!.]*_scores.json"))


def _read_run(folder: Path) -> UpstreamRun:
    scores: dict[str, dict[str, Any]] = {}
    for path in _score_files(folder):
        for task, entry in _read_scores(path).items():
            held = scores.get(task)
            if held and Status.NO_PATCH not in (_name(held), _name(entry)) and _name(held) != _name(entry):
                raise SetupError(f"{folder} has two verdicts for {task}. Remove the scores file that is out of date.")
            if not held or _name(held) == Status.NO_PATCH:
                scores[task] = entry
    properties = _read_properties(folder / "config.properties")
    return UpstreamRun(folder, properties.get("model_name") or None, properties.get("run_timestamp", ""), scores)


def _read_scores(path: Path) -> dict[str, dict[str, Any]]:
    scores = read_json(path)
    if not isinstance(scores, dict) or not scores:
        raise SetupError(f"{path} does not map task IDs to results. Check that it is upstream's scores file.")
    for task, entry in scores.items():
        if not task or not isinstance(entry, dict) or not _name(entry):
            raise SetupError(f"{path}: the entry {task!r} has no status. Check that it is upstream's scores file.")
        score, name = _amount(entry.get("score")), _name(entry)
        if score is not None and score != (name in PASSES):
            raise SetupError(f"{path}: {task} has the status {name} but the score {score:g}. Correct one of them.")
    return scores


def _read_properties(path: Path) -> dict[str, str]:
    pairs = (line.partition("=") for line in read_text(path).splitlines()) if path.is_file() else ()
    return {key.strip().lower(): value.strip() for key, _, value in pairs}


def _name(entry: dict[str, Any]) -> str:
    status = entry.get("status")
    return status.strip().upper() if isinstance(status, str) else ""


def _status(entry: dict[str, Any], *, has_patch: bool, exit_status: object) -> str | None:
    """A task's real status, or None if it has a patch that was never verified.

    Upstream fills every row with AGENT_NO_PATCH before it verifies anything, so that status is checked against the
    patch and the agent's exit status.
    """
    if (name := _name(entry)) != Status.NO_PATCH:
        return name
    if has_patch:
        return None
    return (
        _EXIT_STATUSES.get(exit_status, Status.AGENT_UNKNOWN) if exit_status and isinstance(exit_status, str) else name
    )


def _usage(entry: dict[str, Any], stats: dict[str, Any], messages: list[dict[str, Any]]) -> Usage:
    """A task's model calls, tokens and cost, from its scores entry or else its trajectory.

    Upstream writes $0.0 and 0 steps where it does not know, so a zero is never taken for a fact.
    """
    cost = _amount(entry.get("cost")) or _amount(stats.get("instance_cost")) or None
    calls = int(_amount(entry.get("steps")) or _amount(stats.get("api_calls")) or 1)
    given, written = (_tokens(entry, messages, kind) for kind in ("prompt_tokens", "completion_tokens"))
    return Usage(calls, given, written, None, cost, unpriced_calls=calls if cost is None else 0)


def _tokens(entry: dict[str, Any], messages: list[dict[str, Any]], kind: str) -> int | None:
    each = (token_count(m, "usage", kind) or token_count(m, "extra", "response", "usage", kind) for m in messages)
    return token_count(entry, "used_tokens", kind) or sum(filter(None, each)) or None


def _amount(value: object) -> float | None:
    """Parse a number, or text such as "$1.23". None if it is not a number, is negative or is implausibly large."""
    text = re.sub(r",(?=\d{3})", "", str(value).strip().removeprefix("$"))
    try:
        number = float(text)
    except ValueError:
        return None
    return number if math.isfinite(number) and 0 <= number < 1e12 else None
