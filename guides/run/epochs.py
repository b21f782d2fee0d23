"""Looking back from a guides folder into its run: where each rule came from, and earlier epochs."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from guides.format import by_file, from_files, holds_guides, load_guides
from guides.run.folder import HISTORY, locked, read_history, run_folder_of
from guides.run.history import History
from guides.run.loop import check_output_folder
from guides.run.output import GuidesFolder
from tracebuilder.runtime.errors import SetupError


def _run_of(folder: Path) -> Path:
    if not ((run := run_folder_of(folder)) / HISTORY).is_file():
        raise SetupError(
            f"There is no run in {run}, and only a run knows the history of its guides. "
            "Give the folder that --out named, with its .run folder beside it."
        )
    return run


def rules_with_origins(folder: Path) -> list[dict[str, Any]]:
    """Return each rule with its `origin`: `start`, `learned`, or `person` if the run lacks it."""
    guides, history = load_guides(folder), read_history(_run_of(folder))
    known: dict[tuple[str, str], dict[str, Any]] = {
        (file, rule): {"origin": "start"}
        for file, guide in by_file(from_files(history.start)).items()
        for _, rule in guide.rules
    }
    for epoch in history.epochs:
        for edit in (edit for edit in epoch.edits if edit.fate == "kept"):
            known[edit.guide, edit.new] = {
                "origin": "learned",
                "epoch": epoch.number,
                **edit.model_dump(include={"examples", "reason", "worth"}),
                "replaced": edit.old,
                "gate": epoch.decision.reason if epoch.decision else None,
            }
    return [
        {"guide": file, "section": section, "rule": rule, "pinned": rule in guide.pinned}
        | known.get((file, rule), {"origin": "person"})
        for file, guide in by_file(guides).items()
        for section, rule in guide.rules
    ]


def restore(folder: Path, number: int) -> None:
    """Put back the guides that were best at an epoch's end. Epoch 0 is the start. Pins stay."""
    check_output_folder(folder)
    with locked(run := _run_of(folder)):
        history = read_history(run)
        ended = {0: history.start} | {e.number: e.guides for e in history.epochs if e.guides}
        if number not in ended:
            raise SetupError(f"The run has no finished epoch {number}. Choose 0 to {max(ended)}.")
        about = dict(load_guides(folder).about) if holds_guides(folder) else {}
        about["validation"] = _until(history, number).summary()["validation"]
        output = GuidesFolder(folder)
        output.expect(history.versions)
        output.save(replace(from_files(ended[number]), about=about))


def _until(history: History, number: int) -> History:
    return history.model_copy(update={"epochs": [e for e in history.epochs if e.number <= number]})
