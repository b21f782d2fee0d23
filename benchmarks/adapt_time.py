"""The time and the tokens of a default `adapt` against a scripted server, beside gepa's.

With --against, the memeagent in another checkout runs with its own defaults too. Options that
are not listed here go to `adapt`.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks import slow_server
from benchmarks.data import folder, rows, write_rows

SLOTS = 32
MEMES, HELD_OUT = 100, 40


class Measured(NamedTuple):
    """What one run took."""

    calls: int
    seconds: float
    """The time from the first rollout to the last reply."""
    cpu: float
    """The client's milliseconds for each call, between those two moments."""
    tokens: int
    rollouts: int
    """The rollouts that the server saw begin."""


def write_data(scratch: Path, memes: int = MEMES, held_out: int = HELD_OUT) -> tuple[Path, Path]:
    return (
        write_rows(scratch / "adapt.jsonl", rows("memeintent/adapt")[:memes]),
        write_rows(scratch / "validation.jsonl", rows("memeintent/validation")[:held_out]),
    )


def notes_library(folder_to_fill: Path, checkout: Path | None) -> list[str]:
    """Have a checkout build a library in its own format, and return the option that names it."""
    option = ["--library", str(folder_to_fill)]
    notes = str(folder() / "memeintent-notes" / "entries.jsonl")
    adding = [sys.executable, "-m", "memeagent", "library", "add", notes, *option]
    subprocess.run(adding, cwd=checkout, check=True, capture_output=True)
    return option


def adapt_command(url: str, data: tuple[Path, Path], out: Path, *more: str) -> list[str]:
    return [
        *(sys.executable, "-m", "memeagent", "adapt", str(data[0]), "--validation", str(data[1])),
        *("--out", str(out), "--base-url", f"{url}/v1", "--concurrency", str(SLOTS), *more),
    ]


def environment(url: str, home: Path, *, web: bool = True) -> dict[str, str]:
    """Return an environment without the user's settings, with the loopback server as its web."""
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("MEMEAGENT_", "SERPAPI_"))}
    kept |= {"MEMEAGENT_HOME": str(home), "MEMEAGENT_TAVILY_URL": url}
    return kept | {"TAVILY_API_KEY": "tvly-scripted" if web else ""}


def measure(url: str, command: list[str], home: Path, checkout: Path | None = None) -> Measured:
    samples = []
    with tempfile.TemporaryFile() as said:
        env = environment(url, home, web="--library" not in command)
        process = psutil.Popen(command, env=env, cwd=checkout, stdout=said, stderr=said)
        while process.status() != psutil.STATUS_ZOMBIE:
            samples.append((time.time(), sum(process.cpu_times()[:2])))
            time.sleep(0.05)
        if code := process.wait():
            said.seek(0)
            sys.stderr.buffer.write(said.read())
            raise subprocess.CalledProcessError(code, command)
    served = slow_server.statistics(url)
    spans = served["spans"]
    first, last = min(start for start, _ in spans), max(end for _, end in spans)
    before = max(used for at, used in samples if at <= first)
    after = next((used for at, used in samples if at >= last), samples[-1][1])
    return Measured(
        len(spans),
        last - first,
        1000 * (after - before) / len(spans),
        served["tokens"],
        served["rollouts"],
    )


def recorded_rollouts(out: Path) -> int:
    """Return the number of rollouts that a run's history holds, whichever release wrote it."""
    history = json.loads(Path(f"{out}.run", "history.json").read_text(encoding="utf-8"))
    passes, count = [history["baseline"], *history["repeats"]], 0
    for epoch in history["epochs"]:
        count += sum(len(group["attempts"]) for group in epoch["groups"])
        passes += [epoch["validation"], *epoch["repeats"], epoch.get("last_trial", {})]
        passes += [*epoch.get("other_passes", ()), epoch.get("raced", {})]
        count += sum(bool((group["build"] or {}).get("followed")) for group in epoch["groups"])
    return count + sum(map(len, passes))


def show(name: str, found: Measured, recorded: object = "–") -> None:
    each = 1000 * found.seconds / found.rollouts
    print(
        f"| {name} | {found.seconds:.0f} | {found.tokens:,} | {found.calls:,} | {found.rollouts} "
        f"| {recorded} | {each:.0f} | {found.cpu:.1f} |",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", type=Path, help="another checkout of memeagent")
    parser.add_argument("--gepa", action="store_true", help="also run the gepa package")
    parser.add_argument("--library", action="store_true", help="search a real text library")
    parser.add_argument(
        "--latency", type=float, default=slow_server.MEDIAN_SECONDS, help="a call's median seconds"
    )
    parser.add_argument("--seed", type=int, default=0, help="draws the outcomes and the latencies")
    given, flags = parser.parse_known_args()
    scale = given.latency / slow_server.MEDIAN_SECONDS
    columns = "Seconds | Tokens | Calls | Rollouts | Recorded | ms a rollout | CPU ms a call"
    print(f"| Run | {columns} |", "|---" + "|--:" * 7 + "|", sep="\n")
    with tempfile.TemporaryDirectory() as name, slow_server.running(scale, given.seed) as url:
        scratch, checkouts = Path(name), {"adapt": None}
        data = write_data(scratch)
        if given.against:
            checkouts["adapt in the other checkout"] = given.against
        for number, (label, checkout) in enumerate(checkouts.items()):
            out = scratch / f"guides-{number}"
            library = (
                notes_library(scratch / f"library-{number}", checkout) if given.library else ()
            )
            command = adapt_command(url, data, out, *flags, *library)
            found = measure(url, command, scratch / f"home-{number}", checkout)
            show(label, found, recorded_rollouts(out))
        for proposals in (1, SLOTS) if given.gepa else ():
            arguments = map(str, (url, *data, proposals, found.rollouts))
            command = [sys.executable, "-m", "benchmarks.gepa_peer", *arguments]
            show(f"gepa, {proposals} at a time", measure(url, command, scratch))


if __name__ == "__main__":
    main()
