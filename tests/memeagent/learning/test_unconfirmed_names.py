"""What code holds a trace to when nobody has compared a look-alike's picture."""

import pytest

from memeagent.evaluation.judges import similarity
from tracebuilder.traces import Claim, Step, Task, Trace
from tracebuilder.verifier import unconfirmed

TASK = Task(id="t", content=[{"type": "text", "text": "Explain this meme."}], words="Ahoy, matey")
BRISKET = {"id": "7", "title": "Brisket (duck)", "text": "A meme duck of Zorbia. 又名孙悟空。"}
CHERRY = {"id": "8", "title": "Cherry", "text": "A dog of Zorbia, and a friend of Brisket."}


def step(*hits, leads=(), **arguments):
    data = {"hits": list(hits), "leads": list(leads)}
    return Step(round=1, tool="search", arguments=arguments, result="Found.", data=data)


ALIKE = step(BRISKET, CHERRY, leads=["7", "8"], image="meme")


def trace(*steps, answer="This is Brisket.", cites=None):
    numbers = cites or range(1, len(steps) + 1)
    claims = [Claim(text="So it is.", kind="outside", observation=n, quote="So") for n in numbers]
    return Trace(steps=steps, answer=answer, claims=tuple(claims))


@pytest.mark.parametrize(
    ("answer", "names"),
    [
        ("This is brisket's boat.", {"Brisket"}),
        ("It could be Cherry.", {"Cherry"}),
        ("It comes from Zorbia.", {"Zorbia"}),
        ("图中是孙悟空。", {"孙悟空"}),
        ("A duck greets a friend.", set()),
    ],
)
def test_any_name_that_only_a_lead_gives_is_unconfirmed(answer, names):
    assert unconfirmed(TASK, trace(ALIKE, answer=answer)) == dict.fromkeys(names, 1)


@pytest.mark.parametrize(
    "second",
    [
        step(BRISKET, id="7"),
        step(BRISKET, id="[7#2]"),
        step(BRISKET, query="Brisket"),
        step(BRISKET, query="ducks in Zorbia"),
        step(BRISKET, leads=["7"], image="crop-1-2-3-4"),
        step(BRISKET, query="pirate").model_copy(update={"guessed": ("pirate",)}),
    ],
    ids=["its entry", "its next page", "its name", "its words", "another look-alike", "a guess"],
)
def test_following_a_lead_is_no_second_source(second):
    assert unconfirmed(TASK, trace(ALIKE, second)) == {"Brisket": 1}
    assert unconfirmed(TASK, trace(ALIKE, second, cites=[2])) == {"Brisket": 1}


@pytest.mark.parametrize(
    "second", [step(BRISKET, query="ahoy matey"), step(BRISKET, image="meme")], ids=["text", "copy"]
)
def test_a_source_that_owes_the_lead_nothing_confirms_it_if_it_is_cited(second):
    assert unconfirmed(TASK, trace(ALIKE, second)) == {}
    assert unconfirmed(TASK, trace(ALIKE, second, cites=[1])) == {"Brisket": 1}


def test_a_name_in_the_task_or_compared_pictures_confirm_a_lead_and_its_facts():
    answer = "This is Brisket of Zorbia."
    named = TASK.model_copy(update={"words": "BRISKET SAYS AHOY"})

    assert unconfirmed(named, trace(ALIKE, answer=answer)) == {}
    assert unconfirmed(TASK, trace(ALIKE, answer=answer), compared={1}) == {}


def test_a_copy_may_be_followed_up_although_a_look_alike_mentions_the_same_things():
    copy = {"id": "7", "title": "Brisket", "text": "A duck."}
    steps = step(copy, CHERRY, leads=["8"], image="meme"), step(BRISKET, query="Brisket")

    assert unconfirmed(TASK, trace(*steps, answer="This is Brisket of Zorbia.")) == {}


def test_the_label_of_a_field_is_no_name():
    text = 'Hobby: play. Catchphrase: "zut". Favourite Saying: "Hop first." Home: Zorbia.'
    lead = step({"id": "7", "title": "Brisket", "text": text}, leads=["7"])
    answer = "The caption hints at a catchphrase, a hobby or a favourite saying from Zorbia."

    assert unconfirmed(TASK, trace(lead, answer=answer)) == {"Zorbia": 1}


def test_a_whole_result_can_be_a_lead():
    hunch = Step(round=1, tool="guess", arguments={}, result="Maybe Zorbia", data={"leads": True})

    assert unconfirmed(TASK, trace(hunch, answer="It is in Zorbia.")) == {"Zorbia": 1}


async def test_the_proxy_verifier_never_takes_a_name_from_a_lead(monkeypatch):
    monkeypatch.setattr(similarity, "_cosines", lambda claims, quotes: [1.0] * len(claims))
    alike = ALIKE.model_copy(update={"result": "Brisket"})

    (objection,) = await similarity.verify(TASK, trace(alike))
    assert '"Brisket" rests only on a lead in observation 1' in objection
    assert await similarity.verify(TASK, trace(alike, step(BRISKET, query="ahoy"))) == []
