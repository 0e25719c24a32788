"""Input that would need gigabytes is refused by a process that may not have them."""

import io
import shutil
import struct
import zipfile
import zlib

import pytest

from pytest_agentbench.benchmarks.grounding.datasets import PRACTICE
from tests.support.servers import Answer

GIB = 1 << 30
ORACLE = ("--bench=osworld-g", "--bench-agent=oracle", "--bench-data=data")


@pytest.fixture
def capped(project):
    project.memory_cap = GIB
    return project


def sparse(path, size):
    with path.open("wb") as file:
        file.truncate(size)


def test_yaml(capped):
    levels = "".join(f"  a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 12))
    capped.write("agentbench.yaml", f"model:\n params:\n  a0: &a0 [x]\n{levels}")
    capped.pytest(*ORACLE).refused("expands to more than 500,000 values")
    sparse(capped.path / "agentbench.yaml", 4 * GIB)
    capped.pytest(*ORACLE).refused("larger than the limit of 16 MiB")


def test_xml(capped):
    entities = "".join(f'<!ENTITY a{n} "{f"&a{n - 1};" * 9}">' for n in range(1, 12))
    capped.write("junit.xml", f'<!DOCTYPE a [<!ENTITY a0 "x">{entities}]><testsuite name="&a11;"/>')
    capped.agentbench("report", "junit.xml").refused("DOCTYPE")
    sparse(capped.path / "junit.xml", 4 * GIB)
    capped.agentbench("report", "junit.xml").refused("over the limit of 2048 MiB")


def test_image_and_annotations(capped):
    folder = shutil.copytree(PRACTICE, capped.path / "data/osworld_g")
    picture = bytearray((folder / "images/mail.png").read_bytes())
    picture[16:24] = struct.pack(">II", 60_000, 60_000)
    picture[29:33] = struct.pack(">I", zlib.crc32(picture[12:29]))
    (folder / "images/mail.png").write_bytes(picture)
    capped.pytest(*ORACLE).refused("over 80,000,000 pixels")
    sparse(folder / "OSWorld-G.json", 4 * GIB)
    capped.pytest(*ORACLE).refused("larger than the limit of 128 MiB")


def test_archive(capped, scripted):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("OSWorld-G.json", "[]")
        archive.filelist[0].file_size = 20 * GIB
    url = scripted(lambda _: Answer(buffer.getvalue())).url
    capped.pytest(*ORACLE, f"--bench-param=dataset_zip_url={url}/data.zip").refused("unpacks to more than")


def test_compressed_reply(capped, scripted):
    def two_gib_of_spaces():
        packer, mib = zlib.compressobj(wbits=31), b" " * (1 << 20)
        first, each_later = (packer.compress(mib) + packer.flush(zlib.Z_FULL_FLUSH) for _ in range(2))
        return iter([first, *[each_later] * 2047])

    server = scripted(lambda _: Answer(two_gib_of_spaces(), headers={"Content-Encoding": "gzip"}))
    run = capped.pytest("--bench=osworld-g", "--bench-demo", "--bench-param=limit=1", *server.flags)
    run.refused("over the limit of 16 MiB", "INCOMPLETE", code=[1])
