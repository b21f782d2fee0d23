"""How the time and the memory of adding a wiki's dump grow with its size."""

import argparse
import bz2
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from wordfreq import top_n_list

from tests.fakes.wiki import Page, export

# The sentence encoder is left out, since its steady cost would hide how the rest grows.
_ADD = (
    "import sys; sys.modules.update(torch=None, transformers=None); "
    "from memeagent.cli import main; main()"
)


def invented(number: int) -> Page:
    chance, words = random.Random(number), top_n_list("en", 5000)
    sentences = (" ".join(chance.choices(words, k=12)) for _ in range(12))
    box = f"{{{{Infobox person\n| born = {number}\n| home = [[Town {number}]]\n}}}}\n"
    prose = ".<ref>A source.</ref> ".join(sentences)
    return Page(f"Person {number}", f"{box}{prose}.", aliases=(f"Nickname {number}",))


def dump(folder: Path, pages: int) -> None:
    print("| Pages | Seconds | Against the first | Peak memory, MB |\n|--:|--:|--:|--:|")
    times = []
    for count in (pages, 10 * pages):
        with bz2.open(path := folder / f"{count}.xml.bz2", "wt", encoding="utf-8") as file:
            file.writelines(export(map(invented, range(count))))
        adding = ("library", "add", str(path), "--library", str(folder / str(count)))
        began = time.perf_counter()
        process = subprocess.Popen([sys.executable, "-c", _ADD, *adding], stdout=sys.stderr)
        _, status, used = os.wait4(process.pid, 0)
        if status:
            raise SystemExit("The dump could not be added.")
        times.append(time.perf_counter() - began)
        peak = used.ru_maxrss // 1024
        print(f"| {count:,} | {times[-1]:.0f} | {times[-1] / times[0]:.1f} | {peak} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pages", type=int, default=2000, help="in the smaller dump")
    with tempfile.TemporaryDirectory() as scratch:
        dump(Path(scratch), parser.parse_args().pages)


if __name__ == "__main__":
    main()
