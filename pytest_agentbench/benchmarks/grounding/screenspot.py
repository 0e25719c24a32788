"""ScreenSpot-v2 and ScreenSpot-Pro. A `bbox` ends with its width and height in v2, and with its far corner in Pro."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, ClassVar

from pydantic import AfterValidator, Field

from pytest_agentbench.benchmarks.grounding.benchmark import Grounding, GroundingSettings
from pytest_agentbench.benchmarks.grounding.datasets import (
    Coordinate,
    Record,
    ScreenshotFolder,
    dataset_folder,
    fetch_all,
    read_records,
)
from pytest_agentbench.benchmarks.grounding.scoring import GroundingTask, Target
from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.http import check_url
from pytest_agentbench.core.settings import OPERATIONAL
from pytest_agentbench.core.text import canonical
from pytest_agentbench.runtime.download import Downloader, unzip

HUB = "https://huggingface.co/datasets"
V2_PLATFORMS = ("mobile", "desktop", "web")
PRO_APPLICATIONS = (
    *("android_studio_macos", "autocad_windows", "blender_windows", "davinci_macos", "eviews_windows", "excel_macos"),
    *("fruitloops_windows", "illustrator_windows", "inventor_windows", "linux_common_linux", "macos_common_macos"),
    *("matlab_macos", "origin_windows", "photoshop_windows", "powerpoint_windows", "premiere_windows"),
    *("pycharm_macos", "quartus_windows", "solidworks_windows", "stata_windows", "unreal_engine_windows"),
    *("vivado_windows", "vmware_macos", "vscode_macos", "windows_common_windows", "word_macos"),
)


class ScreenSpotSettings(GroundingSettings):
    """Parameters of ScreenSpot."""

    dataset_url: Annotated[str | None, AfterValidator(lambda url: url and check_url(url)), OPERATIONAL] = None
    """A mirror of the pinned files; `""` turns downloading off."""


class Annotation(Record):
    """The fields that a task has in both datasets."""

    img_filename: str
    instruction: str
    bbox: tuple[Coordinate, Coordinate, Coordinate, Coordinate]


class V2Annotation(Annotation):
    """One task, as ScreenSpot-v2's files give it."""

    data_type: str


class ProAnnotation(Annotation):
    """One task, as ScreenSpot-Pro's files give it."""

    id: str = Field(min_length=1)
    img_size: tuple[int, int]
    ui_type: str
    group: str
    application: str = ""


class ScreenSpot(Grounding[ScreenSpotSettings]):
    """Loads either dataset. A subclass says how to download and read its files."""

    settings_class = ScreenSpotSettings
    shown = ("agent_profile",)
    upstream: ClassVar[str]
    published_size: ClassVar[int]

    def load(self) -> Sequence[GroundingTask]:
        base = (self.upstream if self.settings.dataset_url is None else self.settings.dataset_url).rstrip("/")
        tasks = list(self.read(dataset_folder(self, partial(self.download, base) if base else None, self.read)))
        if len(tasks) != self.published_size:
            self.notes.append(f"This copy has {len(tasks)} tasks, and the published dataset has {self.published_size}.")
        return tasks

    @abstractmethod
    def read(self, folder: Path) -> Iterator[GroundingTask]: ...

    @abstractmethod
    def download(self, base: str, stage: Path) -> None: ...


class ScreenSpotV2(ScreenSpot):
    """Instructions on screenshots of phones, desktops and web pages."""

    name = "screenspot-v2"
    upstream = f"{HUB}/OS-Copilot/ScreenSpot-v2/resolve/5efbb1f1b5463a575f2eb7bc30fe29e49c15f93c"
    published_size = 1272

    def read(self, folder: Path) -> Iterator[GroundingTask]:
        images = ScreenshotFolder(folder / "screenspotv2_image")

        def task(platform: str, record: V2Annotation, index: int) -> GroundingTask:
            return GroundingTask(
                id=f"{platform}_{index}",
                categories=_categories(platform, record.data_type),
                cluster=record.img_filename,
                stratum=platform,
                instruction=record.instruction,
                target=Target.box(*record.bbox),
                screenshot=images.get(record.img_filename),
            )

        for platform in V2_PLATFORMS:
            yield from read_records(folder / f"screenspot_{platform}_v2.json", V2Annotation, partial(task, platform))

    def download(self, base: str, stage: Path) -> None:
        archive = "screenspotv2_image.zip"
        with Downloader(base, self.say, files=0) as downloader:
            fetch_all(downloader, base, stage, [*(f"screenspot_{name}_v2.json" for name in V2_PLATFORMS), archive])
        unzip(stage / archive, stage, f"{base}/{archive}")


class ScreenSpotPro(ScreenSpot):
    """Instructions on high-resolution screenshots of professional applications."""

    name = "screenspot-pro"
    upstream = f"{HUB}/likaixin/ScreenSpot-Pro/resolve/210e78d3844251110bff86c95835ebd37a6930fa"
    published_size = 1581

    def read(self, folder: Path) -> Iterator[GroundingTask]:
        images = ScreenshotFolder(folder / "images")

        def task(record: ProAnnotation, _: int) -> GroundingTask:
            return GroundingTask(
                id=record.id,
                categories=(*_categories(record.group, record.ui_type), *_application(record)),
                cluster=record.img_filename,
                stratum=canonical(record.group),
                instruction=record.instruction,
                target=Target.from_corners(*record.bbox),
                screenshot=images.get(record.img_filename, record.img_size),
            )

        if not (files := sorted(folder.glob("annotations/[!.]*.json"))):
            raise SetupError(f"{folder} has no annotations/*.json. Add them, or delete the folder to download them.")
        for file in files:
            yield from read_records(file, ProAnnotation, task)

    def download(self, base: str, stage: Path) -> None:
        files = [f"annotations/{name}.json" for name in PRO_APPLICATIONS]
        with Downloader(base, self.say, files=0) as downloader:
            fetch_all(downloader, base, stage, files)
            images = (name for f in files for name in read_records(stage / f, Annotation, lambda r, _: r.img_filename))
            fetch_all(downloader, f"{base}/images", stage / "images", images)


def _categories(group: str, kind: str) -> tuple[str, ...]:
    return canonical(group), canonical(kind), canonical(f"{group}_{kind}")


def _application(record: ProAnnotation) -> list[str]:
    """The category of the record's application, if any. The prefix `app_` keeps it apart from the groups' names."""
    return ["_".join(["app", *canonical(record.application).split()])] if record.application else []
