"""One command in a container: starting it, holding its output in bounded memory, and killing all that it started."""

import contextlib
import math
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol, TypedDict, Unpack
from uuid import uuid4

from pytest_agentbench.core.clock import now, sleep, timed
from pytest_agentbench.core.errors import InfraError
from pytest_agentbench.core.files import MIB
from pytest_agentbench.core.secrets import scrub_bytes
from pytest_agentbench.core.text import one_line
from pytest_agentbench.runtime.containers.faults import ContainerGone, EngineCut, NeverStarted, TooLarge
from pytest_agentbench.runtime.timers import on_timeout

if TYPE_CHECKING:
    from pytest_agentbench.runtime.containers.sandbox import Sandbox

Command = str | Sequence[str]  # text is run by `sh -c`
TEXT_LIMIT = MIB
WATCH_SECONDS = 0.5
KILLED, CANNOT_RUN = 137, 126
STDOUT, STDERR = 1, 2
NOT_STARTED = -1  # in place of an exit code
_LONGEST_SECRET = 1024
_LONGEST_ARGUMENT = 128 * 1024 - 1  # Linux's MAX_ARG_STRLEN
_GRACE_SECONDS = 30
_CUT_NOTE = "\n[The connection to the container broke, so the rest of the output is lost. The command ran to its end.]"


class CommandOptions(TypedDict, total=False):
    user: str | None  # default: the container's
    workdir: str | None  # default: the container's
    env: Mapping[str, str] | None  # added to the container's
    stdin: bytes | None  # default: closed


class Stream(Protocol):
    """One running command, in both directions. One thread may read it while another writes."""

    def send(self, data: bytes) -> None:
        """Write to its input. Raises OSError if the command takes no more."""

    def close_input(self) -> None: ...

    def frames(self) -> Iterator[tuple[int, bytes]]:
        """Its output as it comes, each piece with `STDOUT` or `STDERR`, until it ends or the connection does."""

    def exit_code(self) -> int | None:
        """Its exit status; None while it runs."""

    def hang_up(self) -> None:
        """End `frames`, from any thread. The command may go on."""


@dataclass(frozen=True)
class Output:
    code: int
    text: str  # from `run`, both streams in order; from `capture` and `stream`, stderr alone
    timed_out: bool = False
    omitted: int = 0  # bytes left out of the middle of `text`, where a line says so
    cut: bool = False  # the connection to the engine broke: `code` is right, but the end of the output is lost
    data: bytes = field(default=b"", repr=False)  # stdout, from `capture`

    @property
    def ok(self) -> bool:
        return self.code == 0 and not self.timed_out

    def check(self, what: str) -> "Output":
        """Raise `InfraError` if one of the harness's own commands failed. `what` completes "Could not ..."."""
        if not self.ok:
            ending = "timed out" if self.timed_out else f"exit status {self.code}"
            raise InfraError(f"Could not {what} ({ending}): {one_line(scrub_tail(self.text, 300))}")
        return self


class Process:
    """A running command. A random mark in its environment identifies its child processes and the end of its output."""

    def __init__(
        self, container: "Sandbox", command: Command, limit: int, *, merged: bool, **options: Unpack[CommandOptions]
    ) -> None:
        self._container = container
        self._user = options.get("user") or ""
        self._mark = uuid4().hex
        self._ended, self._abandoned, self._killing = threading.Event(), threading.Event(), threading.Lock()
        self._timed_out = False
        self.printed = HeadAndTail(limit)
        wrapper = f"exec 2>&1; {WRAPPER}" if merged else WRAPPER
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
        """Read until the command ends. Its stdout goes to `stdout` if that is given, and otherwise into the text."""
        output = EndMarkFilter(stdout or self.printed.add, f"\x01{self._mark}".encode())
        try:
            with timed("device"), on_timeout(timeout, self._time_out):
                self._read(output.add)
                output.finish()
                ended_with = self._await(self._stream, _GRACE_SECONDS if output.seen else math.inf)
        finally:
            self._ended.set()
            self._stream.hang_up()
        with self._killing:
            code = self._exit_code(ended_with)
        cut = not output.seen and code <= 128  # a shell that is killed prints no mark
        if cut and code == CANNOT_RUN and (saved := self._run_script(EXIT_WITH_SAVED_STATUS, self._mark)) is not None:
            code = saved
        if cut:
            self._container.cuts += 1
        if cut and self._has_input:
            raise EngineCut("The connection to the engine broke while a command was being given its input.")
        text = self.printed.text + (_CUT_NOTE if cut else "")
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
                if not (self._kill_tree() and self._ended.wait(_GRACE_SECONDS)):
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
                if not self._ended.wait(_GRACE_SECONDS):  # what it left running holds the output open
                    self._stream.hang_up()
                return
        self._timed_out = True
        self.kill()

    def _kill_tree(self) -> bool:
        return self._run_script(KILL_TREE, self._mark) in (0, 1)  # 1: some had ended by themselves

    def _run_script(self, script: str, *words: str) -> int | None:
        """The exit status of a script, or None if it could not run."""
        # As the command's own user: root may not read another's environment without CAP_SYS_PTRACE.
        with contextlib.suppress(InfraError):
            stream = self._container.exec(["sh", "-c", f"exec >/dev/null 2>&1; {script}", *words], user=self._user)
            stream.hang_up()
            return self._await(stream, _GRACE_SECONDS)
        return None

    def _await(self, stream: Stream, seconds: float) -> int | None:
        """Wait for the stream's exit code. Returns None after `seconds`, or if the command has been abandoned."""
        deadline, pause = now() + seconds, 0.01
        while (code := stream.exit_code()) is None and now() < deadline:
            if stream is self._stream and self._abandoned.is_set():
                break
            sleep(pause := min(pause * 1.5, 0.5))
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
    """Turn a command into its argument list. One that cannot be started, as a model may write, fails like any other."""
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
        """The command's result, or None if it is still running after `timeout` seconds."""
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


def scrub_tail(text: str, length: int) -> str:
    """The last `length` bytes of the text, with secrets masked before it is cut."""
    return scrub_bytes(text.encode(errors="replace"))[-length:].decode(errors="ignore")


class HeadAndTail:
    """Keeps the first and last `limit / 2` bytes."""

    def __init__(self, limit: int) -> None:
        self._limit, self._seen = limit, 0
        self._kept = bytearray()
        # A margin on each side, so that a key is masked before a cut can halve it.
        self._side = limit // 2 + _LONGEST_SECRET

    def add(self, data: bytes) -> None:
        self._seen += len(data)
        self._kept += data
        if len(self._kept) > 4 * self._side:
            del self._kept[self._side : -self._side]

    @property
    def omitted(self) -> int:
        return max(0, self._seen - self._limit)

    @property
    def text(self) -> str:
        if not self.omitted:
            return self._kept.decode(errors="replace")
        kept, half = scrub_bytes(bytes(self._kept)), self._limit // 2
        head, tail = kept[:half], kept[max(half, len(kept) - (self._limit - half)) :]
        return (head + f"\n[{self.omitted:,} bytes omitted]\n".encode() + tail).decode(errors="replace")


class EndMarkFilter:
    """Passes output on without the `mark` that ends it, which may arrive in pieces."""

    def __init__(self, take: Callable[[bytes], None], mark: bytes) -> None:
        self._take, self._mark, self._held = take, mark, b""
        self.seen = False

    def add(self, data: bytes) -> None:
        before, found, after = (self._held + data).partition(self._mark)
        self.seen |= bool(found)
        start = -1 if self.seen else before.rfind(self._mark[:1], -len(self._mark))
        self._held = before[start:] if start >= 0 and self._mark.startswith(before[start:]) else b""
        self._take(before[: len(before) - len(self._held)] + after)

    def finish(self) -> None:
        self._take(self._held)


class LimitedBuffer:
    """Keeps all of the output, and raises `TooLarge` past `limit` bytes."""

    def __init__(self, what: str, limit: int) -> None:
        self._what, self._limit = what, limit
        self.data = bytearray()

    def add(self, data: bytes) -> None:
        self.data += data
        if len(self.data) > self._limit:
            raise TooLarge(self._what, self._limit)


class LineSplitter:
    """Splits output into lines for `on_line`, without their endings. A line over `limit` bytes loses its middle."""

    def __init__(self, on_line: Callable[[str], None], limit: int) -> None:
        self._on_line, self._limit = on_line, limit
        self._line = HeadAndTail(limit)

    def add(self, data: bytes) -> None:
        *ended, rest = data.split(b"\n")
        for part in ended:
            self._line.add(part)
            line, self._line = self._line, HeadAndTail(self._limit)
            self._on_line(line.text.removesuffix("\r"))
        self._line.add(rest)

    def finish(self) -> None:
        if self._line.text:
            self.add(b"\n")


# Shell programs that run in a container. They use only what both dash and BusyBox have.

# Sets $pid, and $1 onwards to the fields after the name, which may hold spaces, brackets and line breaks.
_READ_STAT = """stat=; while read -r line; do stat="$stat$line "; done <"$file"; [ "$stat" ] || continue
        pid=${stat%% *}; set -- ${stat##*) }"""

# Runs the command. This shell remains as the session leader with the mark, even if the command clears its variables.
# It prints the mark last, so that output that a broken connection has cut short can be told from the whole.
WRAPPER = r"""
if cd -- "$0"; then unset OLDPWD; "$@"; code=$?; else code=126; fi
true 2>/dev/null >"/dev/shm/.$AGENTBENCH_COMMAND-$code"
printf '\001%s' "$AGENTBENCH_COMMAND"
exit $code
"""

# Exits with the status that WRAPPER saved for the mark $0.
# Docker reports 126 for any command whose output it could not deliver.
EXIT_WITH_SAVED_STATUS = """for note in /dev/shm/."$0"-*; do [ -e "$note" ] && exit "${note##*-}"; done; exit 126"""

# Stops every process that bears the mark $0, or whose parent or session leader does; then kills them all.
KILL_TREE = """
found=' ' before=
until [ "$found" = "$before" ]; do
    before=$found
    marked=$(grep -ls "$0" /proc/[0-9]*/environ)
    for file in /proc/[0-9]*/stat; do
        {read_stat}
        case $found in
            *" $pid "*) continue ;;
            *" $2 "* | *" $4 "*) ;;
            *) case $marked in *"/$pid/"*) ;; *) continue ;; esac ;;
        esac
        kill -STOP "$pid"
        found="$found$pid "
    done
done
[ "$found" = ' ' ] || kill -KILL $found
""".replace("{read_stat}", _READ_STAT)

# The kernel's count of the processes that it has killed for lack of memory, in cgroup v2 or v1.
MEMORY_KILLS = "grep -hs '^oom_kill ' /sys/fs/cgroup/memory.events /sys/fs/cgroup/memory/memory.oom_control"

# Each process as ID:START, since IDs are used again.
LIST_PROCESSES = """
for file in /proc/[0-9]*/stat; do
    {read_stat}
    printf ' %s ' "$pid:${20}"
done 2>/dev/null
""".replace("{read_stat}", _READ_STAT)

# Kills every process that is not in the list $0, until a pass finds none.
KILL_OTHERS = """
found=yes
while [ "$found" ]; do
    found=
    for file in /proc/[0-9]*/stat; do
        {read_stat}
        case "$0 $$ $PPID " in *" $pid:${20} "* | *" $pid "*) continue ;; esac
        kill -KILL "$pid"
        [ "$1:${18}" = Z:1 ] || found=yes
    done
done 2>/dev/null
""".replace("{read_stat}", _READ_STAT)
