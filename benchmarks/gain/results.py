"""One task's saved results. Each arm has a folder, with its guides, its cost and its sheets.

A sheet is a CSV file with a row of scores for each item, such as `villagers-test.csv`.
"""

import csv
import io
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tracebuilder.runtime.errors import SetupError
from tracebuilder.runtime.files import json_text, write_atomically
from tracebuilder.runtime.prompts import to_json

Row = dict[str, float]
Sheet = dict[str, Row]
"""Each item's scores, by its id."""
Scored = tuple[Row, dict[str, Any]]
"""An item's scores, and the trace behind them."""


def _read_json(path: Path) -> dict[str, Any]:
    return json.loads(path.read_text("utf-8")) if path.exists() else {}


@dataclass(frozen=True)
class Results:
    folder: Path

    def guides(self, arm: str) -> Path:
        return self.folder / arm / "guides"

    def sheet(self, arm: str, name: str) -> Sheet:
        path = self.folder / arm / f"{name}.csv"
        rows = csv.DictReader(io.StringIO(path.read_text("utf-8") if path.exists() else ""))
        return {row["id"]: {k: float(v) for k, v in row.items() if k != "id"} for row in rows}

    def add(self, arm: str, name: str, id: str, scored: Scored) -> None:
        """Save an item's scores. Its trace goes to a file beside the sheet, for people to read."""
        (folder := self.folder / arm).mkdir(parents=True, exist_ok=True)
        row, trace = scored
        with (folder / f"{name}.jsonl").open("a", encoding="utf-8") as file:
            file.write(to_json({"id": id, **row, **trace}) + "\n")
        text = io.StringIO()
        table = csv.DictWriter(text, ["id", *row], lineterminator="\n")
        table.writeheader()
        for item, scores in sorted((self.sheet(arm, name) | {id: row}).items()):
            table.writerow({"id": item} | {part: f"{value:g}" for part, value in scores.items()})
        write_atomically(folder / f"{name}.csv", text.getvalue())

    def copy_sheet(self, name: str, source: str, arm: str) -> None:
        """Give an arm the scores of another, for the items that it lacks."""
        saved = self.sheet(arm, name)
        for id, row in self.sheet(source, name).items():
            if id not in saved:
                self.add(arm, name, id, (row, {}))

    def cost(self, arm: str) -> Row:
        """Return what an arm's learning took. It is empty until the learning has ended."""
        return _read_json(self.folder / arm / "learning.json")

    def set_cost(self, arm: str, cost: Row) -> None:
        write_atomically(self.folder / arm / "learning.json", json_text(cost))

    @property
    def conditions(self) -> dict[str, Any]:
        return _read_json(self.folder / "conditions.json")

    def keep_to(self, conditions: Mapping[str, Any]) -> None:
        """Save these conditions, or raise `SetupError` if earlier arms had others."""
        saved, wanted = self.conditions, json.loads(to_json(conditions))
        for name in sorted(saved.keys() & wanted.keys()):
            if saved[name] != wanted[name]:
                raise SetupError(
                    f"The scores in {self.folder} were made with {name} {saved[name]!r}, and it "
                    f"is now {wanted[name]!r}. Change it back, or give another --out."
                )
        self.folder.mkdir(parents=True, exist_ok=True)
        write_atomically(self.folder / "conditions.json", json_text(saved | wanted))


def saved_tasks(out: Path) -> list[Results]:
    return [Results(path.parent) for path in sorted(out.glob("*/conditions.json"))]
