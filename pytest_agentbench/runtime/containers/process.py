"""One command in a container: starting it, reading it, and killing it with all that it started."""

import contextlib
import math
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypedDict, Unpack
from uuid import uuid4

from pytest_agentbench.core.clock import timed
from pytest_agentbench.core.errors import InfraError
from pytest_agentbench.core.files import MIB
from pytest_agentbench.runtime.containers import scripts
from pytest_agentbench.runtime.containers.failures import ContainerGone, EngineCut, NeverStarted
from pytest_agentbench.runtime.containers.output import HeadAndTail, Output, UpToMark
from pytest_agentbench.runtime.containers.primitives import NOT_STARTED, STDOUT, Primitives, Stream

Command = str | Sequence[str]  # text is run by `sh -c`
TEXT_LIMIT = MIB
WATCH_SECONDS = 0.5
KILLED, CANNOT_RUN = 137, 126
_LONGEST_ARGUMENT = 128 * 1024 - 1  # Linux's MAX_ARG_STRLEN
_PATIENCE_SECONDS = 30
_CUT_NOTE = "\n[The connection to the container broke, so the rest of the output is lost. The command ran to its end.]"


class Options(TypedDict, total=False):
    user: str | None  # default: the container's
    workdir: str | None  # default: the container's
    env: Mapping[str, str] | None  # added to the container's
    stdin: bytes | None  # default: closed


@contextlib.contextmanager
def on_timeout(seconds: float | None, action: Callable[[], None]) -> Iterator[None]:
    """Call `action` from another thread if the block is still running after `seconds`."""
    timer = threading.Timer(min(seconds or 0, threading.TIMEOUT_MAX), action)
    timer.daemon = True
    if seconds is not None:
        timer.start()
    try:
        yield
    finally:
        timer.cancel()


class Process:
    def __init__(
        self, container: Primitives, command: Command, limit: int, *, merged: bool, **options: Unpack[Options]
    ) -> None:
        self._container = container
        self._user = options.get("user") or ""
        self._mark = uuid4().hex
        self._ended, self._abandoned, self._killing = threading.Event(), threading.Event(), threading.Lock()
        self._timed_out = False
        self.printed = HeadAndTail(limit)
        wrapper = f"exec 2>&1; {scripts.WRAPPER}" if merged else scripts.WRAPPER
        words = ["sh", "-c", wrapper, options.get("workdir") or container.workdir, *_words(command)]
        env, stdin = {**(options.get("env") or {}), "AGENTBENCH_COMMAND": self._mark}, options.get("stdin")
        try:
            self._stream = container.exec(words, user=self._user, env=env, stdin=bool(stdin))
        except ContainerGone as problem:
            raise NeverStarted(str(problem), confirmed=problem.confirmed) from None
        self._has_input = bool(stdin)
        if stdin:
            threading.Thread(target=self._feed, args=[stdin], daemon=True).start()

    def _feed(self, data: bytes) -> None:
        with contextlib.suppress(OSError, ValueError):  # it has ended without reading it all
            self._stream.send(data)
            self._stream.close_input()

    def follow(self, timeout: float | None, stdout: Callable[[bytes], None] | None = None) -> Output:
        """Read until the command ends. What `stdout` does not take becomes the text."""
        until_the_end = UpToMark(stdout or self.printed.add, f"\x01{self._mark}".encode())
        try:
            with timed("device"), on_timeout(timeout, self._time_out):
                self._read(until_the_end.add)
                until_the_end.finish()
                ended_with = self._await(self._stream, _PATIENCE_SECONDS if until_the_end.seen else math.inf)
        finally:
            self._ended.set()
            self._stream.hang_up()
        with self._killing:
            code = self._exit_code(ended_with)
        cut = not until_the_end.seen and code <= 128  # a shell that is killed prints no mark
        if cut and code == CANNOT_RUN and (noted := self._run_script(scripts.EXIT_AS_NOTED, self._mark)) is not None:
            code = noted
        self._container.cuts += cut
        if cut and self._has_input:
            raise EngineCut("The connection to the engine broke while a command was being given its input.")
        text = self.printed.text + _CUT_NOTE * cut
        return Output(code, text, self._timed_out, self.printed.omitted, cut)

    @contextlib.contextmanager
    def watched(self, watch: Callable[[], object]) -> Iterator[None]:
        """Call `watch` in a thread while the block follows the command, as `Sandbox.stream` describes."""

        def keep_watch() -> None:
            try:
                while not self._ended.wait(WATCH_SECONDS):
                    if watch() is True:
                        return self._time_out()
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
        """Kill the command and all it started. If that fails, as after a fork bomb, kill every process there."""
        with self._killing, contextlib.suppress(InfraError):  # whoever follows the command will report it
            try:
                if not (self._kill_tree() and self._ended.wait(_PATIENCE_SECONDS)):
                    self._container.kill_all()
            finally:
                self._abandon()

    def _abandon(self) -> None:
        self._abandoned.set()
        self._stream.hang_up()

    def _read(self, stdout: Callable[[bytes], None]) -> None:
        for channel, data in self._stream.frames():
            try:
                (stdout if channel == STDOUT else self.printed.add)(data)
            except Exception:
                self._ended.set()
                self._abandon()
                self.kill()
                raise

    def _time_out(self) -> None:
        with contextlib.suppress(InfraError):  # it may have ended in time, while the engine was away
            if self._stream.exit_code() is not None:
                if not self._ended.wait(_PATIENCE_SECONDS):  # what it left running holds the output open
                    self._stream.hang_up()
                return
        self._timed_out = True
        self.kill()

    def _kill_tree(self) -> bool:
        return self._run_script(scripts.KILL_TREE, self._mark) in (0, 1)  # 1: some had ended by themselves

    def _run_script(self, script: str, *words: str) -> int | None:
        """The exit status of a script, or None if it could not run."""
        # As the command's own user: root may not read another's environment without CAP_SYS_PTRACE.
        with contextlib.suppress(InfraError):
            stream = self._container.exec(["sh", "-c", f"exec >/dev/null 2>&1; {script}", *words], user=self._user)
            stream.hang_up()
            return self._await(stream, _PATIENCE_SECONDS)
        return None

    def _await(self, stream: Stream, seconds: float) -> int | None:
        """Its exit code; None if it has not ended in `seconds`, or nobody follows it any more."""
        deadline, pause = time.monotonic() + seconds, 0.01
        while (code := stream.exit_code()) is None and time.monotonic() < deadline:
            if stream is self._stream and self._abandoned.is_set():
                break
            time.sleep(pause := min(pause * 1.5, 0.5))
        return code

    def _exit_code(self, code: int | None) -> int:
        if self._timed_out or (self._abandoned.is_set() and code is None):
            self._container.require_alive()
            return KILLED
        if code is None:
            self._container.require_alive()
            raise InfraError("The engine does not say how a command ended. Check its log.")
        if code == NOT_STARTED:
            raise self._container.gone(f"cannot start a command ({self.printed.text})")
        if code == KILLED and self._run_script(":") != 0:
            # Not the command alone but the whole container was killed, which the engine learns a little later.
            self._container.require_alive(within=10)
        return code


def _words(command: Command) -> Sequence[str]:
    """The words to run. A model may write a command that cannot be started, and that must fail like any other."""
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
