"""The `model:`, `sandbox:` and `variants:` sections of the config file, and the rules for variants' names."""

import contextlib
import json
import re
import unicodedata
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue, field_validator, model_validator

from pytest_agentbench.core.files import Unquoted, Written, map_leaves, plain_value
from pytest_agentbench.core.http import check_url
from pytest_agentbench.core.secrets import is_secret_name, remember_within
from pytest_agentbench.core.settings import Names, Settings, as_switch, is_textual
from pytest_agentbench.core.text import canonical, one_line, tidy_keys

DEFAULT_KEY_VARIABLE = "MODEL_API_KEY"
ProtocolName = Literal["openai-chat", "openai-responses", "anthropic"]
EXTRA_HEADERS = "extra_headers"  # among the parameters, as the providers' SDKs take headers
_KEY_ADVICE = "Put the key in an environment variable (default: MODEL_API_KEY), and give that variable's name."


def _as_stream_mode(given: object) -> object:
    mode = canonical(str(as_switch(given)))
    if mode not in ("auto", "true", "false"):
        raise ValueError(f"it must be auto, true or false, not {given!r}.")
    return mode


def _as_meant(given: object) -> object:
    """Give a request field the type that the user meant, or refuse it. No schema says what these fields should be."""
    if not isinstance(given, dict):
        return given
    return {name: _field_as_meant(name, value) for name, value in given.items()}


def _field_as_meant(name: str, field: Any) -> Any:
    def settled(value: Any) -> Any:
        if isinstance(value, str) and (left := re.search(r"\$\{[A-Z_][A-Z0-9_]*|^\$[A-Z_][A-Z0-9_]+$", value)):
            variable = left[0].lstrip("${")
            raise ValueError(
                f"{name} would be sent with the variable {variable} not filled in. "
                f"Only the config file can use one, as ${{{variable}}} or ${{{variable}:-default}}."
            )
        if name == EXTRA_HEADERS:  # these are always text
            return str(value) if isinstance(value, Written | Unquoted) else value
        return _unquoted_as_meant(name, value) if isinstance(value, Unquoted) else value

    return map_leaves(field, settled)


def _unquoted_as_meant(name: str, text: Unquoted) -> Any:
    if text.startswith(('"', "[", "{")):  # a variable's value
        with contextlib.suppress(ValueError, RecursionError):
            return json.loads(text)
    value = plain_value(text.strip() or text)
    if isinstance(value, Unquoted):
        raise ValueError(
            f"it is unclear whether {value} in {name} is text. Write a switch as true or false, a number as 0.7 or "
            f"""4096, and no value as null. Quote text: "{value}", or in a shell '"{value}"'."""
        )
    return str(text) if isinstance(value, str) else value


def _checked(params: dict[str, JsonValue]) -> dict[str, JsonValue]:
    remember_within(params)
    for name in params:
        if is_secret_name(name) and canonical(name).startswith(("api", "auth")):
            raise ValueError(f"{name} would be sent in the request body and stored. {_KEY_ADVICE}")
    headers_in(params)
    return params


# The fields of a request, wherever the user gives them: in the config file, in a profile or on the command line.
Params = Annotated[dict[str, JsonValue], BeforeValidator(_as_meant), AfterValidator(_checked)]


def headers_in(params: Mapping[str, Any]) -> dict[str, str]:
    extra = params.get(EXTRA_HEADERS) or {}
    if not isinstance(extra, dict):
        raise ValueError(f"{EXTRA_HEADERS} must be a mapping of names to values.")
    given = {name: value for name, value in extra.items() if value is not None}
    return _sendable({name: value if isinstance(value, str) else json.dumps(value) for name, value in given.items()})


def _sendable(headers: dict[str, str]) -> dict[str, str]:
    for name, value in headers.items():
        if not re.fullmatch(r"[A-Za-z0-9_-]+", name) or not re.fullmatch(r"[ -~]*", value.strip()):
            raise ValueError(f"the header {name!r} must have a plain name and a printable ASCII value.")
    return {name.lower(): value.strip() for name, value in headers.items()}


class Prices(Settings):
    """US dollars per million tokens. A missing cache price is the input price."""

    input: float = Field(ge=0)
    output: float = Field(ge=0)
    cache_read: float | None = Field(None, ge=0)
    cache_write: float | None = Field(None, ge=0)


class ModelOptions(Settings):
    """Keys under `model`."""

    name: str | None = None
    """The model's name, also given by `--bench-model` or `MODEL_NAME`."""
    base_url: Annotated[str, AfterValidator(check_url)] | None = None
    """Its endpoint, also given by `--bench-base-url` or `MODEL_BASE_URL`; by default the provider's."""
    protocol: ProtocolName | None = None
    """`openai-chat`, `openai-responses` or `anthropic`; by default that of the profile or style."""
    api_key_env: str | None = None
    """The name of the variable that holds the key, never the key itself; by default `MODEL_API_KEY`."""
    params: Params = Field(default_factory=dict)
    """Fields of the request, also given by `--bench-model-param`; `extra_headers` among them are sent as headers."""
    headers: Annotated[dict[str, str], AfterValidator(_sendable)] = Field({}, repr=False)
    """More request headers, which are not stored."""
    prices: Prices | None = None
    """US dollars per million tokens: `input`, `output`, and optionally `cache_read` and `cache_write`."""
    timeout: float = Field(900.0, gt=0, le=86400)
    """Seconds for one try of a call, streamed or not."""
    idle_timeout: float = Field(300.0, gt=0, le=86400)
    """Seconds of silence that break a stream; it doubles when reached, since some models think in silence."""
    patience: float = Field(1800.0, ge=0, le=7 * 86400)
    """Seconds to wait out an outage or a throttle, which also bounds the wait for a device, Docker or the cluster."""
    stream: Annotated[Literal["auto"] | bool, BeforeValidator(_as_stream_mode)] = "auto"
    """`true`, `false`, or `auto`, which streams at OpenAI's and Anthropic's own endpoints, and elsewhere once a slow
    call has been cut off, as proxies do."""
    max_tokens_field: Literal["max_tokens", "max_completion_tokens"] | None = None
    """What Chat Completions calls the output limit; by default `max_completion_tokens` at OpenAI and `max_tokens`
    elsewhere."""
    anthropic_version: str | None = None
    """The API's version; by default `2026-10-21`, or `2023-06-01` when `temperature`, `top_p` or `top_k` is set."""

    @property
    def all_headers(self) -> dict[str, str]:
        return self.headers | headers_in(self.params)

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, given: Any) -> Any:
        if isinstance(given, dict) and "api_key" in tidy_keys(given):
            raise ValueError(f"a key cannot be given here. {_KEY_ADVICE} The setting is api_key_env.")
        return {"name": given} if is_textual(given) else given

    @field_validator("api_key_env")
    @classmethod
    def _is_a_name(cls, name: str | None) -> str | None:
        if name is not None and not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            raise ValueError(f"this is not the name of a variable. {_KEY_ADVICE}")
        return name


# YAML reads the common label `true` as a boolean.
Label = Annotated[str, BeforeValidator(lambda given: str(given).lower() if isinstance(given, bool) else given)]


class Toleration(Settings):
    """A Kubernetes toleration, which lets pods run on tainted nodes."""

    key: str | None = None
    operator: Literal["Equal", "Exists"] = "Equal"
    value: Label | None = None
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] | None = None


class SandboxOptions(Settings):
    """Keys under `sandbox`. All but `name` are for `kubernetes`."""

    name: str = "docker"
    """`docker`, `kubernetes`, or your own back end as `file.py:Class` or `module:Class`; also `--bench-sandbox`."""
    context: str | None = None
    """The kubeconfig's context; by default its current one."""
    namespace: str | None = None
    """Where the pods run; by default the context's namespace."""
    registry: str | None = None
    """The repository through which images built here reach the cluster; by default the suite's `registry`."""
    pull_secrets: Names = Field(default_factory=list)
    """The namespace's secrets with which the cluster pulls images."""
    node_selector: dict[str, Label] = Field(default_factory=dict)
    """Labels that a node must have; `kubernetes.io/arch` is by default this machine's."""
    tolerations: list[Toleration] = Field(default_factory=list)
    """The taints that the pods tolerate, each with `key`, `operator`, `value` and `effect`."""
    runtime_class: str | None = None
    """The pods' runtime class, such as that of gVisor or Kata."""
    kvm_resource: str = "devices.kubevirt.io/kvm"
    """The resource by which the cluster's device plugin offers `/dev/kvm`."""
    tools_image: str = "busybox:1.37.0-musl"
    """An image whose `/bin/busybox` is statically linked, which runs commands and moves files in each pod."""

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, given: Any) -> Any:
        return {"name": given} if isinstance(given, str) else given


MAX_VARIANTS = 100
LONGEST_NAME = 60  # four bytes a character still fit in a file's name
_OUR_FILES = re.compile(r"leaderboard\..*|.*\.(json|xml)", re.IGNORECASE)


class Variant(Settings):
    """The top-level keys in which one configuration of an experiment differs from the others."""

    model: ModelOptions = Field(default_factory=ModelOptions)
    agent: str | None = None
    benchmarks: dict[str, dict[str, Any] | None] = Field(default_factory=dict)

    @model_validator(mode="before")
    @classmethod
    def _from_model_name(cls, given: Any) -> Any:
        return {"model": given} if isinstance(given, str) else {} if given is None else given


def folder_name(text: str) -> str:
    """Turn text, such as a model's name, into a variant's name. A long one keeps its end, where paths differ."""
    return re.sub(r"[^\w.+-]+", "_", unicodedata.normalize("NFC", text))[-LONGEST_NAME:].strip("._-")


def on_disk(name: str) -> str:
    """The form in which a file system that ignores case compares names."""
    return unicodedata.normalize("NFD", name.casefold())


def _by_name(given: object) -> object:
    """Name the variants of a list after their models, and check all names."""
    if isinstance(given, list) and all(isinstance(model, str) for model in given):
        named = [(folder_name(model), model, model) for model in dict.fromkeys(given)]
    elif isinstance(given, dict):
        named = [(str(name).strip(), str(name), variant) for name, variant in given.items()]
    else:
        raise ValueError("it must be a mapping of names to variants, or a list of models' names.")
    if len(named) > MAX_VARIANTS:
        raise ValueError(f"an experiment can have {MAX_VARIANTS} variants at most. Give fewer.")
    _check_names([(name, one_line(text, 100)) for name, text, _ in named])
    return {name: variant for name, _, variant in named}


def _check_names(names: list[tuple[str, str]]) -> None:
    taken: dict[str, str] = {}
    for name, typed in names:
        if not name or name != folder_name(name) or _OUR_FILES.fullmatch(name):
            raise ValueError(
                f"{typed!r} cannot name a variant's folder. Under `variants:`, give a name of up to {LONGEST_NAME} "
                "letters and digits, with . _ + or - inside, that is not like a report's file name."
            )
        if on_disk(name) in taken:
            raise ValueError(
                f"{taken[on_disk(name)]!r} and {typed!r} would share a folder. Name them apart under `variants:`."
            )
        taken[on_disk(name)] = typed


Variants = Annotated[dict[str, Variant], BeforeValidator(_by_name)]
