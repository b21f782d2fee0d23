"""Time every feature through every interface, in this checkout and in another.

The model is the instant scripted server, except for `embedded`. A command is timed from its start
to its exit. Python, HTTP and MCP are timed after a first call, with one request at a time, and
`start` says how long each takes to be ready. `ocr` is `explain --text-only`.

Finished cells are saved, so the same command resumes. They are timed again when the code changes.
"""

import argparse
import asyncio
import json
import sys
from contextlib import AsyncExitStack
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from statistics import median

from platformdirs import user_cache_path

from benchmarks import data
from benchmarks.interfaces.drivers import INTERFACES, CommandLine, Interface, snapshot
from benchmarks.interfaces.features import EMBEDDED_MODEL, FEATURES, Feature, Inputs, Setup, script
from tests.fakes.models import fake_models
from tracebuilder.runtime.files import replacing

ROOT = Path(__file__).parents[2]
MOST_ROUNDS = 5
ENOUGH_SECONDS = 1.5
"""A cell that has taken less than this is timed again on other inputs, and the median counts."""


@dataclass
class Run:
    snapshots: list[Path]
    """The code before and after."""
    inputs: Inputs
    base_url: str

    def __post_init__(self) -> None:
        before, after = self.snapshots
        self.file = after / f"against-{before.name}-at-{self.inputs.scale:g}.json"
        self.cells = json.loads(self.file.read_bytes()) if self.file.exists() else {}

    def counts(self, feature: Feature) -> list[int]:
        return [1, self.inputs.scaled(feature.large)] if feature.large else [1]

    async def settings(self, folder: Path, setup: Setup) -> dict[str, object]:
        """Return a setup's settings. Each snapshot builds its own libraries, in its own format."""
        if setup == "embedded":
            return {"model": EMBEDDED_MODEL, "max_reply_tokens": 32}
        settings = {"base_url": self.base_url, "text_only": setup == "ocr"}
        if not (rows := self.inputs.library(setup)):
            return settings
        if not (library := folder / f"{setup}-{len(rows)}").exists():
            print(f"Building a library of {len(rows)} {setup}.", file=sys.stderr)
            async with CommandLine(folder, {}) as commands:
                await commands.library_add(rows, draft := library.with_suffix(".draft"))
            draft.rename(library)
        return settings | {"library": library}

    async def measure(self, setup: Setup, features: list[Feature], interface: str) -> None:
        """Time and save the missing cells of one interface, for features that share a setup."""
        kind = INTERFACES[interface]
        missing = [
            (feature, count)
            for feature in features
            for count in self.counts(feature)
            if hasattr(kind, feature.operation)
            and _key(feature, count, interface) not in self.cells
        ]
        if not missing:
            return
        settings = [await self.settings(folder, setup) for folder in self.snapshots]
        async with AsyncExitStack() as stack:
            sides = [
                await stack.enter_async_context(kind(folder, own))
                for folder, own in zip(self.snapshots, settings, strict=True)
            ]
            warm = set()
            for feature, count in missing:
                if kind is not CommandLine and feature.inputs and feature.operation not in warm:
                    await self.once(sides, feature, -1, 1)
                    warm.add(feature.operation)
                key = _key(feature, count, interface)
                self.cells[key] = await self.cell(sides, feature, count)
                with replacing(self.file) as file:
                    file.write(json.dumps(self.cells, indent=1).encode())
                print(f"{key}: {_written(self.cells[key])}", file=sys.stderr)

    async def cell(self, sides: list[Interface], feature: Feature, count: int) -> list[float]:
        """Return the seconds before and after. The sides take turns, so a busy moment hits both."""
        rounds: list[list[float]] = []
        first = 0 if count == 1 else MOST_ROUNDS
        while len(rounds) < MOST_ROUNDS and sum(map(sum, rounds)) < ENOUGH_SECONDS:
            rounds.append(await self.once(sides, feature, first + len(rounds) * count, count))
        return [median(side) for side in zip(*rounds, strict=True)]

    async def once(
        self, sides: list[Interface], feature: Feature, first: int, count: int
    ) -> list[float]:
        rows = self.inputs.take(feature, first, count)
        return [await side.seconds(feature.operation, rows) for side in sides]

    def print_table(self, features: list[Feature]) -> None:
        print("Seconds before → after, and how many times as fast that is.\n")
        print(
            f"| Feature | Input | {' | '.join(INTERFACES)} |\n|---|---|{'--:|' * len(INTERFACES)}"
        )
        for feature in features:
            for count in self.counts(feature):
                noun = feature.inputs.removesuffix("s") if count == 1 else feature.inputs
                cells = [self.cells.get(_key(feature, count, name)) for name in INTERFACES]
                written = " | ".join(_written(cell) if cell else "" for cell in cells)
                print(f"| `{feature.name}` | {f'{count} {noun}' if noun else ''} | {written} |")


def _key(feature: Feature, count: int, interface: str) -> str:
    return f"{feature.name}, {count}, {interface}"


def _written(cell: list[float]) -> str:
    before, after = cell
    return f"{before:.3g} → {after:.3g} ({before / after:.2f}×)"


async def measure_all(run: Run, features: list[Feature]) -> None:
    for setup, group in groupby(features, lambda feature: feature.setup):
        together = list(group)
        # Commands come last, so that neither side is the first to read a model from the disk.
        for interface in reversed(INTERFACES):
            await run.measure(setup, together, interface)


def main() -> None:
    names = [feature.name for feature in FEATURES]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("features", nargs="*", help=f"Any of {', '.join(names)}. All by default.")
    parser.add_argument("--against", type=Path, required=True, help="The other checkout.")
    parser.add_argument("--scale", type=float, default=1, help="Multiplies the large inputs.")
    default = user_cache_path("memeagent", appauthor=False) / "interfaces"
    parser.add_argument("--out", type=Path, default=default, help=f"By default {default}.")
    given = parser.parse_args()
    if unknown := sorted(set(given.features) - set(names)):
        parser.error(f"There is no feature {unknown[0]}. Choose from {', '.join(names)}.")
    if not (given.against / "memeagent" / "__main__.py").exists():
        parser.error(f"{given.against} is no checkout of memeagent. Give its top folder.")
    data.folder()
    features = [feature for feature in FEATURES if feature.name in (given.features or names)]
    out = given.out.resolve()
    snapshots = [snapshot(checkout, out) for checkout in (given.against, ROOT)]
    with fake_models(script) as server:
        run = Run(snapshots, Inputs(out, given.scale), server.base_url)
        asyncio.run(measure_all(run, features))
    run.print_table(features)


if __name__ == "__main__":
    main()
