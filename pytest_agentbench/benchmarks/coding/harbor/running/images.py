"""The images of a task's services: pulled, or built once for each process."""

from pathlib import Path

from pytest_agentbench.benchmarks.base import digest
from pytest_agentbench.benchmarks.coding.harbor.tasks.compose import Build
from pytest_agentbench.benchmarks.coding.harbor.tasks.recipe import Layout
from pytest_agentbench.files import read_text
from pytest_agentbench.runtime.containers import BuildFailed, Engine
from pytest_agentbench.runtime.containers.images import slug


class Images:
    def __init__(self, engine: Engine, base_image: str | None) -> None:
        self._engine, self._base_image = engine, base_image
        self._built: dict[str, BuildFailed | None] = {}

    def of(self, task: str, layout: Layout) -> dict[str, str]:
        """The image of each service, which the engine now has."""
        images = {}
        for name, service in layout.services.items():
            if service.build:
                images[name] = self._build(task, service.build, layout.config.build_timeout_sec)
            elif service.image:
                self._engine.pull(service.image)
                images[name] = service.image
        return images

    def _build(self, task: str, build: Build, timeout: float) -> str:
        dockerfile = read_text(Path(build.dockerfile))
        args = {name: value or "" for name, value in build.args.items()}
        parents = [self._base_image] if self._base_image and "BASE_IMAGE" in dockerfile else []
        args |= {"BASE_IMAGE": parents[0]} if parents else {}
        tag = f"agentbench-harbor-{slug(task)}:{digest([build.context, build.dockerfile, build.target, args])[:12]}"
        if tag not in self._built:
            try:
                context = Path(build.context)
                self._engine.build(
                    tag, dockerfile, context, parents=parents, args=args, target=build.target, timeout=timeout
                )
                self._built[tag] = None
            except BuildFailed as problem:  # it would fail as slowly for every other attempt
                self._built[tag] = problem
        if failure := self._built[tag]:
            raise failure
        return tag
