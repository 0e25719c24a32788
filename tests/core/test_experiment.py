"""An experiment's options and its folder, without pytest."""

import contextlib
import re

import pytest

from pytest_agentbench.benchmarks.grounding.osworld_g import OSWorldG
from pytest_agentbench.benchmarks.planning import check_shared_keys
from pytest_agentbench.cli import main
from pytest_agentbench.core.config import Source, load_variants
from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.experiment import Experiment
from pytest_agentbench.core.flags import models_in
from pytest_agentbench.core.ledger import Ledger
from pytest_agentbench.core.records import Plan, PlannedTask


@pytest.fixture
def load(tmp_path):
    def variants(text="", **flags):
        source = Source(str(tmp_path / "agentbench.yaml"), text.encode(), {})
        return {config.variant: config for config in load_variants(flags, tmp_path, source)}

    return variants


@pytest.fixture
def begin(tmp_path):
    """Opens and closes an experiment. Each variant is given as the fields in which its plan differs."""

    def open_and_close(variants, *, resume=True):
        usual = {"suite": "s", "test": "t", "tasks": [PlannedTask("a")], "available": 2, "runs": 2, "setup": {}}
        plans = {name: [Plan(**usual | own, variant=name, defining=["seed"])] for name, own in variants.items()}
        with contextlib.closing(Experiment(print)) as experiment:
            experiment.open(plans, tmp_path / "out", tmp_path, resume=resume, selection=())
            return experiment.variants

    return open_and_close


def test_models_names_become_folders_names(load):
    models = ["Qwen/Qwen3-VL-8B", "../../up", "llama3:8b", "-x y", "\N{CJK UNIFIED IDEOGRAPH-4E00}", "/m" * 99 + "/end"]
    names = ["Qwen_Qwen3-VL-8B", "up", "llama3_8b", "x_y", models[4], "m_" * 28 + "end"]
    found = {name: config.options.model.name for name, config in load(model=models).items()}
    assert found == dict(zip(names, models, strict=True))
    assert list(load(model=["a", "a "])) == [""]
    assert list(load("variants: {4.10: a, no: b}")) == ["4.10", "no"]
    priced = "model: {name: a, prices: {input: 1, output: 2}}"
    assert [bool(load(priced, model=[name])[""].options.model.prices) for name in "ab"] == [True, False]
    assert list(load("variants: [a, b]")) == ["a", "b"]
    assert list(load("variants: [a, b]", validate=True)) == [""]


@pytest.mark.parametrize(
    ("first", "second", "is_refused"),
    [
        ("base_url: 'https://a.invalid'", "base_url: 'https://b.invalid'", True),
        ("protocol: anthropic", "protocol: openai-chat", True),
        ("base_url: 'https://a.invalid', api_key_env: MODEL_API_KEY", "protocol: anthropic", True),
        ("base_url: 'https://a.invalid'", "base_url: 'http://127.0.0.1:1'", False),
        ("base_url: 'https://a.invalid'", "base_url: 'https://b.invalid', api_key_env: OTHER", False),
        ("api_key_env: MODEL_API_KEY", "base_url: 'https://b.invalid', api_key_env: MODEL_API_KEY", False),
    ],
)
def test_one_key_does_not_reach_two_services_unasked(load, monkeypatch, first, second, is_refused):
    monkeypatch.setenv("MODEL_API_KEY", "a-key-for-one-service")
    variants = load(f"{{model: m, variants: {{a: {{model: {{{first}}}}}, b: {{model: {{{second}}}}}}}}}", demo=True)
    benches = [OSWorldG(config, Ledger(print).run) for config in variants.values()]
    with pytest.raises(SetupError, match="would go to each of") if is_refused else contextlib.nullcontext():
        check_shared_keys(benches)


def test_a_variant_has_what_is_shared_but_not_anothers_credentials_or_prices(load):
    variants = load(
        """
        model:
          name: big
          api_key_env: BIG
          headers: {x-team: ours}
          params: {temperature: 1, extra_headers: {x-a: b}}
          prices: {input: 1, output: 2}
        benchmarks: {osworld-g: {limit: 3, agent_profile: gpt}}
        variants:
          cold: {model: {params: {temperature: 0}}, benchmarks: {OSWorld_G: {Agent-Profile: qwen3vl}}}
          small: small
          local: {model: {base_url: "http://127.0.0.1:1"}}
        """,
        model_param=["seed=7"],
    )
    cold, small, local = (config.options.model for config in variants.values())
    assert (cold.name, cold.prices.input, cold.params["temperature"], cold.params["seed"]) == ("big", 1, 0, 7)
    assert (small.name, small.prices, small.api_key_env, len(small.all_headers)) == ("small", None, "BIG", 2)
    assert (local.api_key_env, local.all_headers, local.params) == (None, {}, {"temperature": 1, "seed": 7})
    settings = [config.settings("osworld-g", OSWorldG.settings_class) for config in variants.values()]
    assert [(one.limit, one.agent_profile) for one in settings] == [(3, "qwen3vl"), (3, "gpt"), (3, "gpt")]


PROFILE = "variants: {a: {benchmarks: {osworld-g: {agent_profile: gpt}}}}"


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ("", {"model": ["GPT", "gpt"]}, "'GPT' and 'gpt' would share a folder"),
        ("", {"model": ["a/b", "a:b"]}, "would share a folder"),
        ("", {"model": ["a", ".."]}, "'..' cannot name a variant's folder"),
        ("", {"model": list(map(str, range(101)))}, "100 variants at most"),
        ("variants: {../a: m}", {}, "cannot name"),
        ("variants: {Leaderboard.html: m}", {}, "cannot name"),
        ("variants: {a: {runs: 2}}", {}, "unknown key 'runs'"),
        ("variants: a", {}, "must be a mapping"),
        ("variants: [a, b]", {"model": ["c", "d"]}, "both say what to run"),
        ("variants: [a, b]", {"model": "c"}, "--bench-model is for every variant, but a sets its own"),
        ("variants: {a: {agent: noop}}", {"agent": "oracle"}, "--bench-agent is for every"),
        ("variants: {a: {model: {params: {x: {y: 1}}}}}", {"model_param": ["x.z=1", "x.y=2"]}, "param x.y is for"),
        (PROFILE, {"param": ["limit=1", "Agent-Profile=base"]}, "param Agent-Profile is for"),
        (PROFILE, {"param": ["harbor.agent_profile=a", "osworld-g.agent_profile=a"]}, "param osworld-g.agent_profile"),
    ],
)
def test_bad_variants(load, text, flags, message):
    with pytest.raises(SetupError, match=re.escape(message)):
        load(text, **flags)


def test_a_repeated_option(capsys):
    defaults = ["--bench-model=a", "--bench-model", "b", "--bench-runs=1"]
    assert models_in(defaults, ["--bench-runs=2", "--bench-runs", "2", "-k", "x"]) == ["a", "b"]
    assert models_in(defaults, ["--bench-model=c"]) == ["c"]
    with pytest.raises(SetupError, match=r"^--bench-base-url is given twice, with different values\. Keep one\.$"):
        models_in(["--bench-base-url=http://a", "--bench-base-url", "http://b"])
    with pytest.raises(SystemExit):
        main.parse(["import", "p.jsonl", "--model=a", "--bench-model=b"])
    assert "--bench-model is given twice" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("variants", "resume", "message"),
    [
        ({"c": {}}, False, "already holds the runs a, b"),
        ({"": {}}, False, "already holds the runs a, b"),
        ({"": {}}, True, "name its variants"),
        ({"A": {}}, True, "has the variant a, and A would share its folder"),
        ({"c": {}, "a": {}, "b": {"setup": {"model": "new"}}}, True, "model was None, now 'new'"),
        ({"a": {"runs": 1}}, True, "runs was 2, now 1, and it can only be raised"),
        ({"c": {"setup": {"seed": 1}}}, True, "a and c could not be ranked on s: seed is None and 1"),
        ({"c": {"tasks": [PlannedTask("b")]}}, True, "they have different tasks"),
        ({"c": {"shard": (1, 2)}}, True, "shard is None and (1, 2)"),
    ],
)
def test_a_refusal_changes_nothing(begin, tmp_path, variants, resume, message):
    begin({"a": {}, "b": {}}, resume=False)
    for name in ("leaderboard.md", "a/summary.md"):
        (tmp_path / "out" / name).touch()
    before = {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}
    with pytest.raises(SetupError, match=re.escape(message)):
        begin(variants, resume=resume)
    assert {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")} == before


def test_a_run_becomes_a_variant_as_its_refusal_says(begin, tmp_path):
    begin({"": {}}, resume=False)
    with pytest.raises(SetupError, match="move it to NEW/NAME"):
        begin({"a": {}, "b": {}})
    moved = (tmp_path / "out").rename(tmp_path / "a")
    (tmp_path / "out").mkdir()
    moved.rename(tmp_path / "out/a")
    (stale := tmp_path / "out/leaderboard.md").touch()
    assert (begin({"b": {}}), stale.exists()) == (["b", "a"], False)
