"""OSWorld-G's categories, which overlap. They never change a target."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from pytest_agentbench.errors import SetupError
from pytest_agentbench.files import read_json
from pytest_agentbench.text import canonical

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
NAMES = (*INFERRED_BUCKETS, REFUSAL, UNCLASSIFIED)

Index = dict[str, set[str]]


class Categories:
    def __init__(self, classification: Path | None, buckets: Path | None) -> None:
        self.notes: list[str] = []
        self._by_id = self._read(classification, _by_id) or {}
        by_type = self._read(buckets, _by_type)
        self.inferred = not self._by_id and not by_type
        self._by_type = by_type or (_by_type(INFERRED_BUCKETS) if self.inferred else {})

    def of(self, task_id: str, gui_types: Iterable[str], *, refusal: bool) -> tuple[str, ...]:
        by_type = {name for kind in gui_types for name in self._by_type.get(kind.strip().lower(), ())}
        names = (self._by_id.get(task_id) or by_type) | ({REFUSAL} if refusal else set())
        return tuple(sorted(names)) or (UNCLASSIFIED,)

    def _read(self, path: Path | None, index: Callable[[Any], Index]) -> Index | None:
        if path is None:
            return None
        try:
            return index(read_json(path))
        except (SetupError, AttributeError, LookupError, TypeError):
            self.notes.append(f"{path.name} is not in the expected format and was ignored.")
            return None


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
