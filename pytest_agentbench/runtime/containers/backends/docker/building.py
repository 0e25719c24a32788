"""Building an image with BuildKit, through `docker buildx`. The classic builder would drop here-documents silently."""

import contextlib
import os
import re
import signal
import subprocess
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.secrets import is_secret_name, scrub
from pytest_agentbench.core.text import one_line
from pytest_agentbench.runtime.containers.failures import BuildFailed, EngineCut
from pytest_agentbench.runtime.containers.images import Build, Say, cache_file, reminding
from pytest_agentbench.runtime.containers.process import on_timeout

_ASKING_SECONDS = 120
_STEP = re.compile(r"#\d+ (\[.*\d+/\d+\] .*)")
_PRINTED = re.compile(r"#\d+ \d+\.\d+ (.*)")  # by a step's command
_LOST = re.compile(r"code = Unavailable|(connect|connecting) to the docker (daemon|API)|error during connect", re.I)


def build(docker: Sequence[str], order: Build, labels: Mapping[str, str], say: Say) -> None:
    """`docker` is the words that run the docker command."""
    words = [*docker, "buildx", "build", "--load", "--progress=plain", f"--builder={_engines_builder(docker)}"]
    words += [f"--tag={order.tag}", f"--target={order.target or ''}", *_flags("label", labels)]
    # A process list shows arguments to everyone, but sudo would drop variables.
    hidden = {name: value for name, value in order.args.items() if is_secret_name(name) and len(docker) == 1}
    words += [f"--build-arg={name}" + f"={value}" * (name not in hidden) for name, value in order.args.items()]
    env = os.environ | hidden | {"BUILDX_NO_DEFAULT_ATTESTATIONS": "1"}  # they would give each build another digest
    log = _Log(order.tag)
    say(f"Building {order.tag} (log: {log.path})")
    with reminding(say, log.status), _sources(order) as sources:
        code = _run([*words, *sources], env, order.timeout, log)
    if code:
        raise log.failure(order.timeout)
    say(f"Built {order.tag} in {log.seconds:.0f} s")


def _flags(flag: str, values: Mapping[str, str]) -> list[str]:
    return [f"--{flag}={name}={value}" for name, value in values.items()]


def _engines_builder(docker: Sequence[str]) -> str:
    """It has the name of the current context. Another, which the user may have chosen, would not see local images."""
    try:
        _ask(*docker, "buildx", "version")
        return _ask(*docker, "context", "inspect", "--format={{.Name}}")
    except (OSError, subprocess.SubprocessError):
        raise SetupError(
            f"Building an image needs Docker's buildx plugin, and `{' '.join(docker)} buildx version` fails here. "
            "Install the docker command and the package docker-buildx-plugin or docker-buildx."
        ) from None


def _ask(*words: str) -> str:
    done = subprocess.run(words, input="", capture_output=True, text=True, check=True, timeout=_ASKING_SECONDS)
    return done.stdout.strip()


@contextlib.contextmanager
def _sources(order: Build) -> Iterator[list[str]]:
    """The arguments that name the Dockerfile and the context. Both are on disk, where BuildKit resets their owner."""
    with TemporaryDirectory() as scratch:
        context, dockerfile = order.context, Path(scratch, "Dockerfile")
        if not isinstance(context, Path):
            context = _written(context, Path(scratch, "context"))
        if order.dockerfile is not None:
            dockerfile.write_bytes(order.dockerfile.encode())
        yield [*[f"--file={dockerfile}"] * dockerfile.exists(), str(context.absolute())]


def _written(files: Mapping[str, bytes], folder: Path) -> Path:
    folder.mkdir()
    for name, data in files.items():
        (path := folder / name.lstrip("/")).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    for path in (folder, *folder.rglob("*")):
        path.chmod(0o755)
    return folder


def _run(words: list[str], env: Mapping[str, str], timeout: float | None, log: "_Log") -> int:
    """The engine abandons a build whose client has ended."""

    def end() -> None:
        with contextlib.suppress(OSError):
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGTERM)

    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(words, env=env, start_new_session=True, **pipes) as process:  # type: ignore[call-overload]
        try:
            with on_timeout(timeout, end):
                log.follow(process.stdout)
                return int(process.wait())
        finally:
            end()


class _Log:
    def __init__(self, tag: str) -> None:
        self.path, self._tag, self._started = cache_file(tag, ".log"), tag, time.monotonic()
        self._step, self._error = "sending its files", ""
        self._printed: deque[str] = deque(maxlen=8)

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    def status(self) -> str:
        return f"Building {self._tag}, {self.seconds:.0f} s: {one_line(self._step, 100)}"

    def follow(self, lines: Iterator[bytes]) -> None:
        with self.path.open("w", encoding="utf-8", buffering=1) as file:
            for line in lines:
                file.write(text := scrub(line.decode(errors="replace")))
                if step := _STEP.match(text):
                    self._step = step[1]
                    self._printed.clear()
                elif printed := _PRINTED.match(text):
                    self._printed.append(printed[1])
                elif text.startswith("ERROR") or (text.strip() and not self._error.startswith("ERROR")):
                    self._error = text

    def failure(self, timeout: float | None) -> Exception:
        error = re.sub(r"^ERROR: (failed to \w+: )*", "", one_line(self._error[-600:], 600))
        if timeout is not None and self.seconds >= timeout:
            error = f"it took more than {timeout:g} s"
        elif _LOST.search(error):
            return EngineCut(f"Docker could not build {self._tag}: {error}. Check that the engine is running.")
        printed = one_line(re.sub(r"\x1b\[[\d;]*m", "", " ".join(self._printed))[-600:], 600)
        message = f"Could not build {self._tag} (log: {self.path}): {error}."
        return BuildFailed(message + f" It printed: {printed}" * bool(printed), self.path)
