"""What is recorded of a model call: its cost, and its messages in the attempt's trajectory."""

import contextlib
import mimetypes
import threading
from dataclasses import replace
from pathlib import Path
from typing import Any

from pytest_agentbench.core import pictures
from pytest_agentbench.core.attempt import Attempt
from pytest_agentbench.core.records import Usage
from pytest_agentbench.core.sections import Prices
from pytest_agentbench.models import openai_chat
from pytest_agentbench.models.messages import Image, Json, Reply, Tokens
from pytest_agentbench.models.wires import Request


class Pricing:
    """Prices one model's calls: by the user's prices, else the service's own charge, else the genai-prices list."""

    def __init__(self, model: str, base_url: str, prices: Prices | None) -> None:
        self.source: str | None = None  # where the last price came from
        self._model = model
        self._prices = prices
        self._lock = threading.Lock()
        # The list is searched by endpoint, then by the model's name alone. A lookup that fails is not repeated.
        self._lookups: list[dict[str, Any]] = [{"provider_api_url": base_url}, {}]

    def usage(self, tokens: Tokens) -> Usage:
        cost = self._cost(tokens)
        return Usage(1, tokens.input, tokens.output, tokens.cache_read, cost, unpriced_calls=int(cost is None))

    def _cost(self, tokens: Tokens) -> float | None:
        if tokens.charged_usd is not None and not self._prices:
            self.source = "the service's own charge"
            return tokens.charged_usd
        if tokens.input is None or tokens.output is None:
            return None
        read = min(tokens.cache_read or 0, tokens.input)
        written = min(tokens.cache_write or 0, tokens.input - read)
        if not (prices := self._prices):
            return self._listed(tokens.input, tokens.output, read, written)
        self.source = "model.prices"
        return (
            (tokens.input - read - written) * prices.input
            + read * (prices.input if prices.cache_read is None else prices.cache_read)
            + written * (prices.input if prices.cache_write is None else prices.cache_write)
            + tokens.output * prices.output
        ) / 1e6

    def _listed(self, given: int, output: int, read: int, written: int) -> float | None:
        with self._lock:
            while self._lookups:
                import genai_prices  # slow, so only once a price is needed

                usage = genai_prices.Usage(
                    input_tokens=given, output_tokens=output, cache_read_tokens=read, cache_write_tokens=written
                )
                try:
                    price = genai_prices.calc_price(usage, self._model, **self._lookups[0])
                except LookupError:
                    del self._lookups[0]
                    continue
                self.source = f"genai-prices {genai_prices.__version__}: {price.provider.id}/{price.model.id}"
                return float(price.total_price)
        return None


def record(attempt: Attempt, request: Request, chat_body: Json | None, reply: Reply) -> None:
    """Add a call to the trajectory, which stores every protocol in the form of Chat Completions.

    `chat_body` is the body that was sent, if it already had that form.
    """
    replies = (_unsigned(message) for message in request.messages if isinstance(message, Reply))
    if chat_body is None:
        messages = [next(replies) if isinstance(one, Reply) else one for one in request.messages]
        chat_body = openai_chat.body(replace(request, messages=messages, params={}))
        sent = chat_body["messages"]
    else:
        unsigned = map(openai_chat.assistant_message, replies)
        sent = [next(unsigned) if one["role"] == "assistant" else one for one in chat_body["messages"]]
    tools = [{"tools": chat_body["tools"]}] if request.tools else []
    stored = [*tools, *(_with_pictures(message, attempt) for message in sent), _as_given(reply)]
    continues = request.params.get("previous_response_id")
    facts = {"model": request.model, "served_model": reply.model, "id": reply.id, "continues": continues}
    attempt.trajectory.calls.add(stored, **{name: value for name, value in facts.items() if value})


def _unsigned(reply: Reply) -> Reply:
    """The reply without what only its own provider can read, such as signatures."""
    return replace(reply, raw={"reasoning_content": reply.reasoning or None, "refusal": reply.refusal or None})


def _as_given(reply: Reply) -> Json:
    """The reply in the form in which a later request would quote it, but without the repairs that servers need."""
    message = openai_chat.assistant_message(_unsigned(reply))
    if not (reply.text.strip() or reply.tool_calls):
        message["content"] = reply.text
    for stored, call in zip(message.get("tool_calls", ()), reply.tool_calls, strict=True):
        stored["function"] = {"name": call.name, "arguments": call.source or call.sendable_source}
    return message


def _with_pictures(message: Json, attempt: Attempt) -> Json:
    if not isinstance(parts := message.get("content"), list):
        return message
    return message | {
        "content": [part if "text" in part else _picture(part["image_url"]["url"].image, attempt) for part in parts]
    }


def _picture(image: Image, attempt: Attempt) -> Json:
    known = attempt.trajectory.pictures_sent
    if image.sha256 not in known:
        known[image.sha256] = {"sha256": image.sha256, "size": image.size, **_kept(image, attempt)}
    return {"type": "image", **known[image.sha256]} | ({"detail": image.detail} if image.detail else {})


def _kept(image: Image, attempt: Attempt) -> Json:
    """Where the picture can be found, after storing it if need be. A screenshot that is on disk is not stored again."""
    keeps, screen = attempt.trajectory.keeps_pictures, attempt.trajectory.screen
    name = f"sent/{image.sha256[:16]}"
    if screen and (image.is_screen or _is_file(image, Path(screen))):
        return {"path": screen} | ({"preview": True} if keeps == "previews" else {})
    if keeps == "full":
        return {"path": attempt.save(name + (mimetypes.guess_extension(image.media_type) or ".png"), image.data)}
    if keeps == "previews" and (preview := _preview(image)):
        return {"path": attempt.save(f"{name}.jpg", preview), "preview": True}
    return {}


def _is_file(image: Image, path: Path) -> bool:
    with contextlib.suppress(OSError):
        return path.is_absolute() and path.stat().st_size == len(image.data) and path.read_bytes() == image.data
    return False


def _preview(image: Image) -> bytes | None:
    with contextlib.suppress(Exception):
        return pictures.decode(image.data, None, lambda picture: pictures.preview_of(picture.convert("RGB"))[0])
    return None
