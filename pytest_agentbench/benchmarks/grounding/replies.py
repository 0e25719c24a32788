"""Finding the points that a model's reply names, in the model's own coordinates. Nothing is ever evaluated.

Start at `read_points`. A reply may hold calls, JSON, XML or prose, so `find_groups` first finds its brackets, in one
pass that tolerates broken quoting.
"""

import json
import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from pytest_agentbench.models.messages import Reply, split_thinking
from pytest_agentbench.profiles.reply_forms import END_TOKEN, xml_calls
from pytest_agentbench.profiles.schema import REFUSAL, Point, Profile, is_refusal

MAX_ANSWER_CHARS = 1_000_000
POINTER_CALL = re.compile(
    r"(?:left|right|middle|double|triple|mouse|long){0,2}(?:click|tap|hover|move|drag|swipe)(?:to|at|drag|anddrop)?"
    r"|(?:left|right)(?:single|double)|longpress(?:at)?"
)
# An action has one start and one end, each from the first of these keys that it has: a point outranks a box.
_POINT_KEYS = (
    *("coordinate", "coordinates", "coord", "coords", "point", "point_2d", "click_point", "position", "location"),
)
_DRAG_START_KEYS = ("start_point", "start_coordinate", "from_coord", "start", "start_box")
START_KEYS = (*_POINT_KEYS, *_DRAG_START_KEYS, "element", "box_2d", "bbox_2d", "bbox", "box", "bounding_box")
END_KEYS = ("end_point", "end_coordinate", "coordinate2", "to_coord", "end", "end_box")
_BOX_SIDES = ("x1 y1 x2 y2", "x0 y0 x1 y1", "xmin ymin xmax ymax", "x_min y_min x_max y_max", "left top right bottom")
_BOX_SIZES = ("x y width height", "x y w h", "left top width height")  # from the top left corner
_WRAPPING_KEYS = ("arguments", "parameters", "action", "code")  # their value may be a call or an object, as a string
_LONGEST_VALUE = 400
_LARGEST_COORDINATE = 1e9

_NUMBER = r"[-+]?(?:[0-9]++(?:\.[0-9]++)?|\.[0-9]++)(?:[eE][-+]?[0-9]++)?"
_KEY = re.compile(r"""\s*+["']?([A-Za-z_][A-Za-z0-9_]*+)["']?\s*+[:=]""")
_NUMBERS = re.compile(rf"(?:[\s,()\[\]'\"]|\\n|{_NUMBER}(?![-+.0-9]))*+")
_LABELLED = re.compile(
    rf"(?<![A-Za-z0-9_])([xy])\s*+[:=]\s*+({_NUMBER})[\s,;]++(?:and\s++)?(?!\1)[xy]\s*+[:=]\s*+({_NUMBER})",
    re.IGNORECASE,
)
_BLOCK = re.compile(r"<(/?)(?:action|tool_call|answer)>")
_PLACE = r"(?:points?|b?box|det|loc|click|coordinates?)"
_OPENING = rf"<\|?(?:begin_of_box|{_PLACE}(?:_start)?)\|?>|\\boxed\{{"
_CLOSING = rf"<\|?(?:end_of_box|/{_PLACE}|{_PLACE}_end)\|?>"
_MARKED = re.compile(
    rf"(?:{_OPENING})(?P<numbers>[^<>{{}}]{{1,{_LONGEST_VALUE}}}+)(?:{_CLOSING}|\}})"
    rf"|<(?:points?|click)\s(?P<attributes>[^<>]{{1,{_LONGEST_VALUE}}}+)>"
    rf"|<x>(?P<x>[^<>]{{1,40}}+)</x>[\s,]*+<y>(?P<y>[^<>]{{1,40}}+)</y>"
)
_ATTRIBUTES = re.compile(rf"""\bx(\d*+)=["']?({_NUMBER})["']?\s++y\1=["']?({_NUMBER})""")
_NUMBERED = re.compile(r"""\bcoords=["']1((?: \d++ \d++ \d++)++)["']""")  # the image's number, then a number, x and y
_FIELDS = re.compile(r"(?<!\w)action:[ ]?(\w++)\t(?:[^\t\n]*+\t)?point:([^\t\n]*+)")  # with tabs between them
_DECORATION = re.compile(
    r"```(?:[A-Za-z0-9]++(?=[ \t]*+\r?\n))?|</(?:answer|action)>"
    r"|<\|?(?:object_)?ref(?:_start)?\|?>[^<>]*+<\|?(?:/ref|object_ref_end)\|?>"  # the name of what is pointed at
    rf"|(?=<)(?:{_OPENING}|{_CLOSING})|{END_TOKEN}"
)
_THOUGHT, _ANSWER = (
    rf"(?im)^[*# ]{{0,6}}(?:{words})\**+:" for words in ("thought|thinking|reasoning", "action|answer")
)
_LABEL = re.compile(r"\A\**+(?:final )?(?:answer|action|coordinates?|point|position|location)\**+:", re.IGNORECASE)
_BRACKETED = re.compile(rf"[(\[]\s*+{_NUMBER}\s*+,[-+.,0-9\s]*+[)\]]?")
_FULL_WIDTH = str.maketrans("\uff08\uff09\uff0c", "(),")
_CALL_LINE = re.compile(r"(?m)^[ \t`]*+(?:Action: ?)?[A-Za-z_.]++\(")
_WORDS = re.compile(r"""["'][^0-9]*+""")

# For finding brackets:
_TOKEN = re.compile(
    # A space may come before the bracket only at the start of a line: elsewhere "click (1, 2)" is prose.
    r"(?<![A-Za-z0-9_])(?P<name>[A-Za-z_][A-Za-z0-9_]*+)\(|^(?P<spaced>[A-Za-z_.]++) \(|[()\[\]{},'\"]",
    re.MULTILINE,
)
_STRING_END = {quote: re.compile(rf"(?<!\\){quote}(?=\s{{0,200}}+(?:[,:)\]}}]|\Z))") for quote in "'\""}
_STRING_END["\n"] = re.compile("\n")
_BEFORE_STRING = frozenset("([{,=:")
_OPENER = {")": "(", "]": "[", "}": "{"}


def read_points(reply: Reply, profile: Profile) -> list[Point]:
    """The points that a reply names, in the model's own coordinates. An unparseable reply has none."""
    # The brace stays open, so that it cannot complete arguments that were cut off.
    native = [f'{{"name": {json.dumps(call.name)}, "arguments": {call.source}' for call in reply.tool_calls]
    called = [action for call in native for action in _read_actions(call, profile, truncated=True)]
    answer, thinking = split_thinking(reply.text)
    if called:
        # Waiting is a refusal only when no call points.
        actions = [action for action in called if action[0] is not REFUSAL] or called[:1]
    elif answer.strip() or reply.tool_calls or reply.truncated or reply.filtered:
        is_all_said = not (reply.tool_calls or reply.truncated or reply.filtered)
        actions = _read_actions(_answer_part(answer, profile), profile, truncated=reply.truncated, prose=is_all_said)
    else:  # the reply is all thinking, whose last action stands for the answer
        thoughts = f"{reply.reasoning}\n{thinking}"[-MAX_ANSWER_CHARS:]
        actions = _read_actions(_answer_part(thoughts, profile), profile, prose=True)[-1:]
    return [REFUSAL if is_refusal(point) else point for action in actions for point in action]


def _answer_part(text: str, profile: Profile) -> str:
    """The part of the text that holds the answer, without any reasoning around it."""
    if profile.answer_after:
        text = re.split(profile.answer_after, text)[-1]
    if profile.answer_before:
        text = re.split(profile.answer_before, text, maxsplit=1)[0]
    _, *pieces = _BLOCK.split(text)
    blocks = [content for slash, content in zip(pieces[::2], pieces[1::2], strict=True) if not slash]
    if (thought := re.search(_THOUGHT, text)) and (answer := re.compile(_ANSWER).search(text, thought.end())):
        text = text[: thought.start()] + text[answer.end() :]
    return "\n".join(blocks) if blocks else text


def _read_actions(text: str, profile: Profile, *, truncated: bool = False, prose: bool = False) -> list[list[Point]]:
    """The points of each action. The first of these forms to occur wins: calls, objects, tags, `x=1, y=2`, `(1, 2)`.

    With `prose`, the last resort is a pair in a sentence, provided that the model took no other action.
    """
    if len(text) > MAX_ANSWER_CHARS:
        return []
    written, text = text, _DECORATION.sub("", text)
    groups = find_groups(text)
    actions = [*_bracketed_actions(text, groups), *_xml_actions(text), *_tabbed_actions(text, truncated)]
    pointers = [action for action in actions if action.is_call and POINTER_CALL.fullmatch(action.verb)]
    objects = [action for action in actions if not action.is_call]
    for form in (pointers, objects):
        if found := [points for action in form if (points := action.points(profile.y_first))]:
            return found
    damaged = any(action.keyed or not action.closed for action in pointers)
    if damaged or any(action.tries_to_point for action in objects):
        return []  # the model tried to point: neither its prose nor a refusal may stand in
    if loose := [*_marked_points(written)] or [*_labelled_points(text, groups, truncated)]:
        return [[point] for point in loose]
    whole = text.strip().strip("`").strip()
    if (bare := _point(whole.removesuffix(".")) or _on_its_own_line(whole)) and not (
        truncated and whole[-1] not in ")]"
    ):
        return [[bare]]
    refused = whole.removesuffix(".").lower() == "refusal" or whole.lower() == "wait"
    if refused or any(action.refuses for action in actions):
        return [[REFUSAL]]
    acts_otherwise = any(action.keyed for action in actions) or _CALL_LINE.search(text)
    pair = _only_pair(_outside_calls(text, groups)) if prose and not acts_otherwise else None
    return [[pair]] if pair else []


@dataclass
class WrittenAction:
    """An action as the model wrote it, in a call, a JSON object or XML. Its arguments are still text."""

    name: str
    keyed: dict[str, str] = field(default_factory=dict)
    positional: list[str] = field(default_factory=list)
    is_call: bool = False
    closed: bool = True

    @property
    def verb(self) -> str:
        """The kind of action, in lower case and without separators, such as `leftclick`."""
        named = self.keyed.get("action") or self.keyed.get("action_type")  # as in do(action="Tap")
        is_named_already = self.is_call and POINTER_CALL.fullmatch(_plain_name(self.name))
        return _plain_name(named if named and not is_named_already else self.name)

    @property
    def tries_to_point(self) -> bool:
        """Whether it has an argument that is meant as a position, even an unreadable one."""
        values = [self.keyed[key] for key in ("x", *START_KEYS) if key in self.keyed]
        return not self.refuses and not all(map(_WORDS.fullmatch, values))

    @property
    def refuses(self) -> bool:
        status = _word(self.keyed.get("status") or next(iter(self.positional), ""))
        gives_up = self.verb == "wait" or (self.verb == "terminate" and status == "failure")
        return (self.closed or not self.is_call) and (gives_up or (self.is_call and self.verb == "fail"))

    def points(self, y_first: Sequence[str]) -> list[Point]:
        if self.is_call and not self.closed:
            return []
        names_a_place = self.closed and "scroll" not in self.verb  # a scroll's x and y are distances
        if names_a_place and (point := self._box(_BOX_SIZES) or self._pair()):
            return [point]
        found = self._drag(y_first) or [self._first_of(keys, y_first) for keys in (START_KEYS, END_KEYS)]
        if names_a_place and not any(found) and (point := self._box(_BOX_SIDES)):
            return [point]
        return list(filter(None, found if any(found) else map(_point, self.positional[:2])))

    def _drag(self, y_first: Sequence[str]) -> list[Point | None]:
        """The ends of a drag whose start has a key of its own. A plain `coordinate` is then where it ends."""
        start = re.search("drag|swipe|^$", self.verb) and self._first_of(_DRAG_START_KEYS, y_first)
        return [start, self._first_of((*END_KEYS, *_POINT_KEYS), y_first)] if start else []

    def _first_of(self, keys: tuple[str, ...], y_first: Sequence[str]) -> Point | None:
        return next(filter(None, (_point(self.keyed[key], key in y_first) for key in keys if key in self.keyed)), None)

    def _box(self, forms: tuple[str, ...]) -> Point | None:
        """The centre of a box whose four numbers each have a key. In a click or a drag, such keys are not a box."""
        is_box = not (self.is_call or POINTER_CALL.fullmatch(self.verb))
        for form in forms if is_box else ():
            if len(numbers := [n for key in form.split() for n in _numbers(self.keyed.get(key, ""))]) == 4:
                left, top, right, bottom = numbers
                return (left + right / 2, top + bottom / 2) if forms is _BOX_SIZES else _point(str(numbers))
        return None

    def _pair(self) -> Point | None:
        unnamed = iter(self.positional)
        x, y = (_numbers(self.keyed[key] if key in self.keyed else next(unnamed, "")) for key in "xy")
        return (x[0], y[0]) if len(x) == len(y) == 1 else None


def _only_pair(text: str) -> Point | None:
    """The text's only pair of numbers in brackets. Where there are several, any could be a landmark or a guess."""
    first, *others = {tuple(_numbers(found)) for found in _BRACKETED.findall(text.translate(_FULL_WIDTH))} or {()}
    return (first[0], first[1]) if len(first) == 2 and not others else None


def _on_its_own_line(text: str) -> Point | None:
    """A pair in brackets that is all of the last line, apart from emphasis and a label such as `Answer:`."""
    line = _LABEL.sub("", text.rpartition("\n")[2].strip()).strip("*`. ")
    return _point(line) if line.startswith(("(", "[")) else None


def _bracketed_actions(text: str, groups: list["Group"], depth: int = 0) -> Iterator[WrittenAction]:
    """The calls and objects in the text, including those that are quoted inside another object."""
    names: dict[int, str] = {}
    openings = [group.cuts[0] for group in groups]
    for group in groups:
        if not group.name and group.bracket != "{":
            continue
        action = WrittenAction(group.name, is_call=bool(group.name), closed=group.closed)
        wrapped = []
        for start, end in group.arguments():
            key = _KEY.match(text, start, min(end, start + _LONGEST_VALUE))
            start = key.end() if key else start
            value = text[start:end].strip() if end - start <= _LONGEST_VALUE else "..."
            if key and not group.name and key[1] in _WRAPPING_KEYS and text[start : start + 20].lstrip()[:1] in "'\"":
                # Groups in the value have been found already, and reading them again at each level would be cubic.
                is_leaf = bisect_left(openings, start) == bisect_left(openings, end)
                if group.closed and depth < 2 and is_leaf and _is_string(text, start, end):
                    wrapped.append(text[start:end])
            if key:
                action.keyed.setdefault(key[1].lower(), value)
            elif group.name:
                action.positional.append(value)
        if not group.name:  # {"name": "terminate", "arguments": {"status": ...}}
            action.name = names[id(group)] = action.keyed.get("name") or names.get(id(group.parent), "")
        yield action
        for inner in (re.sub(r"\\(.)", _unescaped, source.strip()[1:-1]) for source in wrapped):
            yield from _bracketed_actions(inner, find_groups(inner), depth + 1)


def _is_string(text: str, start: int, end: int) -> bool:
    return text[max(start, end - 20) : end].rstrip()[-1:] in "'\"" and end - start <= 20 * _LONGEST_VALUE


def _unescaped(escape: re.Match[str]) -> str:
    return "\n" if escape[1] == "n" else escape[1]


def _xml_actions(text: str) -> Iterator[WrittenAction]:
    for name, arguments in xml_calls(text):
        yield WrittenAction(name, {key: value.strip() for key, value in arguments.items()})


def _tabbed_actions(text: str, truncated: bool) -> Iterator[WrittenAction]:
    for found in _FIELDS.finditer(text):
        if not (truncated and found.end() == len(text)):
            yield WrittenAction(found[1], {"point": found[2]})


def _outside_calls(text: str, groups: list["Group"]) -> str:
    """The text that stands outside every call and unclosed list or object."""
    pieces, position = [], 0
    for group in groups:
        if group.cuts[0] >= position and (group.name or (group.bracket != "(" and not group.closed)):
            pieces.append(text[position : group.cuts[0]])
            position = group.cuts[-1]
    return "|".join([*pieces, text[position:]])


def _marked_points(text: str) -> Iterator[Point]:
    """The places that the model marked as such, as in `<box>[[1, 2, 3, 4]]</box>` or `<point x="1" y="2">`."""
    if not _MARKED.search(text):
        return
    for numbers, attributes, *pair in _MARKED.findall(_outside_calls(text, find_groups(text))):
        boxes = re.findall(r"\[[^\[\]]*+\]", numbers)
        several = boxes if boxes and all(len(_numbers(box)) == 4 for box in boxes) else [numbers]
        several += [" ".join(pair)] + [f"{x} {y}" for _, x, y in _ATTRIBUTES.findall(attributes)]
        several += re.findall(r" \d++ (\d++ \d++)", "".join(_NUMBERED.findall(attributes)))
        yield from filter(None, map(_point, several))


def _labelled_points(text: str, groups: list["Group"], truncated: bool) -> Iterator[Point]:
    """The points that are written like `x=1, y=2`."""
    outside = _outside_calls(text, groups)
    for found in _LABELLED.finditer(outside):
        cut_off = truncated and found.end() >= len(outside) - 1
        if not cut_off and (point := _point(f"{found[2]} {found[3]}", found[1] in "yY")):
            yield point


def _word(value: str) -> str:
    return value.strip("'\" \n").lower()


def _plain_name(name: str) -> str:
    return _word(name).replace("_", "").replace(" ", "")


def _numbers(value: str) -> list[float]:
    """The numbers in a value, if it is nothing but finite numbers in brackets that all close."""
    balanced = all(value.count(opener) == value.count(closer) for opener, closer in ("()", "[]"))
    if len(value) > _LONGEST_VALUE or not balanced or not _NUMBERS.fullmatch(value):
        return []
    numbers = [float(number) for number in re.findall(_NUMBER, value)]
    return numbers if all(abs(number) <= _LARGEST_COORDINATE for number in numbers) else []


def _point(value: str, y_first: bool = False) -> Point | None:
    """The point that a value names: two numbers, or the centre of a box of four."""
    numbers = _numbers(value)
    if len(numbers) not in (2, 4):
        return None
    first, second = (numbers[0] + numbers[-2]) / 2, (numbers[1] + numbers[-1]) / 2
    return (second, first) if y_first else (first, second)


@dataclass(slots=True)
class Group:
    """What a pair of brackets encloses. A call has the name that stands before its bracket."""

    bracket: str
    name: str
    parent: "Group | None"
    cuts: list[int] = field(default_factory=list)  # the opening bracket, each comma, and the end
    closed: bool = False

    def arguments(self) -> list[tuple[int, int]]:
        return [(start + 1, end) for start, end in zip(self.cuts, self.cuts[1:], strict=False)]


def find_groups(text: str) -> list[Group]:
    """Find every pair of brackets in the text, closed or not, in the order in which they open."""
    return _Scanner(text).scan()


class _Scanner:
    """Walks once through a text, keeping track of the brackets that are open."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._groups: list[Group] = []
        self._open: list[Group] = []
        self._open_counts = dict.fromkeys("([{", 0)
        self._next = dict.fromkeys(_STRING_END, -1)

    def scan(self) -> list[Group]:
        position = 0
        while token := _TOKEN.search(self._text, position):
            position, character = token.end(), token[0][-1]
            if character in self._open_counts:
                self._begin(character, (token["name"] or token["spaced"] or "").rpartition(".")[2], position - 1)
            elif character in _OPENER:
                self._end(_OPENER[character], position - 1)
            elif self._open and character == ",":
                self._open[-1].cuts.append(position - 1)
            elif self._open:
                position = self._after_string(character, position)
        for group in self._open:
            group.cuts.append(len(self._text))
        return self._groups

    def _begin(self, bracket: str, name: str, position: int) -> None:
        group = Group(bracket, name, self._open[-1] if self._open else None, [position])
        self._groups.append(group)
        self._open.append(group)
        self._open_counts[bracket] += 1

    def _end(self, bracket: str, position: int) -> None:
        while self._open_counts[bracket]:
            group = self._open.pop()
            self._open_counts[group.bracket] -= 1
            group.cuts.append(position)
            if group.bracket == bracket:
                group.closed = True
                return

    def _after_string(self, quote: str, position: int) -> int:
        """Skip a string. It opens only where a value may start, and closes only where one may end on that line."""
        if self._text[max(position - 200, 0) : position - 1].rstrip()[-1:] not in _BEFORE_STRING:
            return position
        end = self._find(quote, position)
        return end + 1 if end < self._find("\n", position) else position

    def _find(self, what: str, position: int) -> int:
        if self._next[what] < position:  # remembering the answer keeps many unclosed quotes linear
            found = _STRING_END[what].search(self._text, position)
            self._next[what] = found.start() if found else len(self._text)
        return self._next[what]
