"""A batch's results in a JSONL or CSV file, written as they come and resumed where they end."""

import csv
import io
import json
import logging
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, Self

from filelock import FileLock, Timeout

from memeagent.batch.checksums import Checksums
from memeagent.datasets.inputs import STDIN
from tooling.diskset import DiskSet
from tracebuilder.runtime.errors import SetupError
from tracebuilder.runtime.files import (
    json_text,
    read_versioned,
    replacing,
    saving,
    write_atomically,
)
from tracebuilder.runtime.prompts import to_json

log = logging.getLogger(__name__)

FORMAT = 1
_CONTROLS = re.compile("[\x00-\x08\x0e-\x1b\x7f-\x84\x86-\x9f]")
_FORMULA_STARTS = tuple("=+-@＝＋－＠")


def cell(value: Any) -> str:
    """Return a value as one line that no spreadsheet or terminal will take for an instruction."""
    if isinstance(value, list):
        value = " | ".join(v.get("url") or v["id"] if isinstance(v, dict) else v for v in value)
    text = "" if value is None else " ".join(_CONTROLS.sub("", str(value)).split())
    return f"'{text}" if text.lstrip('"').startswith(_FORMULA_STARTS) else text


def check_writable(path: Path) -> None:
    """Raise `SetupError` if `path` cannot be written, so that this is known before any call."""
    try:
        with saving(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise SetupError(
            f"{path} cannot be written: {error.strerror}. Choose another --out."
        ) from None


def check_scores_file(out: Path) -> None:
    """Raise `SetupError` unless `out` is a writable .jsonl file that is new or holds scores."""
    if out.suffix.lower() != ".jsonl" or out.is_dir():
        raise SetupError(f"{out} is not a .jsonl file. Give --out one of those.")
    if out.exists():
        with out.open("rb") as file:
            first = file.readline()
        if first and not (b'"tool_calls": ' in first or b'"expected": ' in first):
            raise SetupError(f"{out} holds something else than scores. Give --out a new file.")
    check_writable(out)


def write_scores(out: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    write_atomically(out, "".join(to_json(row) + "\n" for row in rows))


def csv_table(rows: Iterable[Sequence[Any]]) -> bytes:
    # The byte-order mark is what makes Excel read UTF-8.
    return b"\xef\xbb\xbf" + b"".join(_csv_line([*map(cell, row)]) for row in rows)


class ResultsFile:
    """A results file with one line for each picture, which a later run can resume.

    A picture is known by its name, its context and its checksum, so one that replaces another gets
    a row of its own. Failed pictures are done again, and so is a line that a kill cut short.

    `same` holds the fields that every row must share, or the file belongs to other work. `config`
    holds the settings that must not change either. It is kept in a hidden file beside it.
    `later` are the columns that the first release lacked. A CSV file begun without them stays so.
    """

    def __init__(
        self,
        path: Path,
        columns: Sequence[str],
        same: Mapping[str, str],
        config: Mapping[str, str],
        later: Sequence[str] = (),
    ) -> None:
        if path.suffix.lower() not in (".jsonl", ".csv") or path.is_dir():
            raise SetupError(f"{path} is not a .jsonl or .csv file. Give --out one of those.")
        self._path, self._same, self._config = path, same, dict(config)
        self._columns = [*columns, "kind", "error"] if path.suffix.lower() == ".csv" else None
        if self._columns:
            begun, every = _header(path), [*self._columns, *later, "sha256"]
            is_older = len(begun) >= len(self._columns) and begun == every[: len(begun)]
            self._columns = begun if is_older else every
        self._done = DiskSet()
        """Each row's key, followed by its checksum if it has one."""
        self._keys = DiskSet()
        self._lock = FileLock(path.with_name(f".{path.name}.lock"), timeout=0)

    def __enter__(self) -> Self:
        check_writable(self._path)
        try:
            self._lock.acquire()
        except Timeout:
            raise SetupError(f"Another process is writing {self._path}. Wait for it.") from None
        record = self._path.with_name(f".{self._path.name}.json")
        try:
            with replacing(self._path) as file:
                file.write(csv_table([self._columns]) if self._columns else b"")
                file.writelines(self._finished_lines())
                # The settings may change while there is no result, so a mistyped one can be mended.
                if self._done and record.exists():
                    self._check(read_versioned(record, FORMAT))
            write_atomically(record, json_text({"format": FORMAT, **self._config}))
            self.checksums = Checksums(record.with_suffix(".checksums"))
        except BaseException:
            self._done.close()
            self._keys.close()
            self._lock.release()
            raise
        if self._done:
            log.info("Resuming %s. Pictures already done: %d.", self._path, len(self._done))
        self._file = self._path.open("ab", buffering=0)
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()
        self._done.close()
        self._keys.close()
        try:
            self.checksums.close()
        finally:
            self._lock.release()

    def has_name(self, image: str, context: str) -> bool:
        """Whether any picture of this name has a result with this context."""
        return self._key_of(image, context) in self._keys

    def has(self, image: str, context: str, sha256: str) -> bool:
        """Whether this very picture has a result with this context.

        A row without a checksum is taken to be of the picture that first comes under its name.
        """
        key = self._key_of(image, context)
        if f"{key}\0{sha256}" in self._done:
            return True
        if f"{key}\0" not in self._done:
            return False
        if image != STDIN and not self.checksums.of_row(key):
            self.checksums.note_row(key, sha256)
        return sha256 in self.checksums.of_row(key)

    def _key_of(self, image: str, context: str) -> str:
        if self._columns:
            image, context = cell(image), cell(context) if "context" in self._columns else ""
        return _key({"image": image, "context": context.strip()})

    def sort(self, key: Callable[[Mapping[str, Any]], Any]) -> None:
        """Close the file and sort its rows.

        Unlike the other methods, it holds them all in memory.
        """
        self._file.close()
        with self._path.open("rb") as file:
            header = file.readline() if self._columns else b""
            lines = sorted(file, key=lambda line: key(self._read(line)))
        write_atomically(self._path, b"".join([header, *lines]))

    def write(self, row: Mapping[str, Any]) -> None:
        if self._columns:
            line = _csv_line([cell(row.get(name)) for name in self._columns])
        else:
            line = to_json(row).encode(errors="backslashreplace") + b"\n"
        with saving(self._path):
            while line:  # A disk that is nearly full takes a part, and refuses only the rest.
                line = line[self._file.write(line) :]
        if self._columns and "sha256" not in self._columns and not _is_failure(row):
            self.checksums.note_row(self._key_of(row["image"], row["context"]), row["sha256"])

    def _check(self, then: Mapping[str, Any]) -> None:
        if changed := [name for name, now in self._config.items() if then.get(name, now) != now]:
            raise SetupError(
                f"{self._path} was begun with another {' and '.join(changed)}. "
                "Undo that to resume it, or give --out a new file."
            )

    def _finished_lines(self) -> Iterator[bytes]:
        if not self._path.exists():
            return
        with self._path.open("rb") as file:
            if self._columns and (header := file.readline()) and _cells(header) != self._columns:
                raise SetupError(
                    f"{self._path} does not begin with the columns {','.join(self._columns)}. If a "
                    "spreadsheet changed it, save it with just those, as comma-separated UTF-8. "
                    "Otherwise give --out a new file."
                )
            # Lines that end in a bare carriage return would pass for one that was cut short.
            lines = (line for chunk in file for line in chunk.splitlines(keepends=True))
            for number, line in enumerate(lines, 2 if self._columns else 1):
                row, ended = self._read(line), line.endswith(b"\n")
                ours = number > 1 or line.startswith(b'{"image"')
                if not line.strip(b" ,\r\n") or _is_failure(row) or (ours and not (row or ended)):
                    continue
                if "image" not in row or any(row.get(k) != v for k, v in self._same.items()):
                    raise SetupError(
                        f"{self._path}, line {number}: not a UTF-8 row of the same command, "
                        "task and method. Mend the line, or give --out a new file."
                    )
                self._keys.add(_key(row))
                self._done.add(f"{_key(row)}\0{row.get('sha256') or ''}")
                yield line if ended else line + b"\n"

    def _read(self, line: bytes) -> dict[str, Any]:
        """Return a line as a row, or an empty row if the line is not a whole one."""
        try:
            if self._columns:
                return dict(zip(self._columns, _cells(line), strict=True))
            return dict(json.loads(line.decode("utf-8-sig")))
        except (ValueError, TypeError):
            return {}


def _key(row: Mapping[str, Any]) -> str:
    """Return a row's picture's name and its context, since a picture can be reposted."""
    return "\n".join(filter(None, [row["image"], row.get("context")]))


def _header(path: Path) -> list[str]:
    if not path.is_file():
        return []
    with path.open("rb") as file:
        return _cells(file.readline())


def _is_failure(row: Mapping[str, Any]) -> bool:
    return bool("image" in row and row.get("kind"))


def _cells(line: bytes) -> list[str]:
    try:
        return next(csv.reader([line.decode("utf-8-sig")], strict=True))
    except (ValueError, csv.Error):
        return []


def _csv_line(cells: Sequence[str]) -> bytes:
    line = io.StringIO()
    # Every cell is quoted, or a spreadsheet that splits at semicolons could find a formula inside.
    csv.writer(line, quoting=csv.QUOTE_ALL).writerow(cells)
    return line.getvalue().encode(errors="backslashreplace")
