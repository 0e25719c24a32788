"""What goes wrong in the run of each seed."""

import random
from dataclasses import dataclass

MODEL_FAULTS = ("429", "500", "drop", "hang", "empty", "malformed")
DEVICE_FAULTS = {
    "device dies in a task": ("--die-after=0",),
    "device dies between tasks": ("--die-after=1", "--die-on=/health"),
    "device dies while scoring": ("--die-after=0", "--die-on=/task/score"),
    "tear-down fails": ("--fail-tear-down=1",),
}


@dataclass(frozen=True)
class Blow:
    """Strikes `delay` seconds after `results` attempts are stored."""

    kind: str
    results: int
    delay: float


@dataclass(frozen=True)
class Trouble:
    seed: int
    suite: str
    workers: int
    model_faults: tuple[str, ...]
    revoke_after: int | None
    device_fault: str | None
    disk_kib: int | None
    blows: tuple[Blow, ...]  # one for each try of the run; more than one also hits the resume

    @property
    def names(self):
        names = [f"model {fault}" for fault in self.model_faults] + [blow.kind for blow in self.blows]
        optional = {"key revoked": self.revoke_after, self.device_fault: self.device_fault, "full disk": self.disk_kib}
        return {*names, *(name for name, value in optional.items() if value is not None)}


def trouble_of(seed, tasks):
    """`tasks` has the number of tasks of each suite."""
    chance = random.Random(seed)
    suite = chance.choices(["grounding", "devices", "containers"], [65, 25, 10])[0]
    workers = chance.choice([0, 2]) if suite == "grounding" else 2
    kinds = ["SIGKILL", "SIGKILL", "SIGTERM", "Ctrl-C"]
    kinds += ["worker killed", "worker killed", "controller killed"] if workers else []
    kinds += ["container killed"] * 3 if suite == "containers" else []

    def blow():
        results = max(chance.randrange(-tasks[suite] // 4, tasks[suite]), 0)
        return Blow(chance.choice(kinds), results, chance.uniform(0, 0.05 if results else 2.5))

    has_model = suite != "containers"
    return Trouble(
        seed,
        suite,
        workers,
        model_faults=tuple(fault for fault in MODEL_FAULTS if has_model and chance.random() < 0.35),
        revoke_after=chance.randrange(tasks[suite]) if has_model and chance.random() < 0.15 else None,
        device_fault=chance.choice([*DEVICE_FAULTS, None]) if suite == "devices" else None,
        disk_kib=chance.randrange(8, 12 * tasks[suite], 4) if chance.random() < 0.2 else None,
        blows=tuple(blow() for _ in range(chance.choice([0, 1, 1, 1, 2]))),
    )
