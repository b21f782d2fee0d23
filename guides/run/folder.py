"""The run folder: one process at a time, and only for the data and settings that began it."""

import hashlib
import itertools
import json
import logging
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from guides.format import Guides, from_files
from guides.run import history
from tracebuilder.runtime.errors import ReplyError, SetupError
from tracebuilder.runtime.files import json_text, read_versioned, saving, write_atomically
from tracebuilder.runtime.journal import Journal
from tracebuilder.runtime.records import read_record
from tracebuilder.traces import Trace, Verdict

log = logging.getLogger(__name__)

FORMAT = 1
"""The format of `examples.json` and `origins.json`."""
MANIFEST_FORMAT = 2
HISTORY = "history.json"
EXAMPLES = "examples.json"
MANIFEST = "run.json"
EARLIER_HISTORY = "history-before-upgrade.json"
"""The history that an earlier release wrote. Its finished epochs are never run again."""
_LOCK = "lock"


def run_folder_of(out: Path) -> Path:
    out = out.expanduser().resolve()
    return out.with_name(f"{out.name}.run")


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


@contextmanager
def open_run(
    folder: Path, facts: Mapping[str, Any], profiles: Mapping[str, Any] | None = None
) -> Iterator[Journal]:
    """Begin or resume a run, and give its journal.

    `facts` is all that decides the result, and must not change. A dict in it lists digests by
    name. `profiles` says what each role's model can do, and replaces what was recorded.
    """
    facts = json.loads(json.dumps(facts))
    with locked(folder):
        if manifest := read_manifest(folder):
            if changes := _changes(manifest["facts"], facts):
                raise SetupError(
                    f"The run in {folder} began differently: {'; '.join(changes)}. "
                    "Undo that to resume it, or start again with --fresh or another --out."
                )
            log.info("Resuming the run in %s. Finished calls are not made again.", folder)
        write_manifest(folder, facts | manifest.get("facts", {}), profiles or {})
        with journal_of(folder) as journal:
            yield journal


def journal_of(folder: Path) -> AbstractContextManager[Journal]:
    """Open the journal of a locked run folder."""
    return closing(Journal(folder / "journal.sqlite"))


def locked(folder: Path) -> AbstractContextManager[object]:
    """Take the lock that keeps other processes out of a run folder."""
    try:
        with saving(folder):
            folder.mkdir(parents=True, exist_ok=True)
            return FileLock(folder / _LOCK, timeout=0).acquire()
    except Timeout:
        raise SetupError(
            f"Another process is using the run in {folder}. Wait for it, or choose another --out."
        ) from None
    except OSError as error:
        raise SetupError(f"{folder} cannot be written: {error.strerror}.") from error


def read_manifest(folder: Path) -> dict[str, Any]:
    """Return a run's `format`, `facts` and `profiles`, or nothing where no run has begun."""
    path = folder / MANIFEST
    return read_versioned(path, MANIFEST_FORMAT) if path.exists() else {}


def write_manifest(folder: Path, facts: Mapping[str, Any], profiles: Mapping[str, Any]) -> None:
    manifest = {"format": MANIFEST_FORMAT, "facts": facts, "profiles": profiles}
    write_atomically(folder / MANIFEST, json_text(manifest))


def put_aside(folder: Path) -> None:
    """Move the run in a locked folder, if there is one, into a numbered subfolder."""
    if not (folder / MANIFEST).exists():
        return
    names = (folder / f"earlier-{number}" for number in itertools.count(1))
    aside = next(name for name in names if not name.exists())
    aside.mkdir()
    # The manifest goes last: without it, a journal left by a kill would pass for a new run's.
    for path in sorted(folder.iterdir(), key=lambda path: path.name == MANIFEST):
        if path.name != _LOCK and not path.name.startswith("earlier-"):
            path.rename(aside / path.name)
    log.info("The earlier run is kept in %s.", aside)


def earlier_start(folder: Path) -> Guides | None:
    """Return the starting guides of the run that was last put aside, if there is one."""
    found = folder.glob(f"earlier-*/{HISTORY}")
    last = max(found, key=lambda path: (len(path.parent.name), path), default=None)
    try:
        return from_files(read_history(last.parent).start) if last else None
    except SetupError:  # It may have been put aside because it is damaged.
        return None


def _changes(then: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    """Describe each fact that differs. A fact that only one side has is not a change."""
    changes = []
    for name in (name for name in now if name in then):
        old, new = then[name], now[name]
        if isinstance(old, dict) and isinstance(new, dict):
            if differing := [key for key in old | new if old.get(key) != new.get(key)]:
                more = f" and {len(differing) - 3} more" if len(differing) > 3 else ""
                changes.append(f"{name} changed at {', '.join(differing[:3])}{more}")
            elif list(old) != list(new):
                changes.append(f"{name} is in another order")
        elif isinstance(old, dict) or isinstance(new, dict):
            changes.append(f"{name} changed")
        elif old != new:
            changes.append(f"{name} was {old} and is now {new}")
    return changes


def read_history(folder: Path, name: str = HISTORY) -> history.History:
    """Read a run's history, of any format so far."""
    found = read_record(folder / name, history.History, history.FORMAT, "adapt")
    if found.format < 3:
        _score_garbled_replies(found)
    found.format = history.FORMAT
    return found


def write_history(folder: Path, found: history.History) -> None:
    write_atomically(folder / HISTORY, found.model_dump_json())


def _score_garbled_replies(found: history.History) -> None:
    """Migrate formats 1 and 2, whose passes left out the 0 that a garbled reply counted for."""
    passes = [found.baseline, *found.repeats]
    passes += [one for epoch in found.epochs for one in (epoch.validation, *epoch.repeats)]
    for attempts in passes:
        for id, attempt in attempts.items():
            if not attempt.trace and attempt.failure_kind == ReplyError.kind:
                zero = {"trace": Trace(answer=""), "verdict": Verdict(scores={"score": 0})}
                attempts[id] = attempt.model_copy(update=zero)
