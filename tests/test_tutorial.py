"""Each step of the tutorial runs, and prints what the tutorial shows. `…` stands for any text."""

import re
import shlex
import shutil
from pathlib import Path

from tests.fakes.commands import run
from tests.fakes.models import calls
from tests.fakes.wiki import Page, fake_wiki
from tests.fakes.world import LESSON, RIGHT, WRONG
from tests.tooling.web.test_wiki_markup import REX

ROOT = Path(__file__).parents[1]
STEP = re.compile(r"```(sh|python)\n(.*?)```\s+```text\n(.*?)```", re.S)
SUMMARY = "Some people dread a phone call more than a disaster."
ANSWER = "It borrows the trolley problem, and makes the lever a telephone."
QUOTE = "a thought experiment in ethics"


def test_the_tutorial(world, quick_embedders, monkeypatch, capsys):
    def rollout(chat):
        if not chat.results:
            return calls(("text_search", {"query": "Trolley problem"}))
        if "wikipedia" in chat.results[0]:
            quotes = dict.fromkeys(re.findall(r"web-\w+", chat.results[0]), QUOTE)
            return {"summary": SUMMARY, "explanation": ANSWER, "sources": quotes}
        return {"explanation": RIGHT if LESSON in chat.system else WRONG}

    world.rollout = rollout
    shutil.copytree(ROOT / "examples" / "memes", "examples/memes")
    trolley = "Trolley problem: a thought experiment in ethics."
    pages = [Page("Trolley problem", trolley, trolley), Page("Rex", REX)]
    manual = (ROOT / "docs" / "tutorial.md").read_text("utf-8")

    with fake_wiki(pages) as wiki:
        monkeypatch.setenv("MEMEAGENT_BASE_URL", world.server.base_url)
        monkeypatch.setenv("MEMEAGENT_WIKIPEDIA_URL", wiki.url)
        for kind, code, shown in (steps := STEP.findall(manual)):
            if kind == "python":
                exec(code, {})
                printed = capsys.readouterr().out
            else:
                ran = run(*shlex.split(code.replace("https://cast.example", wiki.url))[1:])
                printed = ran.err + ran.out
            parts = (re.escape(part.strip()) for part in shown.split("…"))
            assert re.search(".*".join(parts).replace("\\\n", r"\n+"), printed, re.S), printed

    assert len(steps) == len(re.findall("```(sh|python)\n", manual))
