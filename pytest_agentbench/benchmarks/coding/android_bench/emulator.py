"""An Android emulator inside a container: booting it, and watching that it stays."""

import contextlib
import re
import threading
from collections.abc import Iterator

from pytest_agentbench.benchmarks.coding.verdict import MEMORY_ADVICE
from pytest_agentbench.core.clock import Wait
from pytest_agentbench.core.errors import InfraError
from pytest_agentbench.core.text import one_line
from pytest_agentbench.runtime.containers import Output, Sandbox

STARTUP = "INFRA_FAILURE_EMULATOR_STARTUP"
TIMEOUT = "INFRA_FAILURE_EMULATOR_TIMEOUT"
OFFLINE = "INFRA_FAILURE_EMULATOR_OFFLINE"
ADB_SECONDS = 10
_SDK_TOOL = (
    "sh",
    "-c",
    'PATH=${ANDROID_HOME:+$ANDROID_HOME/emulator:$ANDROID_HOME/platform-tools:}$PATH exec "$0" "$@"',
)
_ONLINE = re.compile(r"^emulator-\d+[ \t]+device\b", re.MULTILINE)


class Emulator:
    """An Android emulator that starts when this object is created and ends with its container.

    It is polled every `poll` seconds until it has booted.
    """

    def __init__(self, container: Sandbox, avd: str, *, poll: float = 5.0) -> None:
        self._container, self._avd, self._poll = container, avd, poll
        self._process = container.spawn([*_SDK_TOOL, "emulator", "-avd", avd, "-no-snapshot", "-no-window"])
        self._lost: InfraError | None = None

    @property
    def log(self) -> str:
        return self._process.text

    def await_boot(self, seconds: float) -> None:
        with Wait(f"the emulator {self._avd}", limit=seconds, part="boot") as wait:
            wait.note()
            while "1" not in self._adb("shell", "getprop", "sys.boot_completed").text.splitlines():
                if ended := self._process.wait(self._poll):
                    cause = f"exit status {ended.code}: {one_line(self.log[-300:])}"
                    raise InfraError(f"The emulator {self._avd} did not start ({cause})", status=STARTUP, rerun=False)
                if wait.is_over:
                    raise InfraError(f"The emulator {self._avd} did not boot in {seconds:g} s.", status=TIMEOUT)

    def check(self) -> None:
        """Raise `InfraError` if the emulator has exited or gone offline.

        A failed check is retried once, since Gradle may restart the adb server.
        """
        if self._symptom():
            self._process.wait(self._poll)
            if symptom := self._symptom():
                message = f"The emulator {self._avd} {symptom} during verification."
                if self._container.memory_kills():
                    message += f" A process was killed for lack of memory. {MEMORY_ADVICE}."
                raise InfraError(message, status=OFFLINE)

    @contextlib.contextmanager
    def watched(self) -> Iterator[None]:
        """Check the emulator's health in a background thread while the block runs.

        If the emulator is lost, stop the container, so that no command waits for it in vain, and raise `InfraError`.
        """
        done = threading.Event()
        watcher = threading.Thread(target=self._watch, args=[done], daemon=True)
        watcher.start()
        try:
            yield
        except InfraError as problem:
            raise self._lost or problem from None
        finally:
            done.set()
        watcher.join()
        if self._lost:
            raise self._lost

    def _watch(self, done: threading.Event) -> None:
        while not done.wait(3 * self._poll):
            try:
                self.check()
            except InfraError as problem:
                if problem.status == OFFLINE and not done.is_set():
                    self._lost = problem
                    with contextlib.suppress(InfraError):
                        self._container.stop()
                    return

    def _symptom(self) -> str:
        if not self._process.running:
            return "exited"
        devices = self._adb("devices")
        # On a busy machine adb may be slow, which says nothing of the device.
        return "" if devices.timed_out or devices.cut or _ONLINE.search(devices.text) else "went offline"

    def _adb(self, *words: str) -> Output:
        return self._container.run([*_SDK_TOOL, "adb", *words], timeout=ADB_SECONDS)
