"""The reply forms that a profile can name. Each says where in a reply the action is, and how it is written."""

import json
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from pytest_agentbench.core.text import canonical, one_line
from pytest_agentbench.devices.actions import Action, InvalidAction
from pytest_agentbench.models.messages import Reply, ToolCall
from pytest_agentbench.profiles.markup import xml_calls
from pytest_agentbench.profiles.phone.replies import (
    MAX_SLOT_CHARS,
    MAX_SLOTS,
    Decision,
    first_usable,
    json_object,
    labelled,
    named_by,
    python_calls,
    tagged,
)
from pytest_agentbench.profiles.phone.vocabulary import Dialect, Grid, PhoneCall, to_action

_BOX_TOKENS = re.compile(r"<\|(?:begin|end)_of_box\|>|</?answer>")
_DO = re.compile(r"\b(?:do\(\s*+action|finish\(\s*+message)\s*+=")
_CALL_START = re.compile(r'<(?:function|invoke)[= ]|mobile_use\s*+<arg_key>|\{\s*+"name"\s*+:')
_BLOCK_DIALECT = Dialect({"swipe": ("from_coord", "to_coord", "direction", "amount")}, "success", swipe_scrolls=True)
_FINISHING_DIALECT = Dialect({"status": ("content",)}, "success", finish_answers=True)


def action_tags(reply: Reply, grid: Grid) -> Decision:
    slots = [partial(python_calls, block) for block in tagged(reply.answer, "action")]
    return first_usable(slots, grid, "one call inside <action></action>")


def action_block(reply: Reply, grid: Grid) -> Decision:
    """Read every call of the action block, up to the one that ends the episode."""
    text = reply.answer
    note = next(tagged(text, "operation"), "")
    try:
        calls = python_calls(next(tagged(text, "action"), ""))
        actions: list[Action] = []
        for call in calls:
            actions.append(to_action(call, grid, _BLOCK_DIALECT))
            if actions[-1].goal_status:
                break
    except InvalidAction as problem:
        return Decision(problem=str(problem), note=note)
    return Decision(tuple(actions), source="; ".join(call.source for call in calls), note=note)


def action_json(reply: Reply, grid: Grid) -> Decision:
    text = _BOX_TOKENS.sub("", reply.answer)
    slots = [partial(_json_call, rest) for rest in labelled(text, "Action")]
    note = next(labelled(text, "Memory"), "").partition("Reason:")[0].partition("Action:")[0]
    return first_usable(slots, grid, "a line with Action: and one JSON object", note)


def _json_call(text: str) -> list[PhoneCall]:
    return named_by("action_type", json_object(text))


def action_call(reply: Reply, grid: Grid) -> Decision:
    text = reply.answer
    slots = [partial(_labelled_call, rest) for rest in labelled(text, "Action")]
    note = next(labelled(text, "Thought"), "").partition("Action:")[0]
    return first_usable(slots, grid, "a line with Action: and one call", note, _FINISHING_DIALECT)


def _labelled_call(text: str) -> list[PhoneCall]:
    call = python_calls(text, "Action:")[0]
    if call.name == "type" and isinstance(typed := call.arguments.get("content"), str):
        return [replace(call, arguments={"text": typed.removesuffix("\n"), "submit": typed.endswith("\n")})]
    return [call]


def do_call(reply: Reply, grid: Grid) -> Decision:
    """The model often leaves out its tags. Then the call must end the reply."""
    text = reply.answer
    untagged = [text[found.start() :].partition("</answer>")[0] for found in list(_DO.finditer(text))[-1:]]
    slots = [partial(_done_call, block) for block in list(tagged(text, "answer")) or untagged]
    return first_usable(slots, grid, "one call inside <answer></answer>", dialect=_FINISHING_DIALECT)


def _done_call(block: str) -> list[PhoneCall]:
    call = python_calls(block, "<answer></answer>")[0]
    name = str(call.arguments.get("action")) if call.name == "do" else call.name
    return [replace(call, name=canonical(name).replace(" ", "_"))]


def mobile_use(reply: Reply, grid: Grid) -> Decision:
    text = reply.answer
    slots = [partial(_mobile_use, call.name, call.arguments) for call in reply.tool_calls[:MAX_SLOTS]]
    slots += [partial(_tagged_mobile_use, block) for block in (*_unopened_call(text), *tagged(text, "tool_call"))]
    note = next(labelled(text, "Action"), "").partition("<tool_call>")[0].strip().partition("\n")[0]
    return first_usable(slots, grid, "a mobile_use call inside <tool_call></tool_call>", note)


def _unopened_call(text: str) -> list[str]:
    """A call whose opening tag was left out. It must have the closing tag, or else end the reply."""
    before, closing, _ = text.partition("</tool_call>")
    is_whole = closing or before.rstrip("` \r\n").endswith(("}", "</function>", "</invoke>", "</arg_value>"))
    starts = list(_CALL_START.finditer(before)) if is_whole and "<tool_call>" not in before else []
    return [before[found.start() :] for found in starts[-1:]]


def _tagged_mobile_use(block: str) -> list[PhoneCall]:
    if block.lstrip()[:1] not in "{`" and (written := xml_calls(block[:MAX_SLOT_CHARS])):
        name, values = written[0]
        return _mobile_use(name, {key: value if key == "text" else _typed(value) for key, value in values.items()})
    call = json_object(block)
    arguments = call.get("arguments")
    return _mobile_use(call.get("name"), json_object(arguments) if isinstance(arguments, str) else arguments)


def _typed(value: str) -> object:
    """An XML parameter as the list or number that it spells, if it spells one."""
    try:
        return json.loads(value, parse_constant=str)
    except (ValueError, RecursionError):
        return value.strip()


def _mobile_use(name: object, arguments: object) -> list[PhoneCall]:
    if name != "mobile_use":
        raise InvalidAction("the only tool is mobile_use")
    return named_by("action", arguments)


def tool_calls(reply: Reply, grid: Grid) -> Decision:
    slots = [partial(_tool_call, call) for call in reply.tool_calls[:MAX_SLOTS]]
    return first_usable(slots, grid, "a tool call", reply.answer)


def _tool_call(call: ToolCall) -> list[PhoneCall]:
    if call.arguments is None:
        raise InvalidAction(f"the arguments of {one_line(call.name, 40)} are not a valid JSON object")
    return [PhoneCall(call.name, call.arguments, source=f"{call.name}({call.source})")]


FORMS: dict[str, Callable[[Reply, Grid], Decision]] = {
    form.__name__: form
    for form in (action_tags, action_block, action_json, action_call, do_call, mobile_use, tool_calls)
}
