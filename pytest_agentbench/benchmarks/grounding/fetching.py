"""Downloading a grounding dataset. Its folder appears only once the data is whole and valid."""

import shutil
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import quote

from pytest_agentbench.benchmarks.base import AnyBenchmark
from pytest_agentbench.benchmarks.grounding.screenshots import checksum, image_path
from pytest_agentbench.benchmarks.grounding.tasks import GroundingTask
from pytest_agentbench.core.errors import DataMissing, SetupError
from pytest_agentbench.runtime.download import Downloader, is_absent, staged

PARALLEL_DOWNLOADS = 8


def dataset_folder(
    bench: AnyBenchmark, download: Callable[[Path], None] | None, read: Callable[[Path], Iterable[GroundingTask]]
) -> Path:
    """The benchmark's folder under the data folder, filled by `download` if it is missing or empty."""
    folder = bench.config.data / bench.name.replace("-", "_")
    if not is_absent(folder):
        return folder
    if bench.config.data.name == folder.name and not is_absent(bench.config.data):
        raise SetupError(f"--bench-data must be the folder that holds {folder.name}/. Give {bench.config.data.parent}.")
    if download is None:
        raise SetupError(f"{folder} is missing and downloading is off. Put the dataset there, or set --bench-data.")
    if bench.offline:
        raise DataMissing(f"{folder} is missing. Run `agentbench download {bench.name}`.")
    with staged(folder, bench.say) as stage:
        if stage:
            bench.say(f"Downloading {bench.name} to {folder}")
            download(stage)
            try:
                checksum(task.screenshot for task in read(stage))
            except SetupError as problem:
                shutil.rmtree(stage)
                raise SetupError(f"The download was not kept. {problem}") from None
    return folder


def fetch_all(downloader: Downloader, base_url: str, folder: Path, names: Iterable[str]) -> None:
    try:
        paths = {name: image_path(folder, name) for name in names}
    except ValueError as problem:
        raise SetupError(f"The download was not kept: {problem}.") from None
    downloader.files += len(paths)
    pool = ThreadPoolExecutor(PARALLEL_DOWNLOADS)
    try:
        list(pool.map(lambda name: downloader.fetch(f"{base_url}/{quote(name)}", paths[name]), paths))
    except BaseException:
        downloader.abandon()
        raise
    finally:
        pool.shutdown(cancel_futures=True)
