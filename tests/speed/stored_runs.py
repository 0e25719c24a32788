"""`agentbench rescore` and `agentbench export` on a stored grounding run."""

import sys
from functools import partial

from tests.speed.grounding import CONCURRENCY, serving
from tests.speed.measuring import PYTEST, measured, medians
from tests.support.servers import make_grounding_data

# The least that an export can do: read each trajectory, and copy each picture under its hash.
COPY = """
import hashlib, json, pathlib, sys
run, images = map(pathlib.Path, sys.argv[1:])
with open("episodes.jsonl", "w") as episodes:
    for path in run.glob("details/*/*/*/trajectory.json"):
        print(json.dumps(json.loads(path.read_bytes())), file=episodes)
for path in images.iterdir():
    data = path.read_bytes()
    pathlib.Path(hashlib.sha256(data).hexdigest()).write_bytes(data)
"""


def rows(folder, repeats):
    data, run = folder / "data", folder / "run"
    make_grounding_data(data)
    with serving(data) as server:
        options = f"--bench-data={data}", "--bench-param=agent_profile=qwen3vl", f"--bench-concurrency={CONCURRENCY}"
        whole = measured(*PYTEST, "--bench=osworld-g", *server.flags, *options, f"--bench-out={run}", expect=(1,))
    agentbench = partial(measured, sys.executable, "-m", "pytest_agentbench.cli")
    found = medians(
        repeats,
        rescore=partial(agentbench, "rescore", run, "--profile=gpt", says="423/564"),
        export=partial(agentbench, "export", run, "--out=out", says="564 episodes"),
        embedded=partial(agentbench, "export", run, "--out=out", "--embed-images", says="564 episodes"),
        copy=partial(measured, sys.executable, "-c", COPY, run, data / "osworld_g/images"),
    )
    cpu = {name: figures["cpu_s"] for name, figures in found.items()}
    yield "Rescore 564 records: CPU s, against the run itself (one run)", cpu["rescore"], whole["cpu_s"], None
    yield "Export 564 records: CPU s, against copying the files", cpu["export"], cpu["copy"], None
    yield "The same with --embed-images: CPU s", cpu["embedded"], None, None
    yield "The same with --embed-images: peak MiB", found["embedded"]["peak_rss_mib"], None, None
