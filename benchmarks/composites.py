"""Seeded collages and phone screenshots around a meme, for measuring picture search."""

import io
import random
from collections.abc import Sequence

from PIL import Image, ImageDraw, ImageFont, ImageOps

_WORDS = "when you finally see what my friend did at work today and nobody says a thing".split()  # noqa: SIM905
# How many pictures stand in each row.
_LAYOUTS = ([2], [1, 1], [3], [1, 1, 1], [1, 2], [2, 1], [2, 2], [2, 2])


def collage(meme: Image.Image, fillers: Sequence[Image.Image], rng: random.Random) -> Image.Image:
    """Return a collage of two to four pictures, with the meme at a random place.

    Two in five collages have no gutters.
    """
    layout = rng.choice(_LAYOUTS)
    pictures = [meme, *rng.sample(fillers, sum(layout) - 1)]
    rng.shuffle(pictures)
    gutter = rng.choice([0, 0, 4, 10, 24])
    margin = rng.choice([0, gutter])
    inner = 1200
    sheet = Image.new("RGB", (inner + 2 * margin, 10 * inner), rng.choice(["white", "black"]))
    top = margin
    for count in layout:
        row, pictures = pictures[:count], pictures[count:]
        height = round((inner - gutter * (count - 1)) / sum(p.width / p.height for p in row))
        left = margin
        for picture in row:
            width = round(picture.width * height / picture.height)
            sheet.paste(picture.resize((width, height)), (left, top))
            left += width + gutter
        top += height + gutter
    return _shared(sheet.crop((0, 0, sheet.width, top - gutter + margin)), rng)


def screenshot(
    meme: Image.Image, fillers: Sequence[Image.Image], rng: random.Random
) -> Image.Image:
    """Return a phone's light or dark feed: bars, a post with the meme, and part of the next."""
    width, height = rng.choice([(750, 1334), (828, 1792), (1080, 2340)])
    ground, ink, accent = rng.choice(
        [
            ("#ffffff", "#111111", "#1d9bf0"),
            ("#f0f2f5", "#1c1e21", "#3b5998"),
            ("#000000", "#e7e9ea", "#202327"),
            ("#15202b", "#f7f9f9", "#38444d"),
        ]
    )
    screen = Image.new("RGB", (width, height), ground)
    draw = ImageDraw.Draw(screen)
    line = width // 18
    font = ImageFont.load_default(line * 0.7)
    left, right = rng.choice([(0, 0), (line // 2, line // 2), (3 * line, line // 2)])
    radius = rng.choice([0, line // 2]) if left else 0
    top = 3 * line
    for picture in (meme, rng.choice(fillers)):
        draw.ellipse(
            (line // 2, top, 2 * line, top + 3 * line // 2), fill=rng.choice(["teal", "tan"])
        )
        for _ in range(rng.randint(2, 4)):
            draw.text((3 * line, top), " ".join(rng.sample(_WORDS, rng.randint(3, 7))), ink, font)
            top += line
        shown = ImageOps.contain(picture, (width - left - right, int(height * 0.6)))
        mask = Image.new("L", shown.size)
        ImageDraw.Draw(mask).rounded_rectangle((0, 0, *shown.size), radius, fill=255)
        screen.paste(shown, ((left + width - right - shown.width) // 2, top + line // 2), mask)
        top += shown.height + line
        draw.text((line, top), f"{rng.randint(2, 999)} likes      Reply      Share", "gray", font)
        top += 2 * line
    draw.text((line // 2, line // 8), f"9:{rng.randint(10, 59)}", ink, font)
    draw.rectangle((width - 2 * line, line // 4, width - line, 3 * line // 4), fill=ink)
    draw.rectangle((0, line, width, 5 * line // 2), fill=accent)
    draw.text((line, 4 * line // 3), "Home", "white", font)
    draw.rectangle((0, height - 2 * line, width, height), fill=ground)
    for x in range(2 * line, width, 4 * line):
        draw.ellipse(
            (x, height - 3 * line // 2, x + line, height - line // 2), outline=ink, width=3
        )
    return _shared(screen, rng)


def _shared(picture: Image.Image, rng: random.Random) -> Image.Image:
    """Return the picture shrunk and compressed, as a messaging app passes it on."""
    side = rng.choice([768, 1024, 1400])
    buffer = io.BytesIO()
    ImageOps.contain(picture, (side, side)).save(buffer, "JPEG", quality=rng.randint(60, 90))
    return Image.open(buffer).convert("RGB")
