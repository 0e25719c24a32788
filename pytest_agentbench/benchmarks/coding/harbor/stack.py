"""An environment's services: their images, and their containers with networks and volumes of their own."""

import contextlib
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pytest_agentbench.benchmarks.coding.harbor.compose import MAIN, Build, Probe, Service
from pytest_agentbench.benchmarks.coding.harbor.config import Healthcheck, Networked, Phase
from pytest_agentbench.benchmarks.coding.harbor.recipe import Layout
from pytest_agentbench.benchmarks.coding.harbor.settings import HarborSettings
from pytest_agentbench.benchmarks.coding.harbor.transfer import make_folders, withholding
from pytest_agentbench.benchmarks.coding.packages import proxied
from pytest_agentbench.core.clock import Wait
from pytest_agentbench.core.digests import digest
from pytest_agentbench.core.errors import InfraError
from pytest_agentbench.core.files import read_text
from pytest_agentbench.core.text import one_line, some
from pytest_agentbench.runtime.containers import IDLE, Backend, ContainerGone, Sandbox, Spec
from pytest_agentbench.runtime.containers.backend import Mount
from pytest_agentbench.runtime.containers.recipes import ImageRecipe, context_checksum
from pytest_agentbench.runtime.proxy import Address, Proxy

if TYPE_CHECKING:
    from pytest_agentbench.benchmarks.coding.base import AnyCodingBenchmark

ENVIRONMENT_ERROR = "ENVIRONMENT_ERROR"
_ONE_SHOT_SECONDS = 3600


class Stack(contextlib.ExitStack):
    """The containers of one environment. `modes` are the network modes that its phases will ask for."""

    def __init__(
        self, engine: Backend, layout: Layout, images: Mapping[str, str], modes: set[str], settings: HarborSettings
    ) -> None:
        super().__init__()
        self._engine, self._layout, self._images, self._settings = engine, layout, images, settings
        self._states = {mode == "public" for mode in (*modes, layout.config.network_mode)}  # online, offline or both
        self.online = layout.config.network_mode == "public"
        self._inside: dict[str, str] = {}  # the networks that join the services, by their names in the Compose file
        self._outside: dict[str, str] = {}  # for each of those, the one that leads out while the services are online
        self._volumes: dict[str, str] = {}
        self._processes: str | None = None
        self._running: list[str] = []  # the other services that ran when the agent began
        self._outages = 0
        self._healthy: set[str] = set()
        self.containers: dict[str, Sandbox] = {}

    @property
    def main(self) -> Sandbox:
        return self.containers[MAIN]

    @property
    def workdir(self) -> str:
        return self._layout.config.workdir or self.main.workdir

    @property
    def host_names(self) -> list[str]:
        """The host names by which the services reach each other."""
        services = self._layout.services.items() if self._inside else ()
        return sorted({host for name, one in services for net in one.networks for host in one.host_names(name, net)})

    def start(
        self,
        purpose: str,
        lifetime: float,
        start_main: Callable[..., contextlib.AbstractContextManager[Sandbox]],
        *,
        main: Sandbox | None = None,
        saved: str | None = None,
        check_health: bool = True,
    ) -> None:
        """Start the services, and wait until they are healthy.

        A given `main` stands in for that service. `saved` is an image of earlier work, from which that service starts.
        """
        try:
            self._make_networks()
            for name, service in self._layout.services.items():
                self._await_dependencies(service)
                if main and name == MAIN:
                    self.containers[name] = main
                    continue
                spec, prepare = self._spec(name, service, purpose), partial(self._prepare, name, service)
                if name == MAIN:
                    spec = replace(self._restoring(spec, saved) if saved else spec, lifetime=lifetime)
                # One that is kept would hold on to the attempt's networks and volumes.
                start = self._engine.start if self._inside or self._volumes else start_main
                self.containers[name] = self.enter_context(start(spec) if saved else start(spec, prepare=prepare))
            make_folders(self.main, self.workdir)
            if check_health:
                self._await_checks()
        except InfraError as problem:
            problem.status = ENVIRONMENT_ERROR
            raise
        service = self._layout.services[MAIN]
        if service.command or service.entrypoint or self._image_config(MAIN).get("Entrypoint"):
            self._processes = self.main.processes()
        self._running = [name for name, container in self.containers.items() if name != MAIN and container.alive]
        self._outages = self.main.outages

    @property
    def is_only_files(self) -> bool:
        """Whether the files of the main container are all of its state."""
        return len(self.containers) == 1 and self._processes is None

    def require_intact(self) -> None:
        """Raise if services were lost while the agent worked, as when a restart of the engine stops every container."""
        if self.main.alive and not self.main.revivals:
            return
        stopped = [name for name in self._running if not self.containers[name].alive]
        was_away = self.main.outages > self._outages
        if stopped or (was_away and self._processes is not None):
            message = f"The task's services stopped while the agent worked: {some([MAIN, *stopped])}."
            raise InfraError(message, status=ENVIRONMENT_ERROR, confirmed=was_away)

    def set_network(self, mode: str | None) -> None:
        """Take the services online or offline. None stands for the environment's own mode."""
        online = (mode or self._layout.config.network_mode) == "public"
        if online == self.online:
            return
        offline = None if self._inside else "none"  # several services stay on the networks that join them
        for name, container in self.containers.items():
            for outside in self._exits(self._layout.services[name]) if container.alive else ():
                self._engine.move(container, *((offline, outside) if online else (outside, offline)))
        self.online = online

    @contextlib.contextmanager
    def way_out(self, phase: Phase | None = None) -> Iterator[dict[str, str]]:
        """Run a proxy to the allowed hosts of `phase`, or else of the environment, and yield the proxy's variables.

        If there are no allowed hosts, no proxy runs and the dict is empty.
        """
        network = phase.network(self._layout.config) if phase else self._layout.config
        if hosts := allowed_hosts(network):
            with proxied(self.main, Proxy((), hosts), self.host_names) as env:
                yield env
        else:
            yield {}

    def await_check(self, check: Healthcheck, **options: Any) -> None:
        _await_check(self.main, check, MAIN, ["bash", "-c", check.command], workdir=self.workdir, **options)

    @contextlib.contextmanager
    def adopting_processes(self) -> Iterator[None]:
        """Treat processes that the block leaves running as the task's own, so that they outlive the agent's turn."""
        before = set(self.main.processes().split())
        yield
        after = self.main.processes()
        if set(after.split()).intersection(self.main.processes().split()) - before:  # each list has its own shell
            self._processes = after

    def end_new_processes(self) -> None:
        """End the agent's processes, by restarting the container unless the task has processes of its own.

        A restart relies on no program in the container, but would end the task's own processes too.
        """
        if self._processes is not None:
            with contextlib.suppress(ContainerGone):
                return self.main.kill_others(self._processes)
        return self.main.kill_all()

    def _make_networks(self) -> None:
        services, make = self._layout.services.values(), self._engine.network
        for name in sorted({name for one in services if not one.network_mode for name in one.networks}):
            leads_out = name not in self._layout.internal
            if len(services) > 1:
                self._inside[name] = self.enter_context(make(internal=not leads_out or False in self._states))
            if leads_out and (len(services) == 1 or len(self._states) > 1):
                self._outside[name] = self.enter_context(make()) if self._inside else "bridge"

    def _exits(self, service: Service) -> list[str]:
        names = () if service.network_mode else service.networks
        return list(dict.fromkeys(self._outside[name] for name in names if name in self._outside))

    def _volume(self, name: str) -> str:
        if name not in self._volumes:
            users = [one for one in self._layout.services.values() if name in (v.source for v in one.volumes)]
            self._volumes[name] = self.enter_context(
                self._engine.shared_volume() if users[1:] else self._engine.volume()
            )
        return self._volumes[name]

    def _prepare(self, name: str, service: Service, container: Sandbox) -> None:
        for volume in service.copies:
            container.copy_in(Path(volume.source), volume.target)
        if name == MAIN and self._layout.upload:
            container.copy_in(self._layout.upload, self._layout.config.workdir or container.workdir)
        if self._inside and not service.network_mode:
            for network in list(service.networks)[1:]:
                self._engine.join(container, self._inside[network], service.host_names(name, network))
            for outside in self._exits(service) if self.online else ():
                self._engine.move(container, None, outside)

    def _spec(self, name: str, service: Service, purpose: str) -> Spec:
        limits = service.deploy.resources.limits
        memory_mb = limits.memory or service.mem_limit
        first = next(iter(service.networks))
        inside = None if service.network_mode else self._inside.get(first)
        volumes = [volume for volume in service.volumes if volume.type == "volume"]
        spec = Spec(
            self._images[name],
            command=service.command or (),
            entrypoint=service.entrypoint,
            env=service.environment,
            user=service.user,
            workdir=service.working_dir,
            memory_mb=memory_mb or Spec.memory_mb,
            pids=limits.pids or Spec.pids,
            cpus=limits.cpus or service.cpus,
            shm_mb=service.shm_size,
            sysctls=service.sysctls,
            network=inside or ("bridge" if self.online and self._exits(service) else "none"),
            aliases=service.host_names(name, first) if inside else (),
            mounts=[Mount(self._volume(v.source or f"{name}:{v.target}"), v.target, v.read_only) for v in volumes],
            hostname=service.hostname,
            devices=[self._settings.kvm_device] if service.devices else (),
            purpose=purpose,
        )
        if name != MAIN:
            return spec
        config, given = self._layout.config, self._settings
        return replace(
            spec,
            command=IDLE if service.command is None else service.command,
            memory_mb=given.memory_mb or memory_mb or config.memory_mb or Spec.memory_mb,
            cpus=given.cpus or spec.cpus or config.cpus,
        )

    def _restoring(self, spec: Spec, saved: str) -> Spec:
        """Return `spec` changed to start from the `saved` image of earlier work.

        That image has the task's own files already but has lost its entry point, so the command includes it.
        """
        return replace(spec, image=saved, entrypoint=(), command=spec.program(self._image_config(MAIN)))

    def _await_checks(self) -> None:
        """Wait until the services' health checks and the one in task.toml pass.

        Most health checks only look, but one may start the server that it waits for, so processes that they leave
        running count as the task's own.
        """
        check = self._layout.config.healthcheck
        is_probed = check or self._layout.services[MAIN].healthcheck
        with self.adopting_processes() if is_probed else contextlib.nullcontext():
            for name in self.containers:
                self._await_health(name)
            if check:
                with self.way_out() as env:
                    self.await_check(check, env=env)

    def _image_config(self, name: str) -> Mapping[str, Any]:
        return self._engine.image(self._images[name]).config

    def _await_dependencies(self, service: Service) -> None:
        for name, dependency in service.depends_on.items():
            if dependency.condition == "service_healthy":
                self._await_health(name)
            elif dependency.condition == "service_completed_successfully":
                _await_success(self.containers[name], name)
                self._healthy.add(name)

    def _await_health(self, name: str) -> None:
        probe = self._layout.services[name].healthcheck or _image_probe(self._image_config(name))
        if probe and not probe.is_off and name not in self._healthy:
            check = probe.healthcheck()
            _await_check(self.containers[name], check, name, ["sh", "-c", check.command])
        elif (gone := self.containers[name].why_gone()) and gone.code != 0:
            raise gone
        self._healthy.add(name)


def allowed_hosts(network: Networked) -> list[Address]:
    return [Address(host, None) for host in network.allowed_hosts]


def _image_probe(config: Mapping[str, Any]) -> Probe | None:
    """A Dockerfile's HEALTHCHECK. The engine gives its times in nanoseconds."""
    given = config.get("Healthcheck") or {}
    names = {"Interval": "interval", "Timeout": "timeout", "StartPeriod": "start_period"}
    times = {name: given[key] / 1e9 for key, name in names.items() if given.get(key)}
    probe = Probe.model_construct(test=given.get("Test") or ["NONE"], retries=given.get("Retries") or 3)
    return probe.model_copy(update=times)


def _await_check(container: Sandbox, check: Healthcheck, name: str, command: list[str], **options: Any) -> None:
    """Wait until a health check passes. As in Docker, failures in the start period do not count."""
    failures = 0
    with Wait(f"the service {name}", part="boot") as wait:
        while True:
            is_starting = wait.seconds < check.start_period_sec
            if (done := container.run(command, timeout=check.timeout_sec, limit=2000, **options)).ok:
                return
            # Docker waits an interval before its first try, so one made at once must not count either.
            if (failures := failures + (not is_starting)) > check.retries:
                said = one_line(done.text)
                raise InfraError(f"The service {name} never became healthy: `{check.command}` said {said!r}")
            wait.sleep(check.start_interval_sec if is_starting else check.interval_sec)


def _await_success(container: Sandbox, name: str) -> None:
    with Wait(f"the service {name}", limit=_ONE_SHOT_SECONDS, part="boot") as wait:
        while not ((gone := container.why_gone()) or wait.is_over):
            wait.sleep(0.1)
    if not gone or gone.code != 0:
        raise InfraError(f"The service {name} did not complete: {gone or 'it still runs after an hour.'}")


# The images of a task's services, pulled or built.

_FIRST_LAYER = re.compile(r"^\s*(RUN|COPY|ADD)\s(.*\\\s*\n)*.*", re.IGNORECASE | re.MULTILINE)


def images_of(bench: "AnyCodingBenchmark", task: str, answer_key: Collection[Path], layout: Layout) -> dict[str, str]:
    """Pull or build the image of each service, and return their names by service."""
    images = {}
    for name, service in layout.services.items():
        if service.build:
            bench.images.supply(recipe := _recipe(bench, task, answer_key, service.build, layout))
            images[name] = recipe.tag
        elif service.image:
            bench.engine.pull(service.image)
            images[name] = service.image
    return images


def recipes_of(
    bench: "AnyCodingBenchmark", task: str, answer_key: Collection[Path], layouts: list[Layout]
) -> list[ImageRecipe]:
    builds = ((one.build, layout) for layout in layouts for one in layout.services.values())
    recipes = (_recipe(bench, task, answer_key, build, layout) for build, layout in builds if build)
    return list({recipe.tag: recipe for recipe in recipes}.values())


def first_layer(folder: Path) -> str | None:
    """The Dockerfile up to its first layer, if that is a command, which other tasks' images may start with too."""
    file = folder / "Dockerfile"
    text = file.read_text("utf-8-sig", "replace") if file.is_file() else ""
    found = _FIRST_LAYER.search(text := re.sub(r"(?m)^\s*#.*\n", "", text))
    if not found or found[1].upper() != "RUN":
        return None
    return " ".join((text if "<<" in found[0] else text[: found.end()]).split())  # a here-document goes on


def _recipe(
    bench: "AnyCodingBenchmark", task: str, answer_key: Collection[Path], build: Build, layout: Layout
) -> ImageRecipe:
    def make() -> ImageRecipe:
        dockerfile, folder = read_text(Path(build.dockerfile)), Path(build.context)
        base = bench.settings.base_image if "BASE_IMAGE" in dockerfile else None
        files = context_checksum(folder, without={path.resolve() for path in answer_key})
        return ImageRecipe(
            f"harbor-{task}",
            dockerfile,
            bench.images.platform,
            sources=[files, base and bench.images.content(base)],
            context=lambda: withholding(folder, answer_key),
            args={name: value or "" for name, value in build.args.items()} | ({"BASE_IMAGE": base} if base else {}),
            target=build.target,
            timeout=layout.config.build_timeout_sec,
        )

    return bench.images.once(digest([task, build.model_dump(), sorted(map(str, answer_key))]), make)
