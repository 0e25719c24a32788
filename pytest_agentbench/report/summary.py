"""The report in words and tables, from the metrics alone."""

from collections.abc import Iterator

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
_OUTCOMES = {"none": "passed", "agent": "unsolved", "infra": "infra error"}  # by blame
_METHODS = {"wilson": "Wilson", "bootstrap": "bootstrap", "none": "-"}


def summary(document: Metrics) -> list[Block]:
    return [block for name, metrics in document["suites"].items() for block in suite_summary(name, metrics)]


def suite_summary(name: str, metrics: Metrics) -> Iterator[Block]:
    yield Heading(name)
    yield Line(headline(metrics), "strong" if metrics["complete"] and not awaiting(metrics) else "warning")
    if awaiting(metrics):
        yield Line(
            f"{without_awaiting(metrics)} Gates use this score until `agentbench review` accepts more.", "warning"
        )
    yield from _incomplete(metrics)
    yield from retry_lines(metrics)
    yield setup_line(metrics)
    yield Line(_counts(metrics))
    yield from _other_readings(metrics)
    yield from _reviews(name, metrics)
    yield from _tables(metrics)
    yield from _spending(metrics)
    yield from (Line(f"{count(flag['attempts'], 'attempt')}: {flag['label']}") for flag in metrics["flags"].values())
    yield from (Line(f"{name}: {values[0]}") for name, values in metrics["observed"].items() if len(values) == 1)
    yield from (Line(f"Note: {note}") for note in metrics["notes"])
    yield from (Line(f"Warning: {warning}", "warning") for warning in metrics["warnings"])


def headline(metrics: Metrics) -> str:
    is_stratified = metrics["ci_method"] == "bootstrap" and metrics["bootstrap"]["stratified"]
    method = ("stratified " if is_stratified else "") + _METHODS[metrics["ci_method"]]
    parts = [f"95% CI {span(metrics['ci95'])}, {method}" if metrics["ci95"] else "no interval"]
    tasks, left_out = metrics["tasks"], len(metrics.get("left_out", ()))
    parts.append(f"{tasks} of {tasks + left_out} tasks" if left_out else count(tasks, "task"))
    if metrics["clusters"] < FEW_TASKS:
        parts[-1] += f" in {count(metrics['clusters'], 'cluster')}" * (metrics["clusters"] < metrics["tasks"])
        parts.append("few tasks")
    state = "INCOMPLETE: " if not metrics["complete"] else "AWAITS REVIEW: " if awaiting(metrics) else ""
    if not metrics["scored"]:
        return f"{state}no score, 0/{metrics['planned']} attempts were scored"
    passed = f"{metrics['passed']}/{metrics['planned']}"
    return f"{state}pass@1 {percent(metrics['pass_at_1'])} ({', '.join(parts)}), {passed}"


def setup_line(metrics: Metrics) -> Line:
    return Line(describe_setup(metrics["setup"], metrics["shown"]) + f"; {metrics['date']}" * bool(metrics["date"]))


def stop_line(metrics: Metrics) -> Line:
    return Line(f"Stopped: {metrics['stopped']}", "warning")


def without_awaiting(metrics: Metrics) -> str:
    """The second score of a suite, or of a run in a comparison."""
    rates = metrics["review"]["without_awaiting"]
    score = _score(rates, metrics["planned"])
    if metrics.get("aggregation_mode") == "category_mean":
        score += f"; mean of the categories {percent(rates['category_mean'])}"
    return f"Without the {passes_awaiting(awaiting(metrics))}: {score}."


def retry_lines(metrics: Metrics) -> Iterator[Line]:
    """How many attempts had a second chance, and what the score is without the passes among them."""
    if not (retries := metrics.get("retries")):
        return
    kinds = {"call": "had a model call sent again for an unclear reason", "restart": "had to start again"}
    parts = [f"{count(n, 'attempt')} {words}" for kind, words in kinds.items() if (n := retries["attempts"][kind])]
    if passes := retries["passes"]:
        score = _score(retries["without_retried"], metrics["planned"])
        needed = (
            "1 pass needed another try. Without it"
            if passes == 1
            else f"{passes} passes needed another try. Without them"
        )
        yield Line(f"Retried: {'; '.join(parts)}. {needed}: {score}.", "warning")
    elif parts:
        yield Line(f"Retried: {'; '.join(parts)}. None of them passed.")


def _score(rates: Metrics, planned: int) -> str:
    within = f" (95% CI {span(rates['ci95'])}, {_METHODS[rates['ci_method']]})" if rates["ci95"] else ""
    return f"pass@1 {percent(rates['pass_at_1'])}{within}, {rates['passed']}/{planned}"


def _reviews(suite: str, metrics: Metrics) -> Iterator[Block]:
    if not (review := metrics.get("review")):
        return
    listed = sorted(review["attempts"], key=lambda one: one["state"] != "awaiting")[:MOST_REVIEWS_LISTED]
    cut = f"; {len(listed)} are listed" if len(listed) < len(review["attempts"]) else ""
    yield Line(
        f"Review: {review['awaiting']} awaiting, {review['accepted']} accepted, {review['rejected']} rejected{cut}"
    )
    rows = [
        [
            attempt_name(Key(suite, one["task"], one["attempt"]), metrics["runs"]),
            ", ".join(one["flags"]) or "-",
            one_line(describe_decision(one["decisions"][-1]), 160) if one["decisions"] else "awaiting",
        ]
        for one in listed
    ]
    yield Table(["attempt", "serious flags", "review"], rows, text_columns=3)


def _incomplete(metrics: Metrics) -> Iterator[Line]:
    if metrics["stopped"]:
        yield stop_line(metrics)
    if metrics["scored"] and not metrics["complete"]:
        unscored = count(metrics["planned"] - metrics["scored"], "unscored attempt")
        rates = f"{percent(metrics['scored_pass_at_1'])}; best case: {percent(metrics['best_case'])}"
        yield Line(f"pass@1 counts {unscored} as not passed. Over scored attempts: {rates}.")


def _counts(metrics: Metrics) -> str:
    size = describe_size(metrics["tasks"], metrics["available_tasks"], metrics["runs"], metrics["shard"])
    return (
        f"{size}: {metrics['planned']} planned, {metrics['scored']} scored, {metrics['passed']} passed, "
        f"{count(metrics['errors'], 'infra error')}, {metrics['not_run']} not run, {count(metrics['reruns'], 'rerun')}"
    )


def _other_readings(metrics: Metrics) -> Iterator[Line]:
    if not metrics["scored"]:
        return
    if metrics["aggregation_mode"] == "category_mean":
        yield Line(f"Mean of the categories: {percent(metrics['category_mean'])}", "strong")
    for reading in metrics["readings"].values():
        within = f" (95% CI {span(reading['ci95'])}, Wilson)" if reading["ci95"] else ""
        yield Line(f"{reading['label'][:1].upper()}{reading['label'][1:]}: {percent(reading['value'])}{within}")
    if metrics["ci_method"] == "wilson":
        low, high = interval = metrics["bootstrap"]["ci95"]
        found = span(interval) if low < high else "no width"
        yield Line(f"Bootstrap interval, unreliable at this size or rate: {found}")


def _tables(metrics: Metrics) -> Iterator[Table]:
    if any_of := metrics["pass_at_k"]:
        rows = [
            [k, *(cell for of in (any_of[k], all_of) for cell in (percent(of["value"]), span(of["ci95"])))]
            for k, all_of in metrics["pass_hat_k"].items()
        ]
        yield Table(["k", "pass@k", "95% CI (Wilson)", "pass^k", "95% CI (Wilson)"], rows)
    if metrics["categories"] and metrics["scored"]:
        headers = ["category", "passed", "unscored", "pass@1", "95% CI", "method"]
        yield Table(headers, [[name, *_category_cells(rates)] for name, rates in metrics["categories"].items()])
    if metrics["groups"] and metrics["scored"]:
        yield Table(["group", "pass@1"], [[path, percent(rate)] for path, rate in metrics["groups"].items()])
    statuses = [
        [status, "not run" if status == NOT_RUN else _OUTCOMES[blame], attempts, percent(attempts / metrics["planned"])]
        for status, blames in metrics["status_blame"].items()
        for blame, attempts in blames.items()
    ]
    yield Table(["status", "outcome", "attempts", "share"], statuses, text_columns=2)


def _category_cells(rates: Metrics) -> list[object]:
    passed, unscored = f"{rates['passed']}/{rates['planned']}", rates["planned"] - rates["scored"]
    return [passed, unscored, percent(rates["pass_at_1"]), span(rates["ci95"]), _METHODS[rates["ci_method"]]]


def _spending(metrics: Metrics) -> Iterator[Line]:
    for who, usage in (("Model", metrics["usage"]), ("Judge model", metrics["judge_usage"])):
        if usage["calls"] or usage["cost_usd"] is not None:
            yield Line(f"{who}: {count(usage['calls'], 'call')}, {_tokens(usage)}; {_cost(usage)}")
    latency = metrics["latency_seconds"]
    timed = {word: latency[name] for name, word in (("passed", "passed"), ("failed", "unsolved")) if latency[name]}
    if timed:
        parts = (f"{name} median {s['median']:.2f} s, p95 {s['p95']:.2f} s" for name, s in timed.items())
        yield Line(f"Latency: {'; '.join(parts)}")
    if (spent := metrics["time_spent"]) and spent["total_seconds"]:
        shares = ", ".join(f"{part} {share}%" for part, share in _whole_percentages(spent["seconds"]).items())
        yield Line(f"Time: {duration(spent['total_seconds'])} in {count(spent['attempts'], 'attempt')}: {shares}")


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
