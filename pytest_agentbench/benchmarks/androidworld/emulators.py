"""Phones in containers of our own: a fresh one for each task, unless the user prefers to reuse one."""

import contextlib
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from itertools import takewhile
from pathlib import Path

from pytest_agentbench.benchmarks.androidworld import practice
from pytest_agentbench.benchmarks.androidworld.device import Device
from pytest_agentbench.benchmarks.androidworld.fleet import Fleet
from pytest_agentbench.benchmarks.androidworld.settings import DEFAULT_IMAGE, KVM, SERVER_PORT, published_ports
from pytest_agentbench.benchmarks.androidworld.spare import PhoneContainer, Spares
from pytest_agentbench.benchmarks.base import AnyBenchmark, Checks
from pytest_agentbench.core.attempt import Attempt
from pytest_agentbench.core.bundled import FIXTURES
from pytest_agentbench.core.clock import Wait, now
from pytest_agentbench.core.digests import digest
from pytest_agentbench.core.errors import FatalError, InfraError, SetupError
from pytest_agentbench.core.link import HOLDER, once_per_run
from pytest_agentbench.devices import extension
from pytest_agentbench.devices.client import DeviceError
from pytest_agentbench.profiles.styles import StyleSettings
from pytest_agentbench.runtime.containers import Sandbox, Spec
from pytest_agentbench.runtime.containers.images import variables_of

PRACTICE_BASE_IMAGE = "python:3.12-slim"
EXTENSION_FOLDER = "/opt/agentbench"
MAX_FAILED_BOOTS_IN_A_ROW = 3


class Emulators(Fleet):
    def __init__(self, bench: AnyBenchmark) -> None:
        super().__init__(bench)
        self._engine = bench.engine
        self._source = self.settings.image or (PRACTICE_BASE_IMAGE if bench.demo else DEFAULT_IMAGE)
        default_devices = [] if bench.demo else [KVM]
        self._devices = default_devices if self.settings.devices is None else self.settings.devices
        self._spares = bench.shared(("spare phones", self._engine), Spares)
        self._setup = _setup_of(bench)
        self._failed_boots = 0

    def server_name(self, device: Device) -> str:
        return self._source

    @contextlib.contextmanager
    def lend(self, attempt: Attempt | None) -> Iterator[Device]:
        """Lend a container's phone. Without an attempt, the container is only for a look, and is never kept."""
        emulator, device = self._take_booted(attempt)
        reuse, lent = False, now()
        try:
            yield device
        finally:
            try:
                reuse = self._clean_up(emulator, device, attempt) and self.settings.reuse_container
            finally:
                if attempt and reuse:
                    self._spares.keep(emulator, self._setup)
                else:
                    emulator.cleanup.close()
                if attempt:
                    self._spares.note_task(now() - lent)

    def checks(self) -> Checks:
        return {self._engine.title: self._check_engine, "KVM": self._check_devices}

    def diagnoses(self) -> Checks:
        return self._engine.diagnoses(self._spec("", "", keep=False)) | {"Emulator": self._diagnose}

    @cached_property
    def _image(self) -> str:
        try:
            self._engine.pull(self._source)
            return self._build_practice_image() if self.bench.demo else self._source
        except InfraError as problem:
            raise SetupError(f"{problem} Check the image parameter and the network, then resume.") from None

    def _build_practice_image(self) -> str:
        files = {f"practice/{path.name}": path.read_bytes() for path in Path(practice.__file__).parent.glob("*.py")}
        files["extension.py"] = Path(extension.__file__).read_bytes()
        files["Dockerfile"] = (FIXTURES / "androidworld" / "Dockerfile").read_bytes()
        tag = f"agentbench-practice-phone:{digest(self._source)[:12]}"
        self._engine.build(tag, None, dict(sorted(files.items())), parents=[self._source], args={"BASE": self._source})
        return tag

    def _spec(self, image: str, purpose: str, *, keep: bool, env: dict[str, str] | None = None) -> Spec:
        settings = self.settings
        return Spec(
            image,
            command=settings.command,
            env=settings.env_variables | (env or {}),
            workdir=settings.workdir,
            memory_mb=round(settings.memory_gib * 1024),
            cpus=settings.cpus,
            network="bridge",
            ports=published_ports(settings.ports),
            devices=self._devices,
            keep=keep,
            purpose=purpose,
        )

    def _start(self, purpose: str, *, keep: bool) -> PhoneContainer:
        cleanup, asked_for = contextlib.ExitStack(), now()
        spec = self._spec(self._image, purpose, keep=keep, env=self._extending_variables)
        return PhoneContainer(cleanup.enter_context(self._engine.start(spec, _add_extension)), cleanup, asked_for)

    @cached_property
    def _extending_variables(self) -> dict[str, str]:
        """Python runs a `sitecustomize` on its path first, so the image's own command starts an extended server."""
        if self.settings.screenshot_route == "http":
            return {}
        own = (variables_of(self._engine.image(self._image).config) | self.settings.env_variables).get("PYTHONPATH")
        return {"PYTHONPATH": ":".join(filter(None, [EXTENSION_FOLDER, own]))}

    def _room(self) -> int:
        try:
            return self._engine.room_for(self._spec(self._source, "", keep=False))
        except InfraError:
            return 0

    @cached_property
    def _spare_places(self) -> int:
        """How many phones fit beside one for each worker. Every worker asks before it starts its first."""
        name = f"measure the room for phones of {self.settings.cpus:g} CPUs and {self.settings.memory_gib:g} GiB"
        return once_per_run(self.bench.link, name, self._room) - self.bench.link.workers

    def _preboot(self, upcoming: Sequence[AnyBenchmark], places: int) -> None:
        """Start the next tasks' containers, if those tasks will use them and they take no other worker's room."""
        usable = len(list(takewhile(self._could_use_spare, upcoming[: self._spares.wanted])))
        workers = self.bench.link.workers
        for rank in range(len(self._spares), usable):
            # The run's places go to every worker's first spare, then to their second ones, and so on.
            has_place = self.bench.link.pool.claim_one_of(HOLDER, f"spare phone {rank}", places - rank * workers)
            if rank and not has_place:
                return
            # Without a place, there must be room for every worker to start a phone at this moment.
            needed = 1 if has_place else workers
            is_forced = self.settings.preboot and rank == 0
            self._spares.start(partial(self._start_spare, 0 if is_forced else needed), self._setup)

    def _could_use_spare(self, later: AnyBenchmark) -> bool:
        return later.suite == self.bench.suite and _setup_of(later) == self._setup and not later.link.log.is_stopped()

    def _start_spare(self, room_needed: int) -> PhoneContainer | None:
        has_room = not room_needed or self._room() >= room_needed
        return self._start(f"{self.bench.suite}, booted ahead", keep=False) if has_room else None

    def _take_booted(self, attempt: Attempt | None) -> tuple[PhoneContainer, Device]:
        boots_ahead = attempt and self.settings.may_preboot
        places, emulator = self._spare_places if boots_ahead else 0, None
        purpose = f"{self.bench.suite} {attempt.task if attempt else 'check'}"
        try:
            keep = bool(attempt) and self.settings.keep_environment
            emulator = self._spares.take(self._setup) or self._start(purpose, keep=keep)
            if (
                attempt and boots_ahead
            ):  # once this one has its room, but before it is up: after a short task, both boot together
                self._preboot(attempt.upcoming, places)
            self.bench.observe("image", self._engine.digest(self._image))
            device = emulator.device = emulator.device or self._boot(emulator)
        except BaseException as problem:
            with emulator.cleanup if emulator else contextlib.nullcontext():
                if isinstance(problem, InfraError) and not isinstance(problem, FatalError):
                    raise self._boot_failure(problem, _save_log(emulator, attempt)) from None
                raise
        self._failed_boots = 0
        if attempt:
            attempt.details["container"] = emulator.container.name
        return emulator, device

    def _boot_failure(self, problem: InfraError, where: str) -> InfraError:
        self._failed_boots += 1
        if self._failed_boots >= MAX_FAILED_BOOTS_IN_A_ROW:
            message = f"{self._failed_boots} containers in a row failed to boot. Fix that, then resume. {where}Last: "
            return FatalError(f"{message}{problem}", status="BOOT_FAILED")
        return InfraError(f"The container failed to boot. {where}{problem}", status="BOOT_FAILED")

    def _boot(self, emulator: PhoneContainer) -> Device:
        container = emulator.container
        device = emulator.cleanup.enter_context(self.connect(f"http://127.0.0.1:{container.port(SERVER_PORT)}"))
        self._wait_until_healthy(device, container)
        self._spares.note_boot(emulator)
        device.container = container
        device.load_suite()
        device.prove_alive()
        return device

    def _wait_until_healthy(self, device: Device, container: Sandbox) -> None:
        tries = self.settings.health_check_retries
        with Wait(f"{container.name} to boot", self.bench.say, quiet=5, part="boot") as wait:
            for number in range(1, tries + 1):
                try:
                    device.client.take()
                    return
                except DeviceError as problem:
                    container.require_alive()
                    if number == tries:
                        advice = "If it is only slow, raise health_check_retries."
                        raise DeviceError(f"Not healthy on try {tries} of {tries}. {advice} {problem}") from None
                wait.sleep(self.settings.health_check_interval_seconds, f"try {number} of {tries}")

    def _clean_up(self, emulator: PhoneContainer, device: Device, attempt: Attempt | None) -> bool:
        """Tear the task down, and return whether the container is fit for another."""
        try:
            if device.fault:
                _save_log(emulator, attempt)
            if failure := device.clean_up():
                self.bench.say(failure)
        except DeviceError as problem:
            self.bench.say(f"A container gets no other task: {_why_unfit(emulator.container, problem)}")
            return False
        return True

    def _check_engine(self) -> str:
        try:
            engine = self._engine.check()
        except SetupError as problem:
            if "name" in self._engine.options.model_fields_set:  # the user has asked for containers
                raise
            raise SetupError(f"{problem} To use servers that are already running, set server_urls.") from None
        self._engine.check_ports()
        return f"{engine}; {self._source} {'is here' if self._engine.has_image(self._source) else 'will be pulled'}"

    def _check_devices(self) -> str:
        self._spec(self._source, "", keep=False)  # refuses devices that no container may have
        for path in (device.partition(":")[0] for device in self._devices):
            if Path(path).exists() or not self._engine.is_local:
                continue
            if path != KVM:
                raise SetupError(f"{path} does not exist on this machine. Check the devices parameter.")
            raise SetupError(
                f"The Android emulator needs KVM, and this machine has no {KVM}. Use Linux or WSL 2 with "
                "virtualization on (in a virtual machine, nested virtualization), or set server_urls to servers "
                "elsewhere. --bench-demo needs neither."
            )
        return ", ".join(self._devices) or "not asked for"

    def _diagnose(self) -> str:
        if not self._engine.has_image(self._source):
            return f"not started: {self._source} is not here yet, and the first run pulls it"
        self._check_devices()
        started = now()
        try:
            with self.lend(None) as device:
                return f"booted in {now() - started:.0f} s; {device.details['server']} server"
        except InfraError as problem:
            raise SetupError(str(problem)) from None


def _setup_of(bench: AnyBenchmark) -> object:
    """All that a container and its device are made with."""
    phone = bench.settings.model_dump(exclude={"agent_style", *StyleSettings.model_fields})
    return phone, bench.config.options.model.patience


def _add_extension(container: Sandbox) -> None:
    container.write(f"{EXTENSION_FOLDER}/sitecustomize.py", Path(extension.__file__).read_bytes())


def _why_unfit(container: Sandbox, problem: DeviceError) -> str:
    try:
        container.require_alive()
    except InfraError as ending:  # such as running out of memory
        return str(ending)
    return f"clean-up failed in {container.name}: {problem}"


def _save_log(emulator: PhoneContainer | None, attempt: Attempt | None) -> str:
    """Save the container's log with the attempt, and return a sentence that says where."""
    if not (emulator and attempt):
        return ""
    return f"Its log is the attempt's {attempt.save('androidworld/container.log', emulator.container.logs())}. "
