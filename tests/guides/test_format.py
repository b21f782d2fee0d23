import itertools
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from guides.format import Guide, Guides, from_files, load_guides, parse, save_guides, to_files
from tests.fakes.commands import run
from tracebuilder.runtime.errors import SetupError

TOOL = "## Planning\n\n- Ask once.\n- 先看图。\n\n## Reasoning\n\n- Trust two sources.\n"
SECTIONS = {"Planning": ("Ask once.", "先看图。"), "Reasoning": ("Trust two sources.",)}


def write(shared="- Look first.\n", tool=TOOL, about=None, folder=Path("mine")):
    (folder / "tools").mkdir(parents=True, exist_ok=True)
    for name, text in {"shared.md": shared, "tools/ask.md": tool, "guides.json": about}.items():
        if text is not None:
            (folder / name).write_bytes(text.encode("utf-8") if isinstance(text, str) else text)
    return folder


HAND_EDITED = {
    "bom": TOOL.encode("utf-8-sig"),
    "crlf": TOOL.replace("\n", "\r\n"),
    "cr": TOOL.replace("\n", "\r"),
    "utf-16": TOOL.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 big-endian": ("\ufeff" + TOOL).encode("utf-16-be"),
    "heading case": TOOL.replace("Planning", "PLANNING").replace("Reasoning", "reasoning:"),
    "heading level": TOOL.replace("## P", "# P").replace("## R", "#### R"),
    "heading without a space": TOOL.replace("## ", "##"),
    "bold headings": TOOL.replace("## Planning", "**Planning**").replace(
        "## Reasoning", "**Reasoning:**"
    ),
    "underlined headings": TOOL.replace("## ", "").replace("ning\n", "ning\n--------\n"),
    "a title": "# The ask tool\n\n" + TOOL,
    "paragraphs": TOOL.replace("- ", "\n"),
    "numbered": TOOL.replace("- A", "1. A").replace("- 先", "2) 先").replace("- T", "10.  T"),
    "other bullets": TOOL.replace("- A", "* A").replace("- 先", "•\t先").replace("- T", "+ T"),
    "indented": "".join(f"  {line}\n" for line in TOOL.splitlines()),
    "no blank lines": TOOL.replace("\n\n", "\n").strip(),
    "trailing spaces": TOOL.replace("\n", " \u00a0\n"),
    "comments": TOOL.replace("- 先", "<!-- - Dropped.\n- This too. -->\n- 先"),
    "dividers and empty items": TOOL.replace("## R", "---\n\n## R") + "-\n* \n",
}


@pytest.mark.parametrize("text", HAND_EDITED.values(), ids=HAND_EDITED)
def test_a_guide_edited_by_hand_reads_the_same(text):
    assert load_guides(write(tool=text)).tools["ask"].sections == SECTIONS


def test_a_rule_keeps_its_wrapped_lines_sublists_and_code():
    shared = (
        "Look first, and show your\nreasoning\n\n## House style\n\n"
        "- Answer in two parts:\n  - the facts\n  - the point\n\n"
        "```\n## Not a heading\n- not a rule\n```\n"
    )

    assert load_guides(write(shared)).shared.rules == [
        ("Principles", "Look first, and show your\nreasoning"),
        ("House style", "Answer in two parts:\n- the facts\n- the point"),
        ("House style", "```\n## Not a heading\n- not a rule\n```"),
    ]


def test_shared_md_alone_is_a_guides_folder():
    guides = load_guides(write(tool=None))

    assert (guides.shared.rules, guides.tools, guides.about) == (
        [("Principles", "Look first.")],
        {},
        {},
    )


def test_editors_leftovers_are_not_guides():
    folder = write()
    for name in ("._ask.md", "ask.md~", ".ask.md.swp"):
        (folder / "tools" / name).write_bytes(b"\0\xff")

    assert list(load_guides(folder).tools) == ["ask"]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"tool": "\n- Ask once.\n"}, r"ask\.md, line 2: .*needs '## Planning'"),
        ({"tool": TOOL.replace("Reasoning", "Resoning")}, r"ask\.md, line 6: '## Resoning' is not"),
        ({"tool": "<!--\n\n-->\n## Plan\n"}, r"ask\.md, line 4: "),
        ({"tool": TOOL + "```\ncode\n"}, r"ask\.md, line 9: this code fence is never closed"),
        ({"tool": TOOL + "<!-- later\n"}, r"ask\.md, line 9: this comment is never closed"),
        ({"shared": "- A\n<<<<<<< HEAD\n- B\n"}, r"shared\.md, line 2: a merge conflict"),
        ({"tool": TOOL.encode("gbk")}, r"ask\.md, line 4: this is not UTF-8"),
        ({"shared": "- Look.\n- \0"}, r"shared\.md, line 2: there is a NUL"),
        ({"about": '{\n"format": 1\n"model": "m"}'}, r"guides\.json, line 3: .*Mend the JSON"),
        ({"about": "[]"}, r'guides\.json, line 1: expected an object with "format"'),
        ({"about": '{"format": 2}'}, r"guides\.json has format 2\. Upgrade"),
        ({"shared": None}, r"mine has no shared\.md"),
    ],
)
def test_an_error_names_the_file_and_the_line(files, message):
    with pytest.raises(SetupError, match=message):
        load_guides(write(**files))


def test_utf16_without_a_mark_is_read():
    assert load_guides(write(shared="- Look.".encode("utf-16-le"))).shared.rules[0][1] == "Look."


def test_a_missing_folder_is_bad_input_on_the_command_line():
    assert "nowhere is not a folder" in run("guides", "show", "nowhere", code=2).err


def test_show_and_diff_print_the_rules():
    before, after = write(), write(tool=TOOL.replace("once", "twice"), folder=Path("after"))

    assert "# Guide to ask\n\n## Planning\n\n- Ask once." in run("guides", "show", before).out
    assert "-- Ask once.\n+- Ask twice.\n" in run("guides", "diff", before, after).out
    assert run("guides", "diff", before, before).out == "No difference.\n"


def test_loading_guides_imports_only_the_standard_library():
    code = (
        "import sys; before = set(sys.modules); import memeagent\n"
        "assert memeagent.load_guides().prompt()\n"
        "print(*{name.partition('.')[0] for name in set(sys.modules) - before})"
    )
    printed = subprocess.check_output(
        [sys.executable, "-c", code], cwd=Path(__file__).parents[2], encoding="utf-8"
    )

    assert set(printed.split()) - sys.stdlib_module_names == {"memeagent", "guides", "tracebuilder"}


PIECES = [
    *("- ", "* ", "1. ", "-", "---", "#", "# ", "## ", "### ", ":", "**", "```", "```\n```"),
    *(" ", "  ", "\t", "\u3000", "\x0c", "<!-- x -->", "<!", "--", "-->", "<<<<<<<"),
    *("Planning", "Reasoning", "Examples", "principles", "word", "梗"),
]
letters = st.text(st.characters(codec="utf-8", exclude_characters="\0\r"), max_size=3)
lines = st.lists(st.sampled_from(PIECES) | letters, max_size=5).map("".join)
markdown = st.lists(lines, max_size=10).map("\n".join)


def parsed(text, *, tool):
    try:
        return parse(text, "guide.md", tool=tool)
    except SetupError:
        assume(False)


@pytest.mark.slow
@settings(max_examples=150)
@given(markdown)
def test_any_guide_that_parses_is_written_so_that_it_parses_the_same(text):
    guides = Guides(parsed(text, tool=False))

    assert from_files(to_files(guides)) == guides


@settings(max_examples=15)
@given(markdown, markdown)
def test_saving_then_loading_gives_the_same_guides(shared, tool):
    tools = {"ask": parsed(f"## Reasoning\n{tool}", tool=True)}
    guides = Guides(parsed(shared, tool=False), tools, {"model": "模型"})

    with tempfile.TemporaryDirectory() as folder:
        save_guides(guides, Path(folder))
        loaded = load_guides(folder)

    assert (loaded, loaded.about) == (guides, guides.about)


def edition(name, tools):
    guide = Guide({"Planning": (name,), "Reasoning": ()})
    shared = Guide({"Principles": (name,), "Examples": ()})
    return Guides(shared, dict.fromkeys(tools, guide), {"model": name})


class Killed(BaseException):
    pass


def test_a_kill_at_any_step_of_a_save_leaves_the_old_guides_or_the_new(tmp_path, monkeypatch):
    """`save_guides` has no cleanup for an exception to run, so one stands in for a kill."""
    old, new = edition("old", ["kept", "dropped"]), edition("new", ["kept", "added"])
    outcomes = []
    for fatal_step in itertools.count():
        folder, steps = tmp_path / str(fatal_step), itertools.count()
        save_guides(old, folder)
        (folder / "notes.txt").write_text("mine", encoding="utf-8")

        def mortal(real, steps=steps, fatal_step=fatal_step):
            def step(*arguments):
                if next(steps) == fatal_step:
                    raise Killed
                return real(*arguments)

            return step

        with monkeypatch.context() as patch:
            for owner, name in ((os, "fsync"), (os, "rename"), (Path, "unlink")):
                patch.setattr(owner, name, mortal(getattr(owner, name)))
            try:
                save_guides(new, folder)
                break
            except Killed:
                pass
        found = load_guides(folder)
        outcomes.append(found.about["model"])
        assert found == {"old": old, "new": new}[outcomes[-1]]
        save_guides(old, folder)
        assert load_guides(folder) == old and (folder / "notes.txt").exists()

    assert outcomes == ["old"] * 2 + ["new"] * 10
    assert json.loads((folder / "guides.json").read_bytes()) == {"format": 1, "model": "new"}


def test_an_unfinished_save_is_reported_because_it_hides_edits(tmp_path, monkeypatch, caplog):
    with monkeypatch.context() as patch:
        patch.setattr(Path, "unlink", lambda path: None)
        save_guides(edition("new", []), tmp_path)

    assert load_guides(tmp_path).about == {"model": "new"}
    assert "edits to the other files do not count" in caplog.text


@pytest.mark.parametrize(
    ("text", "pinned"),
    [
        ("<!-- pinned -->\n- A.\n- B.", {"A."}),
        ("- A.\n- B.\n  <!-- pinned -->", {"B."}),
        ("- A.\n<!-- pinned -->\n- B.\n- C.", {"A.", "B."}),
    ],
)
def test_a_pin_on_a_line_of_its_own_pins_the_rules_that_it_touches(tmp_path, text, pinned):
    (tmp_path / "shared.md").write_text(text, encoding="utf-8")

    assert load_guides(tmp_path).shared.pinned == pinned
