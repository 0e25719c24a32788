"""The parameters that every grounding benchmark has."""

from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field

from pytest_agentbench.core.settings import OPERATIONAL, SuiteSettings, TimeLimit
from pytest_agentbench.profiles.registry import name_or_file
from pytest_agentbench.profiles.schema import Resize

LIMITS = {"resize_factor", "min_pixels", "max_pixels"}  # a profile may have its own defaults for these


class GroundingSettings(SuiteSettings):
    """Parameters of every grounding suite."""

    agent_profile: Annotated[str, AfterValidator(name_or_file)] = "base"
    """A model family or a YAML profile, which says how the model is asked and its numbers are read; it is never
    guessed."""
    prompt_file: Annotated[Path | None, OPERATIONAL] = None
    """A file that replaces the profile's system prompt, or its user text if it has none; `{instruction}`, `{width}` and
    `{height}` are filled in, and a resume needs the same content."""
    refusal_hint: bool = False
    """Tell the model that it may answer (-1, -1); no prompt mentions refusal otherwise."""
    time_limit: TimeLimit = None
    """Seconds of the agent's own time for a task, 3600 unless set: its code and its answered model calls, but not
    waiting."""
    resize_factor: int = Field(Resize().factor, ge=1, le=1024)
    """For a profile in resized pixels, the number that the server rounds each side to a multiple of."""
    min_pixels: int = Field(Resize().min_pixels, ge=1, le=10**9)
    """For a profile in resized pixels, the smallest area that the server resizes an image to."""
    max_pixels: int = Field(Resize().max_pixels, ge=1, le=10**9)
    """For a profile in resized pixels, the largest area that the server resizes an image to; a profile may have its
    own defaults for these three."""

    @property
    def resize(self) -> Resize:
        return Resize(self.resize_factor, self.min_pixels, self.max_pixels)
