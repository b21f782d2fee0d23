"""The paper's main table, its ablation and its sweeps, on your own endpoint.

It runs the `memeagent` command, so set the models as you would for that, with MEMEAGENT_*
variables or memeagent.toml. Finished rows are kept in --out, and an interrupted one resumes.

Give three data sets, for adapting, validation and testing, or one that is then split.
"""

import argparse
import json
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from guides.run.folder import digest
from memeagent.batch.memes import read_memes, without_copies
from memeagent.cli.terminal import progress_bars, show_notices
from memeagent.datasets import Meme
from memeagent.datasets.inputs import load
from memeagent.settings import load_settings
from tooling.hub_datasets import Hub
from tracebuilder.runtime.errors import SetupError

PARTS = ("character", "story", "comprehension", "total")


class Row(NamedTuple):
    """One row of a table: a run's label, its folder, its options and its number of memes."""

    label: str
    folder: str
    options: tuple[str, ...] = ()
    size: int | None = None


def tables(given: argparse.Namespace) -> dict[str, list[Row]]:
    full = Row("MemeMind", "mememind")
    ablated = ("--no-tracebuilder",)
    return {
        "Methods": [
            Row("ReAct", "react"),
            *(Row(m, m.lower(), ("--method", m.lower())) for m in ("ICL", "ACE", "TF-GRPO")),
            full,
        ],
        "Ablation": [
            full,
            Row("No TraceBuilder", "no-tracebuilder", ablated),
            Row("No per-tool guides either", "no-tool-guides", (*ablated, "--no-tool-guides")),
        ],
        "Group size": [
            Row(f"G = {size}", f"group-{size}", ("--group-size", str(size)))
            for size in given.group_sizes
        ]
        + [full._replace(label=f"G = {given.group_size}")],
        "Data size": [Row(f"{size} memes", f"data-{size}", size=size) for size in given.data_sizes]
        + [full._replace(label="All memes")],
        "Curator against judge": [
            Row(f"Curator {name}", f"curator-{number}", curator_options(name))
            for number, name in enumerate(given.curators, 1)
        ]
        + [full._replace(label="The configured curator")],
    }


def curator_options(name: str) -> tuple[str, ...]:
    model, _, url = name.partition("@")
    return ("--curator-model", model, *(("--curator-base-url", url) if url else ()))


def memeagent(*arguments: object) -> dict[str, Any]:
    command = [sys.executable, "-m", "memeagent", *map(str, arguments), "--json"]
    done = subprocess.run(command, stdout=subprocess.PIPE, encoding="utf-8", check=False)
    if done.returncode:
        raise SystemExit(done.returncode)
    return dict(json.loads(done.stdout))


def read(given: argparse.Namespace, data: str | Path, limit: int | None = None) -> list[Meme]:
    columns = [("checklist", "")] if given.no_checklist else []
    with progress_bars() as progress:
        hub = Hub(load_settings().offline, progress)
        return read_memes(data, columns, limit, keyed="keys" in given.judges, hub=hub)


def write(path: Path, memes: Sequence[Meme]) -> Path:
    """Save memes as a data set, unless the finished rows beside it were made from other memes."""
    lines = []
    for meme in memes:
        row = meme.model_dump(mode="json", exclude={"where", "label", "checklist"})
        for item in meme.checklist:
            row.setdefault("checklist", {}).setdefault(item.dimension, []).append(item.text)
        lines.append(json.dumps(row, ensure_ascii=False, separators=(",", ":")) + "\n")
    if path.exists() and path.read_text(encoding="utf-8") != "".join(lines):
        raise SetupError(f"{path} holds other memes. Give the same data, or a new --out.")
    path.write_text("".join(lines), encoding="utf-8")
    return path


def split(given: argparse.Namespace) -> list[Path]:
    """Split one data set by a hash of its ids. No test picture is in the other parts."""
    memes = sorted(read(given, given.data[0]), key=lambda meme: digest(meme.id))
    seen = given.adapt_size + given.validation_size
    test = without_copies(memes[seen:], ((meme.where, load(meme.image)) for meme in memes[:seen]))
    if not test:
        raise SetupError(
            f"The {len(memes)} memes leave none to test on. "
            "Lower --adapt-size or --validation-size."
        )
    parts = {
        "adapt": memes[: given.adapt_size],
        "validation": memes[given.adapt_size : seen],
        "test": test[: given.test_size],
    }
    return [write(given.out / f"{name}.jsonl", part) for name, part in parts.items()]


def first_memes(given: argparse.Namespace, size: int) -> Path:
    return write(given.out / f"first-{size}.jsonl", read(given, given.adapt, size))


def result(given: argparse.Namespace, row: Row) -> dict[str, Any]:
    saved, guides = given.out / f"{row.folder}.json", given.out / row.folder
    if saved.exists():
        return dict(json.loads(saved.read_text(encoding="utf-8")))
    preset = ("--preset", "paper") if given.preset == "paper" else ()
    preset += ("--column", "checklist=") if given.no_checklist else ()
    learned, use = None, ()
    if row.folder != "react":
        learned = memeagent(
            *("adapt", first_memes(given, row.size) if row.size else given.adapt),
            *("--validation", given.validation, "--out", guides, *preset),
            *("--epochs", given.epochs, "--group-size", given.group_size, *row.options),
            *(("--max-calls", given.max_calls) if given.max_calls else ()),
        )
        icl = "demonstrations" in learned
        use = ("--method", "icl", "--demonstrations", guides) if icl else ("--guides", guides)
    judges = [part for name in given.judges for part in ("--judge-model", name)]
    found = {"adapt": learned, "eval": memeagent("eval", given.test, *use, *preset, *judges)}
    saved.write_text(json.dumps(found, ensure_ascii=False, indent=2), encoding="utf-8")
    return found


def reports_of(scores: dict[str, Any]) -> list[dict[str, Any]]:
    """Return each judge's figures, or else the checklist's if every meme has one."""
    if (checklist := scores.get("checklist")) and checklist["n"] == scores["n"]:
        return [checklist | {"judge": " and ".join(checklist["judges"]), "proxy": False}]
    return [scores, *scores["other_judges"]]


def parts_of(scores: dict[str, Any]) -> Sequence[str]:
    first = reports_of(scores)[0]
    return list(first["scores"]) if "judges" in first else PARTS


def lines_of(row: Row, found: dict[str, Any], parts: Sequence[str]) -> list[str]:
    def figure(group: dict[str, Any], part: str) -> str:
        if part not in group["scores"]:
            return "–"
        return "{:.2f} [{:.2f}, {:.2f}]".format(group["scores"][part], *group["interval"][part])

    calls = found["adapt"]["usage"]["calls"] if found["adapt"] else 0
    return [
        f"| {row.label} | {report['judge']}{' (proxy)' * report['proxy']} | {language} "
        f"| {group['n'] - group['unscored']}/{group['n']} "
        f"| {' | '.join(figure(group, part) for part in parts)} | {calls} |"
        for report in reports_of(found["eval"])
        for language, group in (report["by_language"] or {"all": report}).items()
    ]


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="+", metavar="DATA", help="paths or hf:// addresses")
    parser.add_argument("--adapt-size", type=int, default=100, help="when one set is split")
    parser.add_argument("--validation-size", type=int, default=50, help="when one set is split")
    parser.add_argument("--test-size", type=int, help="by default all the other memes")
    parser.add_argument("--no-checklist", action="store_true", help="use the paper's three scores")
    parser.add_argument("--out", type=Path, default=Path("out/paper"))
    parser.add_argument("--preset", choices=("paper", "ours"), default="paper")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--group-size", type=int, default=8)
    parser.add_argument("--max-calls", type=int, help="the budget of each row's adapt")
    parser.add_argument("--group-sizes", type=int, nargs="*", default=[1, 2, 4])
    parser.add_argument("--data-sizes", type=int, nargs="*", default=[25, 50])
    parser.add_argument("--curators", nargs="*", default=[], metavar="NAME[@URL]")
    parser.add_argument("--judges", nargs="*", default=[], metavar="NAME")
    given = parser.parse_args(arguments)
    if len(given.data) not in (1, 3):
        parser.error("give one data set, or three")
    given.out.mkdir(parents=True, exist_ok=True)
    show_notices()
    try:
        print_tables(given)
    except SetupError as error:
        raise SystemExit(f"Error: {error}") from None


def print_tables(given: argparse.Namespace) -> None:
    given.adapt, given.validation, given.test = given.data if given.data[1:] else split(given)
    for title, rows in tables(given).items():
        parts = parts_of(result(given, rows[0])["eval"])
        print(f"\n## {title}\n")
        print(f"| | Judge | Language | Scored | {' | '.join(parts)} | Calls to adapt |")
        print("|---" * (len(parts) + 5) + "|")
        for row in rows:
            print("\n".join(lines_of(row, result(given, row), parts)), flush=True)


if __name__ == "__main__":
    main()
