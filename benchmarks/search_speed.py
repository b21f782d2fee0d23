"""The speed of picture search, beside plain transformers and another checkout of memeagent.

Run: python -m benchmarks.search_speed --against DIR [--split validation]

Each measurement runs in a process of its own, on one thread, and counts CPU time.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks import data
from tests.fakes.models import Chat, calls, fake_models

ROOT = Path(__file__).parent.parent
ROUNDS = 5
MEMES = 36
_THREADS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM")

PLAIN = """
import sys, time, torch
from PIL import Image
from transformers import AutoImageProcessor, SiglipVisionModel
name = "google/siglip2-base-patch16-224"
model = SiglipVisionModel.from_pretrained(name, local_files_only=True)
prepare = AutoImageProcessor.from_pretrained(name, local_files_only=True)
spent = 0
for number, path in enumerate(sys.argv[1:]):
    pixels = prepare(Image.open(path), return_tensors="pt")
    start = time.process_time()
    with torch.inference_mode():
        model(**pixels)
    spent += (time.process_time() - start) * bool(number)
print(spent)
"""
WARM = """
import sys, time
from pathlib import Path
from tooling.library import Library
from tooling.vision.pictures import load_picture
library = Library(sys.argv[1])
first, *others = (load_picture(Path(path)) for path in sys.argv[2:])
library.search_picture(first, similar=True)
start = time.process_time()
for picture in others:
    library.search_picture(picture, similar=True)
print(time.process_time() - start)
"""


class Used(NamedTuple):
    seconds: float
    megabytes: int
    printed: str


def python(*arguments: object, checkout: Path = ROOT) -> Used:
    env = {
        k: v for k, v in os.environ.items() if k not in ("PYTHONDONTWRITEBYTECODE", "PYTHONPATH")
    }
    command = [sys.executable, *map(str, arguments)]
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as said:
        env |= dict.fromkeys(_THREADS, "1")
        process = subprocess.Popen(command, cwd=checkout, env=env, stdout=out, stderr=said)
        _, status, used = os.wait4(process.pid, 0)
        out.seek(0), said.seek(0)
        if status:
            raise SystemExit(f"A command failed in {checkout}:\n{said.read()}")
        return Used(used.ru_utime + used.ru_stime, used.ru_maxrss // 1024, out.read())


def memeagent(*arguments: object, checkout: Path = ROOT) -> Used:
    return python("-m", "memeagent", *arguments, checkout=checkout)


def answer(chat: Chat) -> object:
    """Search by picture, unless the request already holds a search, and then answer."""
    if "(library;" in chat.text or chat.results:
        return {"explanation": "A joke."}
    return calls(("image_search", {"image": "meme"}))


def show(what: str, ours: float, against: str, theirs: float) -> None:
    print(f"| {what} | {ours:.3g} | {against} | {theirs:.3g} | {ours / theirs:.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", type=Path, required=True, help="another checkout")
    parser.add_argument("--split", choices=("adapt", "validation", "test"), default="test")
    given = parser.parse_args()
    memes = [row["image"] for row in data.rows(f"villagers/{given.split}")[:MEMES]]
    table = data.folder() / "villagers" / "library" / "entries.jsonl"
    count = len(data.rows("villagers/library/entries"))
    print("| CPU seconds for | Ours | Against | Theirs | Ratio |\n|---|--:|---|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch, fake_models(answer) as server:
        libraries = {ROOT: Path(scratch, "ours"), given.against: Path(scratch, "theirs")}
        # This downloads and exports the encoders, which a machine does only once.
        memeagent("library", "add", ROOT / "examples/library", "--library", Path(scratch, "first"))
        ours, theirs = (
            memeagent("library", "add", table, "--library", folder, checkout=checkout).seconds
            for checkout, folder in libraries.items()
        )
        show("Adding a picture with its text", ours / count, "The other checkout", theirs / count)

        ours, theirs = (
            float(python("-c", *code, *memes).printed) / (len(memes) - 1)
            for code in ((WARM, libraries[ROOT]), (PLAIN,))
        )
        show("A warm search for a new meme", ours, "One float32 pass of SigLIP2", theirs)

        search = ("library", "search", "--similar", "--library", libraries[ROOT], "--image")
        pairs = [(memeagent(*search, one), python("-c", PLAIN, one)) for one in memes[:ROUNDS]]
        ours, theirs = (median(one.seconds for one in side) for side in zip(*pairs, strict=True))
        show("`library search --image`", ours, "Loading SigLIP2, and one pass", theirs)

        times: dict[Path, list[float]] = {checkout: [] for checkout in libraries}
        for meme in memes[:ROUNDS]:
            for checkout, folder in libraries.items():
                options = ("--library", folder, "--base-url", server.base_url, "--json")
                used = memeagent("explain", meme, *options, checkout=checkout)
                assert json.loads(used.printed)["explanation"] == "A joke."
                times[checkout].append(used.seconds)
        ours, theirs = map(median, times.values())
        show("`explain` with one picture search", ours, "The other checkout", theirs)
    peak = max(search.megabytes for search, _ in pairs)
    print(f"\n`library search --image` took at most {peak} MB.")


if __name__ == "__main__":
    main()
