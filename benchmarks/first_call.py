"""How long `explain` takes to reach the model with a library, and its peak memory on large photos.

Run: python -m benchmarks.first_call [--checkout DIR] ... to compare checkouts in one sitting.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from PIL import Image

from tests.fakes.models import fake_models

ROOT = Path(__file__).parent.parent
ROUNDS = 5


def run(checkout: Path, *arguments: object) -> int:
    """Run a `memeagent` command, and return its peak memory in MB."""
    command = [sys.executable, "-m", "memeagent", *map(str, arguments)]
    kept = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
    quiet = subprocess.DEVNULL
    process = subprocess.Popen(command, cwd=checkout, env=kept, stdout=quiet, stderr=quiet)
    _, status, used = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"This failed in {checkout}: {' '.join(command)}")
    return used.ru_maxrss // 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--checkout", type=Path, action="append")
    checkouts, called = parser.parse_args().checkout or [ROOT], []

    def answer(chat: object) -> dict[str, str]:
        called.append(time.perf_counter())
        return {"explanation": "A joke."}

    print("| Checkout | Seconds to the first call | MB for eight photographs |\n|---|--:|--:|")
    with tempfile.TemporaryDirectory() as name, fake_models(answer) as server:
        photos = [Path(name, f"{number}.jpg") for number in range(8)]
        Image.effect_noise((800, 600), 60).convert("RGB").resize((8000, 6000)).save(photos[0])
        for photo in photos[1:]:
            photo.hardlink_to(photos[0])
        for number, checkout in enumerate(checkouts):
            library, times = ("--library", Path(name, f"library{number}")), []
            run(checkout, "library", "add", ROOT / "examples/library", *library)
            options = (*library, "--base-url", server.base_url)
            for _ in range(ROUNDS):
                began = time.perf_counter()
                run(checkout, "explain", ROOT / "examples/memes/trolley.png", *options)
                times.append(called[-1] - began)
            peak = run(checkout, "explain", *photos, *options)
            print(f"| {checkout.name} | {median(times):.1f} | {peak} |", flush=True)


if __name__ == "__main__":
    main()
