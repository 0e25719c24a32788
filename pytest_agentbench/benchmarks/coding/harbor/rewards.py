"""The reward files of Harbor's verifiers."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pytest_agentbench.core.errors import InfraError
from pytest_agentbench.core.files import MIB
from pytest_agentbench.core.text import one_line, some

NO_REWARD = "NO_REWARD"
JSON_FILE, TEXT_FILE, STDOUT_FILE = "reward.json", "reward.txt", "test-stdout.txt"
MAX_REWARD_BYTES = MIB
MAX_REWARD = 1e15


class NoVerdict(InfraError):
    """Scoring has failed, and a control must say whether the agent's work is why. `phase` is what a resume repeats."""

    def __init__(self, message: str, status: str, phase: Literal["agent", "verifier"] | None) -> None:
        super().__init__(message, status=status, rerun=False)
        self.phase = phase


@dataclass(frozen=True)
class Rewards:
    values: dict[str, float]
    planted: bool = False  # a reward.json that the tests cannot have written was passed over

    def main(self, key: str | None) -> float:
        """The reward that counts: the one named `key` or, without a key, the only one or the one named "reward"."""
        name = key or (next(iter(self.values)) if len(self.values) == 1 else "reward")
        if name not in self.values:
            raise _unusable(f"No reward is named {name!r}. Set reward_key to one of: {some(self.values)}.")
        return self.values[name]


def read_rewards(files: Mapping[str, bytes], *tests: Path) -> Rewards:
    """Read the rewards. As in Harbor, reward.json wins, unless only the code under test can have written it."""
    planted = JSON_FILE in files and _name_only_the_text_file(tests)
    if JSON_FILE in files and not planted:
        return Rewards(_parsed(JSON_FILE, files[JSON_FILE]))
    if TEXT_FILE in files:
        return Rewards(_parsed(TEXT_FILE, files[TEXT_FILE]), planted)
    printed = one_line(files.get(STDOUT_FILE, b"")[-2000:].decode(errors="replace"), 2000)[-200:]
    raise _unusable("test.sh wrote no reward to /logs/verifier." + f" Its output ends: {printed}" * bool(printed))


def _name_only_the_text_file(tests: tuple[Path, ...]) -> bool:
    names_text = False
    for path in (path for folder in tests for path in folder.rglob("*")):
        data = path.read_bytes().lower() if path.is_file() and path.stat().st_size <= MAX_REWARD_BYTES else b""
        if JSON_FILE.encode() in data or b"rewardkit" in data:  # Harbor's library for verifiers
            return False
        names_text = names_text or TEXT_FILE.encode() in data
    return names_text


def _parsed(name: str, data: bytes) -> dict[str, float]:
    try:
        text = data.decode("utf-8-sig") if len(data) <= MAX_REWARD_BYTES else ""
        values = json.loads(text) if name == JSON_FILE else {"reward": float(text)}
    except (ValueError, RecursionError):
        values = None
    if values and isinstance(values, dict) and all(_is_number(value) for value in values.values()):
        return {key: float(value) for key, value in values.items()}
    wanted = "a flat object of finite numbers" if name == JSON_FILE else "one finite number"
    raise _unusable(f"{name} must hold {wanted}, not {one_line(data[:2000].decode(errors='replace'), 60)!r}.")


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and abs(value) <= MAX_REWARD


def _unusable(message: str) -> NoVerdict:
    return NoVerdict(message, NO_REWARD, "verifier")
