"""Reading a folder in OSWorld-G's layout: its annotations, and the files that sort them into categories."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BeforeValidator, Field

from pytest_agentbench.benchmarks.grounding.geometry import Target
from pytest_agentbench.benchmarks.grounding.screenshots import ScreenshotFolder
from pytest_agentbench.benchmarks.grounding.tasks import Coordinate, GroundingTask, Record, read_records
from pytest_agentbench.core.bundled import FIXTURES
from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.files import read_json
from pytest_agentbench.core.text import canonical

PRACTICE = FIXTURES / "osworld_g"
FILES = {"original": "OSWorld-G.json", "refined": "OSWorld-G_refined.json"}
CLASSIFICATION, BUCKETS = "classification_result.json", "buckets.json"
REFUSAL, UNCLASSIFIED = "refusal", "unclassified"
# These reproduce the published sizes, though a task or two may differ from the authors' own file.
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

Index = dict[str, set[str]]


class Annotation(Record):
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
    """Finds a task's categories, which overlap. They never change a target."""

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
    tasks: list[GroundingTask]
    categories: Categories
    file: Path


def read_dataset(folder: Path, variant: str) -> Dataset:
    if (file := _find(folder, FILES[variant])) is None:
        raise SetupError(f"{folder} has no {FILES[variant]}. Add it, or delete the folder to download the dataset.")
    categories = Categories(_find(folder, CLASSIFICATION), _find(folder, BUCKETS))
    beside = file.parent / "images"
    images = ScreenshotFolder(beside if beside.exists() else _find(folder, "images") or beside)

    def task(record: Annotation, _: int) -> GroundingTask:
        return GroundingTask(
            id=record.id,
            categories=categories.of(record.id, record.gui_types or (), refusal=record.box_type == "refusal"),
            cluster=record.image_path,
            instruction=record.instruction,
            target=record.target(),
            screenshot=images.get(record.image_path, record.image_size),
        )

    return Dataset(_stratified(list(read_records(file, Annotation, task))), categories, file)


def _find(folder: Path, name: str) -> Path | None:
    return next((path for path in (folder / name, folder / "benchmark" / name) if path.exists()), None)


def _stratified(tasks: list[GroundingTask]) -> list[GroundingTask]:
    """Stratify by whether a screenshot has a refusal, since categories overlap and box types split screenshots."""
    with_refusal = {task.cluster for task in tasks if task.target.kind == "refusal"}
    return [replace(task, stratum="with refusal" if task.cluster in with_refusal else "without") for task in tasks]


def _by_id(document: Any) -> Index:
    classified = {canonical(key): value for key, value in document.items()}["classified"]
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
