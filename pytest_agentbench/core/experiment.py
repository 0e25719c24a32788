"""The runs of one pytest session: a ledger for each variant, with one device pool and one budget between them.

A run without variants is the variant whose name is empty, and whose folder is therefore the experiment's own.
"""

import contextlib
import itertools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.folder import LEADERBOARD_FILES, RunFolder, RunState, refusing_unwritable
from pytest_agentbench.core.ledger import Ledger, Shared
from pytest_agentbench.core.pool import Pool
from pytest_agentbench.core.records import Plan
from pytest_agentbench.core.resuming import check_fair, continued_plans
from pytest_agentbench.core.sections import on_disk
from pytest_agentbench.core.text import some

Stored = dict[str, dict[str, Plan]]  # by variant, then by suite


class Experiment:
    """Opens and closes the variants' ledgers together."""

    path: Path

    def __init__(self, say: Callable[[str], None]) -> None:
        self.shared = Shared(Pool(say))
        self.ledgers: dict[str, Ledger] = {}  # of the variants that run, once all are open
        self.variants: list[str] = []  # those, and the stored ones that do not run this time
        self._say = say
        self._made: dict[str, Ledger] = {}  # benchmarks use theirs before anything is open
        self._held = contextlib.ExitStack()

    def ledger(self, variant: str) -> Ledger:
        with self.shared.lock:
            if variant not in self._made:
                say = (lambda text: self._say(f"[{variant}] {text}")) if variant else self._say
                self._made[variant] = Ledger(say, self.shared)
                self._held.callback(self._made[variant].close)
            return self._made[variant]

    def open(
        self, plans: Mapping[str, list[Plan]], out: Path | None, home: Path, *, resume: bool, selection: Sequence[str]
    ) -> None:
        """Create or resume each variant's folder. If one cannot be resumed, none is touched."""
        stored = stored_plans(list(plans), out, home, resume=resume)
        folder = RunFolder.to_resume(out, home) if resume else RunFolder(out) if out else None
        idle = {name: list(suites.values()) for name, suites in stored.items() if name not in plans}
        with refusing_unwritable(out or home):
            for name, its_plans in plans.items():
                if folder and name in stored:
                    continued_plans(RunFolder(folder.path / name), stored[name], its_plans)
            check_fair({**idle, **plans})
            self.path = (folder or RunFolder.new(home, next(iter(plans.values()))[0].suite)).path
            if "" not in plans:
                self._take(RunFolder(self.path))
            self.shared.cost_usd = sum(RunState.read(RunFolder(self.path / name), ()).cost_usd for name in idle)
        for name, its_plans in plans.items():
            self.ledger(name).open(its_plans, self.path / name, home, resume=name in stored, selection=selection)
        self.ledgers, self.variants = {name: self._made[name] for name in plans}, [*plans, *idle]
        self.shared.plans += itertools.chain(*idle.values())

    def _take(self, folder: RunFolder) -> None:
        folder.path.mkdir(parents=True, exist_ok=True)
        self._held.enter_context(folder.locked("Wait for it, or stop it."))
        for name in LEADERBOARD_FILES:  # a kill must not leave them looking current
            (folder.path / name).unlink(missing_ok=True)

    def close(self) -> None:
        self._held.close()


def stored_plans(variants: Sequence[str], out: Path | None, home: Path, *, resume: bool) -> Stored:
    """The plans in the folder that is to be resumed. Refuses a folder that these variants cannot use."""
    if not (resume or out):
        return {}
    folder, is_plain_run = RunFolder.to_resume(out, home), "" in variants
    inner = {} if folder.manifest.exists() else variants_in(folder) if is_plain_run else folder.inner_plans()
    if inner and (is_plain_run or not resume):
        remedy = "To continue it or add to it, name its variants and any new ones, and give --bench-resume"
        raise SetupError(f"{folder.path} already holds the runs {some(inner)}. {remedy}; or choose another folder.")
    if not resume:
        folder.check_unused(*(() if is_plain_run else LEADERBOARD_FILES))
    elif not inner:
        plans = folder.read_manifest()[1]
        if is_plain_run:
            return {"": plans}
        remedy = "To make it the variant NAME, move it to NEW/NAME, and resume with --bench-out NEW."
        raise SetupError(f"{folder.path} holds one run, and no variants. {remedy}")
    _check_room(folder, [name for name in variants if name not in inner], inner)
    return inner


def variants_in(folder: RunFolder) -> Stored:
    """The runs in its subfolders that an experiment has made."""
    return {name: plans for name, plans in folder.inner_plans().items() if any(one.variant for one in plans.values())}


def _check_room(folder: RunFolder, new: Sequence[str], stored: Stored) -> None:
    taken = {on_disk(name): name for name in stored}
    for name in new:
        if other := taken.get(on_disk(name)):
            raise SetupError(
                f"{folder.path} has the variant {other}, and {name} would share its folder. Rename {name}."
            )
        RunFolder(folder.path / name).check_unused()
