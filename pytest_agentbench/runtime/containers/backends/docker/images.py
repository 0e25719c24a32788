"""Pulling images through the engine, and telling whether one must be built again."""

import hashlib
import json
import tarfile
from collections.abc import Mapping
from io import BytesIO
from pathlib import Path
from typing import IO, Any, cast

from pytest_agentbench.core.errors import InfraError
from pytest_agentbench.core.files import read_text
from pytest_agentbench.core.text import one_line
from pytest_agentbench.runtime.containers import archives
from pytest_agentbench.runtime.containers.backends.docker.errors import docker_errors_explained
from pytest_agentbench.runtime.containers.images import Context, Say, reminding

RECIPE = "agentbench.recipe"


def pull(api: Any, image: str, say: Say) -> None:
    layers: dict[str, tuple[int, int]] = {}

    def status() -> str:
        sizes = list(layers.values())
        done, total = sum(size[0] for size in sizes), sum(size[1] for size in sizes)
        return f"Pulling {image}: {done / 1e6:,.0f} of {total / 1e6:,.0f} MB" + (", unpacking" * (0 < total == done))

    say(f"Pulling {image}")
    with reminding(say, status), docker_errors_explained(f"pull {image}"):
        for event in api.pull(image, stream=True, decode=True):
            if "error" in event or "errorDetail" in event:
                raise InfraError(f"Docker could not pull {image}: {one_line(_error(event))}")
            layer, detail = event.get("id", ""), event.get("progressDetail") or {}
            if event.get("status") == "Downloading":
                layers[layer] = (detail.get("current", 0), detail.get("total", 0))
            elif event.get("status") == "Download complete" and layer in layers:
                layers[layer] = (layers[layer][1], layers[layer][1])
    say(f"Pulled {image}")


def _error(event: Mapping[str, Any]) -> str:
    return str(event.get("errorDetail", {}).get("message") or event.get("error") or "")


def pack_context(context: Context, dockerfile: str | None) -> IO[bytes]:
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
    """The paths that its .dockerignore leaves in."""
    from docker.utils.build import exclude_paths

    ignore = context / ".dockerignore"
    lines = [line.strip() for line in read_text(ignore).splitlines()] if ignore.is_file() else []
    return sorted(exclude_paths(str(context), [line for line in lines if line and not line.startswith("#")]))


def recipe(packed: IO[bytes], *inputs: object) -> str:
    """A checksum of all that goes into a build. Dates and owners of files do not count."""
    checksum = hashlib.sha256(json.dumps(inputs, sort_keys=True).encode())
    with tarfile.open(fileobj=packed) as archive:
        for entry in archive:
            checksum.update(json.dumps([entry.name, entry.mode, entry.size, entry.linkname]).encode())
            if entry.isreg() and (content := archive.extractfile(entry)):
                for block in archives.blocks(content):
                    checksum.update(block)
    return checksum.hexdigest()
