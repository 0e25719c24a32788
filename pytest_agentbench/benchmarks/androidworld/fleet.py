"""`Fleet`: where phones come from. Here are running servers and the practice phone; `emulators` has containers."""

import contextlib
import threading
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator
from contextlib import AbstractContextManager
from functools import partial

from pytest_agentbench.benchmarks.androidworld.device import Device, DeviceLost
from pytest_agentbench.benchmarks.androidworld.settings import AndroidWorldSettings, device_id
from pytest_agentbench.benchmarks.base import Checks
from pytest_agentbench.core.attempt import Attempt
from pytest_agentbench.core.clock import Reminder, Wait
from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.link import Lease, Run, once_per_run
from pytest_agentbench.core.records import Key
from pytest_agentbench.devices.client import DeviceClient, DeviceError, PhoneHeld


class Fleet(ABC):
    """A source of phones, which lends one to each attempt."""

    def __init__(self, settings: AndroidWorldSettings, run: Run, patience: float) -> None:
        self.settings, self.run = settings, run
        self.patience = patience  # the longest wait for a phone that has stopped answering

    @abstractmethod
    def lend(self, attempt: Attempt | None) -> AbstractContextManager[Device]:
        """Lend a device with the suite loaded, and clean it up afterwards. A failed clean-up is never raised."""

    def server_name(self, device: Device) -> str:
        """A name that is shared by all devices that are sure to have the same tasks."""
        return device.name

    def known_to_be_plain(self) -> list[str]:
        """Name the devices that are known to lack the server extension, without starting or changing any."""
        return ["every phone"] if self.settings.screenshot_route == "http" else []

    def checks(self) -> Checks:
        return {}

    def diagnoses(self) -> Checks:
        return {}

    @contextlib.contextmanager
    def connect(self, url: str) -> Iterator[Device]:
        seconds, plain = self.settings.request_timeout_seconds, self.settings.screenshot_route == "http"
        with contextlib.closing(DeviceClient(url, seconds, self.run.announce, plain=plain)) as client:
            yield Device(client, self.settings, self.patience)


class Servers(Fleet):
    """The user's running servers. Each has one task at a time, across all workers."""

    def __init__(self, settings: AndroidWorldSettings, run: Run, patience: float) -> None:
        super().__init__(settings, run, patience)
        self._urls = {device_id(url): url for url in self.settings.server_urls}
        tries_within_patience = int(self.patience / (self.settings.health_check_interval_seconds or 1))
        self._tries = min(self.settings.health_check_retries, 3 + tries_within_patience)
        self._reminder = Reminder(run.announce)
        self._failed_on: defaultdict[Key | None, list[str]] = defaultdict(list)  # so that a rerun goes elsewhere

    @contextlib.contextmanager
    def lend(self, attempt: Attempt | None) -> Iterator[Device]:
        failed_on = self._failed_on[attempt.key if attempt else None]
        task = attempt.given if attempt else None
        busy: set[str] = set()
        while True:  # the lease raises once every device is withdrawn
            lease = Lease(self.run, list(self._urls), avoid=[*failed_on, *busy])
            with self.connect(self._urls[lease.device]) as device:
                try:
                    if not self._make_ready(device, lease):
                        continue
                except PhoneHeld:
                    busy = {lease.device} | (
                        busy if len(busy) + 1 < len(self._urls) else set()
                    )  # so that all are tried in turn
                    self._wait_for_another_run(device)
                    continue
                lease.use((task.type, task.index) if task else None)
                try:
                    yield device
                finally:
                    if device.fault:
                        failed_on.append(lease.device)
                    self._take_back(device, lease)
                return

    def known_to_be_plain(self) -> list[str]:
        def is_plain(url: str) -> bool:
            with self.connect(url) as device, contextlib.suppress(DeviceError):  # it may be booting
                device.client.health()
                return not device.is_extended
            return False

        return [name for name, url in self._urls.items() if is_plain(url)]

    def diagnoses(self) -> Checks:
        return {f"Device {name}": partial(self._diagnose, url) for name, url in self._urls.items()}

    def _make_ready(self, device: Device, lease: Lease) -> bool:
        """Prepare the device for a task, and return whether that worked. If not, the lease has ended."""
        try:
            device.client.take()
            if lease.left_over:
                device.recover(*lease.left_over)
            device.load_suite()  # each time, in case the server has restarted
            once_per_run(self.run, f"look at {lease.device}", lambda: device.first_screenshot().size)
        except BaseException as problem:
            is_unfit = isinstance(problem, DeviceError) and not isinstance(problem, PhoneHeld)
            self._rest_device(lease, str(problem) if is_unfit else "")
            if is_unfit:
                return False
            raise
        return True

    def _wait_for_another_run(self, device: Device) -> None:
        self._reminder.remind(device.name, "another run holds it")
        with Wait(device.name) as wait:
            wait.sleep(self.settings.health_check_interval_seconds, "another run holds it")

    def _take_back(self, device: Device, lease: Lease) -> None:
        """Clean the device up and end its lease. If clean-up fails, the device rests before it is offered again."""
        lost = device.fault if isinstance(device.fault, DeviceLost) else None
        try:
            if failure := device.clean_up():
                self.run.announce(failure)
        except DeviceError as problem:
            self._rest_device(lease, str(lost or f"clean-up failed: {problem}"), at_once=bool(lost and lost.waited_out))
        except BaseException:
            self._rest_device(lease, "")
            raise
        else:
            device.client.release()
            lease.give_back()

    def _rest_device(self, lease: Lease, reason: str, *, at_once: bool = False) -> None:
        lease.put_off(reason, 1 if at_once else self._tries, self.settings.health_check_interval_seconds)

    def _diagnose(self, url: str) -> str:
        """Describe the device without changing it, since a run may be using it."""
        remedy = "Start the server, or check server_urls. Its port opens only once the emulator has booted."
        with self.connect(url) as device:
            try:
                device.client.health()
                remedy = "The server is up, but its emulator is not. Restart both."
                width, height = device.first_screenshot().size
                types = device.client.task_list(self.settings.task_list_max_index)
                return f"{width}x{height} screen, {len(types)} task types loaded, {device.details['server']} server"
            except DeviceError as problem:
                raise SetupError(f"{problem}. {remedy}") from None


class PracticePhones(Fleet):
    """A new practice phone for each task, served by a thread of this process."""

    def server_name(self, device: Device) -> str:
        return "the practice phone"

    @contextlib.contextmanager
    def lend(self, attempt: Attempt | None) -> Iterator[Device]:
        with serving_practice_phone() as url, self.connect(url) as device:
            device.client.take()
            device.load_suite()
            try:
                yield device
            finally:
                with contextlib.suppress(DeviceError):
                    device.clean_up()


@contextlib.contextmanager
def serving_practice_phone() -> Iterator[str]:
    """Serve a new practice phone from a thread, and yield its URL."""
    from pytest_agentbench.benchmarks.androidworld.practice.server import Server

    with Server(("127.0.0.1", 0)) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()
