import hashlib
import io
import zipfile
from urllib.parse import unquote

import pytest

from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.runtime import download
from tests.support.benches import make_bench
from tests.support.servers import Answer


def files_of(folder):
    def script(request):
        path = folder / unquote(request.path).lstrip("/")
        return Answer(path.read_bytes()) if path.is_file() else Answer(status=404)

    return script


def zipped(folder, top, **extra):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for path in folder.rglob("*.*"):
            archive.write(path, f"{top}{path.relative_to(folder)}")
        for name, text in extra.items():
            archive.writestr(name, text)
    return buffer.getvalue()


def test_pinned_files_are_fetched_once(project, scripted, real_data):
    server = scripted(files_of(real_data / "osworld_g"))
    command = ("download", "osworld-g", "--data=data", f"--param=dataset_url={server.url}")
    first = project.agentbench(*command)
    assert first.code == 0, first
    assert "Downloading osworld-g" in first.text
    assert "564 tasks ready" in project.agentbench(*command).text
    assert len(server.requests) == 4 + 251


def test_failed_download_leaves_no_dataset_and_continues_later(tmp_path, scripted, real_data, monkeypatch):
    monkeypatch.setattr(download, "PROGRESS_SECONDS", 0)
    serve = files_of(real_data / "osworld_g")
    server = scripted(lambda request: Answer(status=403) if "DF6iNtXc3T" in request.path else serve(request))
    with pytest.raises(SetupError, match=r"DF6iNtXc3T\.png: HTTP 403"):
        make_bench("osworld-g", f"dataset_url={server.url}", data=tmp_path).load()
    assert not (tmp_path / "osworld_g").exists()
    server.script, server.requests, said = serve, [], []
    assert len(make_bench("osworld-g", f"dataset_url={server.url}", data=tmp_path, said=said).load()) == 564
    assert len(server.requests) < 251
    assert any("of 255 files" in line for line in said)


def test_annotations_with_another_checksum_are_not_kept(tmp_path, scripted, data):
    server = scripted(files_of(data / "osworld_g"))
    with pytest.raises(SetupError, match="not 8d8f2104"):
        make_bench("osworld-g", f"dataset_url={server.url}", data=tmp_path / "new").load()
    assert not list((tmp_path / "new").rglob("*.json"))


@pytest.mark.parametrize("top", ["", "osworld_g/", "OSWorld-G-main/benchmark/"])
def test_archive(tmp_path, scripted, data, top):
    archive = zipped(data / "osworld_g", top, **{"../../escaped.txt": "x"})
    params = f"dataset_zip_url={scripted(lambda _: Answer(archive)).url}/d.zip"
    bench = make_bench(
        "osworld-g", params, f"dataset_zip_sha256={hashlib.sha256(archive).hexdigest()}", data=tmp_path / "new"
    )
    assert len(bench.load()) == 25
    assert all(path.is_relative_to(tmp_path / "new" / "osworld_g") for path in tmp_path.rglob("escaped.txt"))


def test_bad_archives_are_not_kept(tmp_path, scripted, data, monkeypatch):
    def refused(archive, message):
        server = scripted(lambda _: Answer(archive))
        with pytest.raises(SetupError, match=message):
            make_bench("osworld-g", f"dataset_zip_url={server.url}/d.zip", data=tmp_path / "new").load()
        assert not (tmp_path / "new" / "osworld_g").exists()

    refused(b"<html>", "not a readable zip")
    refused(zipped(data / "osworld_g" / "images", ""), "has no OSWorld-G.json")
    (data / "osworld_g" / "images" / "mail.png").unlink()
    refused(zipped(data / "osworld_g", ""), "not kept.*mail.png is missing")
    monkeypatch.setattr(download, "MAX_UNPACKED_BYTES", 1000)
    refused(zipped(data / "osworld_g", ""), "unpacks to more than")


def test_plain_http_is_for_this_machine_only():
    class Request:
        url = "http://example.invalid/data.zip"

    with pytest.raises(SetupError, match="not HTTPS"):
        download._require_tls(Request)


def test_empty_url_turns_downloading_off(project):
    run = project.pytest("--bench=osworld-g", "--bench-agent=oracle", "--bench-param=dataset_zip_url=")
    run.refused("downloading is off", "--bench-data")
