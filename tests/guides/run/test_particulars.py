import json

import pytest

from guides.run.leaks import copied_details
from guides.run.particulars import material_of
from tracebuilder.groups import Attempt
from tracebuilder.traces import Example, Step, Task, Trace, Verdict

RECORD = {
    "customer": "Maria Gonzalez",
    "spouse": "Mark Brown",
    "friends": ["王小明", "Zoë Ångström", "priyanka"],
    "address": "12 Elm Street, Springfield",
    "mail": "mg@post.example",
    "phone": "+1 (415) 555-0134",
    "api_token": "sk_live_9f8a7b6c5d",
    "password": "correcthorsebattery",
    "ship_dt": None,
    "note": "Order Status is stale. Prices are in cents. See the JSON.",
}
STEP = Step(
    round=1,
    tool="lookup",
    arguments={"order": 88231},
    result=json.dumps(RECORD),
    thought="Perhaps Oakenshaw knows.",
)
ATTEMPT = Attempt(
    trace=Trace(steps=(STEP,), answer="I told Dr. Patel."),
    verdict=Verdict(scores={}, feedback="Unsupported claim. Convert cents first, says Quillon."),
)
TASK = Task(id="t", content=[], words="I am Tobias, of account AC-55271.")
MATERIAL = material_of([Example(task=TASK, reference="")], [ATTEMPT])


@pytest.mark.parametrize(
    "rule",
    [
        "Maria Gonzalez wants refunds.",
        "Greet maria gonzalez by name.",
        "Ask for Maria first.",
        "Mark Brown may sign too.",
        "Mind 王小明.",
        "Write to Zoë Ångström.",
        "Write to Priyanka.",
        "Ship to 12 elm street.",
        "Ship to Springfield.",
        "Reply to mg@post.example.",
        "Call 4155550134.",
        "Use the key sk_live_9f8a7b6c5d.",
        "Keys begin with sk_live_9f8.",
        "Log in with correcthorsebattery.",
        "Check order 88231.",
        "Ask Oakenshaw.",
        "Tell Patel.",
        "Do as Quillon says.",
        "Thank Tobias.",
        "Use ac-55271.",
    ],
)
def test_a_detail_of_any_part_of_a_case_is_found(rule):
    assert copied_details(rule, MATERIAL, "lookup order")


@pytest.mark.parametrize(
    "rule",
    [
        "Prices are in cents, so convert cents first.",
        "Check the order status before answering.",
        "If ship_dt is null in the JSON, say that it has not been shipped.",
        "Never repeat an api_token, a password or an address.",
        "Unsupported claims are left out.",
        "Mark a guess as one, and stop after 12 calls.",
    ],
)
def test_a_lesson_from_the_same_case_passes(rule):
    assert copied_details(rule, MATERIAL, "lookup order") == []


@pytest.mark.parametrize("word", ["Yes", "True", "None", "Unknown", "Neither"])
def test_an_everyday_word_that_an_answer_should_begin_with_is_no_name(word):
    assert copied_details(f'Begin with "{word}" if so.', f"{word}, it is so.", "") == []


def test_a_fields_label_is_no_name_even_where_an_answer_uses_it_in_a_sentence():
    material = 'Hobby: play. Catchphrase: "zib".\nHer catchphrase is "zib", says Quillon.'

    assert copied_details("Give the exact Catchphrase, as Quillon does.", material, "") == [
        "Quillon"
    ]
