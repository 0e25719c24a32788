"""How each family of models is asked, and how its answer is read. A new profile is one entry here."""

from collections.abc import Sequence
from dataclasses import dataclass

from pytest_agentbench.benchmarks.grounding import prompts
from pytest_agentbench.benchmarks.grounding.geometry import Point, Size, is_refusal
from pytest_agentbench.benchmarks.grounding.spaces import (
    FRACTIONS,
    PIXELS,
    RESIZED,
    STRETCHED,
    STRETCHED_SIZE,
    THOUSANDTHS,
    Space,
)
from pytest_agentbench.models.messages import Tool


@dataclass(frozen=True)
class Profile:
    space: Space
    system: str  # if empty, the user's text holds the prompt and comes before the image
    user: str = "{instruction}"
    tools: tuple[Tool, ...] = ()
    image_size: Size | None = None  # the image is stretched to this
    pixels_above: float | None = None  # one larger value shows that the whole answer is in pixels
    y_first: frozenset[str] = frozenset()  # point keys whose value is y, x
    answer_after: str = ""  # patterns that bound the answer
    answer_before: str = ""

    def space_of(self, points: Sequence[Point]) -> Space:
        values = [abs(value) for point in points if not is_refusal(point) for value in point]
        return PIXELS if self.pixels_above and max(values, default=0) > self.pixels_above else self.space


PROFILES = {
    "base": Profile(PIXELS, prompts.BASE),
    "claude": Profile(STRETCHED, prompts.CLAUDE, image_size=STRETCHED_SIZE),
    "gpt": Profile(THOUSANDTHS, prompts.THOUSANDTHS, pixels_above=1000),
    "gemini3": Profile(THOUSANDTHS, prompts.THOUSANDTHS, pixels_above=1000, y_first=frozenset({"box_2d", "point"})),
    "qwen3vl": Profile(THOUSANDTHS, prompts.QWEN, tools=(prompts.COMPUTER_USE,), pixels_above=1000),
    "glm": Profile(THOUSANDTHS, "", prompts.GLM_USER, answer_before=r"(?m)^[ \t*#]*+Memory\**+:"),
    "scalecua": Profile(RESIZED, prompts.SCALECUA),
    "internvl3.5": Profile(FRACTIONS, prompts.SCALECUA, prompts.INTERNVL_USER, pixels_above=1),
    "kimik25": Profile(FRACTIONS, prompts.KIMI, pixels_above=1, answer_after=r"## ?Code\b:?"),
}


def profiles_in(space: Space) -> list[str]:
    return [name for name, profile in PROFILES.items() if profile.space is space]
