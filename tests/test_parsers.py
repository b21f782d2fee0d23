"""The parsers take linear time on input that is made of unclosed markup.

Each input is so long that linear work takes well under a second, and quadratic work a minute or
more. It is parsed in a child process with a limit on CPU time, which a busy machine does not use
up. A child is needed because a regular expression or a C extension cannot always be interrupted.
"""

from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from multiprocessing import get_context

import pytest

from guides.format import parse
from memeagent.agent.answers import parse_answer
from tooling.web.wiki.rendered import from_html
from tooling.web.wiki.wikitext import LONGEST_SOURCE, from_wikitext
from tracebuilder.runtime.errors import ReplyError, SetupError

resource = pytest.importorskip("resource", reason="needs a limit on a process's CPU time")

pytestmark = pytest.mark.slow

CPU_SECONDS = 15
LENGTH = 2_000_000


def within_cpu_limit(parser, *args, **kwargs):
    """Return or raise what the parser does, and fail the test if it runs out of CPU time."""
    limit = resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS)
    with ProcessPoolExecutor(1, get_context("spawn"), resource.setrlimit, limit) as child:
        try:
            return child.submit(parser, *args, **kwargs).result()
        except BrokenProcessPool:
            pytest.fail(f"{parser.__name__} crashed or used over {CPU_SECONDS} s of CPU time")


def repeated(piece, length=LENGTH):
    return piece * (length // len(piece))


def test_a_guide_full_of_open_comments():
    with pytest.raises(SetupError, match="line 2: this comment is never closed"):
        within_cpu_limit(parse, "- A.\n" + repeated("<!--"), "shared.md", tool=False)


def test_a_heading_with_a_long_gap():
    guide = within_cpu_limit(parse, f"## A{repeated(' ')}b ##\n- C.", "shared.md", tool=False)

    assert guide.rules[0][0][-1] == "b"


@pytest.mark.parametrize("start", ['{"explanation": "A joke.", "entities', '{"a": [', "{"])
def test_an_answer_that_begins_over_and_over(start):
    with pytest.raises(ReplyError):
        within_cpu_limit(parse_answer, repeated(start))


@pytest.mark.parametrize("opening", ["<span>", "{{a|", "[[a|", "<a "])
def test_wikitext_that_closes_nothing(opening):
    page = "A dog. " + repeated(opening, LONGEST_SOURCE)

    assert within_cpu_limit(from_wikitext, page, "Rex").prose.startswith("A dog.")


def test_html_that_closes_nothing():
    page = "<p>A dog.</p>" + '<table class="infobox"><tr><th>A</th><td>' * 5000

    assert within_cpu_limit(from_html, page).prose.startswith("A dog.")
