"""The commands that manage what is on the container engine: `images` and `cleanup`."""

import argparse
import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from pytest_agentbench.benchmarks.base import Task
from pytest_agentbench.benchmarks.coding.base import AnyCodingBenchmark, CodingBenchmark
from pytest_agentbench.cli.common import add_flags, make_benchmarks, say
from pytest_agentbench.core.config import Source, load_variants
from pytest_agentbench.core.errors import FatalError, InfraError, SetupError
from pytest_agentbench.core.ledger import Ledger
from pytest_agentbench.core.records import shard_of
from pytest_agentbench.core.text import one_line, printable
from pytest_agentbench.runtime.containers import Backend, ownership
from pytest_agentbench.runtime.containers.backends import backend_outside_a_run
from pytest_agentbench.runtime.containers.images import ImageKept, ImageStore, OwnImage, RegistryDenied

_REMOVED_BY = {"kept": "--kept", "in use": "--all", "on another host": "--all"}


def _engine(args: argparse.Namespace) -> contextlib.closing[Backend]:
    source = Source.read(args.config, cwd := Path.cwd(), cwd)
    return contextlib.closing(backend_outside_a_run(args.sandbox, source, cwd, sudo=args.sudo))


# agentbench images


def add_images_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("action", choices=("build", "push", "prune"), type=str.lower, help="push also builds what is missing")
    add("name", nargs="?", metavar="BENCHMARK", help="android-bench or harbor; without it, prune takes all our images")
    add("--bench", metavar="BENCHMARK", help="the same, as pytest takes it")
    add("--dry-run", action="store_true", help="only say what would be built, pushed or removed")
    add("--sudo", action="store_true", help="reach the engine through `sudo -n docker`")
    add_flags(parser, "param", "config", "sandbox", "data", "demo", "shard")


def run_images(args: argparse.Namespace) -> int:
    if name := args.name or args.bench:
        act = _prune_tasks if args.action == "prune" else _build_or_push
        return max(act(bench, tasks, args) for bench, tasks in _selected(name, args))
    if args.action != "prune" or args.param or args.demo or args.data or args.shard:
        raise SetupError(
            f"Say whose images to {args.action}: agentbench images {args.action} android-bench, or harbor."
        )
    with _engine(args) as engine:
        store = _store_of(engine)
        return _prune(store, [image for image in store.own_images() if ownership.is_in_scope(image.tag)], args)


def _selected(name: str, args: argparse.Namespace) -> Iterator[tuple[AnyCodingBenchmark, list[Task]]]:
    """Each variant's benchmark with its selected tasks. Variants may differ in their base image."""
    params = [*(args.param or ()), "use_sudo_docker=true"] if args.sudo else args.param
    for config in load_variants(vars(args) | {"param": params}, Path.cwd()):
        bench, *_ = make_benchmarks([name], config, Ledger(say))
        if not isinstance(bench, CodingBenchmark):
            raise SetupError(f"{bench.name} has no images of tasks. Name android-bench or harbor.")
        if args.action == "push" and not bench.settings.registry:
            raise SetupError("There is no registry to push to. Name a private one: --param registry=HOST/REPOSITORY.")
        with contextlib.closing(bench):
            mine = shard_of([task.id for task in bench.tasks], config.options.shard)
            bench.engine.check()
            yield bench, [task for group in bench.groups() for task in group if task.id in mine]


def _build_or_push(bench: AnyCodingBenchmark, tasks: Sequence[Task], args: argparse.Namespace) -> int:
    is_push, done, failures = args.action == "push", [], 0
    registry = bench.settings.registry
    if is_push:
        say(f"Whoever can read {registry} can read the tasks' source code and any tests in these images.")
    for number, task in enumerate(tasks, 1):
        try:
            for recipe in bench.images_of(task):
                if not args.dry_run:
                    outcome = bench.images.push(recipe) if is_push else bench.images.supply(recipe)
                else:
                    outcome = f"would {args.action} {recipe.place_in(registry) if is_push else recipe.tag}"
                print(printable(f"{task.id}  {outcome}"), flush=True)
            done.append(task)
        except (FatalError, RegistryDenied):
            raise
        except (InfraError, SetupError) as problem:
            failures += 1
            say(f"{task.id}: {problem}")
        if is_push and bench.releases_tasks and not args.dry_run:
            bench.release(done, tasks[number:])
    say(f"{len(done)} of {len(tasks)} tasks done.")
    return int(failures > 0)


def _prune_tasks(bench: AnyCodingBenchmark, tasks: Sequence[Task], args: argparse.Namespace) -> int:
    store, tags, failures = _store_of(bench.engine), set[str](), 0
    for task in tasks:
        try:
            tags |= {one.tag for recipe in bench.images_of(task) for one in recipe.lineage() if not one.is_base}
        except SetupError as problem:
            failures += 1
            say(f"{task.id}: {problem}")
    return max(_prune(store, [image for image in store.own_images() if image.tag in tags], args), failures > 0)


def _prune(store: ImageStore, images: Sequence[OwnImage], args: argparse.Namespace) -> int:
    failures = 0
    for tag, size in images:
        described = f"{tag} ({size / 1e9:.1f} GB with shared layers)"
        try:
            if reason := store.obstacle(tag) if args.dry_run else None:
                raise ImageKept(reason)
            if args.dry_run or store.discard(tag):
                print(f"{'Would remove' if args.dry_run else 'Removed'} {described}", flush=True)
        except ImageKept as reason:
            print(f"Left {described}: {reason}")
        except InfraError as problem:
            failures += 1
            say(str(problem))
    if not images:
        print("Nothing to remove.")
    return int(failures > 0)


def _store_of(engine: Backend) -> ImageStore:
    if not engine.image_store:
        raise SetupError(f"{engine.title} cannot remove images. Use --sandbox docker.")
    return engine.image_store


# agentbench cleanup


def add_cleanup_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--kept", action="store_true", help="also those kept for inspection, and images of unscored work")
    add("--all", action="store_true", help="also kept ones, those of live runs and of other hosts")
    add("--dry-run", action="store_true", help="only say what would be removed")
    add("--sudo", action="store_true", help="reach the engine through `sudo -n docker`")
    add_flags(parser, "sandbox", "config")


def run_cleanup(args: argparse.Namespace) -> int:
    with _engine(args) as engine:
        scope = ownership.scope()
        found = [item for item in engine.leftovers() if item.is_ours and scope in ("", item.labels[ownership.SCOPE])]
        if not found:
            print("Nothing to remove.")
        failures = sum(not _clean_up(engine, item, args) for item in found)
    return int(failures > 0)


def _clean_up(engine: Backend, item: ownership.Owned, args: argparse.Namespace) -> bool:
    """Remove a container or network if the options ask for that. Returns False if the removal failed."""
    state, purpose = item.state, one_line(item.labels[ownership.PURPOSE], 80)
    described = f"{item.kind} {item.name} ({', '.join(filter(None, [purpose, state]))})"
    if not (state == "abandoned" or args.all or (state == "kept" and args.kept)):
        print(f"Left {described}; {_REMOVED_BY[state]} removes it")
    elif args.dry_run:
        print(f"Would remove {described}")
    else:
        try:
            engine.remove(item.kind, item.name)
        except InfraError as problem:
            say(str(problem))
            return False
        print(f"Removed {described}")
    return True
