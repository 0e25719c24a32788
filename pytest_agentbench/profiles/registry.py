"""Finding the profile that a setting names: a file of `families/`, or one of the user's."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Generic, TypeVar

from pytest_agentbench.core.config import Config
from pytest_agentbench.core.digests import digest
from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.files import MIB, from_folder, parse_yaml, read_bytes
from pytest_agentbench.core.settings import Settings
from pytest_agentbench.core.text import canonical, suggest
from pytest_agentbench.profiles.schema import RESIZED, PhoneProfile, Profile, Section, Space

S = TypeVar("S", bound=Section)

_RESIZE_LIMITS = {"resize_factor", "min_pixels", "max_pixels"}
MAX_PROFILE_BYTES = MIB
FAMILIES = {file.stem: file for file in sorted(Path(__file__).with_name("families").glob("*.yaml"))}
# Raise a built-in section's revision with each edit that can change a score. Earlier runs then refuse to resume.
_REVISIONS = {("maiui", "grounding"): 2, ("maiui", "phone"): 2, ("gemini3", "phone"): 2}


class _File(Settings):
    """The top level of a profile's file."""

    grounding: dict[str, Any] | None = None
    phone: dict[str, Any] | None = None


def is_file(given: str) -> bool:
    return given.lower().endswith((".yaml", ".yml"))


def family_named(given: str) -> str:
    """Return the built-in family that a name means, however it is spelt. Raises ValueError if there is none."""
    known = {canonical(name).replace("_", ""): name for name in FAMILIES}
    if name := known.get(canonical(given).replace("_", "")):
        return name
    advice = "A profile's file must end in .yaml." if Path(given).suffix[1:].isalpha() else suggest(given, FAMILIES)
    raise ValueError(f"there is no model family {given!r}. {advice}")


def name_or_file(given: str) -> str:
    """Validate a setting that names a profile: a built-in family, or a YAML file."""
    return given if is_file(given) else family_named(given)


def located(given: str, config: Config) -> str:
    """Make a profile's path absolute, from the config file's folder if it was given there. A name stays as it is."""
    is_flag = given in (value.strip().strip("'\"") for value in config.params.values())
    folder = config.file.parent if config.file and not is_flag else config.cwd
    return str(from_folder(folder, given)) if is_file(given) else given


def _read(file: Path) -> _File:
    return _File.parse(parse_yaml(read_bytes(file, MAX_PROFILE_BYTES), str(file)) or {}, str(file))


_read_built_in = functools.cache(_read)


class Sections(Generic[S]):
    """Loads one section, `grounding` or `phone`, of any profile, given a family's name or a file's path."""

    def __init__(self, key: str, kind: type[S], setting: str) -> None:
        self._key, self._kind, self._setting = key, kind, setting
        self._built_in = functools.cache(self._load)

    def __getitem__(self, given: str) -> S:
        return self._load(given) if is_file(given) else self._built_in(given)

    def names(self) -> list[str]:
        return [name for name, file in FAMILIES.items() if getattr(_read_built_in(file), self._key) is not None]

    def facts(self, given: str, section: S) -> dict[str, Any]:
        """What a run records of a profile: a built-in one's revision, or the file name and hash of the user's."""
        if not is_file(given):
            revision = _REVISIONS.get((given, self._key))
            return {"profile_revision": revision} if revision else {}
        return {self._setting: Path(given).name, "profile_sha256": digest(section.model_dump(exclude_defaults=True))}

    def _load(self, given: str) -> S:
        section = self._kind.parse(self._keys(given), f"{given}, {self._key}")
        limits = sorted(_RESIZE_LIMITS.intersection(map(canonical, self._written(given))))
        if limits and section.resize != "smart" and section.coordinates != "resized":
            raise SetupError(f"{given}: {limits[0]} has no effect. Add resize: smart, or coordinates: resized.")
        return section

    def _written(self, given: str) -> Any:
        return getattr(_read(Path(given)) if is_file(given) else _read_built_in(FAMILIES[given]), self._key)

    def _keys(self, given: str) -> Mapping[str, Any]:
        """The section's keys, with those that it inherits through `extends`."""
        if (section := self._written(given)) is None:
            raise SetupError(f"{given} has no {self._key} section. Add one, or give another {self._setting}.")
        own = {key: value for key, value in section.items() if canonical(key) != "extends"}
        try:
            parents = [family_named(str(section[key])) for key in section if key not in own]
        except ValueError:
            raise SetupError(f"{given}: extends must name one of {', '.join(self.names())}. Correct it.") from None
        inherited = {key: value for parent in parents for key, value in self._keys(parent).items()}
        replaced = {*map(canonical, own)}
        replaced |= {"pixels_above", "fractions"} if "coordinates" in replaced else set()  # these qualify the parent's
        return {key: inherited[key] for key in inherited if key not in replaced} | own


PROFILES = Sections("grounding", Profile, "agent_profile")
STYLES = Sections("phone", PhoneProfile, "agent_style")


def profiles_in(space: Space) -> list[str]:
    """The names of the grounding profiles that use a coordinate space, those with the fewest special rules first."""

    def complexity(name: str) -> tuple[bool, bool]:
        profile = PROFILES[name]
        return bool(profile.y_first or profile.answer_after or profile.answer_before), not profile.pixels_above

    wanted = RESIZED if space.max_pixels else space
    return sorted((name for name in PROFILES.names() if PROFILES[name].space is wanted), key=complexity)
