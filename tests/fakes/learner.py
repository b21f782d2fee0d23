"""A script for every role in `learn`, as they look through someone else's chat model.

Such a model is sent no schema, so a role is known by the reply that its prompt asks for.
"""

import json
import re

from tests.fakes.models import calls
from tests.fakes.world import World, fenced

LESSON = "Read the notes before trusting what a column seems to mean."
TOOL_LESSON = "Select from the notes first, then compute."
_ASKS = {
    '"score": 0': "grade",
    '"regions": [': "needs",
    '"unlisted": [': "checks",
    '"claims": [': "draft",
    '"cause": "not used"': "finding",
    '"wordings": [': "lesson",
    '"pinned_rule": 0': "conflict",
    '"text": "the new rule"': "rewording",
    '"action": "add"': "proposal",
    '"leaks": false': "screening",
}


def role_of(chat):
    if chat.kind != "text":
        return chat.kind.lower()
    return next(role for mark, role in _ASKS.items() if mark in chat.text.splitlines()[-1])


class Pupil:
    """Answers with `solve(chat)` once its guides hold its rule, and wrongly until then.

    The rule is `LESSON` in the shared guide, or with `for_tool` `TOOL_LESSON` in the tool's.
    """

    def __init__(self, solve, call, quote, *, for_tool=False):
        self.solve, self.call, self.quote, self.for_tool = solve, call, quote, for_tool

    @property
    def rule(self):
        return TOOL_LESSON if self.for_tool else LESSON

    def __call__(self, chat):
        return getattr(self, role_of(chat))(chat)

    def probe(self, chat):
        return "OK"

    def rollout(self, chat):
        if not chat.results:
            return calls(self.call)
        told = chat.system + json.dumps(chat.body.get("tools"))
        return self.solve(chat) if self.rule in told else "No idea."

    def grade(self, chat):
        right = fenced("The reference", chat.text) in fenced("The answer", chat.text)
        return {"reason": "Compared.", "score": 9 if right else 1}

    def needs(self, chat):
        return {"entities": [], "story": ["the unit"], "regions": []}

    def plan(self, chat):
        return "done" if "Observation 1" in chat.text else calls(self.call, thought="What unit?")

    def draft(self, chat):
        claim = {"text": "It is noted.", "kind": "outside", "observation": 1, "quote": self.quote}
        return {"answer": self.solve(chat), "claims": [claim]}

    def checks(self, chat):
        numbers = re.findall(r"^Claim (\d+)", chat.text, re.M)
        return {"checks": [{"claim": int(n), "supported": True} for n in numbers], "unlisted": []}

    def proposal(self, chat):
        if "You edit the shared guide" in chat.text and LESSON not in chat.text:
            return World.add(LESSON) | {"cases": [1]}
        if f"You edit the guide to `{self.call[0]}`" in chat.text and TOOL_LESSON not in chat.text:
            return World.add(TOOL_LESSON, "Planning") | {"cases": [1]}
        return {"action": "none", "reason": "It is covered."}

    finding, conflict, rewording = World.finding, World.conflict, World.rewording

    def lesson(self, chat):
        place = {"guide": f"tools/{self.call[0]}.md", "section": "Planning"}
        rules = () if self.rule in chat.text else (self.rule,)
        return World.teach(*rules, **place if self.for_tool else {})

    def screening(self, chat):
        return {"reason": "It is general.", "leaks": False}
