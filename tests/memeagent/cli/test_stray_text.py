"""Guides that people edit, and text that must not steer a terminal or a spreadsheet."""

import csv
from pathlib import Path

import pytest

from memeagent.learning.logs import read_logs
from memeagent.serve.review.verdicts import VerdictReview
from tests.fakes.commands import run
from tests.fakes.models import fake_models
from tests.fakes.world import draw

ESCAPES = "\x1b]0;title\x07\x1b[2J\x9b31m"


def guides(shared="- Be brief.", **tools):
    Path("guides/tools").mkdir(parents=True)
    Path("guides/shared.md").write_text(shared, encoding="utf-8")
    for name, rule in tools.items():
        Path(f"guides/tools/{name}.md").write_text(f"## Planning\n- {rule}")
    return "guides"


def test_a_guide_fits_its_tool_in_any_case_and_a_stray_one_is_named(meme, web):
    rules = {"text-search": "Ask twice.", "text_search": "Ask well.", "Crop": "Cut wide."}
    with fake_models(lambda chat: {"explanation": "A joke."}) as server:
        folder = guides(**rules, zoom="Go close.")
        ran = run("explain", meme, "--guides", folder, "--base-url", server.base_url)

    assert all(rule in server.chats[0].system for rule in rules.values())
    assert "tools/zoom.md fits no tool" in ran.err


def test_a_huge_guide_is_refused_with_the_limit():
    assert "limit of 0.2 MB" in run("guides", "show", guides("- Rule.\n" * 600_000), code=2).err


@pytest.mark.parametrize("command", [["show"], ["show", "--json"], ["export"]])
def test_a_guide_sends_the_terminal_no_command(command):
    out = run("guides", *command, guides(f"- Be {ESCAPES}brief.")).out
    assert "brief" in out and not set(out) & set("\x1b\x07\x9b")


def test_a_csv_holds_no_command_or_formula_and_still_resumes():
    names = [str(draw(Path(name), name)) for name in ("=1.png", "@2.png", "-3.png")]
    verdict = {"reason": f"It is {ESCAPES}mild.", "verdict": "no", "probability": 10}
    with fake_models(lambda chat: verdict) as server:
        options = ("--task", "sarcasm", "--method", "agent", "--base-url", server.base_url)
        for _ in range(2):
            run("detect", *options, "--out", "verdicts.csv", "--", *names)

    text = Path("verdicts.csv").read_text("utf-8-sig")
    assert [row["image"] for row in csv.DictReader(text.splitlines())] == [f"'{n}" for n in names]
    assert len(server.chats) == 3 and not set(text) & set("\x1b\x07\x9b")


def test_verdicts_that_a_spreadsheet_saved_with_decimal_commas_can_be_reviewed():
    Path("verdicts.csv").write_text("image;task;status;label;score\na.png;sarcasm;decided;1;0,9\n")

    assert [item.score for item in VerdictReview(Path("verdicts.csv")).items.values()] == [0.9]


def test_a_logs_roles_may_be_in_any_case():
    messages = [{"role": "User", "content": "Why?"}, {"role": "ASSISTANT ", "content": "So."}]

    assert len(read_logs([{"messages": messages, "score": 1}], 0.66).examples) == 1
