"""How `benchmarks.gain` counts calls, scores answers and reads the peers' guides."""

import pytest

from guides.format import from_files
from memeagent.datasets import Meme
from tracebuilder.traces import Example, Step, Task, Trace

pytest.importorskip("gepa")
from benchmarks.gain import gepa_optimizer, keys, opening, villagers
from benchmarks.gain.allowance import calls_in

NAMES = ["Tom", "Tom Nook", "Marlowe"]


@pytest.mark.parametrize(
    ("rounds", "made", "count"),
    [
        ([], [], 1),
        ([0, 1, 1, 2], [], 3),
        ([0, 1, 2], [0, 1, 2], 1),
        ([0, 1, 2], [1], 2),
        ([1, 2, 1], [1, 2], 2),
    ],
)
def test_a_call_is_counted_for_the_answer_and_each_round_of_the_agents_own(rounds, made, count):
    steps, earlier = (
        [Step(round=n, tool="t", arguments={}, result="") for n in some] for some in (rounds, made)
    )

    assert calls_in(steps, earlier) == count


@pytest.mark.parametrize(
    ("reference", "answer", "points"),
    [
        ("Leeds", "Leeds", 1),
        ("Leeds", "From the search results, the mason was born in **Leeds**, England.", 1),
        ("Leeds", "Ann Lee was born in Armley, Leeds, in 1950.", 1),
        ("Leeds", "Leeds, Hull or York", 1),
        ("The U.S. Navy", "He served in the U. S. navy.", 1),
        ("Leeds", "Hull or Leeds", 0),
        ("Leeds", "Hull, Leeds, York", 0),
        ("Leeds", "It may be Hull, New York, and Leeds.", 0),
        ("Leeds", "Candidates:\n* Hull\n* Leeds", 0),
        ("Leeds", "1. Hull\n2. Leeds\n3. York", 0),
        ("1990", "1989, 1990 or 1991", 0),
        ("Leeds", "Leedsville", 0),
        ("Leeds", "Well" + " \n" * 99 + "it is Leeds.", 1),
        ("Leeds", "Well. " * 50 + "Leeds", 0),
        ("no", "No, only one is.", 1),
        ("no", "Yes. There is no doubt.", 0),
        ("no", "I do not know.", 0),
        ("Ann Lee", "Ann Lee is older than Bo Peep.", 1),
        ("Ann Lee", "Bo Peep is older than Ann Lee.", 0),
        ("Ann Lee", "Who is older, Ann Lee or Bo Peep?", 0),
        ("Ann Lee", "Of Bo Peep and Ann Lee, the older is Ann Lee.", 1),
        ("Ann Lee", "Bo Peep is 20, and Ann Lee is 30. Therefore, Ann Lee is older.", 1),
        ("Ann Lee", "Ann Lee is 30, and Bo Peep is 20. So Bo Peep is older.", 0),
        ("Ann Lee", "Ann Lee is 30, and Bo Peep is 20. So she is older.", 1),
    ],
)
def test_neither_form_nor_a_list_of_candidates_gains_on_hotpotqa(reference, answer, points):
    question, subjects = "Who is older, Ann Lee or Bo Peep?", ["Ann Lee", "Bo Peep (singer)"]

    assert opening.judged(question, answer, reference, subjects)[0] == points


@pytest.mark.parametrize(
    ("answer", "points", "first"),
    [
        ("Tom Nook sells huts, says Tom.", 15, True),
        ("Not Tom. It is Tom Nook, who sells huts.", 15, False),
        ("Tomorrow Tom Nook comes." + " Well." * 70 + " He sells huts.", 5, True),
        ("Nobody.", 0, False),
    ],
)
def test_only_the_start_of_an_answer_counts_and_the_first_name_is_noted(answer, points, first):
    meme = Meme(id="a", image="a.png", name_keys=[["Tom Nook"]], fact_keys=[["huts"]])
    step = Step(round=0, tool="image_search", arguments={}, result="Tom Nook is a raccoon.")

    assert keys.scores(meme, Trace(steps=(step,), answer=answer), NAMES) == {
        "points": points,
        "uncapped": 15 if points else 0,
        "both": points == 15,
        "first": first,
        "found": 0.5,
        "calls": 1,
    }


def judged(meme, answer):
    example = Example(task=Task(id="a", content=[]), reference="", rubric=meme)
    return keys.CappedKeysJudge()(example, answer)


async def test_a_learner_is_told_of_the_cap_only_where_it_cost_points():
    meme = Meme(id="a", image="a.png", name_keys=[["Tom"]], fact_keys=[["huts"]])
    late, early = [await judged(meme, f"Tom{' ' * n} huts{'.' * 400}") for n in (400, 0)]

    assert (late.total, early.total) == (5, 15)
    assert "first 400 characters" in late.feedback and "400" not in early.feedback


@pytest.mark.parametrize(
    ("text", "sections"),
    [
        ("## Planning\n- Ask.\n## Reasoning\n- Quote.", [("Ask.",), ("Quote.",)]),
        ("Ask, then quote.", [(), ("Ask, then quote.",)]),
        (
            "# Task\nExplain.\n## planning:\n- Ask.\n## Answer\n- Quote.",
            [("Ask.",), ("Task:\nExplain.", "Answer:", "Quote.")],
        ),
        ("Quote.\n```", [("Quote.\n```",)]),
    ],
)
def test_what_gepa_writes_for_a_tool_reaches_the_agent_once_whatever_its_headings(text, sections):
    assert [*gepa_optimizer.as_guide(text, "tools/look.md").sections.values()] == sections


def test_tf_grpo_has_each_experience_repeated_once_after_the_request_and_every_result():
    guides = from_files({"shared.md": "- Be kind.\n## Experiences\n- Ask.\n- Trust `look`."})
    heard = villagers.with_experiences(guides, ["look", "listen"])

    listed = "Your experiences:\n- Ask.\n- Trust `look`."
    assert heard.after_request == listed
    assert heard.after_result == {"look": listed, "listen": listed}
