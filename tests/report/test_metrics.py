import pytest
from pytest import approx

from pytest_agentbench.core.records import Flag, Reading, Usage
from pytest_agentbench.core.settings import SuiteSettings
from pytest_agentbench.report.document import as_markdown, as_text
from pytest_agentbench.report.metrics import metrics_document, suite_metrics
from pytest_agentbench.report.summary import summary
from tests.support.runs import made_up_run


def text_of(run):
    return as_text(summary(metrics_document([run])))


def test_unscored_attempts_never_raise_the_score():
    run = made_up_run({"a": "PPF", "b": "PFE", "c": "---"})
    for result in list(run.results.values())[:6]:
        result.usage = Usage(1, 10, 1, None, 1.0)
    metrics = suite_metrics(run)
    assert [metrics[name] for name in ("planned", "scored", "passed", "errors", "not_run")] == [9, 5, 3, 1, 3]
    assert (metrics["pass_at_1"], metrics["scored_pass_at_1"], metrics["best_case"]) == approx((1 / 3, 7 / 12, 7 / 9))
    assert (metrics["complete"], metrics["usage"]["cost_per_solved_usd"]) == (False, 2)
    assert metrics["statuses"] == {"PASSED": 3, "FAILED": 2, "RUN_ERROR": 1, "NOT_RUN": 3}
    assert (metrics["pass_at_k"]["3"]["value"], metrics["pass_hat_k"]["2"]["value"]) == approx((2 / 3, 1 / 9))
    assert "INCOMPLETE: pass@1 33.3%" in text_of(run)
    assert "Over scored attempts: 3/5, or 60.0%; best case: 77.8%" in text_of(run)


@pytest.mark.parametrize(
    ("outcomes", "expected"),
    [
        ("F" * 30, "pass@1 0.0% (95% CI 0.0–11.4, Wilson, 30 tasks)"),
        ("P" * 30, "pass@1 100.0% (95% CI 88.6–100.0, Wilson, 30 tasks)"),
        ("PF", "2 tasks, few tasks)"),
        ("P", "(no interval, 1 task, few tasks)"),
        ("E-", "INCOMPLETE: no score"),
    ],
)
def test_headline(outcomes, expected):
    text = text_of(made_up_run({f"t{index}": letter for index, letter in enumerate(outcomes)}))
    assert expected in text
    assert " 0.0–0.0" not in text


@pytest.mark.parametrize(
    ("outcomes", "usages", "expected"),
    [
        (
            "PP",
            [Usage(1, 5, 5, None, 0.5), Usage(1, unpriced_calls=1)],
            "cost at least $0.50, per solved at least $0.25",
        ),
        ("PP", [Usage(1, unpriced_calls=1)] * 2, "tokens unknown; cost unknown"),
        ("FF", [Usage(1, 5, 5, None, 1.0)] * 2, "cost $2.00, per solved undefined"),
    ],
)
def test_unknown_cost_is_never_zero(outcomes, usages, expected):
    run = made_up_run({"a": outcomes})
    for result, usage in zip(run.results.values(), usages, strict=True):
        result.usage = usage
    assert expected in text_of(run)


def test_overlapping_categories_and_their_hierarchy():
    tree = {
        "children": {
            "counted": {"children": {"x": None, "y": {"aggregation": "leaf"}}},
            "weighted": {"aggregation": "weighted", "children": {"x": {"weight": 3}, "Y": {"weight": None}}},
            "even": {"aggregation": "unweighted", "children": {"x": None, "y": None, "absent": None}},
        }
    }
    hierarchy = SuiteSettings.parse({"category_hierarchy": tree}, "test").category_hierarchy
    categories = {"a": "xy", "b": "x", "c": "x", "d": "x"}
    outcomes = {"a": "P", "b": "F", "c": "F", "d": "F"}
    run = made_up_run(outcomes, categories, category_hierarchy=hierarchy, aggregation_mode="category_mean")
    metrics = suite_metrics(run)
    assert (metrics["pass_at_1"], metrics["category_mean"]) == (0.25, 0.625)
    assert metrics["groups"] == {
        "overall": 0.25,
        "overall/counted": 0.25,
        "overall/even": 0.625,
        "overall/weighted": 0.4375,
    }
    assert "Mean of the categories: 62.5%" in text_of(run)


def test_reading_counts_unscored_attempts_as_zero():
    run = made_up_run({"a": "P", "b": "E"}, readings={"half": Reading("half marks")})
    run.results["s", "a", 1].readings = {"half": 0.5}
    assert "Half marks: 25.0%" in text_of(run)


def test_text_from_tasks_stays_text():
    run = made_up_run({"a": "P"}, {"a": ["a|b\n# <img src=x> [link](url) \x1b[2J _em_ snake_case"]})
    blocks = summary(metrics_document([run]))
    assert "\x1b" not in as_text(blocks)
    assert r"| a\|b # &lt;img src=x&gt; \[link\](url) \\x1b\[2J \_em\_ snake_case |" in as_markdown(blocks)


def test_warning_counts_scored_attempts_alone():
    run = made_up_run({"a": "EEF"}, flags={"odd": Flag("odd", "Look.")})
    for number, expected in [(1, []), (2, []), (3, ["1 of 1 scored attempts: odd. Look."])]:
        run.results["s", "a", number].flags = ("odd",)
        assert suite_metrics(run)["warnings"] == expected
