"""How busy one epoch keeps a model server: a fixed group, early stopping, and gepa."""

import argparse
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
from guides.run.folder import read_history

SLOTS = 32
MEMES, HELD_OUT, GROUP = 100, 40, 8
RUNS = {
    "fixed": ["--no-early-stop"],
    "early": [],
    "plain": ["--no-early-stop", "--model", slow_server.NO_TOOLS],
}


class Measured(NamedTuple):
    calls: int
    seconds: float
    """From the first request to the last reply."""
    whole_seconds: float
    busy: float
    cpu: float
    """Milliseconds a call, between those two moments."""
    whole_cpu: float
    """The same with start-up and the reading of the pictures."""
    rollouts: int
    """All that were begun, with validation and those that were dropped."""


def write_data(scratch: Path, memes: int = MEMES, held_out: int = HELD_OUT) -> tuple[Path, Path]:
    return (
        write_rows(scratch / "adapt.jsonl", rows("memeintent/adapt")[:memes]),
        write_rows(scratch / "validation.jsonl", rows("memeintent/validation")[:held_out]),
    )


def notes_library(scratch: Path) -> Path:
    from tooling.library import Library, add_sources

    with Library(scratch / "library", create=True) as library:
        add_sources(library, [str(folder() / "memeintent-notes" / "entries.jsonl")])
    return scratch / "library"


def adapt_command(url: str, data: tuple[Path, Path], out: Path, *more: str) -> list[str]:
    return [
        *(sys.executable, "-m", "memeagent", "adapt", str(data[0]), "--validation", str(data[1])),
        *("--out", str(out), "--base-url", f"{url}/v1", "--epochs", "1"),
        *("--group-size", str(GROUP), "--concurrency", str(SLOTS), *more),
    ]


def environment(url: str, home: Path, *, web: bool = True) -> dict[str, str]:
    """No setting of the user's, and a web search that is the loopback server."""
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("MEMEAGENT_", "SERPAPI_"))}
    kept |= {"MEMEAGENT_HOME": str(home), "MEMEAGENT_TAVILY_URL": url}
    return kept | {"TAVILY_API_KEY": "tvly-scripted" if web else ""}


def measure(url: str, command: list[str], home: Path) -> Measured:
    samples = []
    with tempfile.TemporaryFile() as said:
        env = environment(url, home, web="--library" not in command)
        process = psutil.Popen(command, env=env, stdout=said, stderr=said)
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
        samples[-1][0] - samples[0][0],
        sum(end - start for start, end in spans) / (last - first),
        1000 * (after - before) / len(spans),
        1000 * samples[-1][1] / len(spans),
        served["rollouts"],
    )


def show(name: str, found: Measured) -> None:
    print(
        f"| {name} | {found.calls:,} | {found.seconds:.0f} ({found.whole_seconds:.0f}) "
        f"| {found.busy:.1f} ({found.busy / SLOTS:.0%}) "
        f"| {found.cpu:.1f} ({found.whole_cpu:.1f}) | {found.rollouts} |",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=(*RUNS, "gepa"))
    parser.add_argument(
        "--library", action="store_true", help="Search a real text library, not a scripted web."
    )
    parser.add_argument(
        "--latency", type=float, default=slow_server.MEDIAN_SECONDS, help="A call's median seconds."
    )
    parser.add_argument("--seed", type=int, default=0, help="Draws the fates and the latencies.")
    given = parser.parse_args()
    scale = given.latency / slow_server.MEDIAN_SECONDS
    wanted = given.only or (*RUNS, "gepa")
    columns = f"Calls | Seconds | Busy of {SLOTS} slots | CPU ms a call | Rollouts"
    print("Times in brackets include start-up and the reading of the memes.\n")
    print(f"| Run | {columns} |", "|---" + "|--:" * 5 + "|", sep="\n")
    with tempfile.TemporaryDirectory() as name, slow_server.running(scale, given.seed) as url:
        scratch, epochs = Path(name), {}
        data = write_data(scratch)
        searching = ["--library", str(notes_library(scratch))] if given.library else []
        for run, flags in RUNS.items():
            if run in wanted:
                command = adapt_command(url, data, scratch / run, *flags, *searching)
                found = measure(url, command, scratch / f"{run}-home")
                show(" ".join(["adapt", *flags]), found)
                epochs[run] = read_history(scratch / f"{run}.run").epochs[0].groups
        for proposals in (1, SLOTS) if "gepa" in wanted else ():
            rollouts = MEMES * GROUP + 2 * HELD_OUT
            arguments = map(str, (url, *data, proposals, rollouts))
            command = [sys.executable, "-m", "benchmarks.gepa_peer", *arguments]
            show(f"gepa, {proposals} at a time", measure(url, command, scratch))
    if "fixed" in epochs and "early" in epochs:
        both = epochs["fixed"], epochs["early"]
        fixed, early = (sum(len(group.attempts) for group in groups) for groups in both)
        built = [[group.example for group in groups if group.build] for groups in both]
        print(f"\nEarly stopping: {early} of {fixed} rollouts count ({early / fixed:.2f}).")
        print(f"To TraceBuilder: {len(built[0])} groups. The same ones: {built[0] == built[1]}.")


if __name__ == "__main__":
    main()
