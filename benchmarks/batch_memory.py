"""Peak memory of `explain --out` as a folder grows: working through it, and resuming its end."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from PIL import Image

from tests.fakes.models import fake_models

CASES = ((500, 500), (5_000, 5_000), (500_000, 500))
"""For each case, the number of pictures in the folder, and how many of them are still to do."""


def prepare(scratch: Path, size: int, left: int) -> None:
    shutil.rmtree(scratch / "memes", ignore_errors=True)
    (scratch / "memes").mkdir()
    Image.effect_noise((200, 200), 50).save(scratch / "meme.png")
    with (scratch / "out.jsonl").open("w") as out:
        for number in range(size):
            name = f"memes/picture-{number:07}.png"
            if number < size - left:
                (scratch / name).touch()
                print(json.dumps({"image": name, "method": "direct"}), file=out)
            else:
                shutil.copy(scratch / "meme.png", scratch / name)


def peak_megabytes(scratch: Path, url: str) -> float:
    command = [sys.executable, "-m", "memeagent", "explain", "memes", "--method", "direct"]
    command += ["--out", "out.jsonl", "--base-url", url, "--offline"]
    kept = {name: value for name, value in os.environ.items() if not name.startswith("MEMEAGENT_")}
    process = psutil.Popen(
        command,
        cwd=scratch,
        env=kept | {"MEMEAGENT_HOME": str(scratch)},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    peak = 0
    while process.status() != psutil.STATUS_ZOMBIE:
        peak = max(peak, process.memory_info().rss)
        time.sleep(0.02)
    assert process.wait() == 0
    return peak / 2**20


def main() -> None:
    print("| Pictures | Still to do | Peak MB | Against the first |\n|--:|--:|--:|--:|")
    peaks = []
    with tempfile.TemporaryDirectory() as name, fake_models([{"explanation": "A joke."}]) as server:
        for size, left in CASES:
            prepare(Path(name), size, left)
            peaks.append(peak_megabytes(Path(name), server.base_url))
            with Path(name, "out.jsonl").open() as out:
                assert sum(1 for _ in out) == size
            print(f"| {size:,} | {left:,} | {peaks[-1]:.0f} | {peaks[-1] / peaks[0]:.2f} |")


if __name__ == "__main__":
    main()
