"""Entries from files and folders: pictures, notes, tables and memegen's template folders."""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

from tooling.hub_datasets import CARD
from tooling.library.catalogues import template_text
from tooling.library.entries import SourceEntry, SourceProblem, storable
from tooling.library.rows import (
    as_list,
    as_text,
    make_entry,
    read_rows,
    slug,
    source_name,
    title_from_name,
)
from tooling.tables import TABLE_SUFFIXES, Chosen, read_text
from tooling.tables.downloaded import address_of
from tooling.vision.frames import VIDEO_SUFFIXES
from tooling.vision.pictures import PICTURE_SUFFIXES
from tracebuilder.runtime.errors import SetupError

log = logging.getLogger(__name__)

NOTE_SUFFIXES = frozenset({".txt", ".md", ".markdown"})
MAX_NOTE_BYTES = 5_000_000

_NAMES_SHOWN = 20
_TEMPLATE_FILE = "config.yml"
_NAMELESS = frozenset(
    {"img", "image", "images", "pic", "picture", "pictures", "photo", "photos", "screenshot"}
    | {"screenshots", "dsc", "pxl", "front", "back", "side", "icon", "meme", "memes", "template"}
    | {"templates", "download", "downloads"}
)
"""Words in the name of a file or a folder that do not say what it shows."""
_HEADING = re.compile(r"\s*# +(.+)")


def is_readable_kind(path: Path) -> bool:
    suffixes = PICTURE_SUFFIXES | NOTE_SUFFIXES | TABLE_SUFFIXES
    return path.suffix.lower() in suffixes or path.name == _TEMPLATE_FILE


def read_file(path: Path, columns: Chosen = ()) -> Iterator[SourceEntry | SourceProblem]:
    """Yield the entries of one file, joined with any picture or note of the same name beside it."""
    if _describes_pictures(path):
        yield from _read_descriptions(path, columns)
        return
    try:
        beside = [other for other in path.parent.iterdir() if other.stem == path.stem]
    except OSError:
        beside = [path]
    for record in _read_namesakes(sorted(beside)):
        if path.suffix.lower() in NOTE_SUFFIXES or getattr(record, "picture", path) == path:
            yield record


def read_folder(
    folder: Path, *, entity_folders: bool | None = None, columns: Chosen = ()
) -> Iterator[SourceEntry | SourceProblem]:
    """Yield a folder's entries: first its tables', then pictures and notes that no table names.

    A folder below it is an entity if its files' names show that, unless `entity_folders` decides.
    """
    unreadable: list[OSError] = []
    paths: list[Path] = []
    for parent, folders, names in os.walk(folder, onerror=unreadable.append):
        folders[:] = sorted(name for name in folders if not _is_hidden(name))
        paths += [Path(parent, name) for name in sorted(names) if not _is_hidden(name)]
    for error in unreadable:
        yield SourceProblem(
            f"{error.filename} cannot be read ({error.strerror}). Check its permissions."
        )
    # A named pipe would never finish being read. A dangling link is named later.
    paths = [path for path in paths if is_readable_kind(path) and not path.is_fifo()]
    if address_of(folder):  # A data set's card is about the set, and is no entry of it.
        paths = [path for path in paths if path != folder / CARD]
    if not paths and not unreadable:
        yield SourceProblem(
            f"{folder} holds no pictures, notes (.txt, .md) or tables (.jsonl, .csv)."
        )
    used: set[str] = set()
    for path in filter(_describes_pictures, paths):
        for record in _read_descriptions(path, columns):
            if isinstance(record, SourceEntry) and isinstance(record.picture, Path):
                used.add(os.path.realpath(record.picture))
            yield record
    namesakes: dict[Path, list[Path]] = defaultdict(list)
    for path in paths:
        if not used or os.path.realpath(path) not in used:
            namesakes[path.with_suffix("")].append(path)
    entities = _entities(folder, chain.from_iterable(namesakes.values()), entity_folders)
    if entities and entity_folders is None:
        names = [repr(name) for name in entities.values()]
        more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
        log.info(
            "Each of these folders is taken for one character or thing: %s%s. "
            "If they only sort files, add %s again with --no-entity-folders.",
            ", ".join(names[:_NAMES_SHOWN]),
            more,
            folder,
        )
    for group in namesakes.values():
        yield from _read_namesakes(group, entities.get(group[0].parent, ""))


def _entities(source: Path, paths: Iterable[Path], always: bool | None) -> dict[Path, str]:
    """Return the entity of each folder that has one.

    `Rex/1.png` is a picture of the entity Rex, but `dogs/rex.png` does not make Dogs an entity.
    """
    if always is False:
        return {}
    by_folder: dict[Path, list[Path]] = defaultdict(list)
    for path in paths:
        by_folder[path.parent].append(path)
    if always:
        if len(by_folder) > 1:  # Files beside the entities' folders belong to none of them.
            by_folder.pop(source, None)
        tops = {
            one: (*one.relative_to(source).parts, source.resolve().name)[0] for one in by_folder
        }
        return {folder: title_from_name(top) for folder, top in tops.items()}
    return {
        folder: title_from_name(folder.name)
        for folder, files in by_folder.items()
        if folder != source and _is_about_one_thing(folder, files)
    }


def _is_about_one_thing(folder: Path, files: list[Path]) -> bool:
    def words(name: str) -> set[str]:
        return set(re.findall(r"[^\W\d_]+", name.casefold())) - _NAMELESS

    name = words(folder.name)
    pictures = [path for path in files if path.suffix.lower() in PICTURE_SUFFIXES]
    notes = {path.stem for path in files} - {path.stem for path in pictures}
    if not name or not pictures:
        return False
    if any(words(note) == name for note in notes):
        return True
    # Numbered pictures with a note each are a collection.
    captioned = len(files) > len(pictures) + len(notes)
    stems = [words(path.stem) for path in pictures]
    return all(stem == name or not (stem or captioned) for stem in stems)


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def _describes_pictures(path: Path) -> bool:
    return path.suffix.lower() in TABLE_SUFFIXES or path.name == _TEMPLATE_FILE


def _read_descriptions(path: Path, columns: Chosen) -> Iterable[SourceEntry | SourceProblem]:
    return [_read_template(path)] if path.name == _TEMPLATE_FILE else read_rows(path, columns)


def _read_namesakes(paths: list[Path], entity: str = "") -> Iterator[SourceEntry | SourceProblem]:
    """Yield the entries of files that differ only in their suffix.

    Each picture is an entry, and the notes are its text.
    """
    pictures = [path for path in paths if path.suffix.lower() in PICTURE_SUFFIXES]
    notes = [path for path in paths if path.suffix.lower() in NOTE_SUFFIXES]
    try:
        text = "\n\n".join(map(_read_note, notes)).strip()
    except SetupError as error:
        # Adding the picture alone could wipe out the text that an earlier run stored.
        yield SourceProblem(str(error))
        return
    if notes and not text and not pictures:
        yield SourceProblem(f"{notes[0]} is empty. Write something in it, or delete it.")
        return
    heading = _HEADING.match(text)
    for path in pictures or notes[:1]:
        title = heading[1] if heading else entity or title_from_name(path.stem)
        id = path.stem if slug(entity) in slug(path.stem) else f"{slug(entity)}-{path.stem}"
        entry = make_entry(id, title, text[heading.end() :] if heading else text, entity=entity)
        yield SourceEntry(
            entry,
            source_name(path.parent),
            # Without the suffix, a picture that later gains a note stays the same entry.
            key=storable(path.name if len(pictures) > 1 else path.stem),
            where=str(path),
            picture=path if pictures else None,
            named_by_file=not heading,
        )


def _read_note(path: Path) -> str:
    if path.exists() and path.stat().st_size > MAX_NOTE_BYTES:
        raise SetupError(f"{path} is over the limit of {MAX_NOTE_BYTES // 10**6} MB. Split it.")
    return read_text(path)


def _read_template(path: Path) -> SourceEntry | SourceProblem:
    """Read a template as memegen's repository keeps it: `config.yml` beside `default.png`."""
    import yaml

    try:
        # The base loader keeps every value a string, so a caption "no" is not `False`.
        config = yaml.load(_read_note(path), yaml.BaseLoader)
    except SetupError as error:
        return SourceProblem(str(error))
    except (yaml.YAMLError, RecursionError) as error:
        return SourceProblem(f"{path} is not valid YAML ({' '.join(str(error).split())}). Mend it.")
    if not isinstance(config, dict) or not (name := as_text(config.get("name"))):
        return SourceProblem(f"{path} has no 'name', so it is not a memegen template.")
    entry = make_entry(
        path.resolve().parent.name,
        name,
        template_text(name, as_list(config.get("example"))),
        url=as_text(config.get("source")),
        aliases=as_list(config.get("keywords")),
        kind="template",
    )
    blanks = [one for one in path.parent.glob("default.*") if one.suffix in PICTURE_SUFFIXES]
    still_first = sorted(blanks, key=lambda one: (one.suffix in {".gif", *VIDEO_SUFFIXES}, one))
    return SourceEntry(entry, source_name(path), entry.id, str(path), next(iter(still_first), None))
