"""One command in a container: starting it, reading it, and killing it with all that it started."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, TypedDict, Unpack
from uuid import uuid4

from pytest_agentbench.errors import InfraError
from pytest_agentbench.files import MIB
from pytest_agentbench.runtime.containers import scripts
from pytest_agentbench.runtime.containers.failures import asking
from pytest_agentbench.runtime.containers.output import HeadAndTail, Output
from pytest_agentbench.runtime.containers.wire import STDOUT, Wire

if TYPE_CHECKING:
    from pytest_agentbench.runtime.containers.container import Container

Command = str | Sequence[str]  # text is run by `sh -c`
TEXT_LIMIT = MIB
WATCH_SECONDS = 5.0
KILLED, CANNOT_RUN = 137, 126
_LONGEST_ARGUMENT = 128 * 1024 - 1  # Linux's MAX_ARG_STRLEN
_PATIENCE_SECONDS = 30


class Options(TypedDict, total=False):
    user: str | None  # default: the container's
    workdir: str | None  # default: the container's
    env: Mapping[str, str] | None  # added to the container's
    stdin: bytes | None  # default: closed


class Process:
    def __init__(
        self, container: "Container", command: Command, limit: int, *, merged: bool, **options: Unpack[Options]
    ) -> None:
        self._container, self._api = container, container.api
        self._user = options.get("user") or ""
        self._mark = uuid4().hex
        self._ended, self._killing = threading.Event(), threading.Lock()
        self._timed_out = False
        self.printed = HeadAndTail(limit)
        wrapper = f"exec 2>&1; {scripts.WRAPPER}" if merged else scripts.WRAPPER
        words = ["sh", "-c", wrapper, options.get("workdir") or container.workdir, *_words(command)]
        env, stdin = {**(options.get("env") or {}), "AGENTBENCH_COMMAND": self._mark}, options.get("stdin")
        with container.asking("run a command"):
            created = self._api.exec_create(
                container.id, words, stdin=bool(stdin), user=self._user, environment=env, workdir="/"
            )
            self._id = created["Id"]
            self._wire = Wire(self._api.exec_start(self._id, socket=True)._response)
        if stdin:
            threading.Thread(target=self._wire.send_and_finish, args=[stdin], daemon=True).start()

    def follow(self, timeout: float | None, stdout: Callable[[bytes], None] | None = None) -> Output:
        """Read until the command ends. What `stdout` does not take becomes the text."""
        timer = threading.Timer(min(timeout or 0, threading.TIMEOUT_MAX), self._time_out)
        timer.daemon = True
        if timeout is not None:
            timer.start()
        try:
            self._read(stdout or self.printed.add)
        finally:
            timer.cancel()
            self._ended.set()
            self._wire.close()
        with self._killing:
            return Output(self._exit_code(), self.printed.text, self._timed_out, self.printed.omitted)

    @contextlib.contextmanager
    def watched(self, watch: Callable[[], None]) -> Iterator[None]:
        """Around `follow`. What `watch` raises, in its own thread, kills the command and is raised here."""

        def keep_watch() -> None:
            try:
                while not self._ended.wait(WATCH_SECONDS):
                    watch()
            except Exception as problem:
                raised.append(problem)
                self.kill()

        raised: list[Exception] = []
        thread = threading.Thread(target=keep_watch, daemon=True)
        thread.start()
        try:
            yield
        except InfraError:
            if not raised:  # else it only says that we cut the connection
                raise
        finally:
            thread.join()
        if raised:
            raise raised[0]

    def kill(self) -> None:
        """If the tree cannot be killed from inside, as after a fork bomb, every process in the container is."""
        with self._killing, contextlib.suppress(InfraError):  # whoever follows the command will report it
            try:
                if not (self._kill_tree() and self._ended.wait(_PATIENCE_SECONDS)):
                    self._container.kill_all()
            finally:
                self._wire.cut()

    def _read(self, stdout: Callable[[bytes], None]) -> None:
        frames = self._wire.frames()
        while True:
            with asking("read a command's output"):
                frame = next(frames, None)
            if frame is None:
                return
            try:
                (stdout if frame[0] == STDOUT else self.printed.add)(frame[1])
            except Exception:
                self._ended.set()
                self._wire.cut()
                self.kill()
                raise

    def _time_out(self) -> None:
        self._timed_out = True
        self.kill()

    def _kill_tree(self) -> bool:
        return self._aside(scripts.KILL_TREE, self._mark) in (0, 1)  # 1: some had ended by themselves

    def _aside(self, *script: str) -> int | None:
        """The exit status of a script, or None if it could not run."""
        # As the command's own user: root may not read another's environment without CAP_SYS_PTRACE.
        with contextlib.suppress(InfraError), asking("run a script"):
            made = self._api.exec_create(self._container.id, ["sh", "-c", *script], user=self._user, workdir="/")
            self._api.exec_start(made["Id"], detach=True)
            return self._await(made["Id"]).get("ExitCode")
        return None

    def _await(self, execution: str) -> dict[str, int]:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while time.monotonic() < deadline:
            state: dict[str, int] = self._api.exec_inspect(execution)
            if not state["Running"] and state["ExitCode"] is not None:
                return state
            time.sleep(0.02)
        return {}

    def _exit_code(self) -> int:
        if self._timed_out:
            self._container.require_alive()
            return KILLED
        with self._container.asking("learn how a command ended"):
            state = self._await(self._id)
        if not state:
            raise InfraError("The connection to Docker broke while a command was running. Check the engine's log.")
        if not state["Pid"]:
            raise self._container.gone(f"cannot start a command ({self.printed.text})")
        if state["ExitCode"] == KILLED and self._aside(":") != 0:
            # Not the command alone but the whole container was killed, which the engine learns a little later.
            self._container.require_alive(within=10)
        return state["ExitCode"]


def _words(command: Command) -> Sequence[str]:
    """A command that no program could be started with fails like any other, since a model may have written it."""
    words = ["sh", "-c", command] if isinstance(command, str) else command
    if any("\0" in word or len(word.encode(errors="surrogatepass")) > _LONGEST_ARGUMENT for word in words):
        return ["sh", "-c", f"echo 'The command has a NUL character or is 128 KiB or longer.' >&2; exit {CANNOT_RUN}"]
    return words


class Background:
    """A command that runs on while we do other things. It ends with its container at the latest."""

    def __init__(self, process: Process) -> None:
        self._process = process
        self._result: Output | InfraError | None = None
        self._thread = threading.Thread(target=self._follow, daemon=True)
        self._thread.start()

    @property
    def running(self) -> bool:
        return self._thread.is_alive()

    @property
    def text(self) -> str:
        """What it has printed so far."""
        return self._process.printed.text

    def wait(self, timeout: float | None) -> Output | None:
        """None if it is still running after `timeout` seconds."""
        self._thread.join(timeout)
        if isinstance(self._result, InfraError):
            raise self._result
        return self._result

    def kill(self) -> None:
        if self.running:
            self._process.kill()

    def _follow(self) -> None:
        try:
            self._result = self._process.follow(None)
        except InfraError as problem:
            self._result = problem
