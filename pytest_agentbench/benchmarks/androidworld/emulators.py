"""Phones in containers that we start: a fresh one for each task, unless the user prefers to reuse one.

An emulator is slow to boot, so the containers for a worker's next tasks, its spares, boot while the current task runs.
"""

import contextlib
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from concurrent.futures import Future
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import takewhile
from pathlib import Path
from typing import Any

from pytest_agentbench.benchmarks.androidworld import practice
from pytest_agentbench.benchmarks.androidworld.device import Device
from pytest_agentbench.benchmarks.androidworld.fleet import Fleet
from pytest_agentbench.benchmarks.androidworld.settings import (
    DEFAULT_IMAGE,
    KVM,
    SERVER_PORT,
    AndroidWorldSettings,
    published_ports,
)
from pytest_agentbench.benchmarks.base import Checks
from pytest_agentbench.core.attempt import Attempt
from pytest_agentbench.core.bundled import FIXTURES
from pytest_agentbench.core.clock import Clock, Wait, now
from pytest_agentbench.core.digests import digest
from pytest_agentbench.core.errors import AgentbenchError, FatalError, InfraError, SetupError
from pytest_agentbench.core.link import HOLDER, Run, once_per_run
from pytest_agentbench.devices import extension
from pytest_agentbench.devices.client import DeviceError
from pytest_agentbench.runtime.containers import Backend, Sandbox, Spec
from pytest_agentbench.runtime.containers.images import variables_of

CLOSING_SECONDS = 10.0  # for a start that is under way; after that the back end's own clean-up removes it
PRACTICE_BASE_IMAGE = "python:3.12-slim"
EXTENSION_FOLDER = "/opt/agentbench"
MAX_FAILED_BOOTS_IN_A_ROW = 3


@dataclass
class PhoneContainer:
    """A container in which a phone is booting or running."""

    container: Sandbox
    cleanup: contextlib.ExitStack  # closing it removes the container
    asked_for: float  # when its start was requested
    device: Device | None = None  # once it has booted


class Emulators(Fleet):
    """Lends each attempt a phone in a container of its own."""

    def __init__(
        self,
        settings: AndroidWorldSettings,
        run: Run,
        patience: float,
        *,
        suite: str,
        is_practice: bool,
        engine: Backend,
        spares: "Spares",
        setup: object,  # the settings that a spare must have been made with
        has_same_setup: Callable[[Any], bool],  # whether an entry of `attempt.upcoming` could use one of our spares
    ) -> None:
        super().__init__(settings, run, patience)
        self._suite, self._is_practice, self._engine = suite, is_practice, engine
        self._spares, self._setup, self._has_same_setup = spares, setup, has_same_setup
        self._source = settings.image or (PRACTICE_BASE_IMAGE if is_practice else DEFAULT_IMAGE)
        default_devices = [] if is_practice else [KVM]
        self._devices = default_devices if settings.devices is None else settings.devices
        self._failed_boots = 0

    def server_name(self, device: Device) -> str:
        return self._source

    @contextlib.contextmanager
    def lend(self, attempt: Attempt | None) -> Iterator[Device]:
        """Lend a container's phone. Without an attempt, as for `agentbench doctor`, the container is never kept."""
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
            return self._build_practice_image() if self._is_practice else self._source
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
        spec = self._spec(self._image, purpose, keep=keep, env=self._extension_variables)
        return PhoneContainer(cleanup.enter_context(self._engine.start(spec, _add_extension)), cleanup, asked_for)

    @cached_property
    def _extension_variables(self) -> dict[str, str]:
        """Put the server extension on PYTHONPATH. It is named `sitecustomize`, so Python loads it into the server."""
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
        """How many spares the run has room for, beyond one phone per worker. It is measured before any phone starts."""
        name = f"measure the room for phones of {self.settings.cpus:g} CPUs and {self.settings.memory_gib:g} GiB"
        return once_per_run(self.run, name, self._room) - self.run.workers

    def _preboot(self, upcoming: Sequence[Any], places: int) -> None:
        """Start the next tasks' containers, if those tasks will use them and they take no other worker's room."""
        usable = len(list(takewhile(self._has_same_setup, upcoming[: self._spares.wanted])))
        workers = self.run.workers
        for rank in range(len(self._spares), usable):
            # Room for spares is shared out in rounds: every worker's first spare, then their second ones, and so on.
            has_place = self.run.pool.claim_one_of(HOLDER, f"spare phone {rank}", places - rank * workers)
            if rank and not has_place:
                return
            # Without a place, there must be room for every worker to start a phone at this moment.
            needed = 1 if has_place else workers
            is_forced = self.settings.preboot and rank == 0
            self._spares.start(partial(self._start_spare, 0 if is_forced else needed), self._setup)

    def _start_spare(self, room_needed: int) -> PhoneContainer | None:
        has_room = not room_needed or self._room() >= room_needed
        return self._start(f"{self._suite}, booted ahead", keep=False) if has_room else None

    def _take_booted(self, attempt: Attempt | None) -> tuple[PhoneContainer, Device]:
        """Take a spare or start a container, and wait until its phone is ready."""
        boots_ahead = attempt and self.settings.may_preboot
        places, emulator = self._spare_places if boots_ahead else 0, None
        purpose = f"{self._suite} {attempt.task if attempt else 'check'}"
        try:
            keep = bool(attempt) and self.settings.keep_environment
            emulator = self._spares.take(self._setup) or self._start(purpose, keep=keep)
            # Start spares once this container has its room, but before it is up, so that they boot together.
            if attempt and boots_ahead:
                self._preboot(attempt.upcoming, places)
            self.run.observe(self._suite, "image", self._engine.digest(self._image))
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
        device.first_screenshot()
        return device

    def _wait_until_healthy(self, device: Device, container: Sandbox) -> None:
        tries = self.settings.health_check_retries
        with Wait(f"{container.name} to boot", self.run.announce, quiet=5, part="boot") as wait:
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
        """Tear the task down, and return whether the container can take another."""
        try:
            if device.fault:
                _save_log(emulator, attempt)
            if failure := device.clean_up():
                self.run.announce(failure)
        except DeviceError as problem:
            self.run.announce(f"A container gets no other task: {_why_clean_up_failed(emulator.container, problem)}")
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


def _add_extension(container: Sandbox) -> None:
    container.write(f"{EXTENSION_FOLDER}/sitecustomize.py", Path(extension.__file__).read_bytes())


def _why_clean_up_failed(container: Sandbox, problem: DeviceError) -> str:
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


class Spares:
    """A worker's containers for its next tasks, oldest first. Variants share them, to save memory and ports."""

    def __init__(self) -> None:
        self._held: list[Future[PhoneContainer | None]] = []
        self._setup: object = None  # the settings that they and their devices were made with
        self._boot_seconds = self._task_seconds = math.inf
        self._starting = Clock()  # tells whether the start that is under way is waiting for room

    def __len__(self) -> int:
        return len(self._held)

    @property
    def wanted(self) -> int:
        """How many spares must be booting for the next one to be ready in time, if tasks last as long as the last."""
        return 1 if self._task_seconds >= self._boot_seconds else math.ceil(self._boot_seconds / self._task_seconds)

    def note_boot(self, emulator: PhoneContainer) -> None:
        """Record the shortest boot time. Longer ones may include time in which a booted spare sat unused."""
        self._boot_seconds = min(self._boot_seconds, now() - emulator.asked_for)

    def note_task(self, seconds: float) -> None:
        self._task_seconds = seconds

    def keep(self, emulator: PhoneContainer, setup: object) -> None:
        self._hold(setup).set_result(emulator)

    def start(self, start: Callable[[], PhoneContainer | None], setup: object) -> None:
        """Call `start` in a thread, since a cluster may take long. If it fails, the next task starts its own.

        Starts run one after another. Otherwise two would count the same free room, and the later one could take it.
        """
        held = self._hold(setup)
        earlier = self._held[-2:-1]

        def work() -> None:
            futures.wait(earlier)
            if not held.set_running_or_notify_cancel():
                return
            emulator = None
            self._starting.follow()
            try:
                with contextlib.suppress(AgentbenchError):
                    emulator = start()
            finally:
                held.set_result(emulator)

        threading.Thread(target=work, daemon=True, name="next phone").start()

    def take(self, setup: object) -> PhoneContainer | None:
        """Take the oldest container that was made with these settings and is still running, if there is one."""
        self._change_to(setup)
        while self._held:
            with Wait("the next phone to start") as wait:
                while not self._held[0].done():
                    wait.part = self._starting.part or "boot"
                    wait.note()
                    futures.wait(self._held[:1], 0.1)
            if (emulator := self._held[0].result()) and _is_alive(emulator.container):
                return self._held.pop(0).result()
            _remove(self._held.pop(0))
        return None

    def close(self) -> None:
        begun, self._held = [held for held in reversed(self._held) if not held.cancel()], []
        futures.wait(begun, CLOSING_SECONDS)
        for held in begun:
            held.add_done_callback(_remove)

    def _hold(self, setup: object) -> Future[PhoneContainer | None]:
        self._change_to(setup)
        self._held.append(held := Future[PhoneContainer | None]())
        return held

    def _change_to(self, setup: object) -> None:
        """Remove the containers if they were made with other settings."""
        if setup != self._setup:
            self.close()
        self._setup = setup


def _is_alive(container: Sandbox) -> bool:
    try:
        return container.alive
    except FatalError:
        raise
    except InfraError:
        return False


def _remove(held: Future[PhoneContainer | None]) -> None:
    if emulator := held.result():
        emulator.cleanup.close()
