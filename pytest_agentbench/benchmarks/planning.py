"""Making a benchmark's `Plan`, the record that a resume must match, and checking where its variants send their key."""

import contextlib
import json
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from pytest_agentbench.benchmarks.agent import TURN_FLAGS, UsersAgent
from pytest_agentbench.benchmarks.base import AnyBenchmark
from pytest_agentbench.core.digests import digest
from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.files import MAX_TEXT_BYTES, read_bytes
from pytest_agentbench.core.http import is_loopback
from pytest_agentbench.core.records import OWN_CODE, OWN_IMPORTS, UNUSED, Plan, PlannedTask, to_json
from pytest_agentbench.core.secrets import public_url, remember_keys, scrub
from pytest_agentbench.core.sections import DEFAULT_KEY_VARIABLE
from pytest_agentbench.core.settings import DEFINING, OPERATIONAL, Group, pick
from pytest_agentbench.core.text import some
from pytest_agentbench.core.user_code import own_imports
from pytest_agentbench.models.client import MODEL_FLAGS

_OWN_FIELDS_OF_PLAN = {"aggregation_mode", "category_hierarchy"}


def make_plan(bench: AnyBenchmark, test: str, own_test_file: Path | None = None) -> Plan:
    options, kind = bench.config.options, bench.settings_class
    pick(_leaves(bench.settings.category_hierarchy or {}), bench.category_names(), "category in category_hierarchy")
    operational, dataset, facts = kind.fields_with(OPERATIONAL), bench.dataset(), bench.facts()
    setup: dict[str, Any] = {"agent": bench.choice.agent_name, "model": bench.choice.model_name}
    environment = bench.settings.model_dump(include=operational - _OWN_FIELDS_OF_PLAN) | bench.environment
    if unused := bench.unused_settings():
        environment[UNUSED] = unused
    if bench.choice.model_name:
        setup |= {f"model.{name}": value for name, value in options.model.params.items()}
    if bench.choice.model_name and bench.choice.needs_model:
        setup["protocol"] = bench.model.protocol
        environment |= {"base_url": bench.model.endpoint.base_url, "model_timeout": options.model.timeout}
    setup |= bench.settings.model_dump(exclude=operational) | facts | dataset
    agent = bench.agent if bench.choice.has_agent else None
    remember_keys()  # the user's code has been imported by now, and may have loaded a .env file
    setup |= agent.facts() if agent else {}
    fixtures = {f"{name}_fixture": override.label for name, override in bench.overrides.items() if override.file}
    setup |= fixtures
    own_code = [own_test_file, agent.file if isinstance(agent, UsersAgent) else None]
    own_code += [override.file for override in bench.overrides.values()]
    own_code += bench.own_files()
    if files := list(filter(None, own_code)):
        setup |= {OWN_CODE: _checksum(files), OWN_IMPORTS: _checksum(own_imports(files))}
    return Plan(
        suite=bench.suite,
        variant=bench.variant,
        test=test,
        tasks=[PlannedTask(task.id, tuple(task.categories), task.cluster, task.stratum) for task in bench.planned],
        left_out=dict(bench.left_out),
        available=len(bench.all_tasks),
        runs=options.runs,
        shard=options.shard,
        setup=_storable(setup),
        defining=sorted(kind.fields_with(DEFINING) | dataset.keys()),
        shown=[*bench.shown, *fixtures],
        environment=_storable(environment),
        readings={} if bench.config.validating else dict(bench.readings),
        flags={**MODEL_FLAGS, **TURN_FLAGS, **bench.flags},
        notes=[scrub(note) for note in bench.notes],
        aggregation_mode=bench.settings.aggregation_mode,
        category_hierarchy=bench.settings.category_hierarchy,
    )


def _checksum(files: list[Path]) -> str:
    return digest([read_bytes(file, MAX_TEXT_BYTES).splitlines() for file in files])


def _leaves(tree: dict[str, Group | None]) -> Iterator[str]:
    for name, group in tree.items():
        yield from _leaves(group.children) if group and group.children else (name,)


def _storable(values: dict[str, Any]) -> dict[str, Any]:
    """The values as they will read back from JSON, without credentials."""

    def clean(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: clean(item) for key, item in value.items()}
        if isinstance(value, list):
            return [clean(item) for item in value]
        if isinstance(value, str):
            return scrub(public_url(value) if value.startswith(("http://", "https://")) else value)
        return value

    return dict(clean(json.loads(to_json(values))))


def check_shared_keys(benches: Iterable[AnyBenchmark]) -> None:
    """Refuse a key that would go to several hosts, unless each variant has named it for itself."""
    hosts: defaultdict[str, set[str]] = defaultdict(set)
    inheriting: defaultdict[str, list[str]] = defaultdict(list)
    for bench in benches:
        options = bench.config.options
        variable = options.model.api_key_env or DEFAULT_KEY_VARIABLE
        if bench.variant and os.environ.get(variable, "").strip() and (host := _host_of(bench)):
            hosts[variable].add(host)
            if not options.variants[bench.variant].model.api_key_env:
                inheriting[variable].append(bench.variant)
    for variable, variants in inheriting.items():
        if len(hosts[variable]) > 1:
            raise SetupError(
                f"The key in {variable} would go to each of: {some(sorted(hosts[variable]))}. "
                f"Give the variant {variants[0]} an api_key_env of its own, or unset {variable}."
            )


def _host_of(bench: AnyBenchmark) -> str | None:
    """Where the variant's key goes, unless that is nowhere or this machine."""
    if not bench.choice.model_name or bench.choice.is_replaced("model"):
        return None
    url = bench.config.options.model.base_url
    with contextlib.suppress(SetupError):  # a model that cannot be made is reported by its own check
        url = url or (bench.model.endpoint.base_url if bench.choice.needs_model else None)
    if url is None:
        return f"the provider of {bench.choice.agent_name}"
    return None if is_loopback(url) else urlsplit(url).hostname
