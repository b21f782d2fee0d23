"""The memory of `memeagent serve` over bursts of 200 requests from 50 clients at once.

The server is the real command in its own process. The model is scripted: it crops, then answers.
"""

import io
import json
import os
import subprocess
import sys
import tempfile
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import psutil
from PIL import ImageDraw

from tests.fakes.models import calls, fake_models
from tooling.vision.pictures import data_uri, load_picture

CLIENTS, REQUESTS, BURSTS = 50, 200, 10
EXAMPLES = Path(__file__).parents[1] / "examples" / "memes"


def distinct_pictures() -> list[bytes]:
    memes, files = sorted(EXAMPLES.glob("*.png")), []
    for number in range(REQUESTS):
        picture, file = load_picture(memes[number % len(memes)]), io.BytesIO()
        ImageDraw.Draw(picture).text((8, 8), str(number), fill="red", font_size=40)
        picture.save(file, "JPEG", quality=90)
        files.append(file.getvalue())
    return files


def visit(url: str, pictures: list[bytes], together: threading.Barrier, first: int) -> list[str]:
    """Send one client's requests, and return their outcomes. Odd-numbered ones are streamed."""
    outcomes = []
    together.wait()
    with closing(HTTPConnection(urlsplit(url).netloc, timeout=300)) as connection:
        for number in range(first, REQUESTS, CLIENTS):
            path = "/api/explain/stream" if number % 2 else "/api/explain"
            connection.request("POST", path, pictures[number])
            response = connection.getresponse()
            last = json.loads(response.read().splitlines()[-1])
            answer = last.get("explanation", {}) if number % 2 else last
            if response.status == 503 and last["kind"] == "busy":
                outcomes.append("busy")
            else:
                outcomes.append("own" if answer.get("explanation") == f"{number}." else "other")
    return outcomes


def measure(url: str, server: psutil.Process, pictures: list[bytes]) -> None:
    print("| Burst | Own answer | 503 | Anything else | Resident after, MB |")
    print("|--:|--:|--:|--:|--:|")
    print(f"| 0 | | | | {server.memory_info().rss / 1e6:.0f} |")
    for burst in range(1, BURSTS + 1):
        client = partial(visit, url, pictures, threading.Barrier(CLIENTS))
        with ThreadPoolExecutor(CLIENTS) as pool:
            seen = Counter(one for some in pool.map(client, range(CLIENTS)) for one in some)
        counts = " | ".join(str(seen[kind]) for kind in ("own", "busy", "other"))
        print(f"| {burst} | {counts} | {server.memory_info().rss / 1e6:.0f} |", flush=True)


def main() -> None:
    pictures = distinct_pictures()
    numbers = {data_uri(load_picture(picture)): n for n, picture in enumerate(pictures)}
    crop = calls(("crop", {"box": [0, 0, 500, 500]}))
    with (
        fake_models(lambda chat: f"{numbers[chat.urls[0]]}." if chat.results else crop) as models,
        tempfile.TemporaryDirectory() as home,
    ):
        command = ["serve", "--port", "0", "--offline", "--base-url", models.base_url]
        variables = {n: v for n, v in os.environ.items() if not n.startswith("MEMEAGENT_")}
        with subprocess.Popen(
            [sys.executable, "-m", "memeagent", *command],
            cwd=home,
            env=variables | {"MEMEAGENT_HOME": home},
            stdout=subprocess.PIPE,
            encoding="utf-8",
        ) as server:
            try:
                assert server.stdout
                measure(server.stdout.readline().strip(), psutil.Process(server.pid), pictures)
            finally:
                server.terminate()


if __name__ == "__main__":
    main()
