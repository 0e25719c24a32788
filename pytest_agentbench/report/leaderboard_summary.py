"""A leaderboard in words and tables, from its document alone."""

import re
from collections.abc import Iterator, Mapping, Sequence

from pytest_agentbench.core.text import count, some
from pytest_agentbench.report import comparison as words
from pytest_agentbench.report.document import Block, Heading, Line, Table, dollars, percent, plain, span
from pytest_agentbench.report.metrics import Metrics, awaiting
from pytest_agentbench.report.statistics import grouped
from pytest_agentbench.report.summary import headline, retry_line, without_awaiting

_VERDICTS = {"no_difference": "not significant", "same": "the same, within the margin", "incomplete": "no verdict"}


def leaderboard_summary(document: Metrics, *, in_detail: bool) -> list[Block]:
    """The leaderboard as text and tables. With `in_detail`, each run's changes from the baseline follow it."""
    blocks: list[Block] = []
    baseline = document["baseline"]
    for name, suite in document["suites"].items():
        blocks += [Heading(name), *verdicts(suite), *remarks(suite), ranking(suite), *legend(suite)]
        for part in (unranked, readings, spending, categories, pairs, settings):
            blocks += part(suite)
        for label, test in suite["comparisons"].items() if in_detail else ():
            blocks += [Heading(f"{name}: {label} against {baseline}"), *repeated_verdicts(suite, label, baseline)]
            blocks += words.pair_summary(test, label, baseline)
    return [*blocks, *left_out(document)]


def brief_leaderboard(document: Metrics) -> Iterator[Block]:
    """What the terminal shows of the leaderboard at the end of an experiment."""
    for name, suite in document["suites"].items():
        yield Heading(name)
        if any(run["usage"]["calls"] for run in suite["runs"].values()):
            yield from spending(suite)
        yield from remarks(suite)
        yield ranking(suite)
        yield from (*legend(suite), *unranked(suite), *verdicts(suite))


def in_order(suite: Metrics) -> dict[str, Metrics]:
    return {place["run"]: suite["runs"][place["run"]] for place in suite["ranking"]}


def with_scores(suite: Metrics) -> dict[str, Metrics]:
    """The runs in order, without those that stopped early: their rates are biased by the moment of stopping."""
    return {label: run for label, run in in_order(suite).items() if not run.get("settled")}


def best(suite: Metrics) -> str | None:
    """The run that is settled to come first, or else the best of a real agent, if it has another to beat."""
    if first := [label for label, run in suite["runs"].items() if run.get("settled", {}).get("place") == "first"]:
        return str(first[0])
    ranked = (place["run"] for place in suite["ranking"] if place["rank"])
    leader = next((label for label in ranked if suite["runs"][label]["agent"] not in words.SCRIPTED_AGENTS), None)
    return leader if leader and _tests_of(suite, leader) else None


def _tests_of(suite: Metrics, label: str) -> list[Metrics]:
    """The tests of a run against each other complete run of a real agent, which is taken for the baseline."""
    tests = (test for test in (*suite["pairs"], *map(_swapped, suite["pairs"])) if test["run"] == label)
    return [t for t in tests if t["complete"] and suite["runs"][t["baseline"]]["agent"] not in words.SCRIPTED_AGENTS]


def _rivals(suite: Metrics, leader: str) -> list[str]:
    return [test["baseline"] for test in _tests_of(suite, leader) if test["verdict"] != "better"]


def lead(suite: Metrics, leader: str) -> str:
    """A sentence on how sure the leader's place is."""
    if "settled" in suite["runs"][leader]:
        return headline(suite["runs"][leader])
    if any(test["too_few_tasks"] for test in _tests_of(suite, leader)):
        return "There are too few independent tasks to tell it from the others."
    rivals = _rivals(suite, leader)
    return (
        f"It is not significantly better than {count(len(rivals), 'other run')}."
        if rivals
        else "Its lead is significant."
    )


def best_value(suite: Metrics, leader: str) -> str | None:
    """The cheapest run that the leader does not beat. None for lack of tasks, or of a known cost."""
    if "settled" in suite["runs"][leader] or any(test["too_few_tasks"] for test in _tests_of(suite, leader)):
        return None
    runs = {label: suite["runs"][label] for label in (leader, *_rivals(suite, leader))}
    if any(run["per_attempt"]["cost_usd"] is None or run["usage"]["cost_is_lower_bound"] for run in runs.values()):
        return None
    return min(runs, key=lambda label: runs[label]["per_attempt"]["cost_usd"])


def who(run: Metrics) -> str:
    return " ".join(str(name) for name in (run["agent"], run["model"]) if name not in (None, "model"))


def unless_in(label: str, name: str) -> str:
    """An agent's or a model's name, unless the label says as much. A variant's label has `_` for a model's `/`."""
    return "" if re.sub(r"[\W_]+", "", name) in re.sub(r"[\W_]+", "", label) else name


def verdicts(suite: Metrics) -> Iterator[Line]:
    """Sentences that compare the leader with each other run. A reason for no verdict that all share is given once."""
    yield from (
        Line(f"{label}: {headline(run)}", "strong") for label, run in in_order(suite).items() if "settled" in run
    )
    if not (tests := [test for test in suite["pairs"] if "stopped_early" not in test]):
        return
    if len(tests) > 1 and all(test["verdict"] == "incomplete" for test in tests):
        yield Line("No verdict: every pair has an INCOMPLETE run, so the order is provisional.", "warning")
    elif len(tests) > 1 and all(test["too_few_tasks"] or not test["complete"] for test in tests):
        best = max((test for test in tests if test["complete"]), key=lambda test: test["clusters"])
        yield Line(f"Too few independent tasks to tell any two runs apart. {words.too_few(best)}", "warning")
    else:
        leader, *others = with_scores(suite)
        by_labels = {frozenset((test["baseline"], test["run"])): test for test in tests}
        for test in (by_labels[frozenset((leader, other))] for other in others):
            leader_is_baseline = len(tests) > 1 and test["baseline"] == leader
            test = _swapped(test) if leader_is_baseline else test
            yield from words.verdicts(test, test["run"], test["baseline"])


def repeated_verdicts(suite: Metrics, label: str, baseline: str) -> Iterator[Line]:
    """A run's verdict against the baseline. With only two runs there is none, since `verdicts` has given it."""
    if len(suite["pairs"]) > 1:
        yield from words.verdicts(suite["comparisons"][label], label, baseline)


def pair_verdicts(suite: Metrics) -> Iterator[tuple[str, str, list[Line]]]:
    """Each pair both ways round: the run that is taken for the baseline, the other, and the verdicts."""
    for test in (*suite["pairs"], *map(_swapped, suite["pairs"])):
        yield test["baseline"], test["run"], list(words.verdicts(test, test["run"], test["baseline"]))


def _swapped(test: Metrics) -> Metrics:
    """The test with its two runs exchanged, in the fields that the verdicts and the table of pairs use."""
    swapped = {
        "baseline": test.get("run"),
        "run": test.get("baseline"),
        "difference": test["difference"] and -test["difference"],
        "ci95": test["ci95"] and (-test["ci95"][1], -test["ci95"][0]),
        "unscored": {"baseline": test["unscored"]["run"], "run": test["unscored"]["baseline"]},
        "verdict": {"better": "worse", "worse": "better"}.get(test["verdict"], test["verdict"]),
        "without_awaiting": "without_awaiting" in test and _swapped(test["without_awaiting"]),
    }
    return test | swapped


def remarks(suite: Metrics, *, with_stops: bool = True) -> Iterator[Line]:
    for test in (test for test in suite["pairs"] if test["same_run"]):
        both = f"{test['run']} and {test['baseline']}"
        yield Line(f"{both} started at the same instant: they are one run, given twice.", "warning")
    for label, run in suite["runs"].items():
        if awaiting(run):
            yield Line(f"{label}: {without_awaiting(run)}", "warning")
        if retries := retry_line(run):
            yield Line(f"{label}: {retries.text}", retries.tone)
        if does := words.SCRIPTED_AGENTS.get(run["agent"]):
            yield Line(f"{label} is the {run['agent']} agent, which {does}: its score is no model's.", "warning")
    if with_stops:
        yield from (Line(f"Stopped, in {text}", "warning") for text in _texts_with_runs(suite, "stopped"))
    yield from (Line(f"Warning for {text}", "warning") for text in _texts_with_runs(suite, "warnings"))
    yield from (Line(f"Note for {text}") for text in _texts_with_runs(suite, "notes"))


def _texts_with_runs(suite: Metrics, field: str) -> Iterator[str]:
    """Each distinct text in a field of the runs, as "RUN, RUN: text"."""
    runs = suite["runs"]
    texts = {label: [run[field]] if isinstance(run[field], str) else run[field] or () for label, run in runs.items()}
    for text, labels in grouped((text, label) for label in runs for text in texts[label]).items():
        yield f"{'every run' if len(labels) == len(runs) > 1 else ', '.join(labels)}: {text}"


def ranking(suite: Metrics) -> Table:
    rows = []
    for place in suite["ranking"]:
        run = suite["runs"][label := place["run"]]
        rows.append(
            {
                "rank": place["rank"],
                "run": label,
                "path": None if run["named"] else run["path"],
                "agent": unless_in(label, who(run)),
                "group": " ".join(place["groups"]),
                "passed": "settled" not in run and f"{run['passed']}/{run['planned']}",
                "pass@1": score(run),
                "95% CI": run["complete"] and span(run["ci95"]),
                "method": run["complete"] and run["ci95"] and run["ci_method"].replace("wilson", "Wilson"),
                "on shared tasks": differ_in_tasks(suite) and run["complete"] and percent(place["pass_at_1"]),
            }
        )
    return _table(rows, ("rank", "run", "path", "agent", "group"))


def score(run: Metrics) -> str:
    if run.get("settled"):
        return "STOPPED EARLY"
    state = " INCOMPLETE" if not run["complete"] else " AWAITS REVIEW" if awaiting(run) else ""
    return (percent(run["pass_at_1"]) if run["scored"] else "no score") + state


def differ_in_tasks(suite: Metrics) -> bool:
    return any(0 < suite["shared_tasks"] < run["tasks"] for run in suite["runs"].values())


def legend(suite: Metrics) -> Iterator[Line]:
    if sum(bool(place["rank"]) for place in suite["ranking"]) > 1:
        yield Line("Runs that share a group's letter cannot be told apart.")
    if differ_in_tasks(suite):
        yield Line(f"The order is by the {count(suite['shared_tasks'], 'task')} that every run has.")
    if not suite["shared_tasks"]:
        yield Line("No task is in every run, so none has a rank.")


def unranked(suite: Metrics) -> Iterator[Line]:
    if any(run["scored"] and not run["complete"] for run in with_scores(suite).values()):
        yield Line("An INCOMPLETE run has no rank, and its unscored attempts count as failed.")


def other_scores(run: Metrics) -> dict[str, float]:
    """A run's scores other than pass@1, by their labels."""
    scores = {reading["label"]: reading["value"] for reading in run["readings"].values()}
    if run["category_mean"] is not None and run["aggregation_mode"] == "category_mean":
        scores["mean of the categories"] = run["category_mean"]
    if awaiting(run) and "settled" not in run:
        scores["without the passes that await review"] = run["review"]["without_awaiting"]["pass_at_1"]
    if (k := str(run["runs"])) in run["pass_at_k"]:
        scores |= {f"pass@{k}": run["pass_at_k"][k]["value"], f"pass^{k}": run["pass_hat_k"][k]["value"]}
    return scores


def readings(suite: Metrics) -> Iterator[Table]:
    runs = with_scores(suite).values()
    scores = [other_scores(run) for run in runs]
    names = dict.fromkeys(name for of_run in scores for name in of_run)
    rows = [[name, *(percent(of_run.get(name)) for of_run in scores)] for name in names]
    if any(run["scored"] and abs(run["mean_score"] - run["pass_at_1"]) > 1e-9 for run in runs):
        rows.append(["mean score", *(f"{run['mean_score']:.3f}" if run["scored"] else "-" for run in runs)])
    if rows:
        yield Table(["second reading", *with_scores(suite)], rows)


def spending(suite: Metrics) -> Iterator[Block]:
    table = _table([{"run": label, **_spent(run)} for label, run in in_order(suite).items()], ("run",))
    if len(table.headers) > 1:
        yield table
        yield Line(
            "The cost is all that was paid. The other figures are for one scored attempt, without interrupted tries."
        )
    if suite["frontier"]:
        yield Line(f"The frontier of score against cost, cheapest first: {', '.join(suite['frontier'])}.")


def _spent(run: Metrics) -> dict[str, str | None]:
    usage, each, seconds = run["usage"], run["per_attempt"], run["latency_seconds"]
    costs = {"cost": usage["cost_usd"], "per attempt": each["cost_usd"], "per solved": run["cost_per_solved_usd"]}
    tokens = {"tokens in": each["input_tokens"], "tokens out": each["output_tokens"]}
    bound = "at least " if usage["cost_is_lower_bound"] else ""
    return {
        **{name: None if cost is None else bound + dollars(cost) for name, cost in costs.items()},
        **{name: None if number is None else f"{number:,.0f}" for name, number in tokens.items()},
        **{f"{name} time": None if time is None else f"{time:,.2f} s" for name, time in seconds.items()},
    }


def categories(suite: Metrics) -> Iterator[Table]:
    runs = with_scores(suite)
    if names := sorted({name for run in runs.values() for name in run["categories"]}):
        rows = [[name, *(_category_cell(run["categories"].get(name)) for run in runs.values())] for name in names]
        yield Table(["category", *runs], rows)


def _category_cell(rates: Metrics | None) -> str:
    if not (rates and rates["scored"]):
        return "-"
    unscored = "" if rates["complete"] else f" ({rates['planned'] - rates['scored']} unscored)"
    return percent(rates["pass_at_1"]) + unscored


def pairs(suite: Metrics) -> Iterator[Table]:
    """A table of every pair, with the higher run first. A single pair needs none, since `verdicts` describes it."""
    place = {label: index for index, label in enumerate(in_order(suite))}
    tests = [_swapped(test) if place[test["baseline"]] < place[test["run"]] else test for test in suite["pairs"]]
    tests.sort(key=lambda test: (place[test["run"]], place[test["baseline"]]))
    if len(tests) > 1 and any(test["ci95"] or test["complete"] for test in tests):
        yield _table([_pair_cells(test) for test in tests], ("run", "against", "verdict", "without those in review"))


def _pair_cells(test: Metrics) -> dict[str, object]:
    def verdict(test: Metrics) -> str:
        name = "too few independent tasks" if test["too_few_tasks"] else str(test["verdict"])
        return _VERDICTS.get(name, name)

    return {
        "run": test["run"],
        "against": test["baseline"],
        "verdict": verdict(test),
        "without those in review": test.get("without_awaiting") and verdict(test["without_awaiting"]),
        "tasks": test["tasks"],
        "points": words.points(test["difference"]),
        "95% CI": words.points_span(test["ci95"]),
        "p (Holm)": test["complete"] and words.p_value(test["p_adjusted"]),
    }


def settings(suite: Metrics, *, a_row_each: bool = False) -> Iterator[Block]:
    """The settings that differ, with a column for each run, or with `a_row_each`."""
    labels = list(suite["runs"])
    scripted = {label for label, run in suite["runs"].items() if run["agent"] in words.SCRIPTED_AGENTS}
    rows = [
        [name, *(_setting_cell(name, value) for value in of.values())]
        for name, of in suite["settings"].items()
        # A scripted agent has no model, so that alone is no difference.
        if len({plain(value) for label, value in of.items() if value is not None or label not in scripted}) > 1
    ]
    if rows:
        lines: Sequence[Sequence[str]] = [["run" if a_row_each else "setting that differs", *labels], *rows]
        headers, *body = zip(*lines, strict=True) if a_row_each else lines
        yield Table(headers, body, text_columns=len(headers))
    elif len(labels) > 1:
        yield Line("No setting differs.")


def _setting_cell(name: str, value: object) -> str:
    return "-" if value is None else plain(value)[: 12 if name.endswith("sha256") else None]


def left_out(document: Metrics) -> Iterator[Line]:
    if names := document["suites_left_out"]:
        yield Line(f"Not compared, because some runs lack them: {some(names)}.", "warning")


def _table(rows: Sequence[Mapping[str, object]], of_text: Sequence[str]) -> Table:
    """A table of the columns in which some row has a value. Those that hold text come first."""
    headers = [name for name in rows[0] if any(row[name] and row[name] != "-" for row in rows)]
    cells = [[row[name] or "-" for name in headers] for row in rows]
    return Table(headers, cells, text_columns=sum(name in of_text for name in headers))
