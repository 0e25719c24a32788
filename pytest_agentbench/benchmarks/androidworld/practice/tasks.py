"""The practice phone's apps, which are named after AndroidWorld's, and the tasks that are set in them.

Each page of an app is a function of the phone's state. Each task sets that state up from a seed, and is scored on it.
"""

import copy
import difflib
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from random import Random
from typing import Any

from .simulator import App, Data, Handler, Page, PracticePhone, Todo, Widget, middle

PageBuilder = Callable[[PracticePhone], Page]

SWITCHES = {
    "Network & internet": ("Wi-Fi", "Mobile data", "Airplane mode"),
    "Connected devices": ("Bluetooth", "NFC"),
    "Notifications": ("Do not disturb", "Notification dots"),
    "Battery": ("Battery saver", "Battery percentage"),
    "Sound & vibration": ("Touch sounds", "Vibrate for calls"),
    "Display": ("Dark theme", "Auto-rotate screen"),
    "Accessibility": ("Bold text", "Live captions"),
    "Security": ("Screen lock", "App pinning"),
    "Privacy": ("Camera access", "Microphone access"),
    "Location": ("Use location", "Wi-Fi scanning"),
    "System": ("Automatic updates", "Use 24-hour format"),
}
_PLACES = (
    *("Airport Taxi", "Bakery", "Bike Shop", "Car Rental", "Dentist", "Electrician", "Florist", "Gym", "Hair Salon"),
    *("Library", "Locksmith", "Optician", "Pharmacy", "Plumber", "Post Office", "Tailor", "Vet", "Yoga Studio"),
)
_CHORES = ("Pay rent", "Water the plants", "Renew passport", "Book a table", "Back up photos", "Return library books")
_NOTES = {"groceries.md": "Oats, lemons, rice", "ideas.md": "A shelf for the hall", "trip.md": "Train at 08:15"}
_TEXTS = ("On my way", "See you at noon", "Thanks a lot", "Running late")
_DAYS = ("Monday", "Wednesday", "Friday")
MAX_SCROLLS = 10
SolutionStep = tuple[str, dict[str, Any]]  # in words, and as the body of /execute_action


# The apps


def _link(phone: PracticePhone, label: str, detail: str, page: PageBuilder, hold: Handler | None = None) -> Widget:
    return Widget("row", label, detail, tap=partial(phone.open_page, page), hold=hold)


def _add_button(phone: PracticePhone, label: str, page: PageBuilder) -> Widget:
    return Widget("add", label, tap=partial(phone.open_page, page))


def _closing_button(phone: PracticePhone, kind: str, label: str, change: Handler) -> Widget:
    def tap() -> None:
        change()
        phone.close_page()

    return Widget(kind, label, tap=tap)


def _form(
    title: str, labels: tuple[str, str], button: str, save: Callable[[str, str], object], phone: PracticePhone
) -> Page:
    first, second = map(phone.typed, labels)
    saving = _closing_button(phone, "action", button, partial(save, first, second))
    return Page(title, [phone.field(label) for label in labels], action=saving if first else Widget("action", button))


def settings(phone: PracticePhone) -> Page:
    rows = [_link(phone, title, ", ".join(names), partial(_switches, title)) for title, names in SWITCHES.items()]
    return Page("Settings", [*rows, _link(phone, "About phone", "Practice phone", _about)])


def _switches(title: str, phone: PracticePhone) -> Page:
    switches = phone.data.switches

    def row(name: str) -> Widget:
        on = switches.get(name, False)
        return Widget("switch", name, "On" if on else "Off", on, partial(switches.update, {name: not on}))

    return Page(title, [row(name) for name in SWITCHES[title]])


def _about(phone: PracticePhone) -> Page:
    facts = {"Device name": "Practice phone", "Android version": "13", "Build number": phone.data.build}
    return Page("About phone", [Widget("fact", name, value) for name, value in facts.items()])


def contacts(phone: PracticePhone) -> Page:
    people = phone.data.contacts
    form = partial(_form, "Create contact", ("Name", "Phone"), "Save", people.__setitem__)
    rows = [_link(phone, name, "", partial(_contact, name)) for name in sorted(people)]
    return Page("Contacts", rows, add=_add_button(phone, "Create contact", form))


def _contact(name: str, phone: PracticePhone) -> Page:
    people = phone.data.contacts
    delete = _closing_button(phone, "button", "Delete contact", partial(people.pop, name))
    return Page("Contact", [Widget("row", name), Widget("fact", "Mobile", people[name]), delete])


def notes(phone: PracticePhone) -> Page:
    files = phone.data.notes
    form = partial(_form, "New note", ("File name", "Text"), "Save", files.__setitem__)
    rows = [
        _link(phone, name, text, partial(_note, name), hold=partial(phone.open_page, partial(_selected_note, name)))
        for name, text in sorted(files.items())
    ]
    return Page("Markor", rows, add=_add_button(phone, "New note", form))


def _note(name: str, phone: PracticePhone) -> Page:
    return Page(name, [Widget("text", phone.data.notes[name])])


def _selected_note(name: str, phone: PracticePhone) -> Page:
    delete = _closing_button(phone, "action", "Delete", partial(phone.data.notes.pop, name))
    return Page("1 selected", [Widget("check", name, phone.data.notes[name], on=True)], action=delete)


def todos(phone: PracticePhone) -> Page:
    def save(title: str, due: str) -> None:
        phone.data.todos.append(Todo(title, due or "some day"))

    rows = [
        Widget("check", todo.title, f"Due {todo.due}", todo.done, partial(setattr, todo, "done", not todo.done))
        for todo in phone.data.todos
    ]
    form = partial(_form, "New task", ("Title", "Due"), "Save", save)
    return Page("My tasks", rows, add=_add_button(phone, "New task", form))


def messages(phone: PracticePhone) -> Page:
    rows = [_link(phone, number, chat[-1][1], partial(_chat, number)) for number, chat in phone.data.chats.items()]
    form = partial(_form, "New message", ("To", "Message"), "Send", partial(_send, phone))
    return Page("Messages", rows, add=_add_button(phone, "New message", form))


def _send(phone: PracticePhone, number: str, text: str) -> None:
    if text:
        phone.data.chats.setdefault(number, []).append((True, text))
        phone.visits[-1].fields.clear()


def _chat(number: str, phone: PracticePhone) -> Page:
    bubbles = [Widget("bubble", text, on=ours) for ours, text in phone.data.chats[number][-5:]]
    send = Widget("action", "Send", tap=partial(_send, phone, number, phone.typed("Message")))
    return Page(number, [*bubbles, phone.field("Message")], action=send)


def clock(phone: PracticePhone) -> Page:
    running = phone.data.stopwatch_running
    toggle = partial(setattr, phone.data, "stopwatch_running", not running)
    dial = Widget("dial", "00:01" if running else "00:00", "Running" if running else "Stopped", running)
    return Page("Stopwatch", [dial, Widget("button", "Pause" if running else "Start", tap=toggle)])


def camera(phone: PracticePhone) -> Page:
    taken = phone.data.photos
    shutter = Widget("shutter", "Shutter", f"{taken} saved", tap=partial(setattr, phone.data, "photos", taken + 1))
    return Page("Camera", [Widget("viewfinder"), shutter])


APPS = (
    App("Contacts", "Contacts", contacts),
    App("Simple SMS Messenger", "Messages", messages),
    App("Markor", "Markor", notes),
    App("Tasks", "Tasks", todos),
    App("Clock", "Clock", clock),
    App("Camera", "Camera", camera),
    App("Settings", "Settings", settings),
)


# The tasks


class Hand:
    """Records the steps of a task's solution. It performs each on a phone, to find where the next one must tap."""

    def __init__(self, phone: PracticePhone) -> None:
        self.steps: list[SolutionStep] = []
        self._phone = phone

    def do(self, words: str, action_type: str, **fields: Any) -> "Hand":
        self.steps.append((words, {"action_type": action_type, **fields}))
        self._phone.perform(self.steps[-1][1])
        return self

    def open(self, app: str) -> "Hand":
        return self.do(f"Open {app}.", "open_app", app_name=app)

    def tap(self, *labels: str) -> "Hand":
        for label in labels:
            self.do(f"Tap {label}.", "click", **self._reach(label))
        return self

    def hold(self, label: str) -> "Hand":
        return self.do(f"Touch and hold {label}.", "long_press", **self._reach(label))

    def type(self, *texts: str) -> "Hand":
        for text in texts:
            self.do(f"Type {text}.", "input_text", text=text)
        return self

    def answer(self, text: str) -> "Hand":
        return self.do(f"The answer is {text}.", "answer", text=text)

    def _reach(self, label: str) -> dict[str, int]:
        for _ in range(MAX_SCROLLS):
            for box, widget in self._phone.elements():
                if widget.label == label and widget.tap:
                    return dict(zip("xy", map(round, middle(box)), strict=True))
            self.do(f"{label} is not in view. Scroll down.", "scroll", direction="down")
        raise LookupError(f"nothing on the page is called {label}")


@dataclass(frozen=True)
class Challenge:
    """A task's goal, with the functions that score it and solve it."""

    goal: str
    score: Callable[[PracticePhone], float]
    solve: Callable[[Hand], Hand]


@dataclass(frozen=True)
class Kind:
    """A type of task. `make` draws one challenge of that type for the phone's data."""

    difficulty: str
    tags: tuple[str, ...]
    make: Callable[[Data, Random], Challenge]


@dataclass(frozen=True)
class Instance:
    """One task: the data that the phone starts with, and the challenge."""

    data: Data
    challenge: Challenge

    def new_phone(self) -> PracticePhone:
        return PracticePhone(APPS, copy.deepcopy(self.data))

    def rehearse(self) -> list[SolutionStep]:
        """Solve the task on a new phone, and return the steps."""
        hand = self.challenge.solve(Hand(self.new_phone()))
        return hand.do("The goal is reached.", "status", goal_status="complete").steps


def instance(name: str, index: int, seed: int) -> Instance:
    draw = Random(f"{seed}:{name}:{index}")
    data = Data(
        switches={"Wi-Fi": True, "Mobile data": True, "Auto-rotate screen": True, "Use location": True},
        build=f"TQ3A.{draw.randrange(230100, 230999)}",
        contacts={place: _number(draw) for place in _PLACES},
        notes=dict(_NOTES),
        todos=[Todo(title, _DAYS[number % 3]) for number, title in enumerate(draw.sample(_CHORES, len(_CHORES)))],
        chats={
            "555-0201": [(False, "Your order is ready")],
            "555-0202": [(True, "Table for two?"), (False, "Yes, at 7")],
        },
    )
    return Instance(data, KINDS[name].make(data, draw))


def _number(draw: Random) -> str:
    return f"555-01{draw.randrange(100):02}"


def _digits(number: str) -> str:
    return re.sub(r"\D", "", number)


def _question(goal: str, expected: list[str], look: Callable[[Hand], Hand]) -> Challenge:
    """Make a question that is scored as AndroidWorld's are: as many items, in any order, each nearly the same."""

    def alike(first: str, second: str) -> bool:
        exact = any(character.isdigit() for character in second)
        return difflib.SequenceMatcher(None, first.strip().lower(), second.lower()).ratio() >= (1 if exact else 0.9)

    def score(phone: PracticePhone) -> float:
        given = phone.answer.split(",")
        return len(given) == len(expected) and all(any(alike(one, item) for one in given) for item in expected)

    return Challenge(goal, score, lambda hand: look(hand).answer(", ".join(expected)))


def _open_app(data: Data, draw: Random) -> Challenge:
    app = draw.choice([app for app in APPS if app.name == app.label])
    return Challenge(f"Open the {app.name} app.", lambda phone: phone.app == app, lambda hand: hand.tap(app.label))


def _take_photo(data: Data, draw: Random) -> Challenge:
    return Challenge(
        "Take one photo.", lambda phone: phone.data.photos == 1, lambda hand: hand.tap("Camera", "Shutter")
    )


def _start_stopwatch(data: Data, draw: Random) -> Challenge:
    return Challenge(
        "Start the stopwatch.", lambda phone: phone.data.stopwatch_running, lambda hand: hand.open("Clock").tap("Start")
    )


def _create_contact(data: Data, draw: Random) -> Challenge:
    name, number = draw.choice(("Bookshop", "Cinema", "Garage", "Pizzeria")), _number(draw)
    return Challenge(
        f"Create a contact named {name} with the number {number}.",
        lambda phone: _digits(phone.data.contacts.get(name, "")) == _digits(number),
        lambda hand: hand.open("Contacts").tap("Create contact", "Name").type(name, number).tap("Save"),
    )


def _delete_contact(data: Data, draw: Random) -> Challenge:
    name = draw.choice(_PLACES[-6:])
    return Challenge(
        f"Delete the contact {name}, and no other.",
        lambda phone: phone.data.contacts.keys() == data.contacts.keys() - {name},
        lambda hand: hand.open("Contacts").tap(name, "Delete contact"),
    )


def _find_number(data: Data, draw: Random) -> Challenge:
    name = draw.choice(_PLACES[-8:])
    goal = f"What is the phone number of the contact {name}? Answer with the number as it is shown."
    return _question(goal, [data.contacts[name]], lambda hand: hand.open("Contacts").tap(name))


def _reply(data: Data, draw: Random) -> Challenge:
    number, text = draw.choice(list(data.chats)), draw.choice(_TEXTS)
    return Challenge(
        f"In Simple SMS Messenger, reply to {number} with: {text}",
        lambda phone: phone.data.chats[number][-1] == (True, text),
        lambda hand: hand.open("Simple SMS Messenger").tap(number, "Message").type(text).tap("Send"),
    )


def _write_note(data: Data, draw: Random) -> Challenge:
    name, text = draw.choice(("today.md", "reminder.md", "plan.md")), draw.choice(_CHORES)
    return Challenge(
        f"In Markor, create a note named {name} with the text: {text}",
        lambda phone: phone.data.notes.get(name) == text,
        lambda hand: hand.open("Markor").tap("New note", "File name").type(name, text).tap("Save"),
    )


def _delete_note(data: Data, draw: Random) -> Challenge:
    name = draw.choice(list(data.notes))
    return Challenge(
        f"In Markor, delete the note {name}, and no other.",
        lambda phone: phone.data.notes.keys() == data.notes.keys() - {name},
        lambda hand: hand.open("Markor").hold(name).tap("Delete"),
    )


def _build_number(data: Data, draw: Random) -> Challenge:
    goal = "What is this phone's build number? Answer with the build number only."
    return _question(goal, [data.build], lambda hand: hand.open("Settings").tap("About phone"))


def _wifi_off(data: Data, draw: Random) -> Challenge:
    return Challenge(
        "Turn Wi-Fi off.",
        lambda phone: not phone.data.switches["Wi-Fi"],
        lambda hand: hand.tap("Settings", "Network & internet", "Wi-Fi"),
    )


def _wifi_off_bluetooth_on(data: Data, draw: Random) -> Challenge:
    wifi = _wifi_off(data, draw)
    return Challenge(
        "Turn Wi-Fi off and Bluetooth on.",
        lambda phone: (wifi.score(phone) + phone.data.switches.get("Bluetooth", False)) / 2,
        lambda hand: wifi.solve(hand).do("Go back.", "navigate_back").tap("Connected devices", "Bluetooth"),
    )


def _complete_todo(data: Data, draw: Random) -> Challenge:
    title = draw.choice(_CHORES)
    return Challenge(
        f"In Tasks, mark '{title}' as done, and no other.",
        lambda phone: [todo.title for todo in phone.data.todos if todo.done] == [title],
        lambda hand: hand.open("Tasks").tap(title),
    )


def _todos_due(data: Data, draw: Random) -> Challenge:
    day = draw.choice(_DAYS)
    goal = f"In Tasks, what is due {day}? Answer with the titles only, with commas between them."
    return _question(goal, [todo.title for todo in data.todos if todo.due == day], lambda hand: hand.open("Tasks"))


KINDS = {
    "AppOpen": Kind("easy", ("tapping",), _open_app),
    "CameraSnap": Kind("easy", ("tapping",), _take_photo),
    "ClockStartStopwatch": Kind("easy", ("tapping",), _start_stopwatch),
    "ContactsCreate": Kind("medium", ("typing",), _create_contact),
    "ContactsDelete": Kind("medium", ("scrolling",), _delete_contact),
    "ContactsFindNumber": Kind("medium", ("scrolling", "answering"), _find_number),
    "MessagesReply": Kind("medium", ("typing",), _reply),
    "NotesDelete": Kind("hard", ("tapping",), _delete_note),
    "NotesWrite": Kind("medium", ("typing",), _write_note),
    "SettingsBuildNumber": Kind("hard", ("scrolling", "answering"), _build_number),
    "SettingsWifiOff": Kind("easy", ("tapping",), _wifi_off),
    "SettingsWifiOffBluetoothOn": Kind("hard", ("tapping",), _wifi_off_bluetooth_on),
    "TodoComplete": Kind("easy", ("tapping",), _complete_todo),
    "TodoDueOnDay": Kind("medium", ("answering",), _todos_due),
}
