"""The paper's main table, its ablation and its sweeps, on your own endpoint.

It runs the `memeagent` command, so set the models as you would for that, with MEMEAGENT_*
variables or memeagent.toml. Finished rows are kept in --out, and an interrupted one resumes.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple

from memeagent.datasets import read_dataset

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


def first_memes(given: argparse.Namespace, size: int) -> Path:
    path = given.out / f"first-{size}.jsonl"
    memes = read_dataset(given.adapt, keyed="keys" in given.judges).memes[:size]
    lines = (meme.model_dump_json(exclude={"where", "label"}) + "\n" for meme in memes)
    path.write_text("".join(lines), encoding="utf-8")
    return Path(path)


def result(given: argparse.Namespace, row: Row) -> dict[str, Any]:
    saved, guides = given.out / f"{row.folder}.json", given.out / row.folder
    if saved.exists():
        return dict(json.loads(saved.read_text(encoding="utf-8")))
    preset = ("--preset", "paper") if given.preset == "paper" else ()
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


def lines_of(row: Row, found: dict[str, Any]) -> list[str]:
    def figure(group: dict[str, Any], part: str) -> str:
        if part not in group["scores"]:
            return "–"
        return "{:.2f} [{:.2f}, {:.2f}]".format(group["scores"][part], *group["interval"][part])

    calls = found["adapt"]["usage"]["calls"] if found["adapt"] else 0
    return [
        f"| {row.label} | {report['judge']}{' (proxy)' * report['proxy']} | {language} "
        f"| {group['n'] - group['unscored']}/{group['n']} "
        f"| {' | '.join(figure(group, part) for part in PARTS)} | {calls} |"
        for report in (found["eval"], *found["eval"]["other_judges"])
        for language, group in (report["by_language"] or {"all": report}).items()
    ]


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("adapt", "validation", "test"):
        parser.add_argument(name, type=Path, help=f"the {name} data")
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
    given.out.mkdir(parents=True, exist_ok=True)
    for title, rows in tables(given).items():
        print(f"\n## {title}\n")
        print(f"| | Judge | Language | Scored | {' | '.join(PARTS)} | Calls to adapt |")
        print("|---" * (len(PARTS) + 5) + "|")
        for row in rows:
            print("\n".join(lines_of(row, result(given, row))), flush=True)


if __name__ == "__main__":
    main()
