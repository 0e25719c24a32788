"""Which passes await a person's review, and what a decision does to a result."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pytest_agentbench.core.causes import cause_of
from pytest_agentbench.core.records import REJECTED, Decision, Flag, OriginalPass, Result, Review
from pytest_agentbench.core.text import one_line

MOST_EVIDENCE = 20  # lines, of each flag
EVIDENCE_CHARACTERS = 300  # of a line


def marked(result: Result, flags: Mapping[str, Flag], origin: str) -> Result:
    """Mark a pass that has a serious flag as awaiting review. Any other result is returned unchanged."""
    if not result.correct or result.review:
        return result
    evidence = {name: evidence_in(result.details, name) for name in result.flags if is_serious(name, flags)}
    return replace(result, review=replace(review_of(result, origin), evidence=evidence)) if evidence else result


def is_serious(name: str, flags: Mapping[str, Flag]) -> bool:
    return name in flags and flags[name].serious


def keeping_serious(flags: Mapping[str, Flag], others: Mapping[str, Flag]) -> dict[str, Flag]:
    """Add the serious flags of `others` to `flags`, so that results carried into a new plan still await review."""
    return {**flags, **{name: flag for name, flag in others.items() if flag.serious and not is_serious(name, flags)}}


def evidence_in(details: Mapping[str, Any], flag: str) -> list[str]:
    """The lines that explain a flag, from the result's details: under `evidence`, `audit` or the flag's own name."""
    places = (details.get("evidence"), details.get("audit"), details)
    found: object = next((place[flag] for place in places if isinstance(place, dict) and place.get(flag)), [])
    items = found if isinstance(found, list) else [found]
    more = [f"and {len(items) - MOST_EVIDENCE} more"] if len(items) > MOST_EVIDENCE else []
    return [one_line(str(item), EVIDENCE_CHARACTERS) for item in items[:MOST_EVIDENCE]] + more


def review_of(result: Result, origin: str) -> Review:
    """A pass's review, or an empty one: a person may reject a pass that has no flag."""
    return result.review or Review(origin, OriginalPass(result.status, result.score, result.message, result.readings))


def as_verified(result: Result) -> Result:
    """The result as the benchmark gave it, before any review."""
    if not result.review:
        return result
    return replace(result, **vars(result.review.verdict), blame=None, correct=True, review=None, cause="")


def with_review(result: Result, review: Review) -> Result:
    """Attach the review to the result, and apply its latest decision to the verdict."""
    passed = replace(as_verified(result), review=review)
    return (
        unsolved(passed, f"Rejected in review: {review.decisions[-1].reason}") if review.state == "rejected" else passed
    )


def unsolved(result: Result, message: str = "") -> Result:
    failed = replace(result, status=REJECTED, blame="agent", correct=False, score=0.0, readings={})
    return replace(failed, message=one_line(message), cause=cause_of(failed))


def decided(result: Result, decision: Decision, origin: str) -> Result:
    review = review_of(result, origin)
    return with_review(result, replace(review, decisions=(*review.decisions, decision)))


def are_copies(one: Result, other: Result) -> bool:
    """Whether two results are copies of one, apart from review decisions. Only copies may share a decision."""
    if one.review and other.review and one.review.origin != other.review.origin:
        return False
    blank: dict[str, Any] = {"details": {}, "retries": (), "cause": "", "goal": "", "steps": None}  # not in every copy
    return replace(as_verified(one), **blank) == replace(as_verified(other), **blank)


def updated(result: Result, origin: str, copy: Result) -> Result:
    """The result with the decisions made on its copy. `origin` is when the result's run started."""
    if not (copy.review and result.scored):
        return result
    own = review_of(result, origin)
    if own.origin != copy.review.origin or not are_copies(result, copy):
        return result
    shorter, longer = sorted((own.decisions, copy.review.decisions), key=len)
    # Clocks differ between machines, so they set the order only where each copy has a decision of its own.
    history = longer if {*shorter} <= {*longer} else sorted({*shorter, *longer}, key=lambda one: (one.time, str(one)))
    evidence = {name: own.evidence.get(name) or lines for name, lines in (own.evidence | copy.review.evidence).items()}
    return with_review(result, replace(own, evidence=evidence, decisions=tuple(history)))
