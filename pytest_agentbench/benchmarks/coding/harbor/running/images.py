"""The images of a task's services, pulled or built."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

from pytest_agentbench.benchmarks.coding.harbor.running.transfer import withholding
from pytest_agentbench.benchmarks.coding.harbor.tasks.compose import Build
from pytest_agentbench.benchmarks.coding.harbor.tasks.recipe import Layout
from pytest_agentbench.benchmarks.coding.trials.image_recipes import ImageRecipe, context_checksum
from pytest_agentbench.core.digests import digest
from pytest_agentbench.core.files import read_text

if TYPE_CHECKING:
    from pytest_agentbench.benchmarks.coding.base import AnyCodingBenchmark

_FIRST_LAYER = re.compile(r"^\s*(RUN|COPY|ADD)\s(.*\\\s*\n)*.*", re.IGNORECASE | re.MULTILINE)


def images_of(bench: "AnyCodingBenchmark", task: str, answer_key: Collection[Path], layout: Layout) -> dict[str, str]:
    """Pull or build the image of each service, and return their names by service."""
    images = {}
    for name, service in layout.services.items():
        if service.build:
            bench.images.supply(recipe := _recipe(bench, task, answer_key, service.build, layout))
            images[name] = recipe.tag
        elif service.image:
            bench.engine.pull(service.image)
            images[name] = service.image
    return images


def recipes_of(
    bench: "AnyCodingBenchmark", task: str, answer_key: Collection[Path], layouts: list[Layout]
) -> list[ImageRecipe]:
    builds = ((one.build, layout) for layout in layouts for one in layout.services.values())
    recipes = (_recipe(bench, task, answer_key, build, layout) for build, layout in builds if build)
    return list({recipe.tag: recipe for recipe in recipes}.values())


def first_layer(folder: Path) -> str | None:
    """The Dockerfile up to its first layer, if that is a command, which other tasks' images may start with too."""
    file = folder / "Dockerfile"
    text = file.read_text("utf-8-sig", "replace") if file.is_file() else ""
    found = _FIRST_LAYER.search(text := re.sub(r"(?m)^\s*#.*\n", "", text))
    if not found or found[1].upper() != "RUN":
        return None
    return " ".join((text if "<<" in found[0] else text[: found.end()]).split())  # a here-document goes on


def _recipe(
    bench: "AnyCodingBenchmark", task: str, answer_key: Collection[Path], build: Build, layout: Layout
) -> ImageRecipe:
    def make() -> ImageRecipe:
        dockerfile, folder = read_text(Path(build.dockerfile)), Path(build.context)
        base = bench.settings.base_image if "BASE_IMAGE" in dockerfile else None
        files = context_checksum(folder, without={path.resolve() for path in answer_key})
        return ImageRecipe(
            f"harbor-{task}",
            dockerfile,
            bench.images.platform,
            sources=[files, base and bench.images.content(base)],
            context=lambda: withholding(folder, answer_key),
            args={name: value or "" for name, value in build.args.items()} | ({"BASE_IMAGE": base} if base else {}),
            target=build.target,
            timeout=layout.config.build_timeout_sec,
        )

    return bench.images.once(digest([task, build.model_dump(), sorted(map(str, answer_key))]), make)
