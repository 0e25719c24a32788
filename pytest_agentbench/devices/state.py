"""What the server extension says of the screen."""

from typing import Literal

from pydantic import Base64Bytes, BaseModel, ConfigDict, Field, ValidationError

from pytest_agentbench.core.settings import first_problem
from pytest_agentbench.devices.actions import Size
from pytest_agentbench.devices.elements import Element

MAX_ELEMENTS = 20_000


class State(BaseModel):
    """The fields have the names and meanings of AndroidWorld's `AsyncEnv`. What the phone would not tell is None."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    png: Base64Bytes = Field(repr=False)  # the display as it stands in portrait, however its content is turned
    elements: tuple[Element, ...] = Field(max_length=MAX_ELEMENTS)
    forest: Base64Bytes | None = Field(None, repr=False)
    foreground_activity_name: str | None = None
    logical_screen_size: Size | None = None
    orientation: Literal[0, 1, 2, 3] | None = None
    physical_frame_boundary: tuple[int, int, int, int] | None = None

    @classmethod
    def read(cls, data: bytes | bytearray) -> "State":
        """Raises ValueError unless `data` is the extension's answer."""
        try:
            return cls.model_validate_json(data)
        except ValidationError as problem:
            raise ValueError(first_problem(problem)) from None
