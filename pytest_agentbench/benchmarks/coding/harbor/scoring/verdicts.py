"""From what the verifier left to an attempt's score, status and details."""

from collections.abc import Collection, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from pytest_agentbench.benchmarks.coding.harbor.checks.base import Finding, Output, OutputCheck, SourceCheck
from pytest_agentbench.benchmarks.coding.harbor.checks.judges import Screenshot
from pytest_agentbench.benchmarks.coding.harbor.checks.source import Source
from pytest_agentbench.benchmarks.coding.harbor.rewards import JSON_FILE, NoVerdict, Rewards
from pytest_agentbench.benchmarks.coding.harbor.running.verifier import Verified
from pytest_agentbench.benchmarks.coding.harbor.scoring.arithmetic import Rules, Score, score
from pytest_agentbench.benchmarks.coding.harbor.scoring.rubric import Rubric
from pytest_agentbench.benchmarks.coding.harbor.settings import HarborSettings
from pytest_agentbench.benchmarks.coding.trials.verdict import Verdict
from pytest_agentbench.core.attempt import Attempt
from pytest_agentbench.core.errors import AgentbenchError
from pytest_agentbench.core.records import FAILED, PASSED
from pytest_agentbench.core.text import one_line

BUILD_FAILED, BLOCKED, NO_PATCH, TESTS_FAILED = "BUILD_FAILED", "BLOCKED", "NO_PATCH", "TESTS_FAILED"
CHECK_ERROR = "CHECK_ERROR"
MOST_NOTES = 3  # in a message

Stored = dict[str, Any]  # the fields of a `Finding`, or the "error" of a check that failed


def by_reward(rewards: Rewards, settings: HarborSettings, attempt: Attempt) -> Verdict:
    attempt.details["rewards"] = dict(list(rewards.values.items())[:100])
    value = rewards.main(settings.reward_key)
    passed, reason = value >= settings.pass_reward, f"the reward is {value:g}"
    verdict = Verdict(passed, PASSED if passed else FAILED, reason, value, {"reward": min(max(value, 0), 1)})
    verdict.is_graded = value > 0
    verdict.note("planted_reward", [f"the tests name no {JSON_FILE}, yet there is one"] * rewards.planted)
    return verdict


def by_rubric(
    rubric: Rubric, of_source: Mapping[str, Stored], verified: Verified, output: Output, rules: Rules, attempt: Attempt
) -> Verdict:
    if error := next((fields["error"] for fields in of_source.values() if "error" in fields), None):
        raise NoVerdict(error, CHECK_ERROR, "agent")
    findings = {name: Finding(**fields) for name, fields in of_source.items()}
    if not verified["built"]:
        checks = _listed(rubric, findings, [name for name, finding in findings.items() if finding.score < 1])
        attempt.details |= {"completion": 0.0, "multiplier": 0.0, "checks": checks}
        return Verdict(False, BUILD_FAILED, "the build failed; see artifacts/build.txt", 0.0, built=False)

    for check in rubric.checks:
        if isinstance(check, OutputCheck):
            findings[check.name] = _output_finding(check, output, attempt)
    _show_screens(rubric, findings, verified["files"], output.tests, attempt)
    return _verdict(rubric, findings, score(rubric, findings, rules), attempt)


def _output_finding(check: OutputCheck, output: Output, attempt: Attempt) -> Finding:
    if not check.judged:
        return finding_of(check, output)
    # A verdict is paid for once, and is not drawn again when a later one fails.
    return Finding(**attempt.once(judges_checkpoint(check.name), lambda: asdict(finding_of(check, output))))


def judges_checkpoint(check: str) -> str:
    return f"judge: {check}"


def source_finding(check: SourceCheck, source: Source) -> Stored:
    """Run a check on the source. If it fails, its error is stored, and raised when the verdict is made."""
    try:
        return asdict(finding_of(check, source))
    except NoVerdict as problem:
        return {"error": str(problem)}


def finding_of(check: SourceCheck | OutputCheck, evidence: Any) -> Finding:
    """Run a check, and vet its finding: a plugin's kind may raise or return anything, which no rerun would mend."""
    try:
        finding = check.run(evidence)
    except AgentbenchError:
        raise
    except (Exception, SystemExit) as problem:
        message = f"The check {check.name!r} raised {type(problem).__name__}: {problem}"
        raise NoVerdict(message, CHECK_ERROR, None) from problem
    if not (isinstance(finding, Finding) and isinstance(finding.score, int | float) and 0 <= finding.score <= 1):
        raise NoVerdict(f"The check {check.name!r} gave {finding!r}, not a Finding from 0 to 1.", CHECK_ERROR, None)
    return Finding(float(finding.score), one_line(finding.note, 1000), finding.blocked, finding.judge)


def _show_screens(
    rubric: Rubric, findings: Mapping[str, Finding], saved: Mapping[str, str], tests: Path, attempt: Attempt
) -> None:
    """Put each judged screen in the trajectory, beside its design."""
    for check in rubric.checks:
        if isinstance(check, Screenshot) and (finding := findings[check.name]).judge:
            design = attempt.save(f"references/{check.reference}", (tests / check.reference).read_bytes())
            attempt.trajectory.system(f"After the agent's work, a model ({finding.judge}) judged {check.name!r}.")
            attempt.trajectory.observe(f"{finding.score:g}: {finding.note}", design, saved[check.file])


def _verdict(rubric: Rubric, findings: Mapping[str, Finding], result: Score, attempt: Attempt) -> Verdict:
    unmet = _unmet(rubric, findings, result)
    attempt.details |= {
        "completion": result.completion,
        "base": round(result.base, 6),
        "multiplier": result.multiplier,
        "components": {name: round(value, 6) for name, value in result.components.items()},
        "weights": {name: round(value, 6) for name, value in result.weights.items()},
        "checks": _listed(rubric, findings, unmet),
    }
    blocked, judged = any(f.blocked for f in findings.values()), any(f.judge for f in findings.values())
    attempt.flags |= {flag for flag, is_set in (("blocked", blocked), ("model_judged", judged)) if is_set}
    status = _status(result, blocked, attempt.details.get("change", {}).get("files") != 0)
    named = f"{len(unmet)} checks not met: {', '.join(unmet)}. " if len(unmet) > MOST_NOTES else ""
    notes = "; ".join(f"{name}: {findings[name].note}" for name in unmet[:MOST_NOTES])
    reason = f"completion {result.completion:g}. {named}{notes}"
    return Verdict(result.passed, status, reason, result.completion, {"completion": result.completion})


def _unmet(rubric: Rubric, findings: Mapping[str, Finding], result: Score) -> list[str]:
    """The checks that cost something, broken constraints first. A visual component that complies has cost nothing."""
    short = [check for check in rubric.checks if check.component and findings[check.name].score < 1]
    complies = result.components.get("visual") == 1
    return [check.name for check in (*result.broken, *short) if not (complies and check.component == "visual")]


def _status(result: Score, blocked: bool, has_changes: bool) -> str:
    if result.passed:
        return PASSED
    if not has_changes:
        return NO_PATCH
    if result.broken:
        return result.broken[0].status
    if min(result.components.get("functional", 1), result.components.get("regression", 1)) < 1:
        return TESTS_FAILED
    return BLOCKED if blocked else FAILED


def _listed(rubric: Rubric, findings: Mapping[str, Finding], unmet: Collection[str]) -> dict[str, dict[str, Any]]:
    listed = {}
    for check in (check for check in rubric.checks if check.name in findings):
        finding = findings[check.name]
        role = {"component": check.component} if check.component else {"factor": check.factor}
        labels = {"note": finding.note, "blocked": finding.blocked, "verdict_of_model": finding.judge}
        outcome = {"score": round(finding.score, 6), "passed": check.name not in unmet}
        listed[check.name] = role | outcome | {k: v for k, v in labels.items() if v}
    return listed
