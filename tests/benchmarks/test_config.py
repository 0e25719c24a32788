import contextlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_agentbench.benchmarks.coding.android_bench import AndroidBench
from pytest_agentbench.benchmarks.grounding.osworld_g import OSWorldGSettings
from pytest_agentbench.core.config import Config, Source, load_variants
from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.ledger import Ledger
from pytest_agentbench.core.link import Resources, Run
from pytest_agentbench.profiles.registry import PROFILES, STYLES
from tests.support.benches import make_bench

CLEAN = """\
runs: 2
data: datasets
model:
  name: ${NAME}
  protocol: openai-chat
  anthropic_version: 2023-06-01
  params: {temperature: "${HEAT:-0.5}", extra: {a: 1, b: 2}}
benchmarks:
  osworld-g:
    agent_profile: gpt
    instruction_variant: refined
    prompt_file: prompt.txt
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setenv("NAME", "from-file")
    monkeypatch.setenv("MODEL_NAME", "from-environment")
    monkeypatch.setenv("MODEL_BASE_URL", "http://127.0.0.1:1")
    (tmp_path / "settings").mkdir()

    def from_text(text, **flags):
        (tmp_path / "settings/mine.yaml").write_bytes(
            text if isinstance(text, bytes) else text.encode(errors="replace")
        )
        config = Config.load({"config": "settings/mine.yaml", **flags}, tmp_path)
        config.check_names({"osworld-g": OSWorldGSettings})
        return config.options, config.settings("osworld-g", OSWorldGSettings)

    return from_text


def test_flags_then_file_then_environment(load, tmp_path):
    options, settings = load(CLEAN)
    assert (options.model.name, options.model.base_url, options.runs) == ("from-file", "http://127.0.0.1:1", 2)
    assert (options.data, settings.prompt_file) == (tmp_path / "settings/datasets", tmp_path / "settings/prompt.txt")
    params = ["osworld_g.agent_profile=glm", "agent_profile=claude", "androidworld.limit=1", "Limit = 3"]
    options, settings = load(CLEAN, model="flag", runs="5", data="d", param=params, model_param=["extra.b=3"])
    assert (options.model.name, options.runs, options.data) == ("flag", 5, tmp_path / "d")
    assert options.model.params == {"temperature": 0.5, "extra": {"a": 1, "b": 3}}
    assert (settings.agent_profile, settings.limit, settings.instruction_variant) == ("glm", 3, "refined")


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        "\n\n" + CLEAN.replace("\n", "  \r\n\r\n"),
        CLEAN.replace("runs", "Runs")
        .replace("agent_profile: gpt", "Agent-Profile: ' GPT '")
        .replace("refined", "Refined"),
        CLEAN.replace("osworld-g", "OSWorld_G").replace("openai-chat", "OpenAI_Chat"),
    ],
    ids=["bom", "utf-16", "crlf", "case", "names"],
)
def test_file_saved_another_way(load, saved):
    (options, settings), (clean_options, clean_settings) = load(saved), load(CLEAN)
    assert (options.model, options.runs, settings) == (clean_options.model, clean_options.runs, clean_settings)


BOMB = "a0: &a0 [x, x, x, x, x, x, x, x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 8}]\n" for n in range(1, 12))


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ("modle: {}", {}, "Did you mean 'model'"),
        ("model: {nmae: x}", {}, "Did you mean 'name'"),
        ("model: {api_key: hunter2hunter2}", {}, "environment variable"),
        ("model: {name: hunter2hunter2: x}", {}, "line 1 is not valid YAML"),
        ("model: {name: '${UNSET}'}", {}, "UNSET.*has no value"),
        ("benchmarks: {osworldg: {}}", {}, "Did you mean 'osworld-g'"),
        ("benchmarks: {osworld-g: {limt: 1}}", {}, "Did you mean 'limit'"),
        ("benchmarks: {osworld-g: {limit: 1, Limit: 2}}", {}, "given twice"),
        ("benchmarks: {osworld-g: {1: 2}}", {}, "unknown key"),
        ("runs: 1\nruns: 2", {}, "line 2.*given twice"),
        ("runs: yes", {}, "must be a number"),
        ("model: {params: {temperature: 0,7}}", {}, "line 1.*a comma ends a value"),
        ("model: {params: {temperature:0.7}}", {}, "line 1.*a colon and a space"),
        ("model: {params: {temperature: '${T-0.7}'}}", {}, "variable T not filled in"),
        ("model:\n\tname: a", {}, "line 2.*Replace its tabs"),
        ("model:\n  name:\xa0a\n  timeout: 5", {}, "no-break spaces"),
        ("- a list", {}, "mapping"),
        ("runs: !!python/object/apply:os.getpid []", {}, "not valid YAML"),
        (b"agent: caf\xe9", {}, "Save it as UTF-8"),
        ("[" * 100_000, {}, "nested more than 64|nesting depth"),
        ("[" * 65 + "]" * 65, {}, "nested more than 64"),
        (BOMB, {}, "expands to more than"),
        ("a: &a [*a]", {}, "expands to more than"),
        ("", {"api_key_env": "sk-hunter2hunter2"}, "not the name of a variable"),
        ("", {"model_param": ["api_key=hunter2hunter2"]}, "environment variable"),
        ("", {"model_param": ["hunter2hunter2"]}, "KEY=VALUE"),
        ("", {"base_url": "localhost:8000"}, "must be a URL"),
        ("", {"protocol": "openai"}, "Did you mean 'openai-chat'"),
        ("", {"shard": "0/3"}, "I from 1 to N"),
        ("fail_under: 0.8", {}, "Write 80, or 0.8%"),
        ("", {"fail_under": "nan"}, "fail_under"),
        ("", {"param": ["osworld.limit=1"]}, "Did you mean 'osworld-g'"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_bad_input_gets_one_message_without_the_key(load, text, flags, message):
    with pytest.raises(SetupError, match=message) as raised:
        load(text, **flags)
    assert "\n" not in str(raised.value)
    assert "hunter2" not in str(raised.value)


WORDS = ["model", "benchmarks", "osworld-g", "params", "data", "limit", "category_hierarchy", "children", "shard"]
PIECES = [
    *WORDS,
    *(": ", "\n", "\n  ", "{", "}", "[", "]", ",", "? ", "&a ", "*a", "!!int ", "!!set ", "~x", "1", "${", "<<"),
]


@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=2), max_size=14).map("".join))
def test_any_text_is_settings_or_a_message(load, text):
    for file, flags in ((text, {}), ("", {"param": [f"category_hierarchy={text}"], "model_param": [f"a={text}"]})):
        try:
            assert load(file, **flags)[0].runs >= 1
        except SetupError as problem:
            assert str(problem)


@pytest.mark.parametrize(
    "text", ["echo 41 #2 > out", "echo key: $KEY; exit 3", "true", "010", "[ -f x ] && y", '"a" "b"']
)
def test_text_parameter_is_taken_as_typed(load, text):
    assert load("", param=[f"dataset_zip_sha256={text}"])[1].dataset_zip_sha256 == text


def test_other_values_are_yaml(load):
    params = ["sample_ids=010", "category=[a, b]", "prompt_file=null", 'dataset_zip_url=""', "refusal_hint=yes"]
    options, settings = load("", param=params, model_param=["stop=a #b", "user='12'", "seed=12", "tag=#1"])
    assert (settings.sample_ids, settings.category, settings.prompt_file) == (["010"], ["a", "b"], None)
    assert (settings.dataset_zip_url, settings.refusal_hint) == ("", True)
    assert options.model.params == {"stop": "a #b", "user": "12", "seed": 12, "tag": "#1"}


@pytest.fixture(params=["file", "braces", "flag", "variable", "default", "variant", "profile"])
def request_field(request, tmp_path, monkeypatch):
    """What is sent for a field `f` that is written in this way, in each place where one can be."""

    def read(written):
        if request.param == "profile":
            (path := tmp_path / "mine.yaml").write_text(f"phone:\n  extends: base\n  params:\n    f: {written}")
            return STYLES[str(path)].params["f"]
        monkeypatch.setenv("GIVEN", written)
        text = {
            "file": f"model:\n  params:\n    f: {written}",
            "braces": 'model: {params: {f: "${GIVEN}"}}',
            "variable": "model:\n  params:\n    f: ${GIVEN}",
            "default": f"model:\n  params:\n    f: ${{UNSET:-{written}}}",
            "variant": f"variants:\n  a:\n    model:\n      params:\n        f: {written}",
        }.get(request.param, "")
        flags = {"model_param": [f"f={written}"] * (request.param == "flag")}
        (config,) = load_variants(flags, tmp_path, Source(str(tmp_path / "agentbench.yaml"), text.encode(), {}))
        return config.options.model.params["f"]

    return read


def test_a_request_field_is_read_the_same_everywhere(request_field):
    numbers = {"0.0": 0.0, "0.70": 0.7, ".5": 0.5, "+1": 1, "010": 10, "08": 8, "1e-6": 1e-6, "1E3": 1000}
    numbers |= {"16_384": 16384, "0x10": 16, "-1": -1}
    others = {"false": False, "True": True, "null": None, "none": "none", "16:9": "16:9", "2023-06-01": "2023-06-01"}
    others |= {'"off"': "off", '"010"': "010", '"1e-6"': "1e-6", '["a",2e-1]': ["a", 0.2], "5m": "5m"}
    for written, meant in (numbers | others).items():
        assert json.dumps(request_field(written)) == json.dumps(meant), written


def test_an_unclear_request_field_is_refused_everywhere(request_field):
    for written in ("0,7", "4,096", "4 096", "0.7,", "70%", "\u22121", "off", "No", "YES", "None", "false,"):
        with pytest.raises(SetupError, match=f"unclear whether {written} in f is text"):
            request_field(written)
    with pytest.raises(SetupError, match="finite"):
        request_field(".inf")


def test_a_profiles_params_are_checked_as_the_models_are(tmp_path):
    bad = {'t: "${T:-0}"': "variable T not filled in", "api_key: k": "would be sent", "extra_headers: a": "a mapping"}
    bad |= {"model: other": "cannot set model"}
    for params, message in bad.items():
        (path := tmp_path / "mine.yaml").write_text(f"phone: {{extends: base, params: {{{params}}}}}")
        with pytest.raises(SetupError, match=message):
            STYLES[str(path)]


@pytest.mark.parametrize(("word", "meant"), [("yes", True), ("No", False), ("on", True), ("OFF", False)])
def test_a_setting_that_is_a_switch_takes_any_word_for_one(load, tmp_path, word, meant):
    for written in (word, f'"${{UNSET:-{word}}}"'):
        options, settings = load(
            f"model: {{stream: {written}}}\nbenchmarks: {{osworld-g: {{refusal_hint: {written}}}}}"
        )
        assert (options.model.stream, settings.refusal_hint) == (meant, meant)
    (path := tmp_path / "mine.yaml").write_text(f"grounding: {{y_first: {word}}}")
    with pytest.raises(SetupError, match="lists the keys"):
        PROFILES[str(path)]


@pytest.mark.parametrize("text", ["010", "4.10", "12345e7", "1234e567", "0x1F", "no", "1:30", "2024"])
def test_a_setting_that_is_text_keeps_its_spelling(load, tmp_path, text):
    for written in (text, f'"${{UNSET:-{text}}}"'):
        options, settings = load(
            f"model: {{name: {written}, headers: {{a: {written}}}, params: {{extra_headers: {{b: {written}}}}}}}\n"
            f"out: {written}\nbenchmarks: {{osworld-g: {{sample_ids: [{written}], prompt_file: {written}}}}}"
        )
        assert (options.model.name, options.model.all_headers) == (text, {"a": text, "b": text})
        assert settings.sample_ids == [text]
        assert options.out == settings.prompt_file == tmp_path / "settings" / text


def test_variants_share_an_engine_and_the_images_of_one_base():
    run = Run(Ledger(print).carry_out, resources=Resources())
    configs = (make_bench("android-bench", f"base_image={name}", demo=True).config for name in "aab")
    first, same, other = (AndroidBench(config, run) for config in configs)
    with contextlib.closing(first), contextlib.closing(same), contextlib.closing(other):
        assert first.engine is same.engine is other.engine
        assert first.images is same.images is not other.images
