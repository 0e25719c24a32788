"""Building an image with BuildKit, through `docker buildx`. The classic builder would drop here-documents silently."""

import contextlib
import hashlib
import json
import os
import re
import signal
import subprocess
import tarfile
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, cast

from pytest_agentbench.core.clock import Say, now
from pytest_agentbench.core.errors import InfraError, SetupError
from pytest_agentbench.core.files import read_text
from pytest_agentbench.core.secrets import is_secret_name, scrub
from pytest_agentbench.core.text import one_line
from pytest_agentbench.runtime.containers import archives
from pytest_agentbench.runtime.containers.faults import BuildFailed, EngineCut
from pytest_agentbench.runtime.containers.images import Build, Context, cache_file
from pytest_agentbench.runtime.timers import on_timeout, showing_progress

RECIPE = "agentbench.recipe"  # the label that holds the checksum of an image's inputs
_ASKING_SECONDS = 120
_STEP = re.compile(r"#\d+ (\[.*\d+/\d+\] .*)")
_PRINTED = re.compile(r"#\d+ \d+\.\d+ (.*)")  # by a step's command
_LOST = re.compile(r"code = Unavailable|(connect|connecting) to the docker (daemon|API)|error during connect", re.I)


def build(docker: Sequence[str], order: Build, labels: Mapping[str, str], say: Say) -> None:
    """Build the image. `docker` is the command that runs docker, with sudo if need be."""
    words = [*docker, "buildx", "build", "--load", "--progress=plain", f"--builder={_engines_builder(docker)}"]
    words += [f"--tag={order.tag}", f"--target={order.target or ''}"]
    words += [f"--label={name}={value}" for name, value in labels.items()]
    # Pass secrets as variables, since a process list shows arguments to everyone. Under sudo, variables are dropped.
    hidden = {name: value for name, value in order.args.items() if is_secret_name(name) and len(docker) == 1}
    words += ["--build-arg=" + (name if name in hidden else f"{name}={text}") for name, text in order.args.items()]
    env = os.environ | hidden | {"BUILDX_NO_DEFAULT_ATTESTATIONS": "1"}  # they would give each build another digest
    log = _Log(order.tag)
    say(f"Building {order.tag} (log: {log.path})")
    with showing_progress(say, log.status), _sources(order) as sources:
        code = _run([*words, *sources], env, order.timeout, log)
    if code:
        raise log.failure(order.timeout)
    say(f"Built {order.tag} in {log.seconds:.0f} s")


def _engines_builder(docker: Sequence[str]) -> str:
    """The engine's own builder, named after the current context. Any other would not see local images."""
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
        if order.dockerfile is None:
            yield [str(context.absolute())]
        else:
            dockerfile.write_bytes(order.dockerfile.encode())
            yield [f"--file={dockerfile}", str(context.absolute())]


def _written(files: Mapping[str, bytes], folder: Path) -> Path:
    folder.mkdir()
    for name, data in files.items():
        (path := folder / name.lstrip("/")).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    for path in (folder, *folder.rglob("*")):
        path.chmod(0o755)
    return folder


def _run(words: list[str], env: Mapping[str, str], timeout: float | None, log: "_Log") -> int:
    """Run the build command, and return its status. Ending the command makes the engine abandon the build."""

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
    """Writes a build's output to a file, and keeps its current step and last error for messages."""

    def __init__(self, tag: str) -> None:
        self.path, self._tag, self._started = cache_file(tag, ".log"), tag, now()
        self._step, self._error = "sending its files", ""
        self._printed: deque[str] = deque(maxlen=8)

    @property
    def seconds(self) -> float:
        return now() - self._started

    def status(self, seconds: float) -> str:
        return f"Building {self._tag}, {seconds:.0f} s: {one_line(self._step, 100)}"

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
        return BuildFailed(f"{message} It printed: {printed}" if printed else message, self.path)


def _pack_context(context: Context, dockerfile: str | None) -> IO[bytes]:
    """Pack a build's context for `recipe`. `dockerfile` is text that stands in for the context's own Dockerfile."""
    if not isinstance(context, Path):
        files = {**context} if dockerfile is None else {**context, "Dockerfile": dockerfile.encode()}
        return BytesIO(archives.pack(files, 0o755, modified=0))
    from docker.utils.build import create_archive

    try:
        extra = [] if dockerfile is None else [("Dockerfile", dockerfile)]
        return cast(IO[bytes], create_archive(str(context), context_files(context), extra_files=extra))
    except OSError as problem:
        raise InfraError(f"Cannot read the build context {context}: {problem}.", rerun=False) from None


def context_files(context: Path) -> list[str]:
    """The context's paths, except those that its .dockerignore excludes."""
    from docker.utils.build import exclude_paths

    ignore = context / ".dockerignore"
    lines = [line.strip() for line in read_text(ignore).splitlines()] if ignore.is_file() else []
    return sorted(exclude_paths(str(context), [line for line in lines if line and not line.startswith("#")]))


def recipe(order: Build) -> str:
    """A checksum of all that goes into a build. Dates and owners of files do not count."""
    inputs: list[object] = [order.parents, order.args, order.target]
    if "<<" in (order.dockerfile or ""):
        inputs.append("BuildKit")  # earlier releases built here-documents wrongly, so their images must not match
    checksum = hashlib.sha256(json.dumps(inputs, sort_keys=True).encode())
    with _pack_context(order.context, order.dockerfile) as packed, tarfile.open(fileobj=packed) as archive:
        for entry in archive:
            checksum.update(json.dumps([entry.name, entry.mode, entry.size, entry.linkname]).encode())
            if entry.isreg() and (content := archive.extractfile(entry)):
                for block in archives.blocks(content):
                    checksum.update(block)
    return checksum.hexdigest()
