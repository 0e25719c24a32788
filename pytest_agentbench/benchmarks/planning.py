"""Making a benchmark's `Plan`: the record of what it is about to run, which a resume must match."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pytest_agentbench.agents.modules import own_imports
from pytest_agentbench.agents.registry import UsersAgent
from pytest_agentbench.agents.turn import TURN_FLAGS
from pytest_agentbench.benchmarks.base import AnyBenchmark
from pytest_agentbench.config.settings import DEFINING, OPERATIONAL, Group, pick
from pytest_agentbench.digests import digest
from pytest_agentbench.files import MAX_TEXT_BYTES, read_bytes
from pytest_agentbench.models.client import MODEL_FLAGS
from pytest_agentbench.run.records import OWN_CODE, OWN_IMPORTS, UNUSED, Plan, PlannedTask, to_json
from pytest_agentbench.secret import public_url, remember_keys, scrub

_OWN_FIELDS_OF_PLAN = {"aggregation_mode", "category_hierarchy"}


def make_plan(bench: AnyBenchmark, test: str, own_test_file: Path | None = None) -> Plan:
    options, kind = bench.config.options, bench.settings_class
    pick(_leaves(bench.settings.category_hierarchy or {}), bench.category_names(), "category in category_hierarchy")
    operational, dataset, facts = kind.fields_with(OPERATIONAL), bench.dataset(), bench.facts()
    setup: dict[str, Any] = {"agent": bench.agent_name, "model": bench.model_name}
    environment = bench.settings.model_dump(include=operational - _OWN_FIELDS_OF_PLAN) | bench.environment
    if unused := bench.unused_settings():
        environment[UNUSED] = unused
    if bench.model_name:
        setup |= {f"model.{name}": value for name, value in options.model.params.items()}
    if bench.model_name and bench.needs_model:
        setup["protocol"] = bench.model.protocol
        environment |= {"base_url": bench.model.endpoint.base_url, "model_timeout": options.model.timeout}
    setup |= bench.settings.model_dump(exclude=operational) | facts | dataset
    agent = bench.agent if bench.has_agent else None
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
