"""A small deterministic world for `adapt`: memes, a library, and a script for every role.

The agent gets easy memes right. It gets hard ones right only once its guides hold `LESSON`.
"""

import json
import random
import re
from pathlib import Path

from PIL import Image, ImageDraw

from guides.run.folder import read_history
from tests.fakes.commands import run
from tests.fakes.models import calls
from tooling.vision.pictures import data_uri, load_picture

LESSON = "Look up the odd object before deciding what it stands for."
FACT = "A lighthouse stands for guidance in many jokes."
RIGHT, WRONG = "The joke is about guidance.", "It is a picture of shapes."


def canary(name):
    return f"zqv{name}xk"


def draw(path, seed):
    chance = random.Random(seed)
    picture = Image.new("RGB", (160, 120), tuple(chance.choices(range(256), k=3)))
    for _ in range(12):
        x, y = chance.randrange(120), chance.randrange(80)
        colour = tuple(chance.choices(range(256), k=3))
        ImageDraw.Draw(picture).ellipse((x, y, x + 40, y + 40), fill=colour)
    picture.save(path)
    return path


def scores(points):
    parts = ("character", "story", "comprehension")
    return {**dict.fromkeys(parts, points), **{f"{part}_reason": "Because." for part in parts}}


def fenced(label, text):
    return re.search(rf"{label}:\s*<data[^>]*>\n(.*?)\n</data>", text, re.S)[1]


class World:
    """Call it as a server's script. Replace a role by assigning to the method of its kind."""

    def __init__(self, folder, memes=("easy1", "hard1", "hard2"), held=("easy8", "hard8", "hard9")):
        self.folder, self.names = Path(folder), {}
        self.data, self.validation = self.write("adapt", memes), self.write("validation", held)

    def write(self, split, names):
        rows = []
        for name in names:
            picture = draw(self.folder / f"{name}.png", name)
            self.names[data_uri(load_picture(picture))] = name
            rows.append(
                {
                    "id": name,
                    "image": picture.name,
                    "text": f"caption of {name}",
                    "reference": f"The meme teases Marlowe Quist, {canary(name)}.",
                    "background": [f"Known fact {canary(name)}b."],
                    "description": f"A tower {canary(name)}d.",
                    "language": "en",
                    "category": name[:4],
                }
            )
        path = self.folder / f"{split}.jsonl"
        path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
        return path

    def command(self, *more, out="learned"):
        """The arguments of a one-epoch `adapt`. Later options replace earlier ones."""
        return [
            *("adapt", self.data, "--validation", self.validation, "--out", self.folder / out),
            *("--base-url", self.server.base_url, "--epochs", 1, "--group-size", 2, *more),
        ]

    def adapt(self, *more, out="learned", code=0):
        return run(*self.command(*more, out=out), code=code)

    def history(self, out="learned"):
        return read_history(self.folder / f"{out}.run")

    def files(self, out="learned"):
        folder = self.folder / out
        return {
            str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()
        }

    def chats(self, kind):
        return [chat for chat in self.server.chats if chat.kind == kind]

    def told(self):
        """All that the curator was told when it was asked for lessons. It must have been asked."""
        assert self.chats("Lesson")
        return "\n".join(chat.text for chat in self.chats("Lesson"))

    def meme(self, chat):
        return next(self.names[url] for url in reversed(chat.urls) if url in self.names)

    def __call__(self, chat):
        return getattr(self, chat.kind.lower())(chat)

    def probe(self, chat):
        return "OK"

    def rollout(self, chat):
        if not chat.results and "text_search" in chat.tools:
            return calls(("text_search", {"query": "lighthouse"}), thought="What is the tower?")
        right = self.meme(chat).startswith("easy") or LESSON in chat.system
        return {"explanation": RIGHT if right else WRONG}

    def scores(self, chat):
        right = RIGHT in fenced("The explanation", chat.text)
        # Real judges quote the reference in their feedback.
        return scores(4 if right else 1) | {"story_reason": fenced("The reference", chat.text)}

    def needs(self, chat):
        return {"entities": ["the tower"], "story": [], "regions": ["the top"]}

    def plan(self, chat):
        if "Observation 1" in chat.text:
            return "done"
        search = ("text_search", {"query": "lighthouse"})
        return calls(search, ("crop", {"box": [0, 0, 500, 500]}), thought="The tower is unknown.")

    def draft(self, chat):
        claim = {"text": "Lighthouses mean guidance.", "kind": "outside", "observation": 1}
        return {"answer": RIGHT, "claims": [claim | {"quote": "stands for guidance"}]}

    def checks(self, chat):
        numbers = re.findall(r"^Claim (\d+)", chat.text, re.M)
        return {"checks": [{"claim": int(n), "supported": True} for n in numbers], "unlisted": []}

    def proposal(self, chat):
        if "You edit the shared guide" in chat.text and LESSON not in chat.text:
            return self.add(LESSON)
        return {"action": "none", "reason": "It is covered."}

    def finding(self, chat):
        return {"reason": "The tower was never looked up.", "cause": "not found"}

    def lesson(self, chat):
        return self.teach() if LESSON in chat.text else self.teach(LESSON)

    def conflict(self, chat):
        return {"pinned_rule": 0}

    def rewording(self, chat):
        return {"text": fenced("The rule", chat.text)}

    @staticmethod
    def teach(*texts, guide="shared.md", section="Principles", **more):
        wordings = [{"guide": guide, "action": "add", "section": section, "text": t} for t in texts]
        return {"reason": "It helps.", "cases": [1], "wordings": wordings, **more}

    def screening(self, chat):
        return {"reason": "It is general.", "leaks": False}

    @staticmethod
    def add(text, section="Principles"):
        return {
            "action": "add",
            "section": section,
            "text": text,
            "reason": "It helps.",
            "cases": [2],
        }
