"""What a command printed, held in bounded memory."""

from collections.abc import Callable
from dataclasses import dataclass, field

from pytest_agentbench.core.errors import InfraError
from pytest_agentbench.core.secrets import scrub_bytes
from pytest_agentbench.core.text import one_line
from pytest_agentbench.runtime.containers.failures import TooLarge

_LONGEST_SECRET = 1024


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


def scrub_tail(text: str, length: int) -> str:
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


class UpToMark:
    """Hands on all but the `mark`, which may arrive in pieces."""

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


class Whole:
    """Keeps all of the output, and raises `TooLarge` past `limit` bytes."""

    def __init__(self, what: str, limit: int) -> None:
        self._what, self._limit = what, limit
        self.data = bytearray()

    def add(self, data: bytes) -> None:
        self.data += data
        if len(self.data) > self._limit:
            raise TooLarge(self._what, self._limit)


class Lines:
    """Hands on each line without its ending. One longer than `limit` bytes loses its middle."""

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
