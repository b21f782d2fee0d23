"""Quick stand-ins for the pretrained models, and small sources to add."""

import base64
import io
import json
import zlib

import numpy as np
from PIL import Image
from pydantic import SecretStr

from tests.fakes.http import Reply
from tooling import embedders
from tooling.accounts import Account
from tooling.embedders.base import in_batches, unit
from tooling.library import add_sources, likeness, parts
from tooling.vision.boxes import Box
from tooling.vision.figures import Figure

JINA_KEY = "jina_canary123"
COLOURS = {"red": (220, 30, 30), "green": (30, 220, 30), "blue": (30, 30, 220)}


def looks(picture, side=8):
    return (np.asarray(picture.convert("RGB").resize((side, side)), dtype=float) - 125).ravel()


class Thumbnails:
    """Embeds a picture as its own thumbnail, and counts its work."""

    sure = 0.95

    def __init__(self, name, side):
        self.name, self.side, self.embedded = name, side, 0
        self.portraits = []

    def embed_pictures(self, pictures):
        self.embedded += len(pictures)
        return in_batches(pictures, 99, lambda some: [looks(one, self.side) for one in some])

    def are_people(self, vectors):
        """Takes for people the pictures in `portraits`, and whatever is near one."""
        known = [unit(looks(one, self.side)) for one in self.portraits]
        return np.array([any(vector @ one > 0.8 for one in known) for vector in vectors])


class WholeFigures:
    """Takes each panel, or else the picture, for a figure, and its thumbnail for its looks."""

    name = "whole figures"

    def __init__(self):
        self.thumbnails = Thumbnails(self.name, 6)

    def find(self, picture, panels=()):
        boxes = panels or [Box(0, 0, *picture.size)]
        return [Figure(box, picture.crop(box).convert("RGBA")) for box in boxes]

    def describe(self, figures):
        vectors = self.thumbnails.embed_pictures([figure.picture for figure in figures])
        return list(map(likeness.appearance, figures, vectors))

    def parts(self, figure):
        quarters = looks(figure.picture, 6).reshape(2, 3, 2, 3, 3).swapaxes(1, 2)
        return parts.parts_of(figure.picture, unit(quarters.reshape(2, 2, -1)))

    def are_people(self, appearances):
        return self.thumbnails.are_people([one.looks for one in appearances])

    def shows_person(self, picture):
        return self.are_people(self.describe(self.find(picture))).any()


class HashedWords(embedders.SentenceEncoder):
    """Knows no meanings except that a toad is a frog."""

    def __init__(self, name="hashed words"):
        super().__init__(name)
        self.embedded = 0

    def embed(self, texts):
        self.embedded += len(texts)
        return in_batches(texts, 99, lambda some: [self._vector(text) for text in some])

    def _vector(self, text):
        vector = np.zeros(512)
        for word in text.lower().replace(":", " ").replace("toad", "frog").split():
            vector[zlib.crc32(word.encode("utf-8", "replace")) % 512] += 1
        return vector


class Models:
    def __init__(self):
        self.dinov2 = Thumbnails(embedders.full_name("dinov2"), 8)
        self.open_clip = Thumbnails(embedders.full_name("open_clip"), 6)
        self.figures = WholeFigures()
        self.sentences = HashedWords()
        self._real = embedders.picture_embedder

    def picture_embedder(self, name, **options):
        family = name.partition(":")[0]
        return self._real(name, **options) if family == "jina" else getattr(self, family)

    def install(self, setattr=setattr):
        setattr(embedders, "picture_embedder", self.picture_embedder)
        setattr(embedders, "sentence_encoder", lambda: self.sentences)
        setattr(likeness, "figure_encoder", lambda: self.figures)
        return self


def jina(request):
    """Jina's embeddings endpoint. It knows the words in `COLOURS`."""

    def refusal(status, detail):
        return Reply({"detail": detail, "code": "ERROR", "request_id": "1"}, status)

    if (request.method, request.path) != ("POST", "/v1/embeddings"):
        return refusal(404, "Not found")
    if (key := request.headers.get("Authorization")) != f"Bearer {JINA_KEY}":
        return refusal(401, f"Invalid key: {key}")
    body = request.json
    tasks = {
        "jina-clip-v2": (None, "retrieval.query"),
        "jina-embeddings-v4": (None, "text-matching", "retrieval.query", "retrieval.passage"),
    }
    if body["model"] not in tasks:
        return refusal(400, "Unknown model")
    if body.get("task") not in tasks[body["model"]] or set(body) - {"model", "input", "task"}:
        return refusal(422, "Validation error")
    data = []
    for index, item in enumerate(body["input"]):
        if list(item) == ["text"]:
            picture = Image.new("RGB", (8, 8), COLOURS.get(item["text"], "gray"))
        elif list(item) == ["image"] and len(item["image"]) < 8_000_000:
            picture = Image.open(io.BytesIO(base64.b64decode(item["image"], validate=True)))
        else:
            return refusal(422, "Validation error")
        data.append({"index": index, "embedding": looks(picture, 4).tolist()})
    return Reply({"data": data[::-1], "usage": {"total_tokens": len(data)}})


def jina_options(server):
    account = Account(SecretStr(JINA_KEY), f"{server.url}/v1/embeddings")
    return {"accounts": {"jina": account}, "upload_images": True}


def noise(seed, size=(96, 96)):
    cells = np.random.default_rng(seed).integers(0, 256, (6, 6, 3), dtype=np.uint8)
    return Image.fromarray(cells).resize(size, Image.Resampling.BICUBIC)


def write_pictures(folder, count):
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(count):
        noise(number).save(folder / f"p{number}.png")
    return folder


def write_rows(path, *rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return path


def add(library, *sources, **options):
    return add_sources(library, [str(source) for source in sources], **options)


def counts(report):
    return report.added, report.updated, report.skipped


def ids(found):
    return [one.id for one in found]
