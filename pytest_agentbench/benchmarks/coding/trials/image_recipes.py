"""`ImageRecipe`: all that decides what one of our images holds, and the checksum by which it is found anywhere."""

import contextlib
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from pytest_agentbench.core.digests import digest, hash_folder
from pytest_agentbench.core.errors import InfraError
from pytest_agentbench.runtime.containers import ownership
from pytest_agentbench.runtime.containers.images import Context, slug


@dataclass(frozen=True, eq=False)
class ImageRecipe:
    name: str
    dockerfile: str  # if it has a parent, without the FROM line
    platform: str
    sources: object = None  # stands for the files of `context` and any image from elsewhere; the same on all machines
    context: Callable[[], AbstractContextManager[Context]] = lambda: contextlib.nullcontext({})
    parent: "ImageRecipe | str | None" = None  # one of ours, or the name of an image from elsewhere
    args: Mapping[str, str] = field(default_factory=dict, repr=False)
    target: str | None = None
    timeout: float | None = None
    is_base: bool = False  # every task is built on it

    @cached_property
    def inputs(self) -> str:
        parent = self.parent.inputs if isinstance(self.parent, ImageRecipe) else None
        return digest([self.platform, parent, self.dockerfile, self.sources, sorted(self.args.items()), self.target])

    @property
    def title(self) -> str:
        """Its name outside any scope."""
        return f"agentbench-{slug(self.name)}:{self.inputs[:16]}"

    @property
    def tag(self) -> str:
        return ownership.scoped(self.title)

    def place_in(self, registry: str) -> str:
        """All images go in one repository, so that there is one to create and to keep private."""
        return f"{registry}:{slug(self.name)}-{self.inputs[:32]}"

    def lineage(self) -> list["ImageRecipe"]:
        """Itself, and then those of ours that it is built on."""
        return [self, *(self.parent.lineage() if isinstance(self.parent, ImageRecipe) else ())]


def context_checksum(folder: Path, without: Collection[Path] = ()) -> str:
    """Dates, owners and the permissions that a umask takes away differ between checkouts, and do not count."""

    def entries() -> Iterator[tuple[str, int, str]]:
        for name, checksum in hash_folder(folder, lambda path: path.is_symlink() or path in without).items():
            if (path := folder / name).is_symlink():
                yield name, 0, str(path.readlink())
            elif path not in without:
                yield name, path.stat().st_mode & 0o170755, checksum

    try:
        return digest(list(entries()))
    except OSError as problem:
        raise InfraError(f"Cannot read the build context {folder}: {problem}.", rerun=False) from None
