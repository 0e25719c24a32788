"""OSWorld-G: 564 instructions on screenshots of desktop applications, some of which must be refused."""

import hashlib
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator

from pytest_agentbench.benchmarks.grounding.benchmark import Grounding, GroundingSettings
from pytest_agentbench.benchmarks.grounding.datasets import (
    BUCKETS,
    CATEGORIES,
    CLASSIFICATION,
    FILES,
    PRACTICE,
    OSWorldRecord,
    annotations_digest,
    dataset_folder,
    fetch_all,
    read_dataset,
    read_records,
)
from pytest_agentbench.benchmarks.grounding.scoring import GroundingTask
from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.http import check_url
from pytest_agentbench.core.secrets import public_url
from pytest_agentbench.core.settings import DEFINING, OPERATIONAL
from pytest_agentbench.core.text import some
from pytest_agentbench.runtime.download import Downloader, unzip

COMMIT = "daa6bd8e0e629f0917ad2984df930bf0bd967540"
UPSTREAM = f"https://raw.githubusercontent.com/xlang-ai/OSWorld-G/{COMMIT}/benchmark"
FILE_SHA256 = {
    "original": "8d8f210461a16702b99410658b605708f963b70aa5fc03fca897b4bafd9e3962",
    "refined": "72f7877651dddd9287bbfe613bd41799629cadaa1c0c5bd0d7d4c10a6fd6d94b",
}
# `annotations_digest` of those two files.
CONTENT_SHA256 = {
    "original": "1f85dcfbd62986c26525ce82711f9e2ac7625506f1bcbc64933210582517b67d",
    "refined": "62ec0e962afa481eba0f1002ee690903a32831ace59ab133b8b646e4668a8fed",
}


class OSWorldGSettings(GroundingSettings):
    """Parameters of OSWorld-G."""

    instruction_variant: Annotated[Literal["original", "refined"], DEFINING] = "original"
    """`original`, or `refined`, which is easier; every report names it."""
    dataset_url: Annotated[str, AfterValidator(check_url), OPERATIONAL] = UPSTREAM
    """Where the pinned files are downloaded from, such as a mirror."""
    dataset_zip_url: Annotated[str | None, AfterValidator(lambda url: url and check_url(url)), OPERATIONAL] = None
    """An archive to download in place of those files; `""` turns downloading off."""
    dataset_zip_sha256: Annotated[str | None, OPERATIONAL] = None
    """The checksum which that archive must have."""


class OSWorldG(Grounding[OSWorldGSettings]):
    """Loads OSWorld-G's tasks, after downloading its pinned files or an archive if need be."""

    name = "osworld-g"
    settings_class = OSWorldGSettings
    has_practice = True
    shown = ("instruction_variant", *Grounding.shown)

    def load(self) -> Sequence[GroundingTask]:
        variant = self.settings.instruction_variant
        tasks, categories, file = read_dataset(PRACTICE if self.demo else self._folder(), variant)
        self.environment["annotation_file_sha256"] = hashlib.sha256(file.read_bytes()).hexdigest()
        self.notes += categories.notes
        if not self.demo and annotations_digest(tasks) != CONTENT_SHA256[variant]:
            self.notes.append("These are not the published annotations, so the score is not an OSWorld-G score.")
        if not self.demo and categories.inferred:
            self.notes.append(f"The categories are inferred from GUI types: there is no {CLASSIFICATION} or {BUCKETS}.")
        if empty := [task.id for task in tasks if not task.instruction]:
            self.notes.append(f"An empty instruction is asked and counted like any other: {some(empty)}.")
        return tasks

    def category_names(self) -> set[str]:
        return {*CATEGORIES, *super().category_names()}

    def _folder(self) -> Path:
        archive, variant = self.settings.dataset_zip_url, self.settings.instruction_variant
        download = self._download_archive if archive else self._download_files
        return dataset_folder(self, None if archive == "" else download, lambda path: read_dataset(path, variant).tasks)

    def _download_files(self, stage: Path) -> None:
        base = self.settings.dataset_url.rstrip("/")
        with Downloader(base, self.say, files=4) as downloader:
            for variant, name in FILES.items():
                downloader.fetch(f"{base}/{name}", stage / name, sha256=FILE_SHA256[variant])
            for name in (CLASSIFICATION, BUCKETS):
                downloader.fetch(f"{base}/{name}", stage / name, optional=True)
            images = read_records(stage / FILES["original"], OSWorldRecord, lambda one, _: one.image_path)
            fetch_all(downloader, f"{base}/images", stage / "images", images)

    def _download_archive(self, stage: Path) -> None:
        url, name = self.settings.dataset_zip_url or "", FILES[self.settings.instruction_variant]
        shutil.rmtree(stage)  # what an earlier download left may come from another source
        with Downloader(url, self.say) as downloader:
            downloader.fetch(url, stage / "dataset.zip", sha256=self.settings.dataset_zip_sha256)
        unzip(stage / "dataset.zip", unpacked := stage / ".unpacked", public_url(url))
        if (file := min(unpacked.rglob(name), key=lambda path: len(path.parts), default=None)) is None:
            raise SetupError(f"{public_url(url)} has no {name}. Check dataset_zip_url.")
        top = file.parent.parent if file.parent.name == "benchmark" else file.parent
        for path in list(top.iterdir()):
            path.rename(stage / path.name)
        shutil.rmtree(unpacked)
