"""The model agents, by `agent_style`."""

from pytest_agentbench.benchmarks.androidworld.settings import StyleName
from pytest_agentbench.benchmarks.androidworld.styles.base import Style
from pytest_agentbench.benchmarks.androidworld.styles.chat import Glm, Qwen, ScaleCua, Tagged
from pytest_agentbench.benchmarks.androidworld.styles.native import Claude, Gpt

STYLES: dict[StyleName, type[Style]] = {
    "base": Tagged,
    "gemini3": Tagged,
    "internvl3.5": Tagged,
    "kimik25": Tagged,
    "qwen3vl": Qwen,
    "glm": Glm,
    "scalecua": ScaleCua,
    "gpt": Gpt,
    "claude": Claude,
}
