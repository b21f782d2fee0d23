"""Made-up photographs and memes for the picture tests."""

import io
import random

from PIL import Image, ImageDraw, ImageFilter, ImageFont


def scene(seed, size=(320, 240)):
    """Overlapping shapes that fill the frame, different for each seed."""
    rng = random.Random(seed)
    picture = Image.new("RGB", size, (120, 120, 120))
    draw = ImageDraw.Draw(picture)
    for _ in range(size[0] * size[1] // 250):
        centre = (rng.randrange(size[0]), rng.randrange(size[1]), rng.randint(5, 26))
        colour = tuple(rng.randint(30, 225) for _ in range(3))
        draw.regular_polygon(centre, rng.randint(3, 7), rng.randrange(360), fill=colour)
    return picture.filter(ImageFilter.GaussianBlur(0.6))


def captioned(picture, top, bottom="", size=28):
    picture = picture.copy()
    draw = ImageDraw.Draw(picture)
    style = {"font": ImageFont.load_default(size), "stroke_width": 2, "stroke_fill": "black"}
    draw.text((picture.width / 2, 6), top, "white", anchor="ma", **style)
    draw.text((picture.width / 2, picture.height - 6), bottom, "white", anchor="md", **style)
    return picture


def page(size, placed, ground="white", words=()):
    """`placed` holds pictures and `words` lines of text, each with its top left corner."""
    sheet = Image.new("RGB", size, ground)
    for picture, corner in placed:
        sheet.paste(picture, corner)
    ink = "black" if ground == "white" else "white"
    for text, corner in words:
        ImageDraw.Draw(sheet).text(corner, text, ink, ImageFont.load_default(22))
    return sheet


def saved(picture, format="PNG", **options):
    buffer = io.BytesIO()
    picture.save(buffer, format, **options)
    return buffer.getvalue()


def compressed(picture, quality=60):
    return Image.open(io.BytesIO(saved(picture, "JPEG", quality=quality))).convert("RGB")
