"""What `explain` and `detect` share: a stream of pictures in, a stream of results out."""

import os
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import aclosing, nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel

from guides.format import to_files
from guides.run.folder import digest
from memeagent.batch.results import ResultsFile
from memeagent.batch.running import Batch, ClusterBatch, Failure, Recipe
from memeagent.cli.options import BAD_INPUT, FAILED
from memeagent.cli.terminal import note, print_json, progress_bars
from memeagent.datasets.posts import downloaded, is_table, posts_in
from memeagent.report.figures import money
from memeagent.settings import Settings
from memeagent.starting_guides import load_guides
from tooling.hub_datasets import Hub, is_address
from tracebuilder.runtime.budget import Usage

Result = TypeVar("Result", bound=BaseModel)


def are_several(images: Sequence[str]) -> bool:
    first, *others = images
    return bool(others) or is_address(first) or is_table(first) or os.path.isdir(first)  # noqa: PTH112


def results_file(
    path: Path | None,
    settings: Settings,
    columns: Sequence[str],
    same: dict[str, str],
    later: Sequence[str],
    **flags: Any,
) -> ResultsFile | None:
    guides = digest(to_files(load_guides(settings.guides))) if settings.guides else ""
    flags = {"model": settings.model or "", "lang": settings.lang or "", "guides": guides, **flags}
    config = {f"--{name}": str(value) for name, value in flags.items()}
    return ResultsFile(path, columns, same, config, later) if path else None


async def stream(
    settings: Settings,
    recipe: Recipe[Result],
    images: Sequence[str],
    show: Callable[[Result], None],
    as_json: bool,
    out: ResultsFile | None,
    order: Callable[[Mapping[str, Any]], Any] | None = None,
) -> Counter[str]:
    """Print or save each result as it comes, and return a count by status and kind of failure.

    With an `order` of rows, results are still saved as they come, but printed at the end.
    """
    if any(map(is_address, images)):
        with progress_bars() as progress:
            images = downloaded(images, Hub(settings.offline, progress), settings.column)
    counts: Counter[str] = Counter()
    began, spent = time.monotonic(), Usage()
    held: list[tuple[dict[str, Any], Result | Failure]] = []
    batch = (ClusterBatch if settings.ray else Batch)(settings, recipe)

    def report(row: dict[str, Any], result: Result | Failure) -> None:
        if as_json:
            print_json(row)
        elif not isinstance(result, Failure):
            show(result)

    with out or nullcontext():
        posts = posts_in(images, settings.context, settings.column)
        async with batch, aclosing(batch.each(posts, out)) as results:
            async for result in results:
                if isinstance(result, Failure):
                    where = "" if result.kind == "input" else f"{result.image}: "
                    note(f"Error: {where}{result.error}", "red")
                    row = asdict(result)
                    counts[f"failed ({result.kind})"] += 1
                else:
                    row = result.model_dump(mode="json")
                    counts[row.get("status", "done")] += 1
                    spent += Usage.model_validate(row["usage"])
                if out:
                    out.write(row)
                if order:
                    held.append((row, result))
                else:
                    report(row, result)
        if order:
            if out:
                out.sort(order)
            for row, result in sorted(held, key=lambda pair: order(pair[0])):
                report(row, result)
    if counts["failed (stopped)"] and are_several(images):
        resume = " The same command resumes." if out else ""
        note(
            f"Stopped early, so the pictures after that one may not have been tried.{resume}", "red"
        )
    if batch.advice and not all(status.startswith("failed") for status in counts):
        note(batch.advice, "yellow")
    if spent.calls:
        note(_spending(spent, time.monotonic() - began))
    return counts


def _spending(usage: Usage, seconds: float) -> str:
    calls = "1 model call" if usage.calls == 1 else f"{usage.calls:,} model calls"
    cost = f", costing {money(usage.cost)}" if usage.cost else ""
    return f"{calls}, {usage.tokens:,} tokens, {seconds:.1f} s{cost}."


def exit_code(counts: Counter[str]) -> int:
    if not any(status.startswith("failed") for status in counts):
        return 0
    return BAD_INPUT if set(counts) == {"failed (input)"} else FAILED
