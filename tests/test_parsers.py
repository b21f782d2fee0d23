"""Shapes of input that once took time with the square of their length."""

import pytest

from guides.format import parse
from memeagent.agent.answers import parse_answer
from tooling.web.wiki.markup import from_html, from_wikitext
from tracebuilder.runtime.errors import ReplyError, SetupError

pytestmark = pytest.mark.slow


def test_a_guide_full_of_open_comments():
    with pytest.raises(SetupError, match="line 2: this comment is never closed"):
        parse("- A.\n" + "<!--" * 20_000, "shared.md", tool=False)


def test_a_heading_with_a_long_gap():
    assert parse(f"## A{' ' * 30_000}b ##\n- C.", "shared.md", tool=False).rules[0][0][-1] == "b"


@pytest.mark.parametrize("start", ['{"explanation": "A joke.", "entities', '{"a": [', "{" * 40])
def test_an_answer_that_begins_over_and_over(start):
    with pytest.raises(ReplyError):
        parse_answer(start * 2500)


@pytest.mark.parametrize("opening", ["<span>", "{{a|", "[[", "<a "])
def test_wikitext_that_closes_nothing(opening):
    assert from_wikitext(f"A dog. {opening * 10_000}", "Rex").prose.startswith("A dog.")


def test_html_that_closes_nothing():
    page = "<p>A dog.</p>" + '<table class="infobox"><tr><th>A</th><td>' * 1000

    assert from_html(page).prose == "A dog."
