"""564 grounding records beside other harnesses. `AGENTCOMPASS` and `INSPECT` name their commands."""

import json
import os
import tempfile
from functools import partial

from tests.speed.grounding import CONCURRENCY, ours, serving
from tests.speed.installing import python_with_us
from tests.speed.measuring import measured, medians
from tests.support.servers import make_grounding_data

OFFLINE = {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "HF_HUB_OFFLINE": "1",
    "HF_DATASETS_OFFLINE": "1",
    "DO_NOT_TRACK": "1",
}
# The least that Inspect can do with the records: it reads no point, and scores by a substring.
INSPECT_TASK = """
import json
from pathlib import Path

from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.model import ChatMessageUser, ContentImage, ContentText
from inspect_ai.scorer import includes
from inspect_ai.solver import generate

DATA = Path(__file__).parent / "osworld_g"

def sample(record):
    parts = [ContentImage(image=str(DATA / "images" / record["image_path"])), ContentText(text=record["instruction"])]
    return Sample([ChatMessageUser(content=parts)], target="click", id=record["id"])

@task
def grounding():
    records = json.loads((DATA / "OSWorld-G.json").read_bytes())
    return Task(list(map(sample, records)), solver=generate(), scorer=includes())
"""


def agentcompass(data, url):
    return (
        *("run", "osworld_g", "none", "rig", "--env", "host_process", "--results-dir", "out", "--data-dir", data),
        *("--model-base-url", url, "--model-api-key", "none", "--model-api-protocol", "openai-chat"),
        *("--task-concurrency", str(CONCURRENCY)),
        *("--benchmark-params", json.dumps({"dataset_zip_url": "", "agent_profile": "qwen3vl"})),
    )


def inspect(data, url):
    (task := data / "grounding.py").write_text(INSPECT_TASK)
    options = f"--max-connections={CONCURRENCY}", "--no-log-images", "--display=plain"
    path = f"../{task.relative_to(tempfile.gettempdir())}"  # it takes no absolute one, and runs in a temporary folder
    return "eval", path, "--model=openai-api/rig/rig", f"--model-base-url={url}", *options


def theirs(program, arguments, server):
    before = server.stats()["requests"]
    figures = measured(program, *arguments, env=OFFLINE | {"RIG_API_KEY": "none"})
    assert server.stats()["requests"] - before >= 564
    return figures


def rows(folder, repeats):
    make_grounding_data(data := folder / "data")
    python = python_with_us(folder / "installed")
    with serving(data, "--style=qwen3vl-text") as server:  # Inspect would answer a tool call, again and again
        peers = {
            name: partial(theirs, program, arguments(data, f"{server.url}/v1"), server)
            for name, arguments in (("AgentCompass", agentcompass), ("Inspect", inspect))
            if (program := os.environ.get(name.upper()))
        }
        found = medians(repeats, ours=partial(ours, python, data, server, "423/564"), **peers)
    for name in peers:
        for figure, unit, target in (("cpu_s", "CPU s", 0.5), ("wall_s", "wall s", 0.5), ("peak_rss_mib", "MiB", None)):
            yield f"564 records: {unit}, against {name}", found["ours"][figure], found[name][figure], target
