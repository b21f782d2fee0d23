"""Draw the example memes, templates and characters. Run: python examples/draw.py [FOLDER]"""

import math
import random
import sys
from collections.abc import Sequence
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

Point = tuple[float, float]
Area = tuple[float, float, float, float]

INK, SKIN, RED, BLUE, GOLD = "#22222b", "#f7d9b8", "#d9382f", "#3d7fd0", "#f5c242"
SCALE = 3  # Pillow draws shapes without smoothing, so draw large and shrink.


class Canvas:
    def __init__(self, width: int, height: int, colour: str = "white") -> None:
        self.image = Image.new("RGB", (width * SCALE, height * SCALE), colour)
        self.pen = ImageDraw.Draw(self.image)

    def line(self, points: Sequence[Point], colour: str = INK, width: int = 3) -> None:
        scaled = [(x * SCALE, y * SCALE) for x, y in points]
        self.pen.line(scaled, colour, width * SCALE, joint="curve")

    def shape(self, points: Sequence[Point], fill: str, edge: int = 3) -> None:
        self.pen.polygon([(x * SCALE, y * SCALE) for x, y in points], fill)
        if edge:
            self.line([*points, *points[:2]], INK, edge)

    def box(self, area: Area, fill: str, radius: int = 0, edge: int = 3) -> None:
        scaled = [n * SCALE for n in area]
        self.pen.rounded_rectangle(scaled, radius * SCALE, fill, INK, edge * SCALE)

    def oval(self, x: float, y: float, rx: float, ry: float, fill: str, edge: int = 3) -> None:
        area = [n * SCALE for n in (x - rx, y - ry, x + rx, y + ry)]
        self.pen.ellipse(area, fill, INK, edge * SCALE)

    def words(self, area: Area, text: str, size: int, colour: str = INK, rim: str = "") -> None:
        """Centre the text in the area, wrapped, at the largest size up to `size` that fits."""
        left, top, right, bottom = (n * SCALE for n in area)
        while True:
            font, lines = ImageFont.load_default(size * SCALE), [""]
            for word in text.split():
                if lines[-1] and font.getlength(f"{lines[-1]} {word}") > right - left:
                    lines.append("")
                lines[-1] = f"{lines[-1]} {word}".strip()
            step = size * SCALE * 1.15
            if (
                step * len(lines) <= bottom - top
                and max(map(font.getlength, lines)) <= right - left
            ):
                break
            size -= 1
        # The built-in font has no bold, so a stroke in its own colour stands in.
        outline = [(rim, size * SCALE // 6)] if rim else []
        strokes = [*outline, (colour, size * SCALE // 40)]
        for fill, width in strokes:
            for row, line in enumerate(lines):
                at = ((left + right) / 2, (top + bottom) / 2 + step * (row - (len(lines) - 1) / 2))
                self.pen.text(at, line, fill, font, "mm", stroke_width=width, stroke_fill=fill)

    def save(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        small = self.image.reduce(SCALE)
        small.quantize(128, Image.Quantize.MAXCOVERAGE).save(path, optimize=True)


def face(c: Canvas, x: float, y: float, r: float, mood: str) -> None:
    """A head that is happy, calm, worried, crying or wicked."""
    pen = max(2, round(r / 16))
    c.oval(x, y, r, r * 1.05, SKIN, pen)
    for side in (-1, 1):
        ex, ey = x + side * r * 0.38, y - r * 0.12
        if mood == "calm":
            c.line([(ex - r * 0.2, ey), (ex, ey + r * 0.1), (ex + r * 0.2, ey)], INK, pen)
            continue
        if mood == "crying":
            c.line([(ex, ey), (ex + side * r * 0.15, y + r * 0.75)], "#6fc3f5", pen * 3)
        c.oval(ex, ey, r * 0.22, r * 0.25, "white", pen - 1)
        c.oval(ex, ey, r * 0.09, r * 0.1, INK, 0)
        if mood != "happy":
            tilt = r * (-0.1 if mood == "wicked" else 0.1)
            brow = ey - r * 0.4
            c.line(
                [(ex - side * r * 0.2, brow - tilt), (ex + side * r * 0.22, brow + tilt)], INK, pen
            )
    if mood == "crying":
        c.oval(x, y + r * 0.55, r * 0.3, r * 0.25, "#7a2020", pen)
    else:
        bend = -0.12 if mood == "worried" else 0.2
        mouth = [(x + r * t / 10, y + r * (0.5 + bend * (0.6 - t * t / 16))) for t in range(-4, 5)]
        c.line(mouth, INK, pen)


def person(c: Canvas, x: float, y: float, shirt: str) -> None:
    c.line([(x - 11, y + 84), (x - 4, y + 48), (x + 4, y + 48), (x + 11, y + 84)], INK, 6)
    c.box((x - 13, y + 14, x + 13, y + 56), shirt, 8, 2)
    face(c, x, y, 17, "worried")


def cloud(c: Canvas, x: float, y: float) -> None:
    for dx, dy, r in ((-30, 5, 17), (-6, -6, 24), (24, 0, 19), (44, 8, 12), (4, 8, 16)):
        c.oval(x + dx, y + dy, r * 1.2, r * 0.8, "white", 0)


def drop(c: Canvas, x: float, y: float) -> None:
    belly = [(x + 8 * math.cos(t / 3), y + 8 * math.sin(t / 3)) for t in range(-1, 12)]
    c.shape([(x, y - 18), *belly], "#8fd4fa", 2)


def trolley(caption: str = "") -> Canvas:
    c, luck = Canvas(768, 500, "#cfeafc"), random.Random(1)
    c.oval(700, 44, 27, 27, GOLD, 0)
    for x, y in ((110, 40), (380, 30), (580, 58)):
        cloud(c, x, y)
    hills = [(x, 108 + 16 * math.sin(x / 70) + 7 * math.sin(x / 31)) for x in range(-8, 784, 8)]
    c.shape([*hills, (780, 510), (-8, 510)], "#b9dd8f", 2)
    for _ in range(90):
        x, y = luck.random() * 768, 140 + luck.random() * 360
        c.line([(x - 5, y - 7), (x - 1, y), (x, y - 10), (x + 2, y), (x + 6, y - 6)], "#6fa34e", 1)
    for x, y in ((40, 96), (300, 100), (345, 84), (470, 108)):
        c.box((x - 4, y, x + 4, y + 44), "#8a5a34", 0, 2)
        c.shape([(x - 24, y + 26), (x, y - 34), (x + 24, y + 26)], "#3f8a4f", 2)
    straight = [(x, 262 + x * 0.2) for x in range(-24, 800, 12)]
    branch = [(x, y - 95 * (1 - math.cos((x - 240) / 180))) for x, y in straight if x >= 240]
    for track in (branch, straight):
        for x, y in track[::2]:
            c.line([(x + 9, y - 27), (x - 9, y + 27)], "#9a6b42", 8)
    for track in (branch, straight):
        for side in (-17, 17):
            c.line([(x, y + side) for x, y in track], "#4b4f5c", 5)
    tied = [(520 + 50 * n, 324 + 10 * n) for n in range(5)] + [(640, 194)]
    for (x, y), shirt in zip(tied, (BLUE, GOLD, "#a46bd1", RED, "#35b0a0", "#f08a3c"), strict=True):
        person(c, x, y, shirt)
        for turn in (28, 36, 44):
            c.line([(x - 15, y + turn), (x + 15, y + turn + 4)], "#f3e6c0", 3)

    def leaning(left: float, top: float, right: float, bottom: float) -> list[Point]:
        corners = [(left, top), (right, top), (right, bottom), (left, bottom)]
        return [(x, y + x * 0.2) for x, y in corners]

    c.line([(140, 168), (96, 112), (78, 112)], INK, 4)
    for x in (70, 112, 178, 216):
        c.oval(x, 260 + x * 0.2, 17, 17, "#555a68")
        c.oval(x, 260 + x * 0.2, 5, 5, GOLD, 1)
    c.shape(leaning(36, 150, 250, 254), RED)
    c.shape(leaning(36, 150, 250, 210), "#fbefd0")
    c.shape(leaning(26, 136, 260, 152), "#5b3a2e")
    for x in range(46, 240, 40):
        c.shape(leaning(x, 162, x + 32, 200), "#9fd8f2", 2)
    c.line([(44, 240), (242, 280)], GOLD, 4)
    c.oval(252, 276, 7, 11, GOLD, 2)
    c.line([(338, 462), (310, 404)], "#4b4f5c", 7)
    c.box((312, 454, 366, 474), "#8b90a0", 6)
    c.line([(262, 408), (286, 420), (310, 408)], INK, 5)
    c.oval(309, 401, 9, 9, RED, 2)
    person(c, 254, 384, "white")
    drop(c, 226, 376)
    if not caption:
        return c
    captioned = Canvas(768, 650)
    captioned.image.paste(c.image, (0, 150 * SCALE))
    captioned.words((24, 6, 744, 144), caption, 40)
    return captioned


def bell_curve(ends: str = "", middle: str = "") -> Canvas:
    c = Canvas(768, 560, "#fffdf6")
    shares = ("0.1%", "2%", "14%", "34%", "34%", "14%", "2%", "0.1%")
    blues = ("#dbe9fa", "#b4d1f3", "#86b4ea", "#5a96de")
    for band, share in enumerate(shares):
        left = 32 + band * 88
        xs = range(left, left + 89, 4)
        curve = [(x, 490 - 280 * math.exp(-(((x - 384) / 105) ** 2) / 2)) for x in xs]
        c.shape([*curve, (left + 88, 494), (left, 494)], blues[min(band, 7 - band)], 2)
        top = 422 if band in (1, 6) else 455
        c.words((left, top, left + 88, top + 26), share, 19)
        if band:
            c.words((left - 30, 500, left + 30, 524), str(40 + 15 * band), 19)
    c.words((284, 526, 484, 554), "IQ score", 21)
    c.box((76, 376, 144, 420), GOLD, 18)
    face(c, 110, 346, 42, "happy")
    c.shape([(72, 322), (86, 298), (110, 290), (134, 298), (148, 322)], RED, 2)
    c.line([(110, 290), (110, 278), (86, 272), (134, 284)], INK, 4)
    c.box((348, 186, 420, 232), "#6b7280", 18)
    face(c, 384, 156, 46, "crying")
    c.shape([(342, 132), (346, 104), (366, 110), (380, 96), (398, 108), (420, 102), (426, 132),
             (384, 118)], "#5b3a2e", 2)  # fmt: skip
    c.shape([(596, 420), (610, 372), (606, 322), (658, 276), (710, 322), (706, 372), (720, 420)],
            "#8a5a34")  # fmt: skip
    face(c, 658, 346, 37, "calm")
    c.line([(640, 392), (658, 412), (676, 392)], GOLD, 3)
    for area in ((14, 170, 214, 266), (554, 170, 754, 266)):
        c.words(area, ends, 30)
    c.words((110, 6, 658, 94), middle, 29)
    return c


def alignment_chart(title: str = "", cells: Sequence[str] = ("",) * 9) -> Canvas:
    c = Canvas(720, 720, "#1d1d27")
    c.words((20, 8, 700, 70), title, 40, "white")
    colours = ("#bfe0ff", "#c5efd9", "#e4f5b0", "#dcd6f7", "#ececec", "#ffe6a8",
               "#dcb4e6", "#f7bccb", "#ff9f85")  # fmt: skip
    for n, cell in enumerate(cells):
        row, column = divmod(n, 3)
        left, top = 16 + column * 234, 78 + row * 213
        x, y = left + 110, top + 50
        c.box((left, top, left + 220, top + 170), colours[n], 10, 0)
        if column == 0:
            c.shape([(x - 76, y - 22), (x - 58, y - 30), (x - 40, y - 22), (x - 43, y + 8),
                     (x - 58, y + 24), (x - 73, y + 8)], BLUE, 2)  # fmt: skip
        if column == 2:
            c.shape([(x + 66, y - 32), (x + 42, y + 2), (x + 56, y + 2), (x + 48, y + 30),
                     (x + 78, y - 8), (x + 62, y - 8)], GOLD, 2)  # fmt: skip
        if row == 0:
            c.oval(x, y - 36, 26, 8, GOLD, 2)
            c.oval(x, y - 36, 17, 3, colours[n], 1)
        for side in (-1, 1) if row == 2 else ():
            c.shape(
                [(x + side * 8, y - 24), (x + side * 30, y - 43), (x + side * 25, y - 10)], RED, 2
            )
        face(c, x, y, 28, ("happy", "calm", "wicked")[row])
        name = f"{('LAWFUL', 'NEUTRAL', 'CHAOTIC')[column]} {('GOOD', 'NEUTRAL', 'EVIL')[row]}"
        name = name.replace("NEUTRAL NEUTRAL", "TRUE NEUTRAL")
        c.words((left, top + 172, left + 220, top + 204), name, 21, "white")
        c.words((left + 8, top + 86, left + 212, top + 166), cell, 23)
    return c


def two_buttons(left: str = "", right: str = "") -> Canvas:
    c = Canvas(560, 760, "#ffd98a")
    for ray in range(0, 24, 2):
        ends = [(280 + 700 * math.cos(t * math.pi / 12), 580 + 700 * math.sin(t * math.pi / 12))
                for t in (ray, ray + 1)]  # fmt: skip
        c.shape([(280, 580), *ends], "#ffc15e", 0)
    c.box((130, 672, 430, 820), RED, 70, 4)
    c.shape([(236, 676), (280, 738), (324, 676)], "white")
    for x in (176, 384):
        c.oval(x, 574, 16, 24, SKIN, 4)
    face(c, 280, 568, 104, "worried")
    c.shape([(178, 536), (176, 476), (214, 440), (262, 446), (300, 422), (352, 444), (384, 484),
             (382, 536), (354, 484), (286, 476), (208, 486)], "#3a2a25")  # fmt: skip
    c.line([(410, 720), (470, 630), (408, 540)], INK, 46)
    c.line([(410, 720), (470, 630), (408, 540)], RED, 38)
    c.shape([(352, 492), (410, 470), (430, 520), (400, 584), (382, 540)], "white")
    c.oval(410, 530, 26, 24, SKIN)
    for x, y in ((206, 600), (350, 612), (280, 506), (140, 500), (116, 560), (446, 462)):
        drop(c, x, y)
    c.box((0, 0, 560, 384), "#27466e", 0, 4)
    c.shape([(26, 18), (534, 18), (552, 362), (8, 362)], "#c3ccd8", 4)
    for x, label in ((150, left), (410, right)):
        c.box((x - 112, 36, x + 112, 176), "white", 8)
        c.words((x - 102, 42, x + 102, 170), label, 30)
        c.oval(x, 268, 90, 54, "#6b7280", 4)
        c.oval(x, 260, 70, 42, "#9c1f1a")
        c.oval(x, 242, 70, 42, RED)
        c.oval(x - 26, 226, 20, 9, "#ffb3a8", 0)
    for n, colour in enumerate((GOLD, "#5fc46f", BLUE, "#5fc46f", RED, GOLD, BLUE)):
        c.oval(40 + n * 24, 342, 7, 7, colour, 2)
    for x in range(380, 530, 12):
        c.line([(x, 334), (x + 4, 352)], "#4b4f5c", 3)
    c.box((268, 246, 294, 330), SKIN, 12)
    c.box((268, 300, 348, 372), SKIN, 24)
    c.oval(266, 338, 24, 13, SKIN)
    for x in (296, 313, 330):
        c.line([(x, 303), (x, 326)], INK, 2)
    c.box((272, 362, 344, 386), RED, 4)
    c.box((0, 382, 560, 394), "white", 0, 0)
    return c


def iceberg(layers: Sequence[str] = ()) -> Canvas:
    c, luck = Canvas(560, 760, "#d8effd"), random.Random(2)
    cloud(c, 80, 44)
    cloud(c, 470, 70)
    for n, blue in enumerate(("#3f9bd8", "#2a74b5", "#1a4d8a", "#0e2a57")):
        c.box((0, 190 + n * 143, 560, 760), blue, 0, 0)
    rim = [(160, 190), (204, 110), (236, 122), (280, 30), (322, 96), (350, 84), (404, 190),
           (480, 262), (456, 350), (492, 420), (420, 540), (384, 650), (296, 736), (226, 668),
           (186, 660), (128, 530), (72, 440), (98, 340), (76, 270)]  # fmt: skip
    spine = [(268, 190), (306, 300), (246, 420), (300, 560)]
    for a, b in zip(rim, [*rim[1:], rim[0]], strict=True):
        depth = (a[1] + b[1]) / 2
        shades = ("white", "#e3f1fb") if depth < 190 else ("#a9d8f2", "#8cc4e8", "#74afdc")
        if depth < 190:
            c.shape([a, b, spine[0]], shades[rim.index(a) % 2], 0)
        else:
            inward = [(280, min(y, 560)) for _, y in (b, a)]
            c.shape([a, b, *inward], shades[rim.index(a) % 3], 0)
    for a, b in zip(rim[7:], spine[1:] * 4, strict=False):
        c.line([a, ((a[0] + b[0]) / 2, (a[1] * 3 + b[1]) / 4)], "#dff2fd", 2)
    c.line([*rim, rim[0]], INK, 3)
    c.line([(x, 190 + 4 * math.sin(x / 9)) for x in range(0, 564, 3)], "#1a4d8a", 4)
    c.shape([(30, 168), (116, 168), (102, 190), (44, 190)], RED, 2)
    c.shape([(70, 164), (70, 104), (110, 164)], "white", 2)
    for x, y, colour in ((36, 300, GOLD), (516, 330, "#f08a3c"), (60, 590, "#35b0a0"),
                         (490, 600, "#a46bd1"), (100, 716, RED), (450, 720, GOLD)):  # fmt: skip
        c.shape([(x + 12, y), (x + 32, y - 12), (x + 32, y + 12)], colour, 2)
        c.oval(x, y, 20, 12, colour, 2)
        c.oval(x - 10, y - 3, 3, 3, INK, 0)
        for rise in (22, 38, 56):
            c.oval(x - 24 + luck.random() * 14, y - rise, 3, 3, "#cfeafc", 0)
    for n, layer in enumerate(layers):
        c.words((100, 60 + n * 140, 460, 180 + n * 140), layer, 32, "white", INK)
    return c


COATS = {"gobble": "#62b84c", "doze": "#8d6bc4", "blaze": "#f08a3c"}


def mascot(c: Canvas, name: str, x: float, y: float, *, sitting: bool = False) -> None:
    """A frog, an owl or a fox. Sitting, it has another outline, a turned head and shut eyes."""
    coat, (hx, hy) = COATS[name], (x + 24, y - 62) if sitting else (x, y - 84)
    for side in (-1, 1):
        hand = (x + side * 128, y - 40) if sitting else (x + side * 92, y + 66)
        foot = (x + side * 96, y + 96) if sitting else (x + side * 40, y + 138)
        for start, end in (((x + side * 50, y), hand), ((x + side * 30, y + 70), foot)):
            c.line([start, end], INK, 24)
            c.line([start, end], coat, 18)
            c.oval(*end, 20, 16, coat)
    c.oval(x, y + 36, 88 if sitting else 66, 72 if sitting else 80, coat)
    c.oval(x, y + 48, 56 if sitting else 40, 48, "#fbefd0", 0)
    for side in (-1, 1) if name != "gobble" else ():
        tip = (hx + side * 72, hy - (104 if name == "blaze" else 76))
        c.shape([(hx + side * 16, hy - 50), tip, (hx + side * 76, hy - 10)], coat)
    c.oval(hx, hy, *((104, 56) if sitting else (84, 60)), coat)
    for side in (-1, 1):
        ex, ey = hx + side * (60 if sitting else 38), hy - (52 if name == "gobble" else 10)
        c.oval(ex, ey, *[{"gobble": 27, "doze": 32, "blaze": 15}[name]] * 2, "white")
        if sitting:
            c.line([(ex - 13, ey + 4), (ex, ey - 7), (ex + 13, ey + 4)], INK, 4)
        else:
            c.oval(ex, ey, 8, 9, INK, 0)
    if name == "gobble":
        if sitting:
            c.oval(hx, hy + 12, 46, 24, "#7a2020")
        else:
            c.line([(hx + 11 * t, hy + 30 - t * t) for t in range(-5, 6)], INK, 4)
        c.shape([(hx - 46, hy + 52), (hx + 46, hy + 52), (hx - 40 * sitting, hy + 112)], RED)
    else:
        c.shape(
            [(hx - 12, hy + 18), (hx + 12, hy + 18), (hx, hy + 38)], GOLD if name == "doze" else INK
        )


def portrait(name: str) -> Canvas:
    c = Canvas(360, 400)
    mascot(c, name, 180, 220)
    return c


def lunch_thief() -> Canvas:
    c = Canvas(640, 600)
    c.box((0, 130, 640, 600), "#dfe8f2", 0, 0)
    c.box((0, 480, 640, 600), "#c9b08f", 0, 0)
    mascot(c, "gobble", 320, 400, sitting=True)
    c.words((24, 6, 616, 124), "Guess who volunteered to guard the office fridge", 40)
    return c


def draw_all(folder: Path) -> None:
    templates = {
        "trolley-problem": trolley,
        "bell-curve": bell_curve,
        "alignment-chart": alignment_chart,
        "two-buttons": two_buttons,
        "iceberg": iceberg,
    }
    for name, template in templates.items():
        template().save(folder / "library" / f"{name}.png")
    for name in COATS:
        portrait(name).save(folder / "library" / f"{name}.png")
    files = ("Commit with a clear message", "Ctrl+S after every word", "Email it to yourself",
             "report_v2.docx", "Trust autosave", "Desktop/asdfgh.docx",
             "Print it, then scan it", "final_FINAL_v7 (2)", "Never close the laptop")  # fmt: skip
    dishes = ("Wash, dry, put away", "Wash as you cook", "Eat from the pan",
              "Run the dishwasher", "Wash one fork when needed", "Cereal from a vase",
              "Wash only your own", '"It needs to soak"', "Move house")  # fmt: skip
    fix = ("Change one word on a button", "Update 14 tests", "Upgrade the framework",
           "The payroll system reads that button", "Its author retired in 2009")  # fmt: skip
    memes = {
        "trolley": trolley(
            "YOU CAN STOP THE TROLLEY AT ANY TIME, BUT YOU HAVE TO MAKE A PHONE CALL"
        ),
        "trolley-meeting": trolley(
            "GOOD NEWS: WE HAVE BOOKED A MEETING ABOUT THE LEVER FOR THURSDAY"
        ),
        "bell-print": bell_curve(
            "Just use print()", "Nooo! You need a debugger, tracing and six dashboards!"
        ),
        "bell-cactus": bell_curve(
            "Forget the cactus exists", "Nooo! It needs daily misting and a watering app!"
        ),
        "alignment-files": alignment_chart("HOW DO YOU SAVE YOUR WORK?", files),
        "alignment-dishes": alignment_chart("DOING THE DISHES", dishes),
        "buttons-sleep": two_buttons("Go to sleep", "Read one more article on why sleep matters"),
        "buttons-script": two_buttons("Do it by hand in 5 minutes", "Automate it in 3 weeks"),
        "iceberg-fix": iceberg(fix),
        "fridge": lunch_thief(),
    }
    for name, meme in memes.items():
        meme.save(folder / "memes" / f"{name}.png")


if __name__ == "__main__":
    draw_all(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent)
