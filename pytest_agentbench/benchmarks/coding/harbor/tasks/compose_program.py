"""Having `docker compose config` read a Compose file. It needs no engine, and gets no file or variable unasked."""

import functools
import json
import os
import re
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pytest_agentbench.benchmarks.coding.harbor.tasks.compose import MAIN, Compose, runnable
from pytest_agentbench.benchmarks.coding.harbor.tasks.variables import Variables
from pytest_agentbench.benchmarks.coding.loose_json import mapping
from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.files import map_leaves, parse_yaml, read_text
from pytest_agentbench.core.secrets import scrub
from pytest_agentbench.core.text import one_line

_SECONDS = 120
_UNSET_IMAGE = "agentbench-main"  # as in Harbor, the file is laid over one that has the main service
_DOCKERS_OWN = ("PATH", "HOME", "DOCKER_CONFIG")


class NoCompose(SetupError):
    """The machine's fault, and never a reason to leave a task out."""


def read_compose(path: Path, variables: Variables, own_path: Callable[[Path], str]) -> Compose:
    """`own_path` raises for a file that is not the task's."""
    text = read_text(path)
    given = mapping(parse_yaml(text, str(path)))
    defaults = [own_path(file) for file in [path.parent / ".env"] if file.is_file()]
    env_files = [own_path(path.parent / name) for name in _other_files(given, path)]
    names = set(_variable_names([given, *(read_text(Path(file)) for file in (*defaults, *env_files))]))
    values = {name: value for name in sorted(names) if (value := variables.get(name)) is not None}
    printed = _config(path, text, tuple(defaults), "".join(f'{k}="{_escaped(v)}"\n' for k, v in values.items()))
    model = map_leaves(json.loads(printed), lambda leaf: leaf.replace("$$", "$") if isinstance(leaf, str) else leaf)
    if mapping(main := model["services"].get(MAIN)).get("image") == _UNSET_IMAGE:
        del main["image"]
    elif not main:
        raise SetupError(f"{path} switches the service {MAIN} off. Remove its profiles.")
    return runnable(model, path)


def _other_files(given: dict[str, Any], path: Path) -> Iterator[str]:
    """The `env_file` entries. Compose would fetch what the other keys name from anywhere, so they are refused."""
    refused = ["include"] * ("include" in given)
    for service in map(mapping, mapping(given.get("services")).values()):
        refused += ["label_file"] * ("label_file" in service)
        refused += ["extends.file"] * ("file" in mapping(service.get("extends")))
        entries = service.get("env_file") or []
        for entry in entries if isinstance(entries, list) else [entries]:
            name = str(entry.get("path") if isinstance(entry, dict) else entry)
            if re.search("[$~]", name):
                refused.append("env_file with $ or ~")
            elif mapping(entry).get("required") is not False or (path.parent / name).exists():
                yield name
    if refused:
        raise SetupError(f"{path}: pytest-agentbench does not run {refused[0]}. Remove that, or leave the task out.")


def _variable_names(node: object) -> Iterator[str]:
    """Those after a `$`, and those that stand alone, as under `environment` and `args`."""
    if isinstance(node, str):
        yield from filter(None, re.findall(r"\$\$|\$\{?([A-Za-z_]\w*)", node, re.ASCII))
    elif isinstance(node, dict):
        for key, value in node.items():
            yield from _variable_names([key] if value is None else value)
    elif isinstance(node, list):
        for item in node:
            yield from [item] if isinstance(item, str) and item.isidentifier() else _variable_names(item)


def _escaped(value: str) -> str:
    return re.sub(r'[\\"$]', r"\\\g<0>", value)


@functools.lru_cache(4096)
def _config(path: Path, text: str, defaults: tuple[str, ...], values: str) -> str:
    """The task's variables go in a file: in the command's environment, they could choose which program runs."""
    with TemporaryDirectory() as scratch:
        base, own, env = (Path(scratch, name) for name in ("base.yaml", path.name, "env"))
        base.write_text(json.dumps({"services": {MAIN: {"image": _UNSET_IMAGE}}}), encoding="utf-8")
        own.write_text(text, encoding="utf-8")
        env.write_text(values, encoding="utf-8", errors="surrogateescape")
        options = [f"--project-directory={path.parent}", "--project-name=task", f"--file={base}", f"--file={own}"]
        done = _compose(*options, *(f"--env-file={file}" for file in (*defaults, env)), "config", "--format=json")
    if done.returncode == 0:
        return done.stdout
    if not has_compose():
        raise NoCompose(
            f"Reading {path} needs Docker's Compose plugin, and `docker compose version` fails here. "
            "Install the docker command and the package docker-compose-plugin or docker-compose."
        )
    said = " ".join(line for line in done.stderr.splitlines() if "level=warning" not in line)
    raise SetupError(f"Compose refuses {path}: {one_line(scrub(said).replace(f'{scratch}/', ''))}. Correct it.")


@functools.cache
def has_compose() -> bool:
    return _compose("version").returncode == 0


def _compose(*words: str) -> subprocess.CompletedProcess[str]:
    command, env = ["docker", "compose", *words], {k: v for k, v in os.environ.items() if k in _DOCKERS_OWN}
    try:
        return subprocess.run(command, env=env, input="", capture_output=True, encoding="utf-8", timeout=_SECONDS)
    except (OSError, subprocess.TimeoutExpired) as problem:
        return subprocess.CompletedProcess(command, 1, "", str(problem))
