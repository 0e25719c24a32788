"""The recipe for running a task: its environments and verifier, resolved and checked before any container starts."""

import contextlib
import json
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from pytest_agentbench.benchmarks.coding.harbor.compose import MAIN, Build, Compose, Service, Volume, read_compose
from pytest_agentbench.benchmarks.coding.harbor.config import Environment, Variables, read_toml
from pytest_agentbench.benchmarks.coding.harbor.tasks import SCORING_FILE, HarborTask
from pytest_agentbench.benchmarks.coding.loose_json import mapping
from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.files import MAX_TEXT_BYTES, read_bytes, read_text
from pytest_agentbench.core.text import some
from pytest_agentbench.runtime.containers.backends.docker.building import context_files

COMPOSE_FILE = "docker-compose.yaml"
_OTHER_COMPOSE_FILES = ("docker-compose.yml", "compose.yaml", "compose.yml")
_MAIN_SERVICE = re.compile(rb"^[ \t]+main:", re.MULTILINE)  # as text, since data to be repaired may not be valid YAML
# Older Compose files mount Harbor's log folders through these variables. Here the folders are in the container.
_LOGS = {"VERIFIER_LOGS": "/logs/verifier", "AGENT_LOGS": "/logs/agent", "ARTIFACTS": "/logs/artifacts"}


@dataclass(frozen=True)
class Layout:
    """The services and settings of one environment, the agent's or a verifier's.

    Each service has a build or else an image. Paths are absolute, and variables are filled in.
    """

    config: Environment
    services: dict[str, Service]
    upload: Path | None = None  # a folder whose files go into the working directory
    internal: frozenset[str] = frozenset()  # the networks that never lead out


@dataclass(frozen=True)
class Recipe:
    instruction: str
    agent: Layout
    verifier: Layout | None  # None if it shares the agent's
    tests_in_image: bool
    verifier_env: dict[str, str]
    names_a_commit: bool  # as Google's tasks do, in [before_commit]
    test_files: list[str]  # that those list in [acceptance_criteria]
    steps: tuple["Recipe", ...] = ()

    @property
    def layouts(self) -> list[Layout]:
        """The agent's environment, followed by the environment of each separate verifier."""
        return [self.agent, *(part.verifier for part in self.steps or [self] if part.verifier)]

    @property
    def needs_kvm(self) -> bool:
        return any(service.devices for layout in self.layouts for service in layout.services.values())


def read_recipe(task: HarborTask, pass_env: Collection[str] = ()) -> Recipe:
    if task.fault:
        raise SetupError(task.fault)
    if task.config.steps:
        steps = tuple(read_recipe(part, pass_env) for part in task.parts)
        return replace(steps[0], steps=steps)
    _refuse_unsupported(task)
    _check_files(task)
    config, variables = task.config, Variables(pass_env, task.folder / "task.toml")
    agent = _layout(task, config.environment, task.folder / "environment", variables)
    _check_agents_view(task, agent)
    verifier, tests_in_image = _verifier(task, variables) if config.verifier.separate else (None, False)
    if not tests_in_image and not any((folder / "test.sh").is_file() for folder in task.test_folders):
        raise SetupError(f"{task.home} has no tests/test.sh. Add the script that verifies the task.")
    env = variables.resolve(config.verifier.env)
    return Recipe(task.instruction, agent, verifier, tests_in_image, env, *_googles_keys(task))


def _googles_keys(task: HarborTask) -> tuple[bool, list[str]]:
    """Read the keys of Google's tasks: whether there is a [before_commit], and the listed `test_files`.

    Keys in tests/spec.toml override those in task.toml.
    """
    if task.step:  # the steps build on each other in one container, so no lone change can stand for them
        return False, []
    spec = task.tests / "spec.toml"
    keys = (task.config.model_extra or {}) | (read_toml(spec) if spec.is_file() else {})
    listed = mapping(keys.get("acceptance_criteria")).get("test_files")
    return "before_commit" in keys, [str(path) for path in listed if path] if isinstance(listed, list) else []


def _refuse_unsupported(task: HarborTask) -> None:
    ignore_files = [path for folder in _copied_folders(task) for path in folder.rglob(".harborignore")]
    scored = [
        f"[[steps]] with {SCORING_FILE}" for one in task.test_folders if task.step and (one / SCORING_FILE).exists()
    ]
    if features := [*task.config.unsupported(), *(path.name for path in ignore_files[:1]), *scored[:1]]:
        raise SetupError(
            f"{task.folder} uses {some(features, 10)}, which pytest-agentbench does not run. "
            "Remove that, or leave the task out."
        )


def _copied_folders(task: HarborTask) -> list[Path]:
    return [*task.test_folders, task.solution, *([task.home / "workdir"] if task.step else [])]


def _check_files(task: HarborTask) -> None:
    copied = [path for folder in _copied_folders(task) for path in (folder, *folder.rglob("*"))]
    tops = [task.folder / "environment", task.home / "instruction.md"]
    tops += [task.home.parent, task.home] if task.step else []
    for link in filter(Path.is_symlink, [*tops, *copied]):
        _own_path(task, link.parent / link.readlink(), link)
    for path in (*task.folder.glob("*"), *task.tests.glob("*")):
        if path.name.lower() == SCORING_FILE and not task.has_scoring_file:
            raise SetupError(f"{path} would not be read. Move it to tests/{SCORING_FILE}.")


def _verifier(task: HarborTask, variables: Variables) -> tuple[Layout, bool]:
    """Return the separate verifier's environment, and whether its image holds the tests.

    As in Harbor, the verifier's own image is preferred, then a Dockerfile or Compose file in tests/, and then the
    agent's environment. A step's image or tests/ folder comes before the whole task's.
    """
    own = task.config.verifier.environment
    config = own or task.config.environment
    choices = [(task.step.verifier.environment, task.home / "tests")] if task.step else []
    for named, folder in (*choices, ((task.whole or task).config.verifier.environment, task.folder / "tests")):
        image = named.docker_image if named else None
        if image or (folder / "Dockerfile").is_file() or (folder / COMPOSE_FILE).is_file():
            return _layout(task, config.model_copy(update={"docker_image": image}), folder, variables), True
    config = config.model_copy(update={"docker_image": task.config.environment.docker_image})
    return _layout(task, config, task.folder / "environment", variables), False


def _layout(task: HarborTask, config: Environment, folder: Path, variables: Variables) -> Layout:
    env, file = variables.resolve(config.env), folder / COMPOSE_FILE
    if not (file.is_file() or config.docker_image):
        _refuse_misnamed_compose(folder)
    variables = Variables(variables.allowed, file, env | _harbors_variables(config, folder))
    compose = Compose()
    if file.is_file():
        _own_path(task, file, file)
        compose = read_compose(file, variables, lambda path: _own_path(task, path, file))
    services = compose.services | {MAIN: _main(compose.services[MAIN], config, folder, env)}
    services = {name: _resolved(service, file, task) for name, service in services.items()}
    _refuse_shared_folders(services, file)
    is_plain = config.docker_image and folder.is_dir() and not (file.is_file() or (folder / "Dockerfile").is_file())
    internal = frozenset(name for name, network in compose.networks.items() if network.internal)
    return Layout(config, services, folder if is_plain else None, internal)


def _refuse_misnamed_compose(folder: Path) -> None:
    """Raise if the folder has a Compose file under a name that is not read, such as compose.yaml.

    A file that the Dockerfile copies is allowed as data for the agent, unless it defines Harbor's `main` service.
    """
    build = Build(context=str(folder), dockerfile=str(folder / "Dockerfile"))
    for path in filter(Path.is_file, (folder / name for name in _OTHER_COMPOSE_FILES)):
        is_copied = Path(build.dockerfile).is_file() and path in copied_files(build)[1]
        if not is_copied or _MAIN_SERVICE.search(read_bytes(path, MAX_TEXT_BYTES)):
            raise SetupError(
                f"{path} would not be read. Rename it to {COMPOSE_FILE}, or move it to a subfolder if it is only data."
            )


def _harbors_variables(config: Environment, folder: Path) -> dict[str, str]:
    values = {
        "CONTEXT_DIR": folder,
        "PREBUILT_IMAGE_NAME": config.docker_image,
        "CPUS": config.cpus,
        "MEMORY": config.memory_mb and f"{config.memory_mb}M",
        **{f"{side}_{name}_PATH": path for side in ("HOST", "ENV") for name, path in _LOGS.items()},
    }
    return {name: str(value) for name, value in values.items() if value}


def _main(service: Service, config: Environment, folder: Path, env: dict[str, str]) -> Service:
    if config.docker_image:
        origin: dict[str, object] = {"image": service.image or config.docker_image, "build": None}
    elif service.build or (folder / "Dockerfile").is_file():
        origin = {"build": service.build or Build()}
    elif service.image:
        origin = {}
    else:
        raise SetupError(f"There is no {folder / 'Dockerfile'}, and task.toml has no docker_image. Add one of them.")
    return service.model_copy(update=origin | {"environment": service.environment | env})


def _resolved(service: Service, file: Path, task: HarborTask) -> Service:
    volumes = [
        volume.model_copy(update={"source": _own_path(task, file.parent / volume.source, file)})
        if volume.type == "bind"
        else volume
        for volume in service.volumes
        if not _is_log_folder(volume)
    ]
    update: dict[str, object] = {"volumes": volumes}
    if build := service.build:
        context = _own_path(task, file.parent / build.context, file)
        dockerfile = _own_path(task, Path(context, build.dockerfile), file)
        if (unread := Path(f"{dockerfile}.dockerignore")).exists():
            raise SetupError(f"{unread} would not be read. Move it to {context}/.dockerignore.")
        update["build"] = build.model_copy(update={"context": context, "dockerfile": dockerfile})
    return service.model_copy(update=update)


def _is_log_folder(volume: Volume) -> bool:
    return volume.source == volume.target and volume.target in _LOGS.values()


def _own_path(task: HarborTask, path: Path, origin: Path) -> str:
    with contextlib.suppress(OSError, ValueError, RuntimeError):
        if (real := path.resolve()).is_relative_to(task.folder.resolve()) and real.exists():
            return str(real)
    raise SetupError(f"{origin} names {path}, which is not in the task's folder. Only its own files can be used.")


def _refuse_shared_folders(services: dict[str, Service], file: Path) -> None:
    """Refuse a writable mount that services share: each gets a copy, so none would see what another wrote."""
    users = Counter(source for service in services.values() for source in {v.source for v in service.copies})
    for volume in (volume for service in services.values() for volume in service.copies):
        if users[volume.source] > 1 and not volume.read_only:
            raise SetupError(
                f"{file}: services cannot share {volume.source} for writing. Use a named volume, or :ro in each."
            )


def _check_agents_view(task: HarborTask, layout: Layout) -> None:
    for volume in layout.services[MAIN].volumes:
        if volume.type == "volume" and f"{volume.target}/".startswith(("/tests/", "/logs/verifier/")):
            raise SetupError(f"{task.folder}: {volume.target} is the verifier's, and cannot be a volume. Remove it.")
    for volume in layout.services[MAIN].copies:
        source = Path(volume.source)
        for hidden in map(Path.resolve, task.hidden_folders):
            if source.is_relative_to(hidden) or hidden.is_relative_to(source):
                raise SetupError(f"{task.folder}: mounting {source} would show {hidden.name}/ to the agent. Remove it.")
    wanted = [item.service for item in task.config.artifacts] + [hook.service for hook in task.config.verifier.collect]
    if unknown := sorted(set(wanted) - layout.services.keys()):
        raise SetupError(f"{task.folder / 'task.toml'} names the service {unknown[0]}, which {COMPOSE_FILE} lacks.")


# Which of a task's files its Dockerfile brings into an image.

_STAGE = re.compile(r"^[ \t]*FROM[ \t]+(?:--\S+[ \t]+)*(\S+)(?:[ \t]+AS[ \t]+(\S+))?", re.I | re.M)
_COPY = re.compile(r"^[ \t]*(?:COPY|ADD)[ \t]+((?:--\S+[ \t]+)*)(.*)", re.I | re.M)
_HERE_DOCUMENT = re.compile(r"""(<<-?["']?(\w++)[^\n]*+\n).*?^\t*\2$""", re.S | re.M)
_MOUNT = re.compile(r"--mount=(?!\S*\bfrom=)\S*?\b(?:source|src)=([^,\s]++)")


def copied_files(build: Build) -> tuple[set[Path], set[Path]]:
    """The files that the image itself gets from the context, and those that any stage or RUN gets."""
    context, dockerfile = Path(build.context), re.sub(r"(?m)^[ \t]*#.*\n", "", read_text(Path(build.dockerfile)))
    sent = {context / name for name in context_files(context)}
    stages: dict[str, set[Path]] = {}
    dockerfile = _HERE_DOCUMENT.sub(r"\1", re.sub(r"\\[ \t]*\n", " ", dockerfile))
    pieces, files = _STAGE.split(dockerfile)[1:], set[Path]()

    def named_by(sources: Iterable[str]) -> set[Path]:
        tops = {top for source in sources for top in _matching(context, source)}
        return {path for path in sent if not tops.isdisjoint((path, *path.parents))}

    for number, (parent, name, body) in enumerate(zip(pieces[::3], pieces[1::3], pieces[2::3], strict=True)):
        files = stages.get(parent.lower(), set()) | named_by(_sources(body))
        stages[(name or str(number)).lower()] = files
    return stages.get((build.target or "").lower(), files), named_by(_MOUNT.findall(dockerfile)).union(*stages.values())


def _sources(stage: str) -> Iterator[str]:
    for flags, rest in _COPY.findall(stage):
        words = rest.split()
        with contextlib.suppress(ValueError):
            words = list(map(str, json.loads(rest))) if rest.startswith("[") else words
        yield from () if "--from" in flags else words[:-1]


def _matching(context: Path, source: str) -> list[Path]:
    parts = [part.replace("**", "*") for part in source.split("/") if part not in ("", ".", "..")]
    found = list(context.glob("/".join(parts))) if parts else [context]
    return [*found, *map(Path.resolve, found)]  # a link that is named itself is followed
