import io
import zipfile

import pytest

from pytest_agentbench.benchmarks.grounding.screenspot import PRO_APPLICATIONS, V2_PLATFORMS
from pytest_agentbench.core.errors import SetupError
from tests.support.benches import make_bench
from tests.support.pictures import picture
from tests.support.servers import Answer, chat

SIZE = (200, 100)


@pytest.fixture
def hub(scripted):
    record = {"img_filename": "a b/shot.png", "instruction": "Click.", "bbox": [50, -1, 60, 40]}
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as contents:
        contents.writestr("screenspotv2_image/a b/shot.png", picture("JPEG", SIZE))
    files = {"/screenspotv2_image.zip": archive.getvalue(), "/images/a%20b/shot.png": picture("PNG", SIZE)}
    files |= {f"/screenspot_{name}_v2.json": [record | {"data_type": "icon"}] for name in V2_PLATFORMS}
    pro = record | {"img_size": SIZE, "ui_type": "text", "group": "CAD", "application": "AutoCAD"}
    files |= {f"/annotations/{name}.json": [pro | {"id": f"{name}_0"}] for name in PRO_APPLICATIONS}
    return f"dataset_url={scripted(lambda request: Answer(files[request.path])).url}"


def test_the_same_bbox_is_a_size_in_v2_and_a_corner_in_pro(project, scripted, hub):
    server = scripted(lambda _: chat("click(100, 20)"))
    run = project.pytest(
        "--bench=ScreenSpot_v2", "--bench=screenspot-pro", f"--bench-param={hub}", "--bench-out=run", *server.flags
    )
    v2, pro = project.metrics("screenspot-v2"), project.metrics("screenspot-pro")
    assert (v2["passed"], v2["planned"], pro["passed"], pro["planned"]) == (3, 3, 0, 26), run
    assert {"mobile", "icon", "mobile_icon"} <= v2["categories"].keys()
    assert pro["categories"].keys() == {"cad", "text", "cad_text", "app_autocad"}
    assert "mobile_0" in project.results()
    assert "the published dataset has 1581" in run.text
    assert b"data:image/jpeg" in server.requests[0].body


@pytest.mark.parametrize("lost", ["screenspot_web_v2.json", "screenspotv2_image/a b/shot.png"])
def test_nothing_is_skipped_in_silence(tmp_path, hub, lost):
    make_bench("screenspot-v2", hub, data=tmp_path).load()
    (tmp_path / "screenspot_v2" / lost).unlink()
    with pytest.raises(SetupError, match=lost):
        make_bench("screenspot-v2", hub, data=tmp_path).load()
