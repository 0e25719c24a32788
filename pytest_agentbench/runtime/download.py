"""Downloads that are checked, bounded, and appear whole or not at all."""

import contextlib
import hashlib
import os
import threading
import zipfile
import zlib
from collections.abc import Iterator
from math import ceil
from pathlib import Path
from urllib.parse import urlsplit

import httpx

from pytest_agentbench.core.clock import Say, Wait, now, sleep
from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.files import MIB
from pytest_agentbench.core.http import http_client, is_loopback, wait_asked_for
from pytest_agentbench.core.secrets import public_url, remember
from pytest_agentbench.runtime.timers import file_lock

MAX_DOWNLOAD_BYTES = 8192 * MIB
MAX_UNPACKED_BYTES = 16384 * MIB
MAX_ARCHIVE_FILES = 100_000
TRIES = 3
PATIENCE_SECONDS = 1800.0  # for a site that throttles
HUGGING_FACE = "https://huggingface.co"
PROGRESS_SECONDS = 3.0


class Unobtainable(SetupError):
    """Asking again will not help: the file is refused, gone or too large, or its address is not HTTPS."""


def is_absent(folder: Path) -> bool:
    return not folder.exists() or (folder.is_dir() and not any(folder.iterdir()))


@contextlib.contextmanager
def staged(target: Path, say: Say) -> Iterator[Path | None]:
    """Yields a folder that becomes `target` if the block succeeds, or None if another process made it meanwhile.

    The folder survives a failure, so the next try need not fetch the same files again.
    """
    stage = target.with_name(f".{target.name}.partial")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with file_lock(target.with_name(f".{target.name}.lock"), f"download {target}", say):
            if is_absent(target):
                stage.mkdir(exist_ok=True)
                yield stage
                stage.replace(target)
            else:
                yield None
    except OSError as problem:
        raise SetupError(f"Cannot write to {target}: {problem.strerror}. Choose another --bench-data.") from None


class Downloader:
    """Fetches files from one site over shared connections, saying now and then how far it is."""

    def __init__(self, site: str, say: Say, files: int = 1, limit: int = MAX_DOWNLOAD_BYTES) -> None:
        self.files = files
        self._limit = limit  # bytes a file
        self._say = say
        hooks = {"request": [_require_tls, _add_token]}
        self._client = http_client(site, follow_redirects=True, timeout=60, event_hooks=hooks)
        self._limited_until = 0.0  # when the site's rate limit ends, for all threads
        self._waiting, self._is_abandoned = threading.Lock(), False
        self._done = self._bytes = 0
        self._next_progress = now() + PROGRESS_SECONDS

    def __enter__(self) -> "Downloader":
        return self

    def __exit__(self, *_: object) -> None:
        self.abandon()
        self._client.close()

    def abandon(self) -> None:
        """Make other threads give up, even if they are waiting for a rate limit."""
        self._is_abandoned = True

    def fetch(self, url: str, path: Path, *, sha256: str | None = None, optional: bool = False) -> None:
        """Download `url` to `path`, unless that exists. An `optional` file may be missing from the site."""
        for tries in range(1, TRIES + 1):
            try:
                if not path.exists():
                    self._stream_within_rate_limit(url, path, sha256)
                break
            except httpx.HTTPError as problem:
                status = problem.response.status_code if isinstance(problem, httpx.HTTPStatusError) else None
                if optional and status == 404:
                    break
                is_permanent = status is not None and status < 500 and status != 408
                if is_permanent or tries == TRIES:
                    cause = f"HTTP {status}" if status else str(problem) or type(problem).__name__
                    raise (Unobtainable if is_permanent else SetupError)(
                        f"Cannot download {public_url(url)}: {cause}. "
                        "Check the address and the network, or point --bench-data at a copy."
                    ) from None
                sleep(0.5 * tries)
        self._done += 1

    def _stream_within_rate_limit(self, url: str, path: Path, sha256: str | None) -> None:
        deadline, backoff = now() + PATIENCE_SECONDS, 0.5
        host, advice = str(urlsplit(url).hostname), ""
        if _is_hub(httpx.URL(url)) and not os.getenv("HF_TOKEN"):
            advice = " Setting HF_TOKEN raises the limit."
        while True:
            self._wait_for_rate_limit(host, f"HTTP 429: it limits downloads.{advice}".rstrip("."))
            try:
                return self._stream(url, path, sha256)
            except httpx.HTTPStatusError as problem:
                if problem.response.status_code != 429:
                    raise
                pause, backoff = max(wait_asked_for(problem.response.headers) or 0, backoff), min(2 * backoff, 60)
            if now() + pause > deadline:
                raise SetupError(f"{host} still limits downloads (HTTP 429). Run this again later to go on.{advice}")
            self._limited_until = max(self._limited_until, now() + pause)

    def _wait_for_rate_limit(self, host: str, cause: str) -> None:
        # The lock lets only one of the threads announce the wait.
        with Wait(host, self._say, limit=ceil(self._limited_until - now()), quiet=0) as wait, self._waiting:
            while now() < self._limited_until and not self._is_abandoned:
                wait.sleep(0.1, cause)
        if self._is_abandoned:
            raise SetupError("The download was abandoned.")

    def _stream(self, url: str, path: Path, sha256: str | None) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft, digest = path.with_name(f"{path.name}.part"), hashlib.sha256()
        with self._client.stream("GET", url) as response, contextlib.ExitStack() as stack:
            response.raise_for_status()
            stack.callback(draft.unlink, missing_ok=True)
            with draft.open("wb") as file:
                for chunk in response.iter_bytes():
                    file.write(chunk)
                    digest.update(chunk)
                    self._advance(len(chunk))
                    if file.tell() > self._limit:
                        raise Unobtainable(f"{public_url(url)} is over {self._limit // MIB} MiB. Check the address.")
            if sha256 and digest.hexdigest() != sha256.lower():
                raise SetupError(
                    f"{public_url(url)} has SHA-256 {digest.hexdigest()}, not {sha256}. "
                    "It was not kept. Try again, or point --bench-data at a good copy."
                )
            draft.replace(path)

    def _advance(self, size: int) -> None:
        self._bytes += size
        if now() >= self._next_progress:
            self._next_progress = now() + PROGRESS_SECONDS
            self._say(f"Downloaded {self._done} of {self.files} files, {self._bytes / MIB:.0f} MiB")


def _is_hub(url: httpx.URL) -> bool:
    """Whether `url` is at Hugging Face, or at the mirror that HF_ENDPOINT names for Hugging Face's own tools."""
    hubs = map(httpx.URL, filter(None, (HUGGING_FACE, os.environ.get("HF_ENDPOINT", "").strip())))
    return any((url.scheme, url.netloc) == (hub.scheme, hub.netloc) for hub in hubs)


def _add_token(request: httpx.Request) -> None:
    """Add HF_TOKEN to a request to the hub. This runs for each request, so a redirect elsewhere goes without it."""
    if (token := os.environ.get("HF_TOKEN", "").strip()) and _is_hub(request.url):
        remember(token)
        request.headers["authorization"] = f"Bearer {token}"


def _require_tls(request: httpx.Request) -> None:
    url = str(request.url)
    if urlsplit(url).scheme != "https" and not is_loopback(url):
        raise Unobtainable(
            f"{public_url(url)} is not HTTPS. Use an HTTPS address, or unpack it in --bench-data yourself."
        )


def unzip(archive: Path, target: Path, origin: str) -> None:
    """Unpack and delete `archive`. `zipfile` keeps every name inside `target`, and makes no links."""
    try:
        with zipfile.ZipFile(archive) as contents:
            members = contents.infolist()
            if len(members) > MAX_ARCHIVE_FILES or sum(member.file_size for member in members) > MAX_UNPACKED_BYTES:
                raise SetupError(
                    f"{origin} unpacks to more than {MAX_ARCHIVE_FILES:,} files or {MAX_UNPACKED_BYTES // MIB} MiB. "
                    "Check the address."
                )
            contents.extractall(target)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as problem:
        raise SetupError(f"{origin} is not a readable zip archive: {problem}. Check the address.") from None
    finally:
        archive.unlink()
