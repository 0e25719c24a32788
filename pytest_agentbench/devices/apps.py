"""Turning what an agent calls an app into a name that the server opens correctly."""

import csv
import functools
import re
from collections.abc import Mapping

from pytest_agentbench.core.bundled import FIXTURES

_PACKAGE = re.compile(r"[A-Za-z]\w*+(?:\.[A-Za-z]\w*+)++", re.ASCII)


@functools.cache
def bundled_table(name: str) -> list[dict[str, str]]:
    with (FIXTURES / "androidworld" / name).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


class Apps:
    """AndroidWorld's apps, and the user's `own`, which are packages by name."""

    def __init__(self, own: Mapping[str, str] | None = None) -> None:
        listed, own = bundled_table("apps.csv"), own or {}
        self.names = list(dict.fromkeys([*(app["name"] for app in listed), *own]))
        self.own = {name.lower(): package for name, package in own.items()}
        self._by_package = {app["package"]: app["name"] for app in listed}
        spellings = [
            (one, app["name"]) for app in listed for one in (app["name"], *app["accepted_prefixes"].split(";"))
        ]
        self._by_words = {_words(spelling): sent for spelling, sent in [*spellings, *own.items()]}

    def resolve(self, wanted: str) -> str | None:
        """Find the listed name or well-formed package that `wanted` means, or return None.

        The server would run any other name as a package, or open the first app whose name it starts with.
        """
        if _PACKAGE.fullmatch(wanted := wanted.strip()):
            return self._by_package.get(wanted, wanted)
        if not (words := _words(wanted)):
            return None
        near = {sent for known, sent in self._by_words.items() if known and (words < known or known < words)}
        return self._by_words.get(words) or (near.pop() if len(near) == 1 else None)


def own_apps(given: dict[str, str] | None) -> dict[str, str] | None:
    apps = {name.strip(): package.strip() for name, package in (given or {}).items()}
    if bad := [name for name, package in apps.items() if not (_words(name) and _PACKAGE.fullmatch(package))]:
        raise ValueError(f"{bad[0]!r} must be an app's name with its package, as in {{Notes: com.example.notes}}.")
    return apps or None


def _words(name: str) -> frozenset[str]:
    # Every app could be "the Google ... app", so these words tell none from another.
    return frozenset(re.findall(r"[^\W_]+", name.lower())) - {"the", "google", "app"}
