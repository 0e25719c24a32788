"""The `grounding` section of a profile: how a model is asked where to click."""

import re
from collections.abc import Sequence
from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from pytest_agentbench.core.settings import Names, as_switch
from pytest_agentbench.profiles.section import Section
from pytest_agentbench.profiles.spaces import Point, Space, is_refusal

REFUSAL_HINT = (
    "If the screenshot has no such element, or the instruction cannot be carried out, use the point (-1, -1)."
)


def _pattern(text: str) -> str:
    try:
        re.compile(text)
    except (re.error, RecursionError, OverflowError) as problem:
        raise ValueError(f"it is not a regular expression: {problem}. Correct it.") from None
    return text


def _not_a_switch(given: object) -> object:
    if isinstance(as_switch(given), bool):
        raise ValueError("it lists the keys of a reply whose value has y first. Give them, as in [point, box_2d].")
    return given


class Profile(Section):
    pixels_above: float | None = Field(None, gt=0)  # one larger value shows that the whole answer is in pixels
    y_first: Annotated[Names, BeforeValidator(_not_a_switch)] = Field([])  # point keys whose value is y, x
    answer_after: Annotated[str, AfterValidator(_pattern)] = ""  # patterns that bound the answer
    answer_before: Annotated[str, AfterValidator(_pattern)] = ""

    @model_validator(mode="after")
    def _can_be_read_again(self) -> Self:
        if self.resize == "claude":  # it depends on the model's name, and stored replies are read without one
            raise ValueError("resize: claude is for the phone. Give the longest side, or [width, height].")
        return self

    def space_of(self, points: Sequence[Point]) -> Space:
        values = [abs(value) for point in points if not is_refusal(point) for value in point]
        return self.pixels if self.pixels_above and max(values, default=0) > self.pixels_above else self.space
