"""A suite's metrics in words and tables.

`SuiteSummary` names each part. summary.md has them all in order, the end of a run shows the few that matter most, and
the page arranges them itself.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from pytest_agentbench.core.records import NOT_RUN, Key, attempt_name
from pytest_agentbench.core.text import count, one_line
from pytest_agentbench.report.document import (
    Block,
    Heading,
    Line,
    Table,
    describe_decision,
    describe_setup,
    describe_size,
    dollars,
    duration,
    passes_awaiting,
    percent,
    span,
)
from pytest_agentbench.report.metrics import Metrics, awaiting

FEW_TASKS = 10
MOST_REVIEWS_LISTED = 20
MOST_IN_BRIEF = 5  # categories, and causes
_OUTCOMES = {"none": "passed", "agent": "unsolved", "infra": "infra error"}  # by blame
_METHODS = {"wilson": "Wilson", "bootstrap": "bootstrap", "none": "-"}


@dataclass(frozen=True)
class SuiteSummary:
    """Everything that the reports say about one suite. A part that does not apply is None or empty."""

    name: str
    headline: Line  # the score and its interval
    awaiting_review: Line | None  # the score without the passes that await review
    stopped: Line | None  # why the run ended early
    unscored: Line | None  # how far the unscored attempts could move the score
    retries: Line | None
    setup: Line
    counts: Line
    other_scores: list[Line]
    review_counts: Line | None
    reviews: Table | None
    pass_at_k: Table | None
    categories: Table | None
    groups: Table | None
    statuses: Table
    causes: Table | None  # of the unsolved attempts
    spending: list[Line]  # tokens, cost and time
    notes: list[Line]
    warnings: list[Line]

    @classmethod
    def of(cls, name: str, metrics: Metrics) -> "SuiteSummary":
        return cls(
            name=name,
            headline=Line(headline(metrics), "strong" if _is_final(metrics) else "warning"),
            awaiting_review=_awaiting_review(metrics),
            stopped=_stopped(metrics),
            unscored=_unscored(metrics),
            retries=retry_line(metrics),
            setup=_setup(metrics),
            counts=_counts(metrics),
            other_scores=list(_other_scores(metrics)),
            review_counts=_review_counts(metrics),
            reviews=_reviews(name, metrics),
            pass_at_k=_pass_at_k(metrics),
            categories=_categories(metrics),
            groups=_groups(metrics),
            statuses=_statuses(metrics),
            causes=_causes(metrics),
            spending=list(filter(None, [*_cost_lines(metrics), _latency_line(metrics), _time_line(metrics)])),
            notes=[*_flag_lines(metrics), *_observed_lines(metrics), *_note_lines(metrics)],
            warnings=[Line(f"Warning: {warning}", "warning") for warning in metrics["warnings"]],
        )

    def blocks(self) -> list[Block]:
        """The parts in the order in which summary.md and `agentbench report` give them."""
        parts: list[Block | None] = [Heading(self.name), self.headline]
        parts += [self.awaiting_review, self.stopped, self.unscored, self.retries]
        parts += [self.setup, self.counts, *self.other_scores, self.review_counts]
        parts += [self.reviews, self.pass_at_k, self.categories, self.groups, self.statuses, self.causes]
        return [part for part in (*parts, *self.spending, *self.notes, *self.warnings) if part]


def summary(document: Metrics) -> list[Block]:
    """The summary of every suite in a metrics.json document."""
    return [block for name, metrics in document["suites"].items() for block in SuiteSummary.of(name, metrics).blocks()]


def brief_summary(name: str, metrics: Metrics) -> list[Block]:
    """What the terminal shows of a suite at the end of a run. It ends with the score and the commonest causes."""
    whole, score = SuiteSummary.of(name, metrics), percent(metrics["pass_at_1"])
    parts: list[Block | None] = [_weakest_categories(metrics), whole.groups, _over_all_runs(metrics)]
    parts += [whole.reviews] if awaiting(metrics) else []
    parts += [whole.setup, *_cost_lines(metrics), _time_line(metrics), *_flag_lines(metrics), *_note_lines(metrics)]
    parts += [whole.counts] if metrics["reruns"] or metrics["errors"] or not _is_final(metrics) else []
    parts += [line for line in _readings(metrics) if f": {score}" not in line.text]
    parts += [*whole.warnings, whole.retries, whole.stopped, whole.unscored, whole.awaiting_review]
    parts += [Line(f"{name}: {whole.headline.text}", whole.headline.tone), _commonest_causes(metrics)]
    return list(filter(None, parts))


def _weakest_categories(metrics: Metrics) -> Line | None:
    """The categories that are furthest below the score. One of a single task says nothing."""
    overall = metrics["pass_at_1"] if metrics["complete"] else 0
    weak = {name: one for name, one in metrics["categories"].items() if one["tasks"] > 1 and one["pass_at_1"] < overall}
    names = sorted(weak, key=lambda name: weak[name]["pass_at_1"])[:MOST_IN_BRIEF]
    listed = ", ".join(f"{name} {weak[name]['passed']}/{weak[name]['planned']}" for name in names)
    return Line(f"Weakest categories: {listed}") if names else None


def _over_all_runs(metrics: Metrics) -> Line | None:
    """The last row of the pass@k table."""
    if not (k := next(reversed(metrics["pass_at_k"]), None)):
        return None
    any_of, all_of = (percent(metrics[name][k]["value"]) for name in ("pass_at_k", "pass_hat_k"))
    return Line(f"Solved in any of {k} runs (pass@{k}): {any_of}; in all of them (pass^{k}): {all_of}")


def _commonest_causes(metrics: Metrics) -> Line | None:
    causes = list(metrics["causes"].items())
    listed = [f"{attempts} {cause}" for cause, attempts in causes[:MOST_IN_BRIEF]]
    if others := sum(attempts for _, attempts in causes[MOST_IN_BRIEF:]):
        listed.append(f"{others} other")
    return Line(f"Unsolved: {', '.join(listed)}") if listed else None


def _is_final(metrics: Metrics) -> bool:
    return "settled" in metrics or (metrics["complete"] and not awaiting(metrics))


def headline(metrics: Metrics) -> str:
    if settled := metrics.get("settled"):
        after = f"SETTLED after {metrics['scored']} of {metrics['planned']} attempts"
        return f"{after}: {what_settled(settled)}. The full run would score {span(settled['range95'])}% (95% range)"
    is_stratified = metrics["ci_method"] == "bootstrap" and metrics["bootstrap"]["stratified"]
    method = ("stratified " if is_stratified else "") + _METHODS[metrics["ci_method"]]
    parts = [f"95% CI {span(metrics['ci95'])}, {method}" if metrics["ci95"] else "no interval"]
    tasks, left_out = metrics["tasks"], len(metrics.get("left_out", ()))
    parts.append(f"{tasks} of {tasks + left_out} tasks" if left_out else count(tasks, "task"))
    if metrics["clusters"] < FEW_TASKS:
        if metrics["clusters"] < tasks:
            parts[-1] += f" in {count(metrics['clusters'], 'cluster')}"
        parts.append("few tasks")
    state = "INCOMPLETE: " if not metrics["complete"] else "AWAITS REVIEW: " if awaiting(metrics) else ""
    if not metrics["scored"]:
        return f"{state}no score, 0/{metrics['planned']} attempts were scored"
    passed = f"{metrics['passed']}/{metrics['planned']}"
    return f"{state}pass@1 {percent(metrics['pass_at_1'])} ({', '.join(parts)}), {passed}"


def what_settled(settled: Metrics) -> str:
    """The verdicts that ended a run early."""
    found = []
    if settled["threshold"] is not None:
        found.append(f"pass@1 {'reaches' if settled['reaches'] else 'is under'} {settled['threshold'] * 100:.4g}%")
    if settled["place"]:
        found.append("it comes first" if settled["place"] == "first" else f"it is behind {settled['behind']}")
    return ", and ".join(found)


def _stopped(metrics: Metrics) -> Line | None:
    if "settled" not in metrics:
        return Line(f"Stopped: {metrics['stopped']}", "warning") if metrics["stopped"] else None
    saved = metrics["settled"]["saved"]
    cost = "" if saved["cost_usd"] is None else f"{dollars(saved['cost_usd'])} and "
    spared = count(saved["attempts"], "attempt")
    return Line(f"Stopping early saved {spared}: about {cost}{duration(saved['seconds'])} of attempts' time.")


def _awaiting_review(metrics: Metrics) -> Line | None:
    if not awaiting(metrics):
        return None
    if "settled" in metrics:
        return Line(without_awaiting(metrics), "warning")
    return Line(f"{without_awaiting(metrics)} Gates use this score until `agentbench review` accepts more.", "warning")


def without_awaiting(metrics: Metrics) -> str:
    """The sentence that gives the score without the passes that await review."""
    if "settled" in metrics:
        return f"Counted for neither verdict: {passes_awaiting(awaiting(metrics))}."
    rates = metrics["review"]["without_awaiting"]
    score = _score(rates, metrics["planned"])
    if metrics.get("aggregation_mode") == "category_mean":
        score += f"; mean of the categories {percent(rates['category_mean'])}"
    return f"Without the {passes_awaiting(awaiting(metrics))}: {score}."


def retry_line(metrics: Metrics) -> Line | None:
    """How many attempts were tried again, and what the score is without the passes among them."""
    if not (retries := metrics.get("retries")):
        return None
    kinds = {"call": "had a model call sent again for an unclear reason", "restart": "had to start again"}
    parts = [f"{count(n, 'attempt')} {words}" for kind, words in kinds.items() if (n := retries["attempts"][kind])]
    retried = f"Retried: {'; '.join(parts)}."
    if not (passes := retries["passes"]):
        return Line(f"{retried} None of them passed.") if parts else None
    subject, pronoun = ("1 pass", "it") if passes == 1 else (f"{passes} passes", "them")
    if "settled" in metrics:
        return Line(f"{retried} {subject} needed another try.", "warning")
    score = _score(retries["without_retried"], metrics["planned"])
    return Line(f"{retried} {subject} needed another try. Without {pronoun}: {score}.", "warning")


def _score(rates: Metrics, planned: int) -> str:
    within = f" (95% CI {span(rates['ci95'])}, {_METHODS[rates['ci_method']]})" if rates["ci95"] else ""
    return f"pass@1 {percent(rates['pass_at_1'])}{within}, {rates['passed']}/{planned}"


def _unscored(metrics: Metrics) -> Line | None:
    if metrics["complete"] or "settled" in metrics or not metrics["scored"]:
        return None
    unscored = count(metrics["planned"] - metrics["scored"], "unscored attempt")
    so_far = f"{metrics['passed']}/{metrics['scored']}, or {percent(metrics['passed'] / metrics['scored'])}"
    best = percent(metrics["best_case"])
    return Line(f"pass@1 counts {unscored} as not passed. Over scored attempts: {so_far}; best case: {best}.")


def _setup(metrics: Metrics) -> Line:
    setup = describe_setup(metrics["setup"], metrics["shown"])
    return Line(f"{setup}; {metrics['date']}" if metrics["date"] else setup)


def _counts(metrics: Metrics) -> Line:
    size = describe_size(metrics["tasks"], metrics["available_tasks"], metrics["runs"], metrics["shard"])
    return Line(
        f"{size}: {metrics['planned']} planned, {metrics['scored']} scored, {metrics['passed']} passed, "
        f"{count(metrics['errors'], 'infra error')}, {metrics['not_run']} not run, {count(metrics['reruns'], 'rerun')}"
    )


def _other_scores(metrics: Metrics) -> Iterator[Line]:
    yield from _readings(metrics)
    if metrics["scored"] and metrics["ci_method"] == "wilson":
        low, high = interval = metrics["bootstrap"]["ci95"]
        found = span(interval) if low < high else "no width"
        yield Line(f"Bootstrap interval, unreliable at this size or rate: {found}")


def _readings(metrics: Metrics) -> Iterator[Line]:
    if not metrics["scored"] or "settled" in metrics:
        return
    if metrics["aggregation_mode"] == "category_mean":
        yield Line(f"Mean of the categories: {percent(metrics['category_mean'])}", "strong")
    for reading in metrics["readings"].values():
        within = f" (95% CI {span(reading['ci95'])}, Wilson)" if reading["ci95"] else ""
        yield Line(f"{reading['label'][:1].upper()}{reading['label'][1:]}: {percent(reading['value'])}{within}")


def _review_counts(metrics: Metrics) -> Line | None:
    if not (review := metrics.get("review")):
        return None
    counts = f"{review['awaiting']} awaiting, {review['accepted']} accepted, {review['rejected']} rejected"
    cut = f"; {MOST_REVIEWS_LISTED} are listed" if len(review["attempts"]) > MOST_REVIEWS_LISTED else ""
    return Line(f"Review: {counts}{cut}")


def _reviews(suite: str, metrics: Metrics) -> Table | None:
    if not (review := metrics.get("review")):
        return None
    rows = [
        [
            attempt_name(Key(suite, one["task"], one["attempt"]), metrics["runs"]),
            ", ".join(one["flags"]) or "-",
            one_line(describe_decision(one["decisions"][-1]), 160) if one["decisions"] else "awaiting",
        ]
        for one in sorted(review["attempts"], key=lambda one: one["state"] != "awaiting")[:MOST_REVIEWS_LISTED]
    ]
    return Table(["attempt", "serious flags", "review"], rows, text_columns=3)


def _pass_at_k(metrics: Metrics) -> Table | None:
    rows = []
    for k, any_of in metrics["pass_at_k"].items():
        all_of = metrics["pass_hat_k"][k]
        rows.append([k, percent(any_of["value"]), span(any_of["ci95"]), percent(all_of["value"]), span(all_of["ci95"])])
    return Table(["k", "pass@k", "95% CI (Wilson)", "pass^k", "95% CI (Wilson)"], rows) if rows else None


def _categories(metrics: Metrics) -> Table | None:
    rows = [[name, *_category_cells(rates)] for name, rates in metrics["categories"].items()]
    headers = ["category", "passed", "unscored", "pass@1", "95% CI", "method"]
    return Table(headers, rows) if rows and metrics["scored"] else None


def _category_cells(rates: Metrics) -> list[object]:
    passed, unscored = f"{rates['passed']}/{rates['planned']}", rates["planned"] - rates["scored"]
    return [passed, unscored, percent(rates["pass_at_1"]), span(rates["ci95"]), _METHODS[rates["ci_method"]]]


def _groups(metrics: Metrics) -> Table | None:
    rows = [[path, percent(rate)] for path, rate in metrics["groups"].items()]
    return Table(["group", "pass@1"], rows) if rows and metrics["scored"] else None


def _statuses(metrics: Metrics) -> Table:
    rows = [
        [status, "not run" if status == NOT_RUN else _OUTCOMES[blame], attempts, percent(attempts / metrics["planned"])]
        for status, blames in metrics["status_blame"].items()
        for blame, attempts in blames.items()
    ]
    return Table(["status", "outcome", "attempts", "share"], rows, text_columns=2)


def _causes(metrics: Metrics) -> Table | None:
    unsolved = sum(metrics["causes"].values())
    rows = [[cause, attempts, percent(attempts / unsolved)] for cause, attempts in metrics["causes"].items()]
    return Table(["cause", "unsolved", "share"], rows) if rows else None


def _flag_lines(metrics: Metrics) -> list[Line]:
    return [Line(f"{count(flag['attempts'], 'attempt')}: {flag['label']}") for flag in metrics["flags"].values()]


def _observed_lines(metrics: Metrics) -> list[Line]:
    return [Line(f"{name}: {values[0]}") for name, values in metrics["observed"].items() if len(values) == 1]


def _note_lines(metrics: Metrics) -> list[Line]:
    return [Line(f"Note: {note}") for note in metrics["notes"]]


def _cost_lines(metrics: Metrics) -> Iterator[Line]:
    for who, usage in (("Model", metrics["usage"]), ("Judge model", metrics["judge_usage"])):
        if usage["calls"] or usage["cost_usd"] is not None:
            yield Line(f"{who}: {count(usage['calls'], 'call')}, {_tokens(usage)}; {_cost(usage)}")


def _latency_line(metrics: Metrics) -> Line | None:
    latency = metrics["latency_seconds"]
    timed = {word: latency[name] for name, word in (("passed", "passed"), ("failed", "unsolved")) if latency[name]}
    parts = [f"{name} median {s['median']:.2f} s, p95 {s['p95']:.2f} s" for name, s in timed.items()]
    return Line(f"Latency: {'; '.join(parts)}") if parts else None


def _time_line(metrics: Metrics) -> Line | None:
    if not ((spent := metrics["time_spent"]) and spent["total_seconds"]):
        return None
    shares = ", ".join(f"{part} {share}%" for part, share in _whole_percentages(spent["seconds"]).items() if share)
    return Line(f"Time: {duration(spent['total_seconds'])} in {count(spent['attempts'], 'attempt')}: {shares}")


def _whole_percentages(amounts: dict[str, float]) -> dict[str, int]:
    """Shares that add up to 100: the points that rounding down leaves over go to the largest remainders."""
    exact = {name: 100 * amount / sum(amounts.values()) for name, amount in amounts.items()}
    raised = sorted(exact, key=lambda name: -(exact[name] % 1))[: 100 - sum(map(int, exact.values()))]
    return {name: int(share) + (name in raised) for name, share in exact.items()}


def _tokens(usage: Metrics) -> str:
    if usage["input_tokens"] is None or usage["output_tokens"] is None:
        return "tokens unknown"
    cached = f" ({usage['cached_tokens']:,} cached)" if usage["cached_tokens"] else ""
    return f"{usage['input_tokens']:,} tokens in{cached}, {usage['output_tokens']:,} out"


def _cost(usage: Metrics) -> str:
    if usage["cost_usd"] is None:
        return "cost unknown"
    bound = "at least " if usage["cost_is_lower_bound"] else ""
    each = usage["cost_per_solved_usd"]
    per_solved = "undefined" if each is None else bound + dollars(each)
    return f"cost {bound}{dollars(usage['cost_usd'])}, per solved {per_solved}"
