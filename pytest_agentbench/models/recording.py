"""Putting what a model was sent, and its reply, in the attempt's trajectory. Every protocol is recorded in one form."""

import contextlib
import mimetypes
from dataclasses import replace
from pathlib import Path

from pytest_agentbench.core import pictures
from pytest_agentbench.core.attempt import Attempt
from pytest_agentbench.models import openai_chat
from pytest_agentbench.models.messages import Image, Json, Message, Reply
from pytest_agentbench.models.request import Request


def record(attempt: Attempt, request: Request, reply: Reply) -> None:
    plain = replace(request, messages=[_plain(message) for message in request.messages], params={}, stream=False)
    body = openai_chat.body(plain)
    tools = [{"tools": body["tools"]}] if request.tools else []
    messages = [*tools, *(_with_pictures(message, attempt) for message in body["messages"]), _as_given(reply)]
    continues = request.params.get("previous_response_id")
    facts = {"model": request.model, "served_model": reply.model, "id": reply.id, "continues": continues}
    attempt.trajectory.calls.add(messages, **{name: value for name, value in facts.items() if value})


def _plain(message: Message) -> Message:
    """A reply loses what only its own provider can read, such as signatures."""
    if not isinstance(message, Reply):
        return message
    return replace(message, raw={"reasoning_content": message.reasoning or None, "refusal": message.refusal or None})


def _as_given(reply: Reply) -> Json:
    """The reply as it will be if it is sent back, but without the repairs that servers need."""
    (message,) = openai_chat.body(Request("", [_plain(reply)], "", (), {}, stream=False))["messages"]
    if not (reply.text.strip() or reply.tool_calls):
        message["content"] = reply.text
    for stored, call in zip(message.get("tool_calls", ()), reply.tool_calls, strict=True):
        stored["function"] = {"name": call.name, "arguments": call.source or call.sendable_source}
    return dict(message)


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
