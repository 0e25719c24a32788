"""Loading grounding datasets: checking records and screenshots, downloading, and reading OSWorld-G's layout.

That layout is read here because the practice tasks, which every grounding suite probes a model with, are in it.
"""

import functools
import hashlib
import shutil
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal, NamedTuple, TypeVar
from urllib.parse import quote

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from pytest_agentbench.benchmarks.base import AnyBenchmark
from pytest_agentbench.benchmarks.grounding.scoring import GroundingTask, ImageFile, Target
from pytest_agentbench.core import pictures
from pytest_agentbench.core.bundled import FIXTURES
from pytest_agentbench.core.digests import digest
from pytest_agentbench.core.errors import DataMissing, SetupError
from pytest_agentbench.core.files import MIB, read_bytes, read_json
from pytest_agentbench.core.pictures import Size
from pytest_agentbench.core.settings import first_problem
from pytest_agentbench.core.text import canonical, tidy_keys
from pytest_agentbench.runtime.download import Downloader, is_absent, staged

MAX_IMAGE_BYTES = 64 * MIB
RESTORE_ADVICE = "Restore it. If the harness downloaded the dataset, you can delete that folder to fetch it again."
PARALLEL_DOWNLOADS = 8

R = TypeVar("R", bound="Record")
T = TypeVar("T")
Coordinate = Annotated[float, Field(ge=-1e6, le=1e6)]


class Record(BaseModel):
    """An entry of a dataset's file. Unknown fields are ignored, and field names match in any case."""

    model_config = ConfigDict(defer_build=True, str_strip_whitespace=True, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _any_case(cls, given: Any) -> Any:
        return tidy_keys(given) if isinstance(given, dict) else given


def read_records(path: Path, kind: type[R], convert: Callable[[R, int], T]) -> Iterator[T]:
    """Read a JSON list. `convert` gets each record with its index, and raises ValueError if it makes no sense."""
    records = read_json(path)
    if not isinstance(records, list) or not records:
        raise SetupError(f"{path} must hold a JSON list of records. Correct or replace the file.")
    for index, given in enumerate(records):
        try:
            yield convert(kind.model_validate(given), index)
        except ValueError as problem:
            name = f" ({given['id']})" if isinstance(given, dict) and "id" in given else ""
            cause = first_problem(problem) if isinstance(problem, ValidationError) else str(problem)
            raise SetupError(f"{path}, record {index + 1}{name}: {cause.rstrip('.')}. Correct that record.") from None


def image_path(folder: Path, name: str) -> Path:
    """The path of a dataset's file. Raises ValueError if `name` leads out of the folder."""
    relative = PurePosixPath(name.strip().replace("\\", "/"))
    if relative.is_absolute() or ".." in relative.parts or not relative.name or "\0" in name:
        raise ValueError(f"the image path {name!r} must stay inside {folder.name}/")
    return folder / relative


def screenshot(path: Path) -> ImageFile:
    """Check a screenshot and find its upright size, from its header alone."""
    if not Path(path).exists():
        raise SetupError(f"The screenshot {path} is missing. {RESTORE_ADVICE}")
    try:
        with warnings.catch_warnings(action="ignore"):
            header = pictures.read_header(path, pictures.SCREENSHOT_FORMATS)
        return ImageFile(path, header.upright_size, header.media_type)
    except pictures.TooManyPixels:
        raise SetupError(f"The screenshot {path} has over {pictures.MAX_PIXELS:,} pixels. Use a smaller one.") from None
    except pictures.BadPicture:
        raise SetupError(f"The screenshot {path} is not a readable PNG or JPEG. {RESTORE_ADVICE}") from None


class ScreenshotFolder:
    """A folder of screenshots, each of which is checked only once."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._check = functools.cache(screenshot)

    def get(self, name: str, stated_size: Size | None = None) -> ImageFile:
        image = self._check(image_path(self._folder, name))
        if stated_size and stated_size != image.size:
            raise ValueError(f"its image size is {list(stated_size)}, but {name} is {image.size[0]}x{image.size[1]}")
        return image


def checksum(screenshots: Iterable[ImageFile]) -> str:
    """A SHA-256 of the files. Raises `SetupError` for a truncated file, since its header alone would look right."""
    total = hashlib.sha256()
    for image in dict.fromkeys(screenshots):
        data = read_bytes(image.path, MAX_IMAGE_BYTES)
        if data.rfind(b"IEND" if image.media_type == "image/png" else b"\xff\xd9") < 0:
            raise SetupError(f"The screenshot {image.path} is cut short. {RESTORE_ADVICE}")
        total.update(data)
    return total.hexdigest()


def annotations_digest(tasks: Sequence[GroundingTask]) -> str:
    """A checksum of the annotations' content, which stays the same if their file gets other line ends or indents."""
    return digest([[t.id, t.instruction, t.screenshot.path.name, t.target.kind, t.target.coordinates] for t in tasks])


def dataset_folder(
    bench: AnyBenchmark, download: Callable[[Path], None] | None, read: Callable[[Path], Iterable[GroundingTask]]
) -> Path:
    """The benchmark's folder under the data folder, filled by `download` if it is missing or empty.

    The folder appears only once the download is complete and `read` accepts it.
    """
    folder = bench.config.data / bench.name.replace("-", "_")
    if not is_absent(folder):
        return folder
    if bench.config.data.name == folder.name and not is_absent(bench.config.data):
        raise SetupError(f"--bench-data must be the folder that holds {folder.name}/. Give {bench.config.data.parent}.")
    if download is None:
        raise SetupError(f"{folder} is missing and downloading is off. Put the dataset there, or set --bench-data.")
    if bench.offline:
        raise DataMissing(f"{folder} is missing. Run `agentbench download {bench.name}`.")
    with staged(folder, bench.say) as stage:
        if stage:
            bench.say(f"Downloading {bench.name} to {folder}")
            download(stage)
            try:
                checksum(task.screenshot for task in read(stage))
            except SetupError as problem:
                shutil.rmtree(stage)
                raise SetupError(f"The download was not kept. {problem}") from None
    return folder


def fetch_all(downloader: Downloader, base_url: str, folder: Path, names: Iterable[str]) -> None:
    """Download the named files from `base_url` into `folder`, several at once."""
    try:
        paths = {name: image_path(folder, name) for name in names}
    except ValueError as problem:
        raise SetupError(f"The download was not kept: {problem}.") from None
    downloader.files += len(paths)
    pool = ThreadPoolExecutor(PARALLEL_DOWNLOADS)
    try:
        list(pool.map(lambda name: downloader.fetch(f"{base_url}/{quote(name)}", paths[name]), paths))
    except BaseException:
        downloader.abandon()
        raise
    finally:
        pool.shutdown(cancel_futures=True)


# OSWorld-G's layout: annotations, images, and two optional files that sort the tasks into categories.

PRACTICE = FIXTURES / "osworld_g"
FILES = {"original": "OSWorld-G.json", "refined": "OSWorld-G_refined.json"}
CLASSIFICATION, BUCKETS = "classification_result.json", "buckets.json"
REFUSAL, UNCLASSIFIED = "refusal", "unclassified"
# Used without those files. They reproduce the published category sizes, though a task or two may differ.
INFERRED_BUCKETS = {
    "text_matching": ["Label"],
    "element_recognition": ["Icon", "Image", "Button"],
    "layout_understanding": [
        *("Tab", "Banner/Notification", "Accordion/Collapsible Panel", "Pagination Control", "Toolbar", "Menu Bar"),
        *("Dropdown Menu", "List", "Grid", "Tree View", "Dialog/Modal", "Panel/Container", "Sidebar", "Drawer"),
    ],
    "fine_grained_manipulation": [
        *("Slider", "Stepper", "Divider", "Toggle/Switch", "Checkbox", "Radio Button", "Color Picker", "Date Picker"),
        *("Table", "Text Field/Input Box", "Search Bar", "Input Box", "Window Border"),
    ],
}
CATEGORIES = (*INFERRED_BUCKETS, REFUSAL, UNCLASSIFIED)

Index = dict[str, set[str]]  # the categories of each task ID, or of each GUI type


class OSWorldRecord(Record):
    """One task, as OSWorld-G's annotation files give it."""

    id: str = Field(min_length=1)
    image_path: str
    image_size: tuple[int, int]
    instruction: str
    box_type: Annotated[Literal["bbox", "polygon", "refusal"], BeforeValidator(lambda name: canonical(str(name)))]
    box_coordinates: list[Coordinate] = Field(max_length=20_000)
    gui_types: list[str] | None = None

    def target(self) -> Target:
        return Target(self.box_type, () if self.box_type == "refusal" else tuple(self.box_coordinates))


class Categories:
    """Finds a task's categories, by its ID or else by its GUI types. A task can be in several."""

    def __init__(self, classification: Path | None, buckets: Path | None) -> None:
        self.notes: list[str] = []
        self._by_id = self._read(classification, _by_id)
        by_type = self._read(buckets, _by_type)
        self.inferred = not self._by_id and not by_type
        self._by_type = _by_type(INFERRED_BUCKETS) if self.inferred else by_type

    def of(self, task_id: str, gui_types: Iterable[str], *, refusal: bool) -> tuple[str, ...]:
        by_type = {name for kind in gui_types for name in self._by_type.get(kind.strip().lower(), ())}
        names = (self._by_id.get(task_id) or by_type) | ({REFUSAL} if refusal else set())
        return tuple(sorted(names)) or (UNCLASSIFIED,)

    def _read(self, path: Path | None, index: Callable[[Any], Index]) -> Index:
        if path is None:
            return {}
        try:
            return index(read_json(path))
        except (SetupError, AttributeError, LookupError, TypeError):
            self.notes.append(f"{path.name} is not in the expected format and was ignored.")
            return {}


class Dataset(NamedTuple):
    """What was read from a folder in OSWorld-G's layout. `file` is the one that holds the annotations."""

    tasks: list[GroundingTask]
    categories: Categories
    file: Path


def read_dataset(folder: Path, variant: str) -> Dataset:
    if (file := _find(folder, FILES[variant])) is None:
        raise SetupError(f"{folder} has no {FILES[variant]}. Add it, or delete the folder to download the dataset.")
    categories = Categories(_find(folder, CLASSIFICATION), _find(folder, BUCKETS))
    beside = file.parent / "images"
    images = ScreenshotFolder(beside if beside.exists() else _find(folder, "images") or beside)

    def task(record: OSWorldRecord, _: int) -> GroundingTask:
        return GroundingTask(
            id=record.id,
            categories=categories.of(record.id, record.gui_types or (), refusal=record.box_type == "refusal"),
            cluster=record.image_path,
            instruction=record.instruction,
            target=record.target(),
            screenshot=images.get(record.image_path, record.image_size),
        )

    return Dataset(_stratified(list(read_records(file, OSWorldRecord, task))), categories, file)


def _find(folder: Path, name: str) -> Path | None:
    return next((path for path in (folder / name, folder / "benchmark" / name) if path.exists()), None)


def _stratified(tasks: list[GroundingTask]) -> list[GroundingTask]:
    """Set each task's stratum for the bootstrap, by whether any task on its screenshot is a refusal.

    Categories would not do, since they overlap, nor box types, since they split the tasks of one screenshot.
    """
    with_refusal = {task.cluster for task in tasks if task.target.kind == "refusal"}
    return [replace(task, stratum="with refusal" if task.cluster in with_refusal else "without") for task in tasks]


def _by_id(document: Any) -> Index:
    classified = tidy_keys(document)["classified"]
    return _inverted({name: [entry["id"].strip() for entry in entries] for name, entries in classified.items()})


def _by_type(document: Any) -> Index:
    if not all(isinstance(kinds, list) for kinds in document.values()):
        raise TypeError
    return _inverted({name: [kind.strip().lower() for kind in kinds] for name, kinds in document.items()})


def _inverted(members: dict[str, list[str]]) -> Index:
    index = defaultdict(set)
    for name, keys in members.items():
        for key in keys:
            index[key].add(canonical(name).replace(" ", "_"))
    return index
