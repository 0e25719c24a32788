"""Drawing the practice phone's screen, as a picture, a PNG or the real server's JSON of pixels."""

import functools
import io
import math
import sys
import zlib
from collections.abc import Iterable

from PIL import Image, ImageDraw, ImageFont

from .simulator import PIXELS_PER_DP, SIZE, Box, Layout, PracticePhone, Widget, middle

PAPER, PANEL, TINT, ACCENT = "#f8f9ff", "#e7eaf3", "#d6e3ff", "#2b5cb8"
INK, GREY, WHITE = "#191c20", "#5c606a", "#ffffff"
_AVATARS = ("#3f7de0", "#d9594c", "#2e9e6b", "#e09a2b", "#8a5fd1", "#1f9bb0", "#d1589b")
_ICON_COLOURS = dict(zip(("Contacts", "Markor", "Messages", "Camera", "Clock", "Tasks"), _AVATARS, strict=False))
_TICK = ((-5, 0), (-1.5, 4), (5.5, -4))
_SMOOTHING = 2
_SCALE = PIXELS_PER_DP * _SMOOTHING

Point = tuple[float, float]


def picture(phone: PracticePhone) -> Image.Image:
    return _paint(*_view(phone))


def png(phone: PracticePhone) -> bytes:
    return _png(*_view(phone))


def pixels_json(phone: PracticePhone) -> bytes:
    return _pixels_json(*_view(phone))


def _view(phone: PracticePhone) -> tuple[Layout, bool]:
    return phone.layout(), phone.data.switches.get("Wi-Fi", False)


@functools.lru_cache(maxsize=16)
def _png(layout: Layout, wifi: bool) -> bytes:
    _paint(layout, wifi).save(data := io.BytesIO(), "PNG", compress_level=1)
    return data.getvalue()


@functools.lru_cache(maxsize=4)
def _pixels_json(layout: Layout, wifi: bool) -> bytes:
    data, length = _paint(layout, wifi).tobytes("raw", "RGBX"), SIZE[0] * 4
    rows = (_row_json(data[start : start + length]) for start in range(0, len(data), length))
    return b'{"pixels":[[%b]]}' % b"],[".join(rows)


@functools.lru_cache(maxsize=2048)
def _row_json(row: bytes) -> bytes:
    return b",".join(map(_pixel_json, memoryview(row).cast("I")))


@functools.lru_cache(maxsize=1 << 16)
def _pixel_json(pixel: int) -> bytes:
    return b"[%d,%d,%d]" % tuple(pixel.to_bytes(4, sys.byteorder)[:3])


def _paint(layout: Layout, wifi: bool) -> Image.Image:
    painter = _Painter()
    for box, widget in layout:
        getattr(painter, f"draw_{widget.kind}")(box, widget)
    painter.system_bars(WHITE if layout[0][1].kind == "wallpaper" else INK, wifi)
    return painter.finished()


@functools.cache
def _font(size: float) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size * _SCALE)


def _scaled(values: Iterable[float]) -> list[float]:
    return [value * _SCALE for value in values]


def _square_around(centre: Point, radius: float) -> list[float]:
    x, y = centre
    return _scaled((x - radius, y - radius, x + radius, y + radius))


class Canvas:
    """Draws in dp. Shapes are drawn at twice the size and then reduced, because Pillow does not smooth their edges."""

    def __init__(self) -> None:
        self._image = Image.new("RGB", (SIZE[0] * _SMOOTHING, SIZE[1] * _SMOOTHING), PAPER)
        self._draw = ImageDraw.Draw(self._image)

    def finished(self) -> Image.Image:
        return self._image.reduce(_SMOOTHING)

    def box(self, box: Box, fill: str | None, radius: float = 0, outline: str | None = None, width: float = 1) -> None:
        self._draw.rounded_rectangle(_scaled(box), radius * _SCALE, fill, outline, round(width * _SCALE))

    def circle(self, at: Point, radius: float, fill: str | None, outline: str | None = None, width: float = 2) -> None:
        self._draw.ellipse(_square_around(at, radius), fill, outline, round(width * _SCALE))

    def pie(self, at: Point, radius: float, angles: Point, fill: str) -> None:
        self._draw.pieslice(_square_around(at, radius), *angles, fill)

    def line(self, origin: Point, offsets: Iterable[Point], colour: str, width: float = 2) -> None:
        self._draw.line(self._path(origin, offsets), colour, round(width * _SCALE), joint="curve")

    def shape(self, origin: Point, offsets: Iterable[Point], colour: str) -> None:
        self._draw.polygon(self._path(origin, offsets), colour)

    def gradient(self, box: Box, top: tuple[int, int, int], bottom: tuple[int, int, int]) -> None:
        left, upper, right, lower = map(round, _scaled(box))
        ends = Image.frombytes("RGB", (1, 2), bytes(top + bottom))
        column = ends.resize((1, lower - upper), Image.Resampling.BILINEAR)
        self._image.paste(column.resize((right - left, lower - upper), Image.Resampling.NEAREST), (left, upper))

    def text(self, at: Point, text: str, size: float, colour: str, anchor: str = "lm", room: float = 330) -> None:
        text = text[:80]
        while self.width(text, size) > room:
            text = text.removesuffix("...")[:-1] + "..."
        self._draw.text((at[0] * _SCALE, at[1] * _SCALE), text, colour, _font(size), anchor)

    def width(self, text: str, size: float) -> float:
        return float(_font(size).getlength(text)) / _SCALE

    def _path(self, origin: Point, offsets: Iterable[Point]) -> list[Point]:
        return [((origin[0] + x) * _SCALE, (origin[1] + y) * _SCALE) for x, y in offsets]


class _Painter(Canvas):
    """Paints a screen, with a `draw_` method for each kind of widget."""

    def system_bars(self, colour: str, wifi: bool) -> None:
        self.text((20, 18), "15:34", 13, colour)
        if wifi:
            self.pie((295, 24), 12, (228, 312), colour)
        self.shape((307, 24), ((0, 0), (12, 0), (12, -12)), colour)
        self.box((328, 13, 335, 24), colour, 1)
        self.box((330, 11.5, 333, 14), colour)
        self.box((130, 787, 230, 791), colour, 2)

    def draw_wallpaper(self, box: Box, widget: Widget) -> None:
        self.gradient(box, (24, 40, 96), (196, 110, 140))
        self.circle((270, 330), 34, "#ffe3b3")
        corner = (0, box[3])
        self.shape(corner, ((0, 0), (0, -360), (90, -440), (190, -370), (260, -410), (360, -340), (360, 0)), "#3c3a78")
        self.shape(corner, ((0, 0), (0, -310), (120, -345), (240, -300), (360, -325), (360, 0)), "#232552")
        self.text((28, 120), "15:34", 60, WHITE)
        self.text((31, 168), "Sunday, October 15", 17, WHITE)

    def draw_icon(self, box: Box, widget: Widget) -> None:
        x, y = middle(box)[0], box[1] + 36
        colour = _ICON_COLOURS.get(widget.label, GREY)
        self.circle((x, y), 28, colour)
        self._glyph(widget.label, x, y, colour)
        self.text((x, y + 44), widget.label, 13, WHITE, "mm")

    def _glyph(self, app: str, x: float, y: float, background: str) -> None:
        match app:
            case "Contacts":
                self.circle((x, y - 7), 7, WHITE)
                self.pie((x, y + 15), 13, (180, 360), WHITE)
            case "Messages":
                self.box((x - 14, y - 12, x + 14, y + 8), WHITE, 5)
                self.shape((x - 9, y + 6), ((0, 0), (0, 9), (10, 0)), WHITE)
            case "Markor":
                self.line((x, y), ((-11, 11), (-11, -10), (0, 3), (11, -10), (11, 11)), WHITE, 4)
            case "Tasks":
                self.line((x, y), [(2.2 * across, 2.2 * down) for across, down in _TICK], WHITE, 4.5)
            case "Clock":
                self.circle((x, y), 16, None, WHITE, 3)
                self.line((x, y), ((0, -9), (0, 0), (7, 4)), WHITE, 2.5)
            case "Camera":
                self.box((x - 15, y - 9, x + 15, y + 12), WHITE, 4)
                self.box((x - 6, y - 13, x + 6, y - 5), WHITE, 2)
                self.circle((x, y + 1.5), 7, WHITE, background, 2.5)
            case _:
                teeth = [(16 if n % 4 < 2 else 11.5, (n - 0.5) * math.pi / 16) for n in range(32)]
                self.shape((x, y), [(r * math.cos(turn), r * math.sin(turn)) for r, turn in teeth], WHITE)
                self.circle((x, y), 5.5, background)

    def draw_bar(self, box: Box, widget: Widget) -> None:
        self.box(box, PANEL)
        self.text((58, 64), widget.label, 21, INK, room=205)

    def draw_back(self, box: Box, widget: Widget) -> None:
        self.line(middle(box), ((0, -7), (-7, 0), (0, 7)), INK)
        self.line(middle(box), ((-7, 0), (9, 0)), INK)

    def draw_action(self, box: Box, widget: Widget) -> None:
        self.box(box, ACCENT, 18)
        self.text(middle(box), widget.label, 15, WHITE, "mm")

    def draw_button(self, box: Box, widget: Widget) -> None:
        self.box((80, box[1] + 12, 280, box[3] - 12), ACCENT, 24)
        self.text(middle(box), widget.label, 17, WHITE, "mm")

    def draw_add(self, box: Box, widget: Widget) -> None:
        self.box(box, ACCENT, 16)
        self.line(middle(box), ((-9, 0), (9, 0)), WHITE, 2.5)
        self.line(middle(box), ((0, -9), (0, 9)), WHITE, 2.5)

    def draw_row(self, box: Box, widget: Widget) -> None:
        centre = (38, middle(box)[1])
        self.circle(centre, 20, _AVATARS[zlib.crc32(widget.label.encode()) % len(_AVATARS)])
        self.text(centre, widget.label[0].upper() if widget.label[0].isalpha() else "#", 19, WHITE, "mm")
        self._label_and_detail(box, widget, 74)

    def draw_fact(self, box: Box, widget: Widget) -> None:
        self._label_and_detail(box, widget, 22)

    def draw_text(self, box: Box, widget: Widget) -> None:
        self.text((22, middle(box)[1] + 6), widget.label, 17, INK)

    def draw_switch(self, box: Box, widget: Widget) -> None:
        y = middle(box)[1]
        self._label_and_detail(box, widget, 22)
        self.box((288, y - 15, 340, y + 15), ACCENT if widget.on else PANEL, 15, ACCENT if widget.on else GREY, 1.5)
        self.circle((325 if widget.on else 303, y), 11 if widget.on else 8, WHITE if widget.on else GREY)

    def draw_check(self, box: Box, widget: Widget) -> None:
        y = middle(box)[1]
        self.box((24, y - 10, 44, y + 10), ACCENT if widget.on else None, 3, ACCENT if widget.on else GREY, 2)
        if widget.on:
            self.line((34, y), _TICK, WHITE)
        self._label_and_detail(box, widget, 64)

    def _label_and_detail(self, box: Box, widget: Widget, left: float) -> None:
        y, room = middle(box)[1], 345 - left
        self.text((left, y - 10 if widget.detail else y), widget.label, 17, INK, room=room)
        self.text((left, y + 12), widget.detail, 13.5, GREY, room=room)

    def draw_field(self, box: Box, widget: Widget) -> None:
        top, colour = box[1] + 16, ACCENT if widget.on else GREY
        self.box((20, top, 340, top + 54), None, 6, colour, 2 if widget.on else 1)
        if not (widget.on or widget.detail):
            self.text((34, top + 27), widget.label, 17, GREY)
            return
        self.box((30, top - 4, 38 + self.width(widget.label, 12), top + 4), PAPER)
        self.text((34, top), widget.label, 12, colour)
        self.text((34, top + 27), widget.detail, 17, INK, room=292)
        if widget.on:
            self.line((35 + min(self.width(widget.detail, 17), 292), top + 27), ((0, -10), (0, 10)), ACCENT, 1.5)

    def draw_bubble(self, box: Box, widget: Widget) -> None:
        width = min(self.width(widget.label, 16), 260) + 32
        left = 344 - width if widget.on else 16
        self.box((left, box[1] + 12, left + width, box[3]), ACCENT if widget.on else PANEL, 20)
        self.text((left + 16, box[1] + 34), widget.label, 16, WHITE if widget.on else INK, room=261)

    def draw_dial(self, box: Box, widget: Widget) -> None:
        x, y = middle(box)
        self.circle((x, y), 125, None, ACCENT if widget.on else TINT, 8)
        self.text((x, y - 6), widget.label, 58, INK, "mm")
        self.text((x, y + 46), widget.detail, 16, GREY, "mm")

    def draw_viewfinder(self, box: Box, widget: Widget) -> None:
        self.gradient(box, (92, 160, 232), (226, 238, 250))
        self.circle((90, box[1] + 120), 30, "#fff4c2")
        corner = (0, box[3])
        self.shape(corner, ((0, 0), (0, -150), (110, -260), (190, -190), (260, -240), (360, -140), (360, 0)), "#6f87a6")
        self.shape(corner, ((0, 0), (0, -110), (140, -80), (360, -125), (360, 0)), "#4d9160")
        self.circle(middle(box), 34, None, WHITE, 1.5)

    def draw_shutter(self, box: Box, widget: Widget) -> None:
        self.circle(middle(box), 38, None, INK, 3)
        self.circle(middle(box), 30, INK)
        self.text((62, middle(box)[1]), widget.detail, 14, GREY, "mm")

    def draw_keyboard(self, box: Box, widget: Widget) -> None:
        self.box(box, PANEL)

    def draw_key(self, box: Box, widget: Widget) -> None:
        self.box((box[0] + 2, box[1] + 3, box[2] - 2, box[3] - 3), TINT if widget.on else WHITE, 6)
        self.text(middle(box), widget.label, 18 if len(widget.label) == 1 else 13, INK, "mm")
