"""Our images: the recipe that decides what each holds, and getting it from a registry, this engine or a build."""

import contextlib
import json
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar, cast

from pytest_agentbench.core.clock import Say
from pytest_agentbench.core.digests import digest, hash_folder
from pytest_agentbench.core.errors import FatalError, InfraError, SetupError
from pytest_agentbench.runtime.containers import Backend, BuildFailed, ownership
from pytest_agentbench.runtime.containers.images import (
    Context,
    ImageKept,
    ImageStore,
    RegistryDenied,
    image_lock,
    refuse_to_publish_secrets,
    secret_labels,
    slug,
)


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


# Supplying our images: from the team's registry, from this engine, or else by building them.

T = TypeVar("T")

GB = 10**9
_BUILT_ON = "agentbench.built-on"


class ImageCache:
    """An image is looked for at each use, since it may have been removed meanwhile."""

    def __init__(self, engine: Backend, registry: str | None, needed_gb: float, say: Say) -> None:
        self._engine, self._registry, self._say, self._needed_gb = engine, registry, say, needed_gb
        self._is_publishing = False  # so the registry's repository need not exist yet
        self._made: dict[str, Any] = {}
        self._published: dict[str, str | None] = {}  # by tag; a run keeps to the registry's first answer
        self._removed: set[str] = set()

    def once(self, name: str, make: Callable[[], T]) -> T:
        if name not in self._made:
            self._made[name] = make()
        return cast(T, self._made[name])

    @property
    def store(self) -> ImageStore:
        if not self._engine.image_store:
            raise SetupError(
                f"{self._engine.title} can neither share nor remove images. "
                "Leave out registry and remove_images, or use --bench-sandbox docker."
            )
        return self._engine.image_store

    @property
    def platform(self) -> str:
        return self._engine.image_store.platform if self._engine.image_store else ""

    def content(self, image: str) -> str:
        """What stands for an image from elsewhere in a recipe's `sources`. It is pulled if need be."""

        def look() -> str:
            digest = self._engine.pull(image)
            return self._engine.image_store.content(image) if self._engine.image_store else digest

        return self.once(f"content of {image}", look)

    def supply(self, recipe: ImageRecipe) -> str:
        """See to it that the engine has `recipe.tag`, and return the image's digest."""
        if failure := self._made.get(f"failure of {recipe.tag}"):  # it would take as long to fail again
            raise failure
        with image_lock(f"{recipe.tag} from any source", self._say):
            if published := self._pull(recipe):
                return published
            if not (self._engine.has_image(recipe.tag) or self._adopt(recipe)):
                self._build(recipe)
            return self._engine.digest(recipe.tag)

    def built_on(self, recipe: ImageRecipe) -> list[str]:
        """The digests that its parent and that one's parent had where it was built."""
        if recorded := self._labels(recipe.tag).get(_BUILT_ON):
            return list(json.loads(recorded))
        return self._supply_parents(recipe)

    def push(self, recipe: ImageRecipe) -> str:
        """Publish it, with those of its parents that are here, and return its digest. None is ever replaced."""
        self._is_publishing = True
        if found := self._look_up(recipe):
            return found
        refuse_to_publish_secrets(recipe.title, secret_labels(recipe.args))
        self.supply(recipe)
        for parent in recipe.lineage()[1:]:
            if self._engine.has_image(parent.tag):
                self.push(parent)
        if reason := self._mismatch(recipe, recipe.tag):
            raise InfraError(f"{recipe.tag} {reason}. Remove it, and push again.")
        return self.store.publish(recipe.tag, recipe.place_in(str(self._registry)))

    def remove(self, recipe: ImageRecipe) -> None:
        """If it is still in use, a later call tries again. One that is left over costs only room."""
        if recipe.tag in self._removed:
            return
        try:
            with contextlib.suppress(ImageKept), image_lock(f"{recipe.tag} from any source", self._say):
                if self.store.discard(recipe.tag):
                    self._say(f"Removed {recipe.tag}")
                self._removed.add(recipe.tag)
        except InfraError as problem:
            self._removed.add(recipe.tag)
            self._say(f"{problem} `agentbench images prune` tries again.")

    def check(self) -> str:
        store = self.store
        if not self._registry:
            return "removed after each task"
        try:
            store.published(f"{self._registry}:agentbench")
        except InfraError as problem:
            raise SetupError(f"{problem} To run without it, set registry=null.") from None
        return f"pulled from {self._registry}, which answers"

    def _look_up(self, recipe: ImageRecipe) -> str | None:
        with contextlib.suppress(RegistryDenied) if self._is_publishing else contextlib.nullcontext():
            return self.store.published(recipe.place_in(self._registry)) if self._registry else None
        return None

    def _pull(self, recipe: ImageRecipe) -> str | None:
        """The registry's image comes before one that was built here, so that a team runs the very same one."""
        if recipe.tag not in self._published:
            try:
                self._published[recipe.tag] = self._look_up(recipe)
            except InfraError as problem:
                if not self._engine.has_image(recipe.tag):
                    raise
                self._published[recipe.tag] = None
                self._say(f"Using this engine's {recipe.tag}. {problem}")
        if not (published := self._published[recipe.tag]):
            return None
        if not self._engine.has_image(published):
            self._check_disk(recipe)
            self._engine.pull(published)
        if reason := self._mismatch(recipe, published):
            self._published[recipe.tag] = None
            self._say(f"Not using {recipe.place_in(str(self._registry))}, which {reason}. Delete that tag.")
            return None
        if self._engine.has_image(recipe.tag) and self._identity(recipe.tag) != self._identity(published):
            with contextlib.suppress(ImageKept):  # without its name, nothing would ever remove it
                self.store.discard(recipe.tag)
        self.store.name(published, recipe.tag)
        return published

    def _mismatch(self, recipe: ImageRecipe, image: str) -> str | None:
        labels = self._labels(image)
        is_right = labels.get(ownership.INPUTS) == recipe.inputs and labels.get(ownership.IMAGE) == recipe.title
        return None if is_right else "was not built from this task's files"

    def _identity(self, image: str) -> object:
        return self.store.content(image), self._labels(image)

    def _labels(self, image: str) -> dict[str, str]:
        return dict(self._engine.image(image).config.get("Labels") or {})

    def _adopt(self, recipe: ImageRecipe) -> bool:
        """Name the same image in this scope, if another scope has it."""
        for other in self.store.own_images(recipe.inputs) if self._engine.image_store else ():
            if other.tag.startswith(recipe.title):
                with contextlib.suppress(InfraError):  # it has just been removed
                    self.store.name(other.tag, recipe.tag)
                    return True
        return False

    def _build(self, recipe: ImageRecipe) -> None:
        parent, built_on = recipe.parent, json.dumps(self._supply_parents(recipe))
        start = f"FROM {parent.tag if isinstance(parent, ImageRecipe) else parent}\n" if parent else ""
        labels = {ownership.IMAGE: recipe.title, ownership.INPUTS: recipe.inputs, _BUILT_ON: built_on}
        how: dict[str, Any] = {"args": recipe.args, "target": recipe.target, "timeout": recipe.timeout}
        self._check_disk(recipe)
        try:
            with recipe.context() as context:
                self._engine.build(recipe.tag, start + recipe.dockerfile, context, labels=labels, **how)
        except BuildFailed as problem:
            failure = self._made[f"failure of {recipe.tag}"] = without_a_base(problem) if recipe.is_base else problem
            raise failure from None

    def _supply_parents(self, recipe: ImageRecipe) -> list[str]:
        if isinstance(parent := recipe.parent, ImageRecipe):
            return [self.supply(parent), *self.built_on(parent)]
        return [self._engine.pull(parent)] if parent else []

    def _check_disk(self, recipe: ImageRecipe) -> None:
        """A full disk would fail other attempts too, in ways that could pass for the agent's fault."""
        free = self.store.free_bytes() if self._engine.image_store and self._needed_gb else None
        if free is not None and free < self._needed_gb * GB:
            raise FatalError(
                f"The engine's disk has {free / GB:.1f} GB free, and {recipe.title} may need {self._needed_gb:g}. "
                "Run `agentbench images prune`, set remove_images=true, or lower min_free_disk_gb."
            )


def without_a_base(problem: InfraError) -> FatalError:
    return FatalError(f"No task can run without the base image. Check the network, or set base_image. {problem}")
