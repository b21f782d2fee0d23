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

from guides.run import history
from tracebuilder.runtime.errors import SetupError
from tracebuilder.runtime.files import json_text, read_versioned, saving, write_atomically
from tracebuilder.runtime.journal import Journal
from tracebuilder.runtime.records import read_record

log = logging.getLogger(__name__)

FORMAT = 1
HISTORY = "history.json"
EXAMPLES = "examples.json"
_MANIFEST = "run.json"
_LOCK = "lock"


def run_folder_of(out: Path) -> Path:
    out = out.expanduser().resolve()
    return out.with_name(f"{out.name}.run")


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


@contextmanager
def open_run(
    folder: Path,
    config: Mapping[str, Any],
    *,
    fresh: bool = False,
    defaults: Mapping[str, Any] | None = None,
) -> Iterator[Journal]:
    """Begin or resume a run. `config` is all that decides its result; a dict lists digests by name.

    With `fresh`, an earlier run is moved into a subfolder rather than resumed. `defaults` holds
    the values of settings that are left out unless they are set.
    """
    config = json.loads(json.dumps(config))
    with locked(folder):
        manifest = folder / _MANIFEST
        if fresh and manifest.exists():
            _put_aside(folder)
        if not manifest.exists():
            write_atomically(manifest, json_text({"format": FORMAT, "facts": config}))
        elif changes := _changes(recorded_config(folder), config, defaults or {}):
            raise SetupError(
                f"The run in {folder} began differently: {'; '.join(changes)}. "
                "Undo that to resume it, or start again with --fresh or another --out."
            )
        else:
            log.info("Resuming the run in %s. Finished calls are not made again.", folder)
        with closing(Journal(folder / "journal.sqlite")) as journal:
            yield journal


def locked(folder: Path) -> AbstractContextManager[object]:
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


def recorded_config(folder: Path) -> dict[str, Any]:
    """What a run began with. It is empty where none has begun."""
    manifest = folder / _MANIFEST
    return read_versioned(manifest, FORMAT)["facts"] if manifest.exists() else {}


def _put_aside(folder: Path) -> None:
    names = (folder / f"earlier-{number}" for number in itertools.count(1))
    aside = next(name for name in names if not name.exists())
    aside.mkdir()
    # The manifest goes last: without it, a journal left by a kill would pass for a new run's.
    for path in sorted(folder.iterdir(), key=lambda path: path.name == _MANIFEST):
        if path.name != _LOCK and not path.name.startswith("earlier-"):
            path.rename(aside / path.name)
    log.info("The earlier run is kept in %s.", aside)


def _changes(
    then: Mapping[str, Any], now: Mapping[str, Any], defaults: Mapping[str, Any]
) -> list[str]:
    """A setting that only one side knows is no change: releases may add settings."""
    then, now = {**defaults, **then}, {**defaults, **now}
    changes = []
    for name in (name for name in now if name in then):
        old, new = then[name], now[name]
        if isinstance(old, dict) and isinstance(new, dict):
            if differing := [key for key in old | new if old.get(key) != new.get(key)]:
                more = f" and {len(differing) - 3} more" if len(differing) > 3 else ""
                changes.append(f"{name} changed at {', '.join(differing[:3])}{more}")
            elif list(old) != list(new):
                changes.append(f"{name} is in another order")
        elif old != new:
            changes.append(f"{name} was {old} and is now {new}")
    return changes


def read_history(folder: Path) -> history.History:
    return read_record(folder / HISTORY, history.History, history.FORMAT, "adapt")
