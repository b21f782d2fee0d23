"""Fit the linear probe that tells figures from lettering and backgrounds in DINOv2's patches.

It sees only pictures drawn here: Noto's emoji and random words, anywhere on random grounds.
It needs Debian's fonts-noto-color-emoji, fonts-noto-cjk, fonts-dejavu-core and fonts-liberation.

Run: python -m benchmarks.fit_foreground
"""

import io
import random
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageChops, ImageDraw, ImageFont
from wordfreq import top_n_list

from tooling.embedders import dinov2

FONTS = Path("/usr/share/fonts")
PICTURES = 500
WORDS = {language: top_n_list(language, 2000) for language in ("en", "ru", "zh", "ja")}
# Plants, food, animals, people, things and faces.
EMOJI = [*range(0x1F330, 0x1F394), *range(0x1F400, 0x1F4A0), *range(0x1F600, 0x1F650)]
EMOJI += [*range(0x1F980, 0x1F9AF), *range(0x1F9CC, 0x1F9E0)]


def colour(rng: random.Random) -> tuple[int, ...]:
    low, high = rng.choice([(0, 255), (0, 255), (160, 255), (255, 255), (0, 0)])
    return tuple(rng.randint(low, high) for _ in range(3))


def ground(size: tuple[int, int], rng: random.Random) -> Image.Image:
    """Return a background that is plain, cloudy, or a repeated motif at some angle."""
    base, kind = Image.new("RGB", size, colour(rng)), rng.randrange(3)
    if kind == 0:
        return base
    if kind == 1:
        cells = rng.choice([2, 3, 6, 16])
        over = Image.frombytes("RGB", (cells, cells), rng.randbytes(3 * cells**2))
        return Image.blend(base, over.resize(size, Image.Resampling.BICUBIC), rng.random())
    side, step = 2 * max(size), rng.randint(14, 110)
    over, ink = base.resize((side, side)), colour(rng)
    draw = ImageDraw.Draw(over)
    shape = rng.choice([draw.rectangle, draw.ellipse])
    width, height = step * rng.uniform(0.2, 0.8), step * rng.choice([0.3, 0.5, 0.7, 1.5])
    for x in range(0, side, step):
        for y in range(0, side, step):
            shape((x, y, x + width, y + height), ink)
    over = over.rotate(rng.choice([0, 0, 45, 90, rng.randrange(90)]))
    over = over.crop((side // 4, side // 4, side // 4 + size[0], side // 4 + size[1]))
    return Image.blend(base, over, rng.uniform(0.1, 0.8))


def figure(side: int, rng: random.Random) -> Image.Image:
    font = ImageFont.truetype(next(FONTS.rglob("NotoColorEmoji.ttf")), 109)
    drawn = Image.new("RGBA", (136, 128))
    ImageDraw.Draw(drawn).text((0, 0), chr(rng.choice(EMOJI)), font=font, embedded_color=True)
    *channels, alpha = drawn.split()
    drawn = Image.merge("RGBA", [*rng.sample(channels, 3), alpha])
    if rng.random() < 0.2:
        return drawn.resize((32, 32), 0).resize((side, side), Image.Resampling.NEAREST)
    return drawn.resize((side, side)).rotate(rng.uniform(-15, 15))


def lettering(size: tuple[int, int], fonts: list[Path], rng: random.Random) -> Image.Image:
    language = rng.choice(["en", "en", "en", *WORDS])
    path = rng.choice([one for one in fonts if ("CJK" in one.name) == (language in ("zh", "ja"))])
    lines = (rng.sample(WORDS[language], rng.randint(1, 5)) for _ in range(rng.randint(1, 4)))
    text = "\n".join(map(" ".join, lines))
    layer = Image.new("RGBA", size)
    ImageDraw.Draw(layer).text(
        (rng.randrange(size[0]), rng.randrange(size[1])),
        rng.choice([text, text.upper()]),
        rng.choice(["black", "white", colour(rng)]),
        ImageFont.truetype(path, rng.randint(14, 56)),
        anchor="mm",
        align="center",
        stroke_width=rng.choice([0, 0, 2, 4]),
        stroke_fill=rng.choice(["black", "black", "white"]),
    )
    return layer


def example(fonts: list[Path], rng: random.Random) -> tuple[Image.Image, Image.Image]:
    """Return a picture, and the mask of its figures."""
    size = width, height = rng.randint(320, 560), rng.randint(320, 560)
    picture, mask = ground(size, rng), Image.new("L", size)
    for _ in range(rng.randrange(4)):
        x, y = (rng.choice([0, rng.randrange(-side, side)]) for side in size)
        picture.paste(ground(size, rng), (x, y))
        ImageDraw.Draw(picture).rectangle((x, y, x + width, y + height), None, "black", x % 4)
    for _ in range(rng.choice([1, 1, 2, 3])):
        side = round(min(size) * 0.14 * 7.5 ** rng.random())
        drawn = figure(side, rng)
        place = tuple(round((room - side) * rng.random()) for room in size)
        picture.paste(drawn, place, drawn)
        mask.paste(255, place, drawn)
    for _ in range(rng.randrange(4)):
        layer = lettering(size, fonts, rng)
        picture.paste(layer, mask=layer)
        mask = ImageChops.subtract(mask, layer.getchannel("A"))
    saved = io.BytesIO()
    picture.save(saved, "JPEG", quality=rng.randint(50, 95))
    return Image.open(saved), mask


def main() -> None:
    rng = random.Random(0)
    patterns = ("DejaVuS*.ttf", "Liberation*Bold.ttf", "Noto*CJK*.ttc")
    fonts = sorted(path for pattern in patterns for path in FONTS.rglob(pattern))
    pictures, masks = zip(*(example(fonts, rng) for _ in range(PICTURES)), strict=True)
    patches = torch.from_numpy(dinov2.Dinov2().embed_patches(pictures)).flatten(0, 2)
    grid = (dinov2.GRID, dinov2.GRID)
    shares = np.stack([mask.resize(grid, Image.Resampling.BOX) for mask in masks]) / 255
    truth = torch.from_numpy(shares).float().flatten()
    fitted = len(truth) * 9 // 10
    probe = torch.nn.Linear(patches.shape[1], 1)
    torch.nn.init.zeros_(probe.weight)
    torch.nn.init.zeros_(probe.bias)
    optimizer = torch.optim.LBFGS(probe.parameters(), max_iter=200, line_search_fn="strong_wolfe")

    def loss() -> torch.Tensor:
        optimizer.zero_grad()
        logits = probe(patches[:fitted])[:, 0]
        value = torch.nn.functional.binary_cross_entropy_with_logits(logits, truth[:fitted])
        value = value + 2e-6 * probe.weight.square().sum()
        value.backward()
        return value

    optimizer.step(loss)
    found, true = probe(patches[fitted:])[:, 0] > 0, truth[fitted:] > 0.5
    print(f"IoU on held-out drawings: {(found & true).sum() / (found | true).sum():.3f}")
    weights = torch.cat([probe.weight[0], probe.bias]).detach().numpy()
    np.save(Path(dinov2.__file__).parents[1] / "vision" / "foreground.npy", weights)


if __name__ == "__main__":
    main()
