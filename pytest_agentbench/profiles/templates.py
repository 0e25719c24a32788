"""The templates of a profile's messages, in which a name in braces stands for a value or for the image."""

import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from pydantic import BeforeValidator

from pytest_agentbench.models.messages import Image, Part

IMAGE = "{image}"
_PLACEHOLDER = re.compile(r"\{(\w++)\}")


def split(given: object, *, needs_image: bool = True) -> tuple[str, ...]:
    """A message's parts, with the image as one of them. `given` is a text or a list of texts."""
    texts: Sequence[Any] = given if isinstance(given, list | tuple) else [given]
    if not all(isinstance(text, str) for text in texts):
        raise ValueError("it must be a text or a list of texts. Put quotes around a text that starts with {.")
    parts = tuple(part for text in texts for part in re.split(r"(\{image\})", text) if part.strip())
    if parts.count(IMAGE) > 1 or (needs_image and IMAGE not in parts):
        raise ValueError("it must have {image} once. Put that where the screenshot goes.")
    return parts


Template = Annotated[tuple[str, ...], BeforeValidator(split)]


def text_of(template: Sequence[str]) -> str:
    return "\n\n".join(part for part in template if part != IMAGE)


def with_paragraph(template: Sequence[str], paragraph: str) -> tuple[str, ...]:
    """Add a paragraph to the template's first text."""
    first = next((index for index, part in enumerate(template) if part != IMAGE), None)
    if first is None:
        return paragraph, *template
    return *template[:first], f"{template[first]}\n\n{paragraph}", *template[first + 1 :]


def placeholders(text: str) -> set[str]:
    return set(_PLACEHOLDER.findall(text))


def fill(text: str, values: Mapping[str, object]) -> str:
    """Fill in the placeholders in one pass, so that other braces, and those in the values, stay as they are."""
    return _PLACEHOLDER.sub(lambda found: str(values.get(found[1], found[0])), text)


def render(template: Sequence[str], values: Mapping[str, object], images: Sequence[Image]) -> list[Part]:
    parts: list[Part] = []
    for part in template:
        parts += images if part == IMAGE else [fill(part, values)]
    return [part for part in parts if part]  # some servers refuse ""
