import io
import json
import shutil

import PIL.Image
import pytest

from pytest_agentbench.benchmarks.grounding.datasets import FILES, PRACTICE
from tests.support.servers import make_grounding_data


@pytest.fixture(scope="session")
def rig_data(tmp_path_factory):
    """The rig's 564 records, on few enough screenshots to be made quickly."""
    folder = tmp_path_factory.mktemp("rig")
    return folder, make_grounding_data(folder, "--images", 48)


@pytest.fixture(scope="session")
def real_data(third_party, tmp_path_factory):
    """The published annotations, with a blank image wherever the real one is not at hand."""
    source, folder = third_party("osworld_g"), tmp_path_factory.mktemp("real") / "osworld_g"
    (folder / "images").mkdir(parents=True)
    for name in FILES.values():
        shutil.copyfile(source / name, folder / name)
    blanks = {}
    for record in json.loads((source / FILES["original"]).read_bytes()):
        size, real = tuple(record["image_size"]), source / "images" / record["image_path"]
        if size not in blanks:
            PIL.Image.new("1", size).save(blanks.setdefault(size, io.BytesIO()), "PNG")
        (folder / "images" / real.name).write_bytes(real.read_bytes() if real.exists() else blanks[size].getvalue())
    return folder.parent


@pytest.fixture
def data(tmp_path):
    """A data folder whose `osworld_g` is a copy of the practice set."""
    shutil.copytree(PRACTICE, tmp_path / "data" / "osworld_g")
    return tmp_path / "data"
