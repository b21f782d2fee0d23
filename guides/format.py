"""Guides as values, and their folder: `shared.md`, `tools/<tool>.md` and `guides.json`."""

import difflib
import json
import logging
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tracebuilder.runtime.errors import SetupError
from tracebuilder.runtime.files import json_text, read_unicode, read_versioned, write_atomically

log = logging.getLogger(__name__)

SHARED = "shared.md"
SHARED_SECTIONS = ("Principles", "Examples")
TOOL_SECTIONS = ("Planning", "Reasoning")

_HEADING = re.compile(r"(#{1,6})\s++(.*[^\s#:]|)")
_BULLET = re.compile(r"(?:[-*+•]|\d+[.)])\s+")
_NO_WORDS = re.compile(r"([-*_=+•])(?:\s*\1)*$|\d[.)]$")
"""A dividing line, a heading's underline, or a list item that was left empty."""
_COMMENT = re.compile(r"<!--.*?(-->|\Z)", re.S)
PIN = "<!-- pinned -->"
_PIN = re.compile(r"(?i)<!--\s*pinned\s*-->")
_CONFLICT = re.compile(r"(<{7}|>{7})( |$)")


FORMAT = 1
MAX_BYTES = 200_000
"""The size limit of one guide's file. It is small because a guide is sent with every call."""
ABOUT = "guides.json"
DEMONSTRATIONS = "demonstrations.json"
_PENDING = ".pending.json"
"""The file that holds a whole save while the other files are replaced, in case of a kill."""


def tool_file(tool: str) -> str:
    return f"tools/{tool}.md"


@dataclass(frozen=True)
class Guide:
    """One guide: rules under section headings."""

    sections: Mapping[str, tuple[str, ...]]
    pinned: frozenset[str] = frozenset()
    """The rules that a person has marked, and that no optimizer may change."""

    @classmethod
    def blank(cls, sections: Sequence[str]) -> "Guide":
        return cls(dict.fromkeys(sections, ()))

    @property
    def rules(self) -> list[tuple[str, str]]:
        """Each rule with its section, in reading order."""
        return [(name, rule) for name, rules in self.sections.items() for rule in rules]

    @property
    def size(self) -> int:
        """The rules' size in UTF-8 bytes.

        Bytes track tokens across languages better than characters do.
        """
        return sum(len(rule.encode()) for _, rule in self.rules)

    def markdown(self, *, level: int = 2, empty_sections: bool = False, pins: bool = False) -> str:
        def bullet(rule: str) -> str:
            marked = (
                re.sub("(?m)$", f" {PIN}", rule, count=1) if pins and rule in self.pinned else rule
            )
            return "- " + re.sub(r"\n(?=.)", "\n  ", marked)

        return "\n\n".join(
            "\n".join([f"{'#' * level} {name}\n", *map(bullet, rules)]).strip()
            for name, rules in self.sections.items()
            if rules or empty_sections
        )


@dataclass(frozen=True)
class Guides:
    """An agent's instructions: a shared guide, and one guide for each tool."""

    shared: Guide = field(default_factory=lambda: Guide.blank(SHARED_SECTIONS))
    tools: Mapping[str, Guide] = field(default_factory=dict)
    about: Mapping[str, Any] = field(default_factory=dict, compare=False)
    """What `guides.json` says, such as the model they were learned with and their scores."""

    def prompt(self, tools: Iterable[str] | None = None) -> str:
        """Return the guides as a system prompt. If `tools` is given, other tools are left out."""
        wanted = set(self.tools if tools is None else tools)
        guides = named_for(self, wanted).tools
        names = sorted(wanted & guides.keys())
        parts = [("Guide", self.shared), *((f"Guide to {n}", guides[n]) for n in names)]
        return "\n\n".join(f"# {title}\n\n{g.markdown()}" for title, g in parts if g.rules)


def named_for(guides: Guides, tools: Collection[str]) -> Guides:
    """Return the guides with each tool's name spelled as in `tools`.

    A guide called `Text-Search` goes to the tool `text_search`. Two guides of one tool are joined.
    """

    def loose(name: str) -> str:
        return re.sub(r"[-_\s]", "", name).casefold()

    spellings, found = {loose(tool): tool for tool in tools}, dict[str, Guide]()
    for written, guide in guides.tools.items():
        name = written if written in tools else spellings.get(loose(written), written)
        if first := found.get(name):
            joined = {
                s: (*first.sections.get(s, ()), *rules) for s, rules in guide.sections.items()
            }
            guide = Guide({**first.sections, **joined}, first.pinned | guide.pinned)
        found[name] = guide
    return replace(guides, tools=found)


def without_tools(guides: Guides, tools: Collection[str]) -> Guides:
    """Return the guides without any rule that names one of these tools. Pinned rules stay."""
    if not tools:
        return guides
    named = re.compile(rf"(?<![A-Za-z0-9_])({'|'.join(map(re.escape, tools))})(?![A-Za-z0-9_])")

    def cleared(guide: Guide) -> Guide:
        sections = {
            section: tuple(rule for rule in rules if rule in guide.pinned or not named.search(rule))
            for section, rules in guide.sections.items()
        }
        return Guide(sections, guide.pinned)

    kept = {name: cleared(guide) for name, guide in guides.tools.items() if name not in tools}
    return replace(guides, shared=cleared(guides.shared), tools=kept)


def warn_of_strays(guides: Guides, tools: Collection[str]) -> None:
    """Warn of each guide that has rules but belongs to none of these tools."""
    for name, guide in guides.tools.items():
        if name not in tools and guide.rules:
            known = ", ".join(sorted(tools)) or "none"
            log.warning("%s fits no tool, and is not used. The tools: %s.", tool_file(name), known)


def by_file(guides: Guides) -> dict[str, Guide]:
    tools = {tool_file(name): guides.tools[name] for name in sorted(guides.tools)}
    return {SHARED: guides.shared, **tools}


def tool_of(file: str) -> str | None:
    """Return the tool whose guide is in this file, or None for the shared guide."""
    return None if file == SHARED else file.removeprefix("tools/").removesuffix(".md")


def guide_of(guides: Guides, tool: str | None) -> Guide:
    return guides.tools.get(tool, Guide.blank(TOOL_SECTIONS)) if tool else guides.shared


def with_guide(guides: Guides, tool: str | None, guide: Guide) -> Guides:
    """Return the guides with one tool's guide replaced, or the shared guide if `tool` is None."""
    if tool is None:
        return replace(guides, shared=guide)
    return replace(guides, tools={**guides.tools, tool: guide})


def to_files(guides: Guides) -> dict[str, str]:
    return {
        name: g.markdown(empty_sections=True, pins=True) + "\n"
        for name, g in by_file(guides).items()
    }


def from_files(files: Mapping[str, str], folder: str = ".") -> Guides:
    tools = {
        name.removeprefix("tools/").removesuffix(".md"): parse(text, f"{folder}/{name}", tool=True)
        for name, text in files.items()
        if name.startswith("tools/")
    }
    return Guides(parse(files[SHARED], f"{folder}/{SHARED}", tool=False), tools)


def diff(before: Guides, after: Guides) -> str:
    old, new = to_files(before), to_files(after)
    return "".join(
        line
        for name in sorted(old.keys() | new.keys())
        for line in difflib.unified_diff(
            old.get(name, "").splitlines(keepends=True),
            new.get(name, "").splitlines(keepends=True),
            f"before/{name}",
            f"after/{name}",
            n=0,
        )
    )


def parse(text: str, name: str, *, tool: bool) -> Guide:
    """Read a guide as people write it: each list item or paragraph is one rule.

    A tool's guide has the two fixed sections. The shared guide may have any.
    """
    usual = TOOL_SECTIONS if tool else SHARED_SECTIONS
    sections: dict[str, list[list[str]]] = {section: [] for section in usual}
    section = None if tool else usual[0]
    rule: list[str] | None = None
    rule_indent, after_blank, fence_opened, at_top = 0, False, 0, True

    def fail(number: int, problem: str) -> SetupError:
        return SetupError(f"{name}, line {number}: {problem}")

    pins = {text.count("\n", 0, mark.start()) + 1 for mark in _PIN.finditer(text)}
    rule_on_line: dict[int, list[str]] = {}
    uncommented = _COMMENT.sub(lambda c: "\n" * c[0].count("\n") if c[1] else c[0], text)
    for number, line in enumerate(uncommented.split("\n"), 1):
        line = line.rstrip().expandtabs(2)
        if _CONFLICT.match(line):
            raise fail(number, "a merge conflict is left here. Resolve it.")
        if "\0" in line:
            raise fail(number, "there is a NUL here. Save it as plain UTF-8 text.")
        if "<!--" in line:
            raise fail(number, "this comment is never closed. Add the closing -->.")
        words, indent = line.lstrip(), len(line) - len(line.lstrip(" "))
        nested = rule is not None and (bool(fence_opened) or indent > rule_indent)
        bullet = _BULLET.match(words)
        item = words[bullet.end() :] if bullet else words
        if not line or (not nested and _NO_WORDS.match(item)):
            after_blank = True
            continue
        is_title, at_top = at_top and words.startswith("# "), False
        if not nested and (heading := _heading(words, usual)):
            if heading in usual or not is_title:
                if tool and heading not in usual:
                    raise fail(number, f"'{words}' is not '## Planning' or '## Reasoning'.")
                section, rule = heading, None
            continue
        if section is None:
            raise fail(number, "this text needs '## Planning' or '## Reasoning' above it.")
        if rule is not None and (nested or not (bullet or after_blank)):
            if after_blank:
                rule.append("")
            rule.append(line[min(indent, rule_indent + 2) :])
        else:
            rule, rule_indent = [item], indent
            sections.setdefault(section, []).append(rule)
        after_blank = False
        rule_on_line[number] = rule
        if rule[-1].lstrip().startswith("```") and rule[-1].count("```") == 1:
            fence_opened = 0 if fence_opened else number
    if fence_opened:
        raise fail(fence_opened, "this code fence is never closed. Add the closing ```.")
    return Guide(
        {section: tuple(map("\n".join, rules)) for section, rules in sections.items()},
        frozenset(map("\n".join, _pinned(pins, rule_on_line, name))),
    )


def _pinned(
    pins: Iterable[int], rule_on_line: Mapping[int, list[str]], name: str
) -> Iterator[list[str]]:
    """Yield the rule on each pin's line. A pin that stands alone pins the rules that it touches."""
    for pin in sorted(pins):
        lines = [pin] if pin in rule_on_line else [pin - 1, pin + 1]
        if not (rules := [rule_on_line[line] for line in lines if line in rule_on_line]):
            log.warning("%s, line %d: this pins nothing. Put %s on a rule's line.", name, pin, PIN)
        yield from rules


def _heading(line: str, usual: Sequence[str]) -> str | None:
    """Return the section that a line opens, or None if it is no heading.

    The name of a `usual` section counts with any markup, or with only a capital letter.
    """
    for section in usual:
        named = re.fullmatch(rf"[#\s]*[*_]*{section}[*_:：#\s]*", line, re.I)
        if named and not line[0].islower():
            return section
    heading = _HEADING.match(line)
    return heading[2] if heading and len(heading[1]) <= 2 else None


def holds_guides(folder: Path) -> bool:
    return (folder / SHARED).is_file() or (folder / _PENDING).is_file()


def load_guides(folder: str | os.PathLike[str]) -> Guides:
    """Read a guides folder. `guides.json` may be missing from one that was written by hand.

    Raises:
        SetupError: The folder cannot be read. The message names the file and the line.
    """
    folder = Path(folder).expanduser()
    if (folder / _PENDING).is_file():
        files = read_versioned(folder / _PENDING, FORMAT)["files"]
        about = json.loads(files[ABOUT])
        log.warning(
            "A save to %s has not finished, so its guides are read from %s and edits to the other "
            "files do not count. If the run was killed, resume it.",
            folder,
            _PENDING,
        )
    elif (folder / SHARED).is_file():
        about = read_versioned(folder / ABOUT, FORMAT) if (folder / ABOUT).exists() else {}
        names = SHARED, *_tool_files(folder)
        files = {name: read_unicode(folder / name, most=MAX_BYTES) for name in names}
    elif (folder / DEMONSTRATIONS).is_file():
        raise SetupError(
            f"{folder} holds demonstrations, not guides. They contain reference answers, so they "
            "cannot be shown or exported. Use them with: eval --method icl --demonstrations"
        )
    else:
        cause = f"has no {SHARED}" if folder.is_dir() else "is not a folder"
        raise SetupError(f"{folder} {cause}. Give the folder that `adapt --out` wrote.")
    about.pop("format", None)
    return replace(from_files(files, str(folder)), about=about)


def save_guides(guides: Guides, folder: Path) -> None:
    """Replace the guides in a folder, all or nothing. Other files in it are left alone."""
    files = {**to_files(guides), ABOUT: json_text({"format": FORMAT, **guides.about})}
    write_atomically(folder / _PENDING, json_text({"format": FORMAT, "files": files}))
    for name, text in files.items():
        write_atomically(folder / name, text)
    for name in set(_tool_files(folder)) - files.keys():
        (folder / name).unlink()
    (folder / _PENDING).unlink()


def texts_in(folder: Path) -> dict[str, str]:
    """Return the guides' files in a folder as they are written, with comments and mistakes."""
    names = [name for name in (SHARED, *_tool_files(folder)) if (folder / name).is_file()]
    return {name: (folder / name).read_text("utf-8", "backslashreplace") for name in names}


def _tool_files(folder: Path) -> list[str]:
    paths = sorted(folder.glob("tools/*.md"))
    return [f"tools/{path.name}" for path in paths if not path.name.startswith(".")]
