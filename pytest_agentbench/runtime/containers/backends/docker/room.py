"""How many more containers an engine has room for. Docker reserves nothing, so their limits are taken as needs."""

import contextlib
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pytest_agentbench.core.files import MIB
from pytest_agentbench.runtime.containers.backends.docker.errors import inspected
from pytest_agentbench.runtime.containers.spec import Spec


def room_for(spec: Spec, api: Any, info: Mapping[str, Any], *, is_local: bool) -> int:
    found = [inspected(api.inspect_container, item["Id"]) for item in api.containers()]
    limits = [one["HostConfig"] for one in found if one]
    memory = info["MemTotal"] - sum(one.get("Memory") or 0 for one in limits)
    if is_local:  # a model server, say, has no limit that the engine knows of
        with contextlib.suppress(OSError):
            if available := re.search(r"MemAvailable:\s*(\d+) kB", Path("/proc/meminfo").read_text()):
                memory = min(memory, int(available[1]) * 1024)
    room = memory // (spec.memory_mb * MIB)
    if spec.cpus:
        room = min(room, (info["NCPU"] * 1e9 - sum(one.get("NanoCpus") or 0 for one in limits)) // (spec.cpus * 1e9))
    return max(int(room), 0)
