"""The base, repository and task images, generated from task.yaml."""

import contextlib
import json
import shutil
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from filelock import FileLock
from platformdirs import user_cache_path

from pytest_agentbench.benchmarks.coding.android_bench.scoring import Status
from pytest_agentbench.benchmarks.coding.android_bench.settings import AndroidBenchSettings
from pytest_agentbench.benchmarks.coding.android_bench.tasks import DEFAULT_JAVA, WORKDIR, AndroidTask
from pytest_agentbench.core.bundled import FIXTURES
from pytest_agentbench.core.digests import digest, hash_folder
from pytest_agentbench.core.errors import InfraError, SetupError
from pytest_agentbench.core.files import from_folder
from pytest_agentbench.runtime.containers.images import slug
from pytest_agentbench.runtime.containers.recipes import ImageRecipe, context_checksum, without_a_base
from pytest_agentbench.runtime.mirror import CHECK_OUT, Mirror
from pytest_agentbench.runtime.timers import showing_progress

if TYPE_CHECKING:
    from pytest_agentbench.benchmarks.coding.base import AnyCodingBenchmark

PRACTICE = FIXTURES / "android_bench"
# A plain folder may have come through a wheel or a zip file, which lose the executable bit.
_COMMIT_FOLDER = (
    "rm -rf .git && { [ ! -f gradlew ] || chmod +x gradlew; } && git init -q && git add -A && "
    "git -c user.name=agentbench -c user.email=agentbench@localhost commit -q -m 'Add the project'"
)
_LINK_JDK = """[ -e "$JAVA_HOME" ] || for jdk in /usr/lib/jvm/* /opt/java/*; do
    if grep -qsE '^JAVA_VERSION="(1\\.)?%d[."]' "$jdk/release"; then
        mkdir -p /usr/lib/jvm && ln -s "$jdk" "$JAVA_HOME"; break
    fi
done"""
# The wrapper's download leads to GitHub, which an agent cannot reach. A base that is not built has not made it yet.
_FETCH_GRADLE = "if [ -f gradlew ] && [ -f gradle/wrapper/gradle-wrapper.jar ]; then bash gradlew --version; fi"
# Upstream sets no LANG, which a JVM takes for en_US, and its verifier is Python, which then sets this LC_CTYPE.
_UPSTREAMS_LOCALE = 'LANG="" LC_ALL="" LC_CTYPE=C.UTF-8'
_HOSTS_ASKED_AT_ONCE = 8
_EVERY_PATH = "/"


class ImageBuilder:
    def __init__(self, bench: "AnyCodingBenchmark") -> None:
        self._cache, self._engine, self._say = bench.images, bench.engine, bench.say
        self._settings: AndroidBenchSettings = bench.settings
        self._file = PRACTICE / "images" / f"{'practice' if bench.config.options.demo else 'android'}.Dockerfile"

    def digests_of(self, task: AndroidTask) -> dict[str, str]:
        """The digests of the `base`, `repository` and `task` images. The task image is pulled or built if need be."""
        try:
            own = self._cache.supply(recipe := self.recipe_of(task))
            repository, base = self._cache.built_on(recipe)
        except InfraError as problem:
            problem.status = problem.status or Status.SETUP_ISSUE
            raise
        return {"base": base, "repository": repository, "task": own}

    def recipe_of(self, task: AndroidTask) -> ImageRecipe:
        has_own_locale = self._settings.base_image and not task.is_published
        locale = "" if has_own_locale else f"ENV {_UPSTREAMS_LOCALE}\n"
        return self._recipe(task.id, locale + task_steps(task), parent=self._repository(task))

    def without_base_commit(self, tasks: Sequence[AndroidTask]) -> list[str]:
        """The IDs of the tasks that have no image yet and cannot get one, as their host lacks the base commit."""
        by_source: dict[str, list[AndroidTask]] = {}
        for task in tasks:
            if task.spec.before_commit.sha and not self._is_built(task):
                by_source.setdefault(source(task), []).append(task)

        def ask(group: list[AndroidTask]) -> list[str]:
            with self._mirror(group[0]) as mirror:
                absent = mirror.absent({task.spec.before_commit.sha for task in group})
            return [task.id for task in group if task.spec.before_commit.sha in absent]

        with ThreadPoolExecutor(_HOSTS_ASKED_AT_ONCE) as pool:
            return sorted(name for names in pool.map(ask, by_source.values()) for name in names)

    def _is_built(self, task: AndroidTask) -> bool:
        """Whether the engine or the team's registry has an image with the task's repository in it."""
        registry = self._settings.registry
        with contextlib.suppress(InfraError):  # the task's attempts will meet it too, and report it
            return any(
                self._engine.has_image(recipe.tag)
                or (registry and self._cache.store.published(recipe.place_in(registry)))
                for recipe in self.recipe_of(task).lineage()
                if not recipe.is_base
            )
        return False

    def _repository(self, task: AndroidTask) -> ImageRecipe:
        sha, base = task.spec.before_commit.sha, self._settings.base_image
        steps = f"USER root\nCOPY testbed {WORKDIR}\nWORKDIR {WORKDIR}\n{_run(CHECK_OUT if sha else _COMMIT_FOLDER)}"
        name = task.spec.repository.full_name
        files = sha.lower() or self._cache.once(str(plain_folder(task)), lambda: context_checksum(plain_folder(task)))
        try:
            sources = [name, files, base and self._cache.content(base), *kept_pointers(task)]
        except InfraError as problem:
            raise without_a_base(problem) from None
        parent = base or self._recipe(f"{self._file.stem}-env", self._file.read_text(encoding="utf-8"), is_base=True)
        return self._recipe(f"{name}-base", steps, parent=parent, sources=sources, context=lambda: self._checkout(task))

    def _recipe(self, name: str, dockerfile: str, **more: Any) -> ImageRecipe:
        return ImageRecipe(name, dockerfile, self._cache.platform, timeout=self._settings.image_timeout, **more)

    @contextlib.contextmanager
    def _checkout(self, task: AndroidTask) -> Iterator[Path]:
        with TemporaryDirectory(dir=_cache_folder(task)) as context:
            testbed, kept = Path(context, "testbed"), kept_pointers(task)
            with self._mirror(task) as mirror:
                if sha := task.spec.before_commit.sha:
                    mirror.export(sha, testbed / ".git", lambda path: path in kept or _EVERY_PATH in kept)
                else:
                    shutil.copytree(plain_folder(task), testbed, symlinks=True)
            yield Path(context)

    @contextlib.contextmanager
    def _mirror(self, task: AndroidTask) -> Iterator[Mirror]:
        name, home = task.spec.repository.full_name, _cache_folder(task)
        with (
            showing_progress(self._say, lambda seconds: f"Preparing the repository {name}, {seconds:.0f} s"),
            FileLock(home / "lock"),
        ):
            yield Mirror(home / "mirror.git", source(task), self._settings.image_timeout)


def _cache_folder(task: AndroidTask) -> Path:
    name = f"{slug(task.spec.repository.full_name)}-{digest(source(task))[:12]}"
    (folder := user_cache_path("agentbench") / "repositories" / name).mkdir(parents=True, exist_ok=True)
    return folder


def kept_pointers(task: AndroidTask) -> list[str]:
    """The paths of the Git LFS files that stay pointers in the task's image.

    For a published task that is every path, written `/`, since upstream's images have no git-lfs.
    """
    return [_EVERY_PATH] if task.is_published else task.edited_pointers


def task_steps(task: AndroidTask) -> str:
    """The task image's Dockerfile, after its FROM line."""
    commands, java = task.spec.commands, task.spec.before_commit.java_version or DEFAULT_JAVA
    warm_up = " && ".join(commands.before_build + (commands.build if task.base_builds else ()))
    steps = [_LINK_JDK % java, warm_up or "true"]  # apart, as a failure's message quotes its whole step
    if any("gradlew" in command for command in (*commands.build, *task.test_commands)):
        steps.append(_FETCH_GRADLE)
    return f"ENV JAVA_HOME={java_home(java)} GRADLE_OPTS=-Xmx6g\n{''.join(map(_run, steps))}"


def java_home(version: int) -> str:
    return f"/usr/lib/jvm/java-{version}-openjdk-amd64"


def source(task: AndroidTask) -> str:
    """What git fetches from: a URL, or a path, which counts from the task's folder."""
    url = task.spec.repository.url
    return url if ":" in url.partition("/")[0] else str(from_folder(task.folder, url).resolve())


def plain_folder(task: AndroidTask) -> Path:
    """The folder of sources for a task that has no base commit, checked to be inside the folder of tasks.

    The check stops a task from elsewhere from copying just any folder of this machine into a container.
    """
    folder, root = Path(source(task)), task.folder.parent
    if not folder.is_dir() or not folder.is_relative_to(root) or task.folder.is_relative_to(folder):
        raise SetupError(
            f"{task.folder / 'task.yaml'} has no before_commit.sha. Give one, "
            f"or let repository.url name a folder of sources inside {root}."
        )
    return folder


def folder_checksum(folder: Path) -> str:
    files = {name: checksum for name, checksum in hash_folder(folder).items() if checksum}
    return digest({name: files[name] for name in sorted(files, key=Path)})  # the order in stored fingerprints


def _run(script: str) -> str:
    """A Dockerfile `RUN` line for a bash script, in JSON form so that no text of a task can become an instruction."""
    return f"RUN {json.dumps(['bash', '-c', script])}\n"
