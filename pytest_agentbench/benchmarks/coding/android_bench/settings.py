"""The parameters of `--bench android-bench`."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from pytest_agentbench.benchmarks.coding.agents.workspace import Network
from pytest_agentbench.benchmarks.coding.settings import CodingSettings, Seconds
from pytest_agentbench.core.http import check_url
from pytest_agentbench.core.settings import DEFINING, OPERATIONAL, Names

COMMIT = "13b0ad12e9e0616a2502e3d270ca692caabe3aad"
ARCHIVE = f"https://github.com/android-bench/android-bench/archive/{COMMIT}.zip"
_CLUSTER_MEMORY_MB = 32_768  # the largest tasks give 12 GB each to Gradle's and Kotlin's daemons, then run tests
_LEAST_MEMORY_MB = 8192  # the images give Gradle a heap of 6 GB
_USABLE_SHARE = 0.9  # the rest is left to the system and the harness


class AndroidBenchSettings(CodingSettings):
    """Parameters of Android Bench."""

    tasks_dir: Annotated[Path | None, OPERATIONAL] = None
    """Your own tasks; by default `android_bench/tasks/` or `android_bench/dataset/tasks/` under `--bench-data`."""
    dataset_url: Annotated[str, AfterValidator(check_url), OPERATIONAL] = ARCHIVE
    """The zip archive that is downloaded if that default folder is absent."""
    task_list: Annotated[Path | None, OPERATIONAL] = None
    """A YAML file that lists the IDs to run."""
    exclude_list: Annotated[Path | None, OPERATIONAL] = None
    """A YAML file that lists the IDs to leave out; a resume may add those that have no score."""
    task_type: Annotated[Names | None, OPERATIONAL] = None
    """Run only the tasks of these types, such as `bugfix`."""
    app_category: Annotated[Names | None, OPERATIONAL] = None
    """Run only the tasks of these kinds of app, such as `Social`."""
    repository: Annotated[Names | None, OPERATIONAL] = None
    """Run only the tasks of these repositories, such as `android/nowinandroid`."""

    patches: Annotated[Path | None, OPERATIONAL] = None
    """A folder of ready `<ID>.patch` files to verify in place of an agent's; a resume needs the same content."""
    task_images: Annotated[bool, DEFINING] = True
    """Send the task's pictures, which a model without vision cannot take; videos are never sent."""
    agent_network: Annotated[Network, DEFINING] = "packages"
    """`none` reaches the model only, `packages` also package hosts, and `bridge` anything, as upstream's does."""

    base_image: str | None = Field(None, pattern=r"^[A-Za-z0-9][A-Za-z0-9_./:@-]*$")
    """An image with bash, git, GNU tools and the task's JDK, and for the practice tasks Gradle and JUnit 4; the default
    is built from `fixtures/android_bench/images/`, which accepts the Android SDK's licences."""
    image_timeout: Annotated[Seconds, OPERATIONAL] = 10_800.0
    """Seconds for building each image."""
    memory_mb: Annotated[int | None, OPERATIONAL] = Field(None, ge=64)
    """Each container's limit on memory; by default 90% of the engine's, divided among the workers but at least 8192 if
    it has that much, and on a cluster 32768."""
    cpus: float | None = Field(None, gt=0)
    """Each container's limit on CPUs; by default it may use all."""

    verifier_network: Literal["bridge", "none"] = "bridge"
    """`bridge` or `none`; tests usually download dependencies."""
    build_timeout: Seconds = 3600.0
    """Seconds for each build command."""
    test_timeout: Seconds = 3600.0
    """Seconds for each test command."""
    test_attempts: Annotated[int, DEFINING] = Field(3, ge=1, le=10)
    """Rounds of tests within one verification."""
    emulator_timeout: Annotated[Seconds, OPERATIONAL] = 300.0
    """Seconds that the emulator may take to boot."""
    emulator_poll: Annotated[Seconds, OPERATIONAL] = 5.0
    """Seconds between checks of a booting emulator; once booted, it is checked every third poll."""
    kvm_device: Annotated[str | None, OPERATIONAL] = "/dev/kvm"
    """The device for the emulator, as `HOST[:CONTAINER]`."""

    def memory_limit(self, total_mb: int | None = None, workers: int = 1) -> int:
        """The limit for one container, on a machine with `total_mb` if that is known. A worker runs one at a time."""
        if self.memory_mb or not total_mb:
            return self.memory_mb or _CLUSTER_MEMORY_MB
        usable = int(total_mb * _USABLE_SHARE)
        return max(usable // workers, min(usable, _LEAST_MEMORY_MB))
