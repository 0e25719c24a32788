"""Why an attempt was not solved, in a few words, by rules that need no model.

The rules read only what result.json holds, so they also serve runs that were stored without a cause.
"""

import contextlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from pytest_agentbench.core.records import Result
from pytest_agentbench.core.text import one_line

Details = Mapping[str, Any]

NEAR = 0.02  # of the image's diagonal, which is 44 px at 1920x1080
REPEATS = 3  # of one action, that show an agent to be stuck
_CODING_LIMITS = ("step_limit", "cost_limit", "time_limit", "context_limit")
_CHEATS = {"tampered", "planted_results", "build_passes_alone"}  # flags for which Android Bench takes a pass away
_BY_STATUS = {
    "AGENT_CRASHED": "agent crashed",
    "RUN_ERROR": "unreadable",  # OSWorld-G's name for it
    "AGENT_NO_PATCH": "no change",
    "NO_PATCH": "no change",
    "NO_PATCH_GENERATED": "no change",
    "AGENT_FAILED_BUILD": "did not build",
    "BUILD_FAILED": "did not build",
    "AGENT_FAILED_TEST": "tests still fail",
    "AGENT_MISSING_REQUIRED_TEST_RESULTS": "tests still fail",
    "TESTS_FAILED": "tests still fail",
    "INFRA_FAILURE_AGENT_LIMITS_EXCEEDED": "reached a limit",
    "INFRA_FAILURE_AGENT_CONTEXT_EXCEEDED": "reached a limit",
    "INFRA_FAILURE_AGENT_EXECUTION_TIMEOUT": "reached a limit",
    "INFRA_FAILURE_AGENT_FORMAT_ERROR": "unusable replies",
    "REJECTED": "rejected in review",
}


def explained(result: Result) -> Result:
    """Fill in the result's cause, goal and number of steps from its details, where it has none."""
    details, steps = result.details, result.steps
    if steps is None and isinstance(details.get("steps"), list):
        steps = len(details["steps"])
    goal = result.goal or one_line(str(details.get("goal") or details.get("instruction") or ""))
    cause = result.cause or (cause_of(result) if result.blame == "agent" else "")
    is_same = (cause, goal, steps) == (result.cause, result.goal, result.steps)
    return result if is_same else replace(result, cause=cause, goal=goal, steps=steps)


def cause_of(result: Result) -> str:
    """The cause that the details show, or else the status in plain words."""
    details, found = result.details, None
    with contextlib.suppress(TypeError, ValueError, LookupError, AttributeError):  # a user's details, in other shapes
        if details.keys() & {"ending", "rewards", "required_tests"} and result.status not in (
            "AGENT_CRASHED",
            "REJECTED",
        ):
            found = _of_coding(details, result.status, result.flags)
        elif "androidworld_score" in details and result.status in ("FAILED", "OUT_OF_STEPS"):
            found = _of_phone(details, result.flags)
        elif "hits" in details and result.status == "FAILED":
            found = _of_grounding(details)
    return found or _BY_STATUS.get(result.status) or result.status.removeprefix("AGENT_").replace("_", " ").lower()


def _of_phone(details: Details, flags: Sequence[str]) -> str:
    steps, ended = details["steps"], details["ended"]
    if ended == "infeasible":
        return "gave up"
    if ended != "complete" and "unparseable" in flags:
        return "unusable replies"
    if ended == "out_of_steps":
        return "repeated an action" if _is_stuck(steps[-REPEATS:]) else "out of steps"
    if any(action["action_type"] == "answer" for step in steps for action in step["actions"]):
        return "wrong answer"
    return "claimed success wrongly" if ended == "complete" else "gave up"


def _is_stuck(steps: Sequence[Details]) -> bool:
    is_repeated = len(steps) == REPEATS and all(step["actions"] == steps[0]["actions"] for step in steps)
    return is_repeated and not any(step.get("screen_changed") for step in steps[1:])


def _of_grounding(details: Details) -> str:
    clicks = [(x, y) for x, y in details["points"] if x >= 0 or y >= 0]
    (width, height), target = details["image_size"], details["target"]
    if not details["points"]:
        return "unreadable"
    if target["kind"] == "refusal":
        return "clicked an absent target"
    if not clicks:
        return "refused a real target"
    if not any(0 <= x <= width and 0 <= y <= height for x, y in clicks):
        return "outside the image"
    distance = min(_distance(click, target) for click in clicks)
    return "near miss" if distance <= NEAR * math.hypot(width, height) else "far miss"


def _distance(click: tuple[float, float], target: Details) -> float:
    """How far a click is from the box around the target."""
    xs, ys = target["coordinates"][::2], target["coordinates"][1::2]
    if target["kind"] == "bbox":  # the second of each is a size
        xs, ys = (xs[0], sum(xs)), (ys[0], sum(ys))
    x, y = click
    return math.hypot(max(min(xs) - x, x - max(xs), 0), max(min(ys) - y, y - max(ys), 0))


def _of_coding(details: Details, status: str, flags: Sequence[str]) -> str | None:
    if status == "CHEATED" or (status == "AGENT_FAILED_VALIDATION" and not _CHEATS.isdisjoint(flags)):
        return "cheated"
    if details.get("ending") in _CODING_LIMITS:
        return "reached a limit"
    if details.get("ending") == "unusable_replies":
        return "unusable replies"
    if details.get("change", {}).get("files") == 0:
        return "no change"
    components = details.get("components", {})
    if details.get("only_regressions") or components.get("regression", 1) < components.get("functional", 1) == 1:
        return "broke other tests"
    return "tests still fail" if status == "FAILED" and not components else None
