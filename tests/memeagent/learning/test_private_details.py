"""What a tool returned in a logged conversation stays out of the guides."""

from pathlib import Path

import pytest

import memeagent
from guides.run.folder import read_history
from tests.fakes.learner import Pupil
from tests.fakes.models import fake_models
from tests.fakes.world import World

pytestmark = pytest.mark.slow

RESULT = "Customer: Maria Gonzalez, 12 Elm Street. Token: tok_9f8a7b6c. She is due for surgery."
CALL = {"id": "1", "type": "function", "function": {"name": "lookup", "arguments": "{}"}}
MESSAGES = [
    {"role": "user", "content": "Where is my parcel?"},
    {"role": "assistant", "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "1", "content": RESULT},
    {"role": "assistant", "content": "No idea."},
]


@pytest.mark.parametrize(
    "detail", ["Maria Gonzalez", "12 Elm Street", "tok_9f8a7b6c", "who is due for surgery"]
)
def test_a_rule_that_quotes_a_result_is_refused(detail):
    teacher = Pupil(None, ("lookup", {}), "")
    rule = f"Look up the parcel for {detail}."
    for_tool = World.teach(rule, guide="tools/lookup.md", section="Planning")
    teacher.lesson = lambda chat: {"wordings": World.teach(rule)["wordings"] + for_tool["wordings"]}
    teacher.rewording = lambda chat: {"text": f"Always find the parcel of {detail}."}
    # Only a model can tell that the last detail is private, and it must be shown the result.
    teacher.screening = lambda chat: {"leaks": "surgery" in detail and RESULT in chat.text}
    logs = [{"messages": MESSAGES, "score": 0, "comment": "Useless."}]

    with fake_models(teacher) as server:
        learned = memeagent.learn(logs=logs, out="out", base_url=server.base_url)

    assert [edit.fate for edit in read_history(learned.run).edits] == ["leak"] * 4
    assert not any(detail in path.read_text() for path in Path("out").rglob("*.*"))
