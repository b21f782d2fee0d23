"""What the leak screen tells its caller, and what it lets through with `keep_facts`."""

import copy
import json

import pytest
from langchain_core.messages import AIMessage

from guides.run.leaks import KnownAnswers, Screen
from tracebuilder.groups import Attempt
from tracebuilder.traces import Example, Step, Task, Trace

CASES = {
    "I am Tobias, at tob@post.example.": "Use the Zephyrix portal, or call 0800 555 0199.",
    "Where does order 88231 go?": "To 40 Dock Road by Royal Mail. Ask help@shop.example.",
    "It broke.": "Write to help@shop.example or 40 Dock Road, or ring (0800) 555-0199.",
    "Who signs?": "Priyanka Oakenshaw signs refunds over 50 dollars within 30 days.",
}
EXAMPLES = [
    Example(task=Task(id=words, content=[], words=words), reference=reference)
    for words, reference in CASES.items()
]
RECORD = {
    "customer": "Maria Gonzalez",
    "recipient": "Page",
    "friend": "Mark Brown, 王小明",
    "address": "12 Elm Street",
    "phone": "+1 (415) 555-0134",
    "api_token": "sk_live_9f8a7b6c5d",
    "password": "marmalade",
    "note": "The token is expired. Catchphrase: none. Exchanges go through ReturnHub.",
    "hours": "As Zephyrix says. The Zephyrix Portal opens at nine. Try Zephyrix.",
}
STEP = Step(round=1, tool="lookup", arguments={}, result=json.dumps(RECORD))
ATTEMPTS = [Attempt(trace=Trace(steps=(STEP,), answer="I told Dr. Patel."))]
FACTS = [
    "Returns go through the Zephyrix portal.",
    "Send exchanges to ReturnHub.",
    "Parcels go by Royal Mail to 40 Dock Road.",
    "For a broken item, give help@shop.example or 0800 555 0199.",
    "Someone signs refunds over 50 dollars within 30 days.",
]


class Screener:
    def __init__(self, **reply):
        self.reply_text, self.prompts = json.dumps({"leaks": False} | reply), []

    async def reply(self, messages, **options):
        self.prompts.append(messages[0].text)
        return AIMessage(self.reply_text)


async def objection(rule, *, keep_facts=False, model=None):
    screen = Screen(KnownAnswers(EXAMPLES), model or Screener(), keep_facts)
    return await screen.objection(rule, EXAMPLES, ATTEMPTS)


@pytest.mark.parametrize("rule", FACTS)
async def test_a_fact_of_the_business_passes_only_with_keep_facts(rule):
    assert await objection(rule)
    assert await objection(rule, keep_facts=True) is None


@pytest.mark.parametrize(
    "detail",
    [
        *("Maria Gonzalez", "gonzalez", "Maria", "Mark Brown", "Page", "Tobias", "Patel", "王小明"),
        *("Priyanka Oakenshaw", "12 Elm Street", "4155550134", "tob@post.example", "88231"),
        *("sk_live_9f8a7b6c5d", "marmalade"),
    ],
)
async def test_a_persons_detail_or_a_secret_never_passes_whatever_the_model_says(detail):
    leak = await objection(f"On the Zephyrix portal, enter {detail} first.", keep_facts=True)

    assert leak.words and all(words in detail for words in leak.words)


@pytest.mark.parametrize("keep_facts", [False, True])
@pytest.mark.parametrize("rule", ["Quote the Catchphrase field.", "Say so if it has expired."])
async def test_labels_and_ordinary_words_of_a_result_pass(rule, keep_facts):
    assert await objection(rule, keep_facts=keep_facts) is None


async def test_a_refusal_gives_every_offending_word():
    leak = await objection("Send Gonzalez to Zephyrix, quoting 88231.")

    assert set(leak.words) == set(copy.deepcopy(leak).words) == {"Zephyrix", "Gonzalez", "88231"}
    assert '"Zephyrix" comes from a reference' in leak


@pytest.mark.parametrize("keep_facts", [False, True])
async def test_the_models_refusal_gives_the_words_that_the_rule_really_has(keep_facts):
    model = Screener(leaks=True, reason="It is private.", words=["tall widow", "Zephyrix"])
    leak = await objection("Greet the tall widow.", keep_facts=keep_facts, model=model)

    assert (leak, leak.words) == ("It is private.", ("tall widow",))
    assert ("may hold the names and facts of the business" in model.prompts[0]) == keep_facts
