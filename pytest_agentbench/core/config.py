"""The user's choices for a run: flags, over the config file, over the environment.

Each variant of an experiment gets a whole `Config`. A run without variants has one, whose name is empty.
"""

import contextlib
import difflib
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, NamedTuple, TypeVar, Union, get_args, get_origin

import platformdirs
from pydantic import BeforeValidator, Field

from pytest_agentbench.core.errors import AgentbenchError, SetupError
from pytest_agentbench.core.files import (
    MAX_TEXT_BYTES,
    Unquoted,
    from_folder,
    map_leaves,
    parse_yaml,
    plain_value,
    read_bytes,
)
from pytest_agentbench.core.flags import BUILT_IN_NAMES, CONFIG_NAME
from pytest_agentbench.core.secrets import is_secret_name, remember_keys, remember_named, remember_within
from pytest_agentbench.core.sections import (
    DEFAULT_KEY_VARIABLE,
    EXTRA_HEADERS,
    ModelOptions,
    SandboxOptions,
    Variant,
    Variants,
)
from pytest_agentbench.core.settings import MAX_RUNS, Settings, is_textual
from pytest_agentbench.core.text import canonical, suggest, tidy_keys

S = TypeVar("S", bound=Settings)

VALIDATION_RUNS = 3
_VARIABLE = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*)(?::-([^}$]*))?\}")
MODEL_FLAGS = {"model": "name", "base_url": "base_url", "protocol": "protocol", "api_key_env": "api_key_env"}
MODEL_VARIABLES = {"name": "MODEL_NAME", "base_url": "MODEL_BASE_URL"}


def _as_shard(text: object) -> object:
    found = re.fullmatch(r"\s*(\d{1,6})\s*/\s*(\d{1,6})\s*", str(text))
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise ValueError(f"it must be I/N with I from 1 to N, such as 2/4, not {text!r}.")
    return int(found[1]), int(found[2])


def _without_sign(text: object) -> object:
    return text.strip("%$ ") if isinstance(text, str) else text


def _as_percentage(text: object) -> object:
    if re.fullmatch(r"0?\.\d*[1-9]0*", str(text).strip()):
        raise ValueError(f"it is a percentage. Write {float(str(text)) * 100:g}, or {text}% if you mean that.")
    return _without_sign(text)


Percent = Annotated[float, BeforeValidator(_as_percentage)]
Points = Annotated[float, BeforeValidator(_without_sign)]
Dollars = Points


class Options(Settings):
    """Top-level keys of the config file. Each but `benchmarks` and `variants` is also a `--bench-*` flag."""

    model: ModelOptions = Field(default_factory=ModelOptions)
    """The model's keys, or just its name."""
    benchmarks: dict[str, dict[str, Any] | None] = Field(default_factory=dict)
    """Each suite's parameters, under the suite's name."""
    variants: Variants = Field(default_factory=dict)
    """The configurations of an experiment, by name, each with its own `model`, `agent` or `benchmarks`; a repeated
    `--bench-model` is the short form."""
    agent: str | None = None
    """What runs in place of the model: `oracle`, `noop`, a coding agent's name, `module:object` or `file.py:object`."""
    sandbox: SandboxOptions = Field(default_factory=SandboxOptions)
    """Where containers run: the back end's keys, or just its name."""
    demo: bool = False
    """Use the embedded practice tasks; with no model set, the agent is then `oracle`."""
    data: Path | None = None
    """The folder that holds `osworld_g/`, `android_bench/` and so on; by default `agentbench` in your cache folder."""
    runs: int = Field(1, ge=1, le=MAX_RUNS)
    """Attempts per task; a resume may raise it."""
    concurrency: int = Field(16, ge=1, le=1024)
    """Model calls in flight for single-call suites; it works in one process, so it is faster than `-n` and cannot be
    given with it."""
    out: Path | None = None
    """The run folder; by default a new one under `.agentbench/runs/`."""
    resume: bool = False
    """Continue the run in `out`, or else the latest under `.agentbench/runs/`."""
    shard: Annotated[tuple[int, int], BeforeValidator(_as_shard)] | None = None
    """`I/N` runs a stable share of the tasks, with I counted from 1."""
    fail_under: Percent | None = Field(None, ge=0, le=100)
    """A gate: exit 0 only if the run is complete and pass@1 is at least this percentage."""
    baseline: Path | None = None
    """A gate: exit 0 only if the run is complete and not significantly worse than this run."""
    margin: Points | None = Field(None, ge=0, le=100)
    """With `baseline`, fail only if pass@1 is more than this many points below the baseline's."""
    stop_early: bool = False
    """Run the attempts in random order, and end the run, or drop a variant, once its verdict is settled."""
    max_cost: Dollars | None = Field(None, ge=0)
    """Start no new attempt once the run has spent this many US dollars, earlier tries included; attempts under way
    finish, and a call of unknown cost stops the run."""


class Source(NamedTuple):
    """The config file and the model's variables, in a form that can be sent to a worker."""

    path: str | None
    text: bytes
    model: dict[str, str]

    @classmethod
    def read(cls, named: str | None, cwd: Path, home: Path) -> "Source":
        model = {key: value for key, name in MODEL_VARIABLES.items() if (value := os.environ.get(name, "").strip())}
        file = from_folder(cwd, named) if named else home / CONFIG_NAME
        if named or file.exists():
            return cls(str(file), read_bytes(file, MAX_TEXT_BYTES), model)
        if (other := file.with_suffix(".yml")).exists():
            raise SetupError(f"{other} is not read by default. Rename it to {CONFIG_NAME}, or give --bench-config.")
        return cls(None, b"", model)

    def variables(self) -> list[str]:
        """The environment variables that the config file uses, apart from any that go into a header or a secret."""
        return list(_variables_in(parse_yaml(self.text, str(self.path))))


@dataclass(frozen=True)
class Config:
    """The options of one variant, and the source of its suites' settings."""

    options: Options
    params: dict[str, str]  # from --bench-param, by dotted key
    file: Path | None
    cwd: Path
    validating: bool = False  # the tasks are under test, not an agent
    variant: str = ""  # its name in an experiment

    @classmethod
    def load(cls, flags: Mapping[str, Any], cwd: Path, source: Source | None = None) -> "Config":
        """Combine the flags, the config file and the environment. `flags` has options by name, such as `base_url`."""
        source = source or Source.read(flags.get("config"), cwd, cwd)
        file = Path(source.path) if source.path else None
        stored = _read_options(file, source.text) if file else Options()
        if flags.get("validate"):  # the file's agent, repeats, folder and gates are those of the user's benchmark runs
            kept = {name: getattr(stored, name) for name in ("model", "benchmarks", "sandbox", "demo", "data")}
            stored = Options(agent="oracle", runs=VALIDATION_RUNS).model_copy(update=kept)
        model: dict[str, Any] = dict(source.model)
        model |= stored.model.model_dump(exclude_none=True)
        model |= {key: flags[flag] for flag, key in MODEL_FLAGS.items() if flags.get(flag) is not None}
        if stored.model.name not in (None, model.get("name")):
            model.pop("prices", None)  # they are those of the file's model
        for key, text in parse_pairs(flags.get("model_param"), "--bench-model-param").items():
            model["params"] = merged(model["params"], _nested(key.split("."), _value(key, text)), loose=False)
        given = {name: flags[name] for name in Options.model_fields if name != "model" and flags.get(name) is not None}
        if "sandbox" in given:
            given["sandbox"] = stored.sandbox.model_dump() | {"name": given["sandbox"]}
        flagged = _with_paths_from(Options.parse({**given, "model": model}, "Bad option"), cwd)
        options = stored.model_copy(update={name: getattr(flagged, name) for name in (*given, "model")})
        # Here, because the xdist controller, and a run of the user's own agent, may never build the model.
        variants = stored.variants.values()
        remember_keys(DEFAULT_KEY_VARIABLE, options.model.api_key_env, *(one.model.api_key_env for one in variants))
        remember_within([one.model_dump() for one in variants])
        params = parse_pairs(flags.get("param"), "--bench-param")
        remember_within([options.model.model_dump(), options.benchmarks, params])
        for key, text in params.items():
            with contextlib.suppress(SetupError):  # it may be text; the suite that takes it decides
                remember_within({key: _value(key, text)})
        return cls(options, params, file, cwd, bool(flags.get("validate")))

    @property
    def data(self) -> Path:
        return self.options.data or platformdirs.user_cache_path("agentbench")

    @property
    def sections(self) -> list[tuple[str, dict[str, Any]]]:
        """Each suite's name and parameters in the config file: the shared ones, then this variant's."""
        own = self.options.variants[self.variant].benchmarks if self.variant else {}
        return [(name, section or {}) for name, section in (*self.options.benchmarks.items(), *own.items())]

    def settings(self, suite: str, kind: type[S]) -> S:
        """A suite's settings: its section of the file, overridden by --bench-param KEY, and then by SUITE.KEY."""
        values: dict[str, Any] = {}
        for name, section in self.sections:
            if canonical(name) == canonical(suite):
                values = merged(values, self._file_section(section, kind))
        paths = [(key.split("."), value) for key, value in self.params.items()]
        general = [(path, value) for path, value in paths if canonical(path[0]) in kind.model_fields]
        aimed = [(path[1:], value) for path, value in paths if path[1:] and canonical(path[0]) == canonical(suite)]
        for path, text in general + aimed:
            field = kind.model_fields.get(canonical(path[0])) if len(path) == 1 else None
            values = merged(values, _nested(path, _value(path[-1], text, field.annotation if field else None)))
        return kind.parse(values, f"Bad parameter for {suite}")

    def check_names(self, suites: Mapping[str, type[Settings]]) -> None:
        """Refuse a parameter that none of the run's suites takes, and a section that looks like a typing error."""
        fields = {name for kind in suites.values() for name in kind.model_fields}
        known = {canonical(name): name for name in (*BUILT_IN_NAMES, *suites)}
        for key in self.params:
            first, dot, _ = key.partition(".")
            if canonical(first) not in fields and not (dot and canonical(first) in known):
                choices = [*sorted(fields), *(suites if dot else ())]
                raise SetupError(f"Unknown --bench-param {first!r}. {suggest(first, choices)}")
        for name, _ in self.sections:
            # Any other name may belong to a suite of the user's that is not in this run.
            if canonical(name) not in known and difflib.get_close_matches(canonical(name), known, cutoff=0.85):
                raise SetupError(f"{self.file}: unknown benchmark {name!r}. {suggest(name, known.values())}")

    def _file_section(self, section: dict[str, Any], kind: type[Settings]) -> dict[str, Any]:
        """A suite's section of the config file, with its paths taken from that file's folder."""
        if len(tidy_keys(section)) < len(section):
            raise SetupError(f"{self.file}: a key is given twice, in two spellings, among {', '.join(section)}.")
        paths = {name for name, field in kind.model_fields.items() if field.annotation in (Path, Path | None)}
        base = self.file.parent if self.file else self.cwd
        return {
            key: from_folder(base, str(value).strip()) if canonical(key) in paths and is_textual(value) else value
            for key, value in section.items()
        }


def _read_options(file: Path, text: bytes) -> Options:
    given = map_leaves(parse_yaml(text, str(file)) or {}, lambda value: _expanded(value, file))
    return _with_paths_from(Options.parse(given, str(file)), file.parent)


def _with_paths_from(options: Options, base: Path) -> Options:
    paths = {name: from_folder(base, value) for name, value in options if isinstance(value, Path)}
    return options.model_copy(update=paths)


def _expanded(value: Any, file: Path) -> Any:
    """Fill in each `${VARIABLE}` in one value of the config file."""

    def variable(found: re.Match[str]) -> str:
        text = os.environ.get(found[1]) or found[2]
        if text is None:
            raise SetupError(
                f"{file} uses ${{{found[1]}}}, which has no value. Export it, or write ${{{found[1]}:-default}}."
            )
        remember_named(found[1], text)
        return text

    if not isinstance(value, str) or (text := _VARIABLE.sub(variable, value)) == value:
        return value
    # Quotes say nothing of its type, since a variable needs them between braces. A number keeps its spelling.
    meant = plain_value(text.strip())
    return meant if is_textual(meant) and not isinstance(meant, str) else Unquoted(text)


def _variables_in(tree: object) -> Iterator[str]:
    if not isinstance(tree, dict):
        yield from (found[1] for found in _VARIABLE.finditer(str(tree)))
        return
    for key, value in tree.items():
        is_private = canonical(key).endswith("headers") or (is_secret_name(key) and canonical(key) != "api_key_env")
        if not is_private:
            yield from _variables_in(value)


def parse_pairs(items: Iterable[str] | None, flag: str) -> dict[str, str]:
    pairs = {}
    for item in items or ():
        key, equals, text = (part.strip() for part in item.partition("="))
        if not equals or not key:
            raise SetupError(f"{flag} takes KEY=VALUE, such as temperature=0 or limit=10.")
        pairs[key] = text
    return pairs


def _value(key: str, text: str, annotation: object = None) -> Any:
    """Read a flag's value as YAML. Text stays as typed, since YAML would cut it at ` #` and read `true` as a switch."""
    kinds, quoted = set(_union_members(annotation)), bool(re.fullmatch(r"'[^']*'|\"[^\"]*\"", text))
    takes_text = kinds & {str, Path} or (list[str] in kinds and not text.startswith("["))
    if not text or text.startswith("#") or (takes_text and not quoted and text != "null"):
        return text
    value = parse_yaml(text, f"The value of {key}")
    return plain_value(text) if isinstance(value, str) and text[0] not in "'\"" else value


def _union_members(annotation: object) -> Iterator[object]:
    if get_origin(annotation) in (Union, UnionType, Annotated):
        for part in get_args(annotation)[: 1 if get_origin(annotation) is Annotated else None]:
            yield from _union_members(part)
    else:
        yield annotation


def _nested(path: list[str], value: Any) -> dict[str, Any]:
    return {path[0]: _nested(path[1:], value) if path[1:] else value}


def merged(base: dict[str, Any], over: dict[str, Any], *, loose: bool = True) -> dict[str, Any]:
    """Merge mappings at every depth. If `loose`, top-level keys match as the names of settings do."""
    result = dict(base)
    for given, value in over.items():
        key = canonical(given) if loose else given
        both = isinstance(value, dict) and isinstance(result.get(key), dict)
        result[key] = merged(result[key], value, loose=False) if both else value
    return result


def load_variants(flags: Mapping[str, Any], cwd: Path, source: Source | None = None) -> list[Config]:
    """Like `Config.load`, but the flag `model` may be a list of names."""
    given = flags.get("model")
    models = list(dict.fromkeys(name.strip() for name in given)) if isinstance(given, list) else [given]
    flags = {**flags, "model": models[0] if len(models) == 1 else None}
    shared = Config.load(flags, cwd, source)
    variants = shared.options.variants
    if len(models) > 1:
        if variants or shared.validating:
            other = f"`variants:` in {shared.file}" if variants else "--bench-validate"
            raise SetupError(f"A repeated --bench-model and {other} both say what to run. Keep one.")
        variants = Options.parse({"variants": models}, "Bad --bench-model").variants
    for name, variant in variants.items():
        if flag := next(_rival_flags(variant, flags), None):
            raise SetupError(f"{flag} is for every variant, but {name} sets its own. Keep one of the two.")
    return [_config_of(name, variant, shared) for name, variant in variants.items()] or [shared]


@contextlib.contextmanager
def naming(variant: str) -> Iterator[None]:
    """Add the variant's name to any of our errors that the block raises."""
    try:
        yield
    except AgentbenchError as problem:
        if variant:
            problem.args = (f"Variant {variant}: {problem}",)
        raise


def _config_of(name: str, variant: Variant, shared: Config) -> Config:
    with naming(name):
        own = {"model": _model_of(variant.model, shared.options.model), "variants": {name: variant}}
    options = shared.options.model_copy(update={**own, "agent": variant.agent or shared.options.agent})
    return replace(shared, options=options, variant=name)


def _model_of(own: ModelOptions, shared: ModelOptions) -> ModelOptions:
    """Merge a variant's model over the shared one. Another endpoint inherits no key, and another model no prices."""
    inherited, changed = shared.model_dump(), own.model_dump(exclude_unset=True)
    if changed.get("base_url", shared.base_url) != shared.base_url:
        inherited |= {"api_key_env": None, "headers": {}}
        inherited["params"].pop(EXTRA_HEADERS, None)
    if own.prices or (shared.name and changed.get("name", shared.name) != shared.name):
        inherited["prices"] = None
    return ModelOptions.parse(merged(inherited, changed), "Bad model")


def _rival_flags(variant: Variant, flags: Mapping[str, Any]) -> Iterator[str]:
    """The command-line flags that conflict with a variant, because both set the same thing."""
    if variant.agent and flags.get("agent"):
        yield "--bench-agent"
    for flag, key in MODEL_FLAGS.items():
        if key in variant.model.model_fields_set and flags.get(flag) is not None:
            yield f"--bench-{flag.replace('_', '-')}"
    for key in parse_pairs(flags.get("model_param"), "--bench-model-param"):
        if _sets(variant.model.params, key.split(".")):
            yield f"--bench-model-param {key}"
    sections = {canonical(suite): merged({}, section or {}) for suite, section in variant.benchmarks.items()}
    for key in parse_pairs(flags.get("param"), "--bench-param"):
        path = [*map(canonical, key.split(".")[:2]), *key.split(".")[2:]]
        if _sets(sections, path) or any(_sets(section, path) for section in sections.values()):
            yield f"--bench-param {key}"


def _sets(tree: object, path: list[str]) -> bool:
    return not (path and isinstance(tree, dict)) or (path[0] in tree and _sets(tree[path[0]], path[1:]))
