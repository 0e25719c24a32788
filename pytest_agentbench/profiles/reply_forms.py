"""Reading a phone action out of a model's reply, in each of the reply forms that a profile can name.

A form is a function that finds a reply's slots: the places where the prompt asks for an action, such as the inside of
`<action>` tags. Prose outside a slot is never acted on, and nothing is evaluated. Each pattern either matches up to
the end of the text or gives up at once, so reading takes linear time.
"""

import ast
import json
import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from pytest_agentbench.core.text import canonical, one_line
from pytest_agentbench.devices.phone import MAX_ACTIONS_PER_STEP, Action, InvalidAction
from pytest_agentbench.models.messages import Reply, ToolCall
from pytest_agentbench.profiles.vocabulary import Dialect, Grid, PhoneCall, to_action, to_actions

Slot = Callable[[], list[PhoneCall]]  # reads the calls in one slot, or raises InvalidAction

MAX_SLOTS = 20
MAX_SLOT_CHARS = 32_000

_BOX_TOKENS = re.compile(r"<\|(?:begin|end)_of_box\|>|</?answer>")
_DO = re.compile(r"\b(?:do\(\s*+action|finish\(\s*+message)\s*+=")
_CALL_START = re.compile(r'<(?:function|invoke)[= ]|mobile_use\s*+<arg_key>|\{\s*+"name"\s*+:')
_BLOCK_DIALECT = Dialect({"swipe": ("from_coord", "to_coord", "direction", "amount")}, "success", swipe_scrolls=True)
_FINISHING_DIALECT = Dialect({"status": ("content",)}, "success", finish_answers=True)
_STRING = re.compile(r""""(?:[^"\\]|\\.?)*+(?:"|\Z)|'(?:[^'\\]|\\.?)*+(?:'|\Z)""", re.DOTALL)
# A string with bare quotes in it ends only at a quote that comes before the next argument, a `+` or the call's end.
_LOOSE_STRING = re.compile(
    r"""(["'])((?:\\.|\([^()]*+\)|.)*?)(\1(?=\s*+(?:\)|,\s*+\w++\s*+=)|\s++\+\s)|\Z)""", re.DOTALL
)
_FENCE = re.compile(r"\A\s*+`++(?:json|python)?")

# A server that does not know a model's stop token leaves it in the reply.
END_TOKEN = (
    r"<[|\uff5c](?:\w{0,20}_end|e[no][\w\u2581]{0,30}|return|user|observation)[|\uff5c]>"
    r"|</s>|<eos>|<end_of_\w{1,20}>|\[EOS\]"
)
_ENDING = re.compile(rf"(?:(?:{END_TOKEN})\s*+)++\Z")
_TAG = re.compile(
    r"<(?:function|invoke)(?:=| name=)[\"']?(?P<function>[\w.]*+)[\"']?>"
    r"|(?:\A|<tool_call>)\s*+(?P<bare>[\w.]++)\s*+(?=<arg_key>)"
    r"|<parameter(?:=| name=)[\"']?(?P<key>\w++)[\"']?>|<arg_key>(?P<arg_key>\w++)</arg_key>\s*+<arg_value>"
    r"|</(?:parameter|arg_value|function|invoke|tool_call)>"
)


@dataclass(frozen=True)
class Decision:
    """The actions that a reply asks for, or the reason why it has none."""

    actions: tuple[Action, ...] = ()
    problem: str = ""  # why there is no action
    source: str = ""  # the calls that were used, in the model's own coordinates
    note: str = ""  # what the model wrote for its later steps
    slot: int | None = None  # which of the reply's calls was used
    remarks: tuple[str, ...] = ()  # sentences that tell the model what will not be done as it was written


def read_reply(form: str, reply: Reply, grid: Grid) -> Decision:
    """Read the action of a reply that is written in the named form."""
    read = FORMS[form]
    if (answer := _answer_in_reasoning(reply)) and (last := read(Reply(_from_last_slot(answer)), grid)).actions:
        return replace(last, remarks=tuple(grid.remarks), note=read(Reply(answer), grid).note)
    decision = read(replace(reply, text=_without_end_token(reply.text)), grid)
    return replace(decision, remarks=tuple(grid.remarks) if decision.actions else ())


def _answer_in_reasoning(reply: Reply) -> str:
    """The reply's reasoning, if it has nothing else. Some servers put the answer there when the model never thinks."""
    has_more = _without_end_token(reply.text).strip() or reply.tool_calls or reply.refusal
    return "" if has_more or reply.truncated or reply.filtered else _without_end_token(Reply(reply.reasoning).answer)


def _from_last_slot(text: str) -> str:
    """Cut `text` down to its last slot. In reasoning, earlier slots hold actions that the model only considered."""
    starts = re.finditer(r"<(?:action|tool_call|answer)>|Action\**+:", text, re.IGNORECASE)
    return text[max((found.start() for found in starts), default=0) :]


# The forms


def action_tags(reply: Reply, grid: Grid) -> Decision:
    """Read the first usable call inside `<action>` tags."""
    slots = [partial(_python_calls, block) for block in _tagged(reply.answer, "action")]
    return _first_usable(slots, grid, "one call inside <action></action>")


def action_block(reply: Reply, grid: Grid) -> Decision:
    """Read every call inside the first `<action>` block, up to the one that ends the episode."""
    text = reply.answer
    note = next(_tagged(text, "operation"), "")
    try:
        calls = _python_calls(next(_tagged(text, "action"), ""))
        actions: list[Action] = []
        for call in calls:
            actions.append(to_action(call, grid, _BLOCK_DIALECT))
            if actions[-1].goal_status:
                break
    except InvalidAction as problem:
        return Decision(problem=str(problem), note=note)
    return Decision(tuple(actions), source="; ".join(call.source for call in calls), note=note)


def action_json(reply: Reply, grid: Grid) -> Decision:
    """Read a JSON object that follows `Action:`."""
    text = _BOX_TOKENS.sub("", reply.answer)
    slots = [partial(_json_call, rest) for rest in _labelled(text, "Action")]
    note = next(_labelled(text, "Memory"), "").partition("Reason:")[0].partition("Action:")[0]
    return _first_usable(slots, grid, "a line with Action: and one JSON object", note)


def _json_call(text: str) -> list[PhoneCall]:
    return _call_named_by("action_type", _json_object(text))


def action_call(reply: Reply, grid: Grid) -> Decision:
    """Read a Python call that follows `Action:`."""
    text = reply.answer
    slots = [partial(_labelled_call, rest) for rest in _labelled(text, "Action")]
    note = next(_labelled(text, "Thought"), "").partition("Action:")[0]
    return _first_usable(slots, grid, "a line with Action: and one call", note, _FINISHING_DIALECT)


def _labelled_call(text: str) -> list[PhoneCall]:
    call = _python_calls(text, "Action:")[0]
    if call.name == "type" and isinstance(typed := call.arguments.get("content"), str):
        return [replace(call, arguments={"text": typed.removesuffix("\n"), "submit": typed.endswith("\n")})]
    return [call]


def do_call(reply: Reply, grid: Grid) -> Decision:
    """Read `do(...)` or `finish(...)` inside `<answer>` tags. Without the tags, the call must end the reply."""
    text = reply.answer
    untagged = [text[found.start() :].partition("</answer>")[0] for found in list(_DO.finditer(text))[-1:]]
    slots = [partial(_do_or_finish_call, block) for block in list(_tagged(text, "answer")) or untagged]
    return _first_usable(slots, grid, "one call inside <answer></answer>", dialect=_FINISHING_DIALECT)


def _do_or_finish_call(block: str) -> list[PhoneCall]:
    call = _python_calls(block, "<answer></answer>")[0]
    name = str(call.arguments.get("action")) if call.name == "do" else call.name
    return [replace(call, name=canonical(name).replace(" ", "_"))]


def mobile_use(reply: Reply, grid: Grid) -> Decision:
    """Read a call of the `mobile_use` tool, whether the server parsed it or left it in the text."""
    text = reply.answer
    slots = [partial(_mobile_use, call.name, call.arguments) for call in reply.tool_calls[:MAX_SLOTS]]
    slots += [partial(_tagged_mobile_use, block) for block in (*_unopened_call(text), *_tagged(text, "tool_call"))]
    note = next(_labelled(text, "Action"), "").partition("<tool_call>")[0].strip().partition("\n")[0]
    return _first_usable(slots, grid, "a mobile_use call inside <tool_call></tool_call>", note)


def _unopened_call(text: str) -> list[str]:
    """Find a call that lacks its opening `<tool_call>` tag. It must have the closing tag, or else end the reply."""
    before, closing, _ = text.partition("</tool_call>")
    is_whole = closing or before.rstrip("` \r\n").endswith(("}", "</function>", "</invoke>", "</arg_value>"))
    starts = list(_CALL_START.finditer(before)) if is_whole and "<tool_call>" not in before else []
    return [before[found.start() :] for found in starts[-1:]]


def _tagged_mobile_use(block: str) -> list[PhoneCall]:
    if block.lstrip()[:1] not in "{`" and (written := xml_calls(block[:MAX_SLOT_CHARS])):
        name, values = written[0]
        return _mobile_use(name, {key: value if key == "text" else _xml_value(value) for key, value in values.items()})
    call = _json_object(block)
    arguments = call.get("arguments")
    return _mobile_use(call.get("name"), _json_object(arguments) if isinstance(arguments, str) else arguments)


def _xml_value(value: str) -> object:
    """Parse an XML parameter's text as a JSON list or number, or else return the text."""
    try:
        return json.loads(value, parse_constant=str)
    except (ValueError, RecursionError):
        return value.strip()


def _mobile_use(name: object, arguments: object) -> list[PhoneCall]:
    if name != "mobile_use":
        raise InvalidAction("the only tool is mobile_use")
    return _call_named_by("action", arguments)


def tool_calls(reply: Reply, grid: Grid) -> Decision:
    """Read the first usable tool call that the server parsed."""
    slots = [partial(_tool_call, call) for call in reply.tool_calls[:MAX_SLOTS]]
    return _first_usable(slots, grid, "a tool call", reply.answer)


def _tool_call(call: ToolCall) -> list[PhoneCall]:
    if call.arguments is None:
        raise InvalidAction(f"the arguments of {one_line(call.name, 40)} are not a valid JSON object")
    return [PhoneCall(call.name, call.arguments, source=f"{call.name}({call.source})")]


FORMS: dict[str, Callable[[Reply, Grid], Decision]] = {
    form.__name__: form
    for form in (action_tags, action_block, action_json, action_call, do_call, mobile_use, tool_calls)
}


# Finding slots, and reading the calls in them


def _first_usable(
    slots: Iterable[Slot], grid: Grid, expected: str, note: str = "", dialect: Dialect | None = None
) -> Decision:
    """Choose the first call that is a valid action. If there is none, the decision holds the first problem."""
    problems = []
    for number, slot in enumerate(slots):
        try:
            calls = slot()
        except InvalidAction as problem:
            problems.append(str(problem))
            continue
        for call in calls:
            try:
                return Decision(
                    to_actions(call, grid, dialect or Dialect()), source=call.source, note=note, slot=number
                )
            except InvalidAction as problem:
                problems.append(str(problem))
    return Decision(problem=problems[0] if problems else f"the reply must have {expected}", note=note)


def _tagged(text: str, tag: str) -> Iterator[str]:
    """Yield the content of each `<tag>` block. The last may be unclosed: some servers stop at a closing tag."""
    blocks = re.finditer(rf"<{tag}>(.*?)(?:</{tag}>|(?=<{tag}>)|\Z)", text, re.DOTALL | re.IGNORECASE)
    return (block[1] for block in islice(blocks, MAX_SLOTS))


def _labelled(text: str, label: str) -> Iterator[str]:
    """Yield the text after each `label:` that starts a line or, if no line starts with it, after each `label:`."""
    pattern = rf"{label}\**+:\**+"
    at_line_start = list(islice(re.finditer(rf"^[ \t*#]*+{pattern}", text, re.MULTILINE | re.IGNORECASE), MAX_SLOTS))
    for found in at_line_start or islice(re.finditer(pattern, text), MAX_SLOTS):
        yield text[found.end() : found.end() + MAX_SLOT_CHARS]


def _unfenced(block: str) -> str:
    if len(block) > MAX_SLOT_CHARS:
        raise InvalidAction(f"the action is over the limit of {MAX_SLOT_CHARS:,} characters")
    return _FENCE.sub("", block).strip().rstrip("`")


def _python_calls(block: str, place: str = "<action></action>") -> list[PhoneCall]:
    """Parse Python calls with literal arguments. `place` names the slot in the error message."""
    code = _unfenced(block)
    calls = _parsed(code) or _parsed(_LOOSE_STRING.sub(_with_quotes_escaped, code))
    if not calls:
        raise InvalidAction(f"{place} must hold a call with literal arguments, and nothing else")
    if len(calls) > MAX_ACTIONS_PER_STEP:
        raise InvalidAction(f"a step can have {MAX_ACTIONS_PER_STEP} actions at most")
    return calls


def _with_quotes_escaped(string: re.Match[str]) -> str:
    opening, content, closing = string.groups()
    return opening + re.sub(r"""(\\.)|["']""", lambda found: found[1] or f"\\{found[0]}", content) + closing


def _parsed(code: str) -> list[PhoneCall]:
    # Models break lines inside strings, and indent their calls. Python allows neither.
    code = _STRING.sub(lambda string: string[0].replace("\r", "").replace("\n", r"\n"), code)
    try:
        with warnings.catch_warnings(action="ignore"):  # about unknown escapes
            statements = ast.parse("\n".join(line.strip() for line in code.split("\n"))).body
        return [_literal_call(statement) for statement in statements[: MAX_ACTIONS_PER_STEP + 1]]
    except (SyntaxError, ValueError, TypeError, OverflowError, RecursionError, MemoryError):
        return []


def _literal_call(statement: ast.stmt) -> PhoneCall:
    match statement:
        case ast.Expr(ast.Call(ast.Name(name), positional, keywords)):
            arguments = {keyword.arg or "": ast.literal_eval(keyword.value) for keyword in keywords}
            return PhoneCall(name, arguments, tuple(map(ast.literal_eval, positional)), ast.unparse(statement))
    raise ValueError("not a call")


def _json_object(text: str) -> dict[str, Any]:
    """Parse the JSON object at the start of `text`, ignoring whatever follows it."""
    try:
        value, _ = json.JSONDecoder(strict=False, parse_constant=str).raw_decode(_unfenced(text))
    except (ValueError, RecursionError):
        value = None
    if not isinstance(value, dict):
        raise InvalidAction("the action is not a valid JSON object")
    return value


def _call_named_by(key: str, arguments: object) -> list[PhoneCall]:
    """Read a JSON object as one call, whose name is the value of `key`."""
    if not isinstance(arguments, dict) or not isinstance(arguments.get(key), str):
        raise InvalidAction(f'the arguments must be a JSON object with "{key}"')
    try:
        return [PhoneCall(arguments[key], arguments, source=json.dumps(arguments, ensure_ascii=False))]
    except RecursionError:
        raise InvalidAction("the arguments are nested too deeply") from None


# Markup that grounding replies have too


class XmlCall(NamedTuple):
    """A tool call that a model wrote as XML."""

    name: str
    arguments: dict[str, str]


def _without_end_token(text: str) -> str:
    return text[:-200] + _ENDING.sub("", text[-200:])


def xml_calls(text: str) -> list[XmlCall]:
    """Parse calls such as `<function=f><parameter=k>v</parameter>`. A value that was cut off is left out."""
    calls: list[XmlCall] = []
    tags = list(_TAG.finditer(text))
    for tag, following in zip(tags, [*tags[1:], None], strict=False):
        key, name = tag["key"] or tag["arg_key"], tag["function"] or tag["bare"]
        if name or (key and not calls):
            calls.append(XmlCall(name or "", {}))
        value = text[tag.end() : following.start() if following else None]
        if key and (following or value.rstrip().endswith("]")):
            # The line breaks next to the tags are layout. Any other space may be text to type.
            calls[-1].arguments.setdefault(key.lower(), re.sub(r"\A\r?\n|\r?\n\Z", "", value))
    return calls
