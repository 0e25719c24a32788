"""What Anthropic's models need of a request: an image that they take unchanged, and parameters that agree."""

import functools
import math
import re
from typing import Any

from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.devices.actions import Size

PATCH = 28
DEFAULT_MAX_TOKENS = 4096
MIN_THINKING_BUDGET = 1024
_CLAUDE_VERSION = re.compile(r"claude-[a-z]+-(\d{1,2})(?!\d)(?:[-.](\d)(?!\d))?")


def _is_adaptive(model: str) -> bool:
    version = _CLAUDE_VERSION.search(model.lower())
    return version is not None and (int(version[1]), int(version[2] or 0)) >= (4, 7)


def thinking_for(model: str, params: dict[str, Any]) -> dict[str, Any]:
    """The defaults that this model needs beside `params`. Raises `SetupError` if it would refuse those."""
    budget, limit = params.get("thinking_budget", 0), params.get("max_tokens", DEFAULT_MAX_TOKENS)
    if type(budget) is not int or type(limit) is not int or budget < 0:
        raise SetupError("thinking_budget and max_tokens must be whole numbers, and not negative.")
    if _is_adaptive(model):
        if "temperature" in params:
            raise SetupError(f"{model} takes no temperature. Leave it out.")
        return {"thinking": {"type": "adaptive"}} if budget else {}
    if budget and "thinking" not in params:
        _check_budget(budget, limit, params.get("temperature", 1))
    return {}


def _check_budget(budget: int, limit: int, temperature: object) -> None:
    off = "or turn thinking off with --bench-model-param thinking_budget=0."
    if not MIN_THINKING_BUDGET <= budget < limit:
        raise SetupError(
            f"thinking_budget ({budget}) must be at least {MIN_THINKING_BUDGET} and below max_tokens ({limit}). "
            f"Change one of them, {off}"
        )
    if temperature != 1:
        raise SetupError(f"Claude thinks only at temperature 1. Leave temperature out, {off}")


def size_for(model: str, screen: Size) -> Size:
    # 2000, not the models' own 2576: a request with over 20 images may have no longer side.
    return claude_size(screen, 2000, 4784) if _is_adaptive(model) else claude_size(screen, 1568, 1568)


@functools.lru_cache(maxsize=8)
def claude_size(screen: Size, long_edge: int, patches: int) -> Size:
    """The largest size at which the API takes a screenshot unchanged. It would shrink a larger one in silence."""

    def scaled(numerator: int, denominator: int) -> Size:
        return max(screen[0] * numerator // denominator, 1), max(screen[1] * numerator // denominator, 1)

    # The floored size changes only at the scales where one side reaches a whole number.
    sizes = (scaled(length, side) for side in screen for length in range(1, min(side, long_edge) + 1))
    fitting = (size for size in sizes if max(size) <= long_edge and _patches(size) <= patches)
    return max(fitting, default=(1, 1))


def _patches(size: Size) -> int:
    return math.ceil(size[0] / PATCH) * math.ceil(size[1] / PATCH)
