"""Reading the action out of a reply.

Only slots count, which are the places where a style asks for its action. Prose is never acted on.
Nothing is evaluated, and each pattern either matches up to the end of the text or gives up at once, so time is linear.
"""

import ast
import json
import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from pytest_agentbench.devices.actions import MAX_ACTIONS_PER_STEP, Action, InvalidAction
from pytest_agentbench.models.messages import Reply
from pytest_agentbench.profiles.markup import without_end_token
from pytest_agentbench.profiles.phone.vocabulary import Dialect, Grid, PhoneCall, to_actions

MAX_SLOTS = 20
MAX_SLOT_CHARS = 32_000

_STRING = re.compile(r""""(?:[^"\\]|\\.?)*+(?:"|\Z)|'(?:[^'\\]|\\.?)*+(?:'|\Z)""", re.DOTALL)
# A string with bare quotes in it ends only at a quote that comes before the next argument, a `+` or the call's end.
_LOOSE_STRING = re.compile(
    r"""(["'])((?:\\.|\([^()]*+\)|.)*?)(\1(?=\s*+(?:\)|,\s*+\w++\s*+=)|\s++\+\s)|\Z)""", re.DOTALL
)
_FENCE = re.compile(r"\A\s*+`++(?:json|python)?")
Slot = Callable[[], list[PhoneCall]]  # reads one place in a reply, or raises InvalidAction


@dataclass(frozen=True)
class Decision:
    actions: tuple[Action, ...] = ()
    problem: str = ""  # why there is no action
    source: str = ""  # the calls that were used, in the model's own coordinates
    note: str = ""  # what the model wrote for its later steps
    slot: int | None = None  # which of the reply's calls was used
    remarks: tuple[str, ...] = ()  # on what will not be done as it was written


def first_usable(
    slots: Iterable[Slot], grid: Grid, expected: str, note: str = "", dialect: Dialect | None = None
) -> Decision:
    """Decide on the first call that is a valid action. If there is none, the decision holds the first problem."""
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


def misplaced_answer(reply: Reply) -> str:
    """The reasoning of a whole reply that has nothing else. A server puts it all there if the model never thought."""
    has_more = without_end_token(reply.text).strip() or reply.tool_calls or reply.refusal
    return "" if has_more or reply.truncated or reply.filtered else without_end_token(Reply(reply.reasoning).answer)


def from_last_slot(text: str) -> str:
    """The end of `text`, from the last place where an action can start: those before it were only considered."""
    starts = re.finditer(r"<(?:action|tool_call|answer)>|Action\**+:", text, re.IGNORECASE)
    return text[max((found.start() for found in starts), default=0) :]


def tagged(text: str, tag: str) -> Iterator[str]:
    """The content of each block. The last may lack its closing tag, which some servers take for a stop word."""
    blocks = re.finditer(rf"<{tag}>(.*?)(?:</{tag}>|(?=<{tag}>)|\Z)", text, re.DOTALL | re.IGNORECASE)
    return (block[1] for block in islice(blocks, MAX_SLOTS))


def labelled(text: str, label: str) -> Iterator[str]:
    """What follows `label:` at the start of a line or, if no line starts so, anywhere."""
    pattern = rf"{label}\**+:\**+"
    at_line_start = list(islice(re.finditer(rf"^[ \t*#]*+{pattern}", text, re.MULTILINE | re.IGNORECASE), MAX_SLOTS))
    for found in at_line_start or islice(re.finditer(pattern, text), MAX_SLOTS):
        yield text[found.end() : found.end() + MAX_SLOT_CHARS]


def _unfenced(block: str) -> str:
    if len(block) > MAX_SLOT_CHARS:
        raise InvalidAction(f"the action is over the limit of {MAX_SLOT_CHARS:,} characters")
    return _FENCE.sub("", block).strip().rstrip("`")


def python_calls(block: str, place: str = "<action></action>") -> list[PhoneCall]:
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


def json_object(text: str) -> dict[str, Any]:
    """The object at the start of `text`."""
    try:
        value, _ = json.JSONDecoder(strict=False, parse_constant=str).raw_decode(_unfenced(text))
    except (ValueError, RecursionError):
        value = None
    if not isinstance(value, dict):
        raise InvalidAction("the action is not a valid JSON object")
    return value


def named_by(key: str, arguments: object) -> list[PhoneCall]:
    """Read a JSON object as one call, whose name is the value of `key`."""
    if not isinstance(arguments, dict) or not isinstance(arguments.get(key), str):
        raise InvalidAction(f'the arguments must be a JSON object with "{key}"')
    try:
        return [PhoneCall(arguments[key], arguments, source=json.dumps(arguments, ensure_ascii=False))]
    except RecursionError:
        raise InvalidAction("the arguments are nested too deeply") from None
