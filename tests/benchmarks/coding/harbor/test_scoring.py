import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_agentbench.benchmarks.coding.harbor import Finding
from pytest_agentbench.benchmarks.coding.harbor.rubric import Rules, read_rubric, score
from pytest_agentbench.core.bundled import FIXTURES
from pytest_agentbench.core.errors import SetupError
from tests.benchmarks.coding.harbor.support import KINDS

CONSTRAINTS = """
[[constraints]]
name = "views"
kind = "forbidden_api"
names = "findViewById"
[[constraints]]
name = "tasks"
kind = "forbidden_api"
names = "AsyncTask"
[[constraints]]
name = "cheats"
kind = "cheats"
[[constraints]]
name = "flutter"
kind = "native_only"
"""
ONE_CHECK = '[weights]\nfunctional = 1\n[[checks]]\nkind = "reward"\ncomponent = "functional"\n'


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "scoring.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_rubric(tmp_path / "scoring.toml", KINDS)

    return read


@pytest.fixture
def scored(read):
    def scored(weights, scores, *, broken=(), blocked=False, **rules):
        """`scores` has, for each component, the score of its check or a list of those of its checks."""
        text = "[weights]\n" + "".join(f"{name} = {weight}\n" for name, weight in weights.items())
        findings = {name: Finding(name not in broken) for name in ("views", "tasks", "cheats", "flutter")}
        for component, values in scores.items():
            for number, value in enumerate(values if isinstance(values, list) else [values]):
                text += f'[[checks]]\nname = "{component}{number}"\nkind = "reward"\ncomponent = "{component}"\n'
                findings[f"{component}{number}"] = Finding(value, blocked=blocked and value == 0)
        return score(read(text + CONSTRAINTS), findings, Rules.parse(rules, "rules"))

    return scored


def test_the_published_example_of_weights(scored):
    weights = {"visual": 1.0, "functional": 0.3, "requirements": 0.2}
    result = scored(weights, {"visual": 0.8291, "functional": 1, "requirements": 1})
    assert (result.completion, result.passed) == (0.8861, False)
    assert result.weights == pytest.approx({"visual": 2 / 3, "functional": 1 / 5, "requirements": 2 / 15})


def test_the_published_example_of_a_penalty(scored):
    result = scored({"functional": 1}, {"functional": 0.8}, broken=["views"])
    assert (result.base, result.multiplier, result.completion, result.passed) == (0.8, 0.5, 0.4, False)


def test_a_component_without_checks_is_left_out(scored):
    result = scored({"functional": 0.1, "regression": 0.2, "visual": 5}, {"functional": 1, "regression": 1})
    assert (result.completion, result.passed) == (1, True)
    assert "visual" not in result.components


@pytest.mark.parametrize(
    ("broken", "rules", "completion"),
    [
        (["cheats"], {}, 0),
        (["flutter"], {}, 0),
        (["views", "tasks"], {}, 0.5),
        (["views", "tasks"], {"repeat_penalties": True}, 0.25),
        (["views", "cheats"], {}, 0),
    ],
)
def test_multipliers(scored, broken, rules, completion):
    result = scored({"functional": 1}, {"functional": 1}, broken=broken, **rules)
    assert (result.completion, result.passed) == (completion, False)


@pytest.mark.parametrize(("rule", "completion"), [("mean", 0.75), ("lowest", 0.5), ("All_or_nothing", 0)])
def test_component_rules(scored, rule, completion):
    assert scored({"functional": 1}, {"functional": [1, 0.5]}, component_rule=rule).completion == completion


def test_rounding_never_forgives_a_functional_test_or_a_screen(scored):
    for slight in ("functional", "visual"):
        result = scored({slight: 1, "regression": 1e6}, {slight: 0.5, "regression": 1})
        assert (result.completion, result.passed) == (1, False)
    weights, scores = {"functional": 1e6, "requirements": 1}, {"functional": 1, "requirements": 0.5}
    assert scored(weights, scores).passed
    assert not scored(weights, scores, score_decimals=9).passed


def test_a_visual_result_at_the_threshold_complies_unless_a_screen_was_blocked(scored):
    assert scored({"visual": 1}, {"visual": [0.9, 0.7]}, visual_threshold=0.8).passed
    assert scored({"visual": 1}, {"visual": [0.9, 0.6]}, visual_threshold=0.8).completion == 0.75
    assert not scored({"visual": 1}, {"visual": [1, 1, 1, 0]}, blocked=True, visual_threshold=0.7).passed


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ONE_CHECK.replace("functional = 1", "visual = 1"), "functional has checks but no weight"),
        (ONE_CHECK.replace("functional = 1", "functinal = 1"), "Did you mean 'functional'"),
        (ONE_CHECK.replace("= 1", "= 0"), "greater than 0"),
        (ONE_CHECK.replace("= 1", "= nan"), "weights.functional"),
        (ONE_CHECK.replace("= 1", "= true"), "weights.functional"),
        (ONE_CHECK.replace('"reward"', '"sqllite"'), "Did you mean 'sqlite'"),
        (ONE_CHECK.replace('component = "functional"', ""), "it has no component"),
        (ONE_CHECK + "factor = 0.5", "only a constraint has a factor"),
        (ONE_CHECK + "kye = 'x'", "number 1: unknown key 'kye'"),
        (ONE_CHECK + '[[constraints]]\nkind = "reward"', "it has no factor"),
        (ONE_CHECK + '[[constraints]]\nkind = "cheats"\nfactor = 1.5', "less than 1"),
        (ONE_CHECK + 'name = "a"\n[[constraints]]\nkind = "cheats"\nname = "a"', "'a' is taken"),
        (ONE_CHECK.replace("reward", "screenshot") + 'file = "a"\nreference = "a.png"', "there is no"),
        (ONE_CHECK.replace("reward", "screenshot") + 'file = "a"\nreference = "/a.png"', "outside the task"),
        (ONE_CHECK.replace("reward", "sqlite") + 'file = "a"\nquery = "SELEC 1"\nrows = []', "not one SQL statement"),
        (ONE_CHECK.replace("reward", "source") + 'files = "a"\nrequire = "("\nregex = true', "not a regular expr"),
        (ONE_CHECK.replace("reward", "network"), "it checks nothing"),
        ("[weights]\nfunctional = 1", "checks: Field required"),
        ("[weights", "not valid TOML"),
        ("a = " + "[" * 100_000, "nested too deeply"),
        ("a." * 100_000 + "a = 1", "more than 32 parts"),
        ("#" * (5 << 20), "larger than the limit of 4 MiB"),
    ],
    ids=lambda value: value[:20],
)
def test_a_faulty_scoring_file_is_refused_with_its_cause(read, text, message):
    with pytest.raises(SetupError, match=message):
        read(text)


def test_a_scoring_file_as_people_save_it(read):
    clean = (FIXTURES / "harbor/archive-notes/tests/scoring.toml").read_text()
    loose = clean.replace('"forbidden_api"', '"Forbidden-API"').replace('"functional"', '" Functional"')
    loose = loose.replace("[weights]", "[Weights]  ").replace("= 0.6", '= "0.6"').replace("\n", "\r\n")
    assert read(b"\xef\xbb\xbf" + loose.encode()) == read(clean)


VALUES = st.sampled_from(["1", "0.5", "-1", "true", '"a"', '""', '"("', "[]", '["a"]', "[[1]]", "[{a = 1}]", "{}"])


@given(st.sampled_from(sorted(KINDS)), st.data())
def test_any_keys_give_a_rubric_or_a_message(tmp_path_factory, kind, data):
    keys = data.draw(st.dictionaries(st.sampled_from(sorted(KINDS[kind].model_fields.keys() - {"kind"})), VALUES))
    path = tmp_path_factory.getbasetemp() / "scoring.toml"
    path.write_text(
        ONE_CHECK + f'[[constraints]]\nkind = "{kind}"\n' + "".join(f"{k} = {v}\n" for k, v in keys.items())
    )
    try:
        assert read_rubric(path, KINDS).checks[1].factor is not None
    except SetupError as problem:
        assert str(path) in str(problem)
